package http

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/panics"
)

const (
	maxConcurrency = 64
	// turn is how long one write goes on starting requests, so that progress is noted as it is made.
	turn = time.Second
	// suspect is how often the server must fail on a message before the message, not the server, is suspected.
	suspect = 8
)

// Sink returns the sink that posts each message to a URL.
func Sink() connector.Kind {
	return connector.Kind{Name: "webhook", Schemes: []string{"http", "https"}, NewSink: func() connector.SinkSpec { return &webhookSpec{Concurrency: 1} }}
}

type webhookSpec struct {
	Concurrency int `json:"concurrency"`
}

func (s *webhookSpec) Check(*connector.Connection) error {
	if s.Concurrency < 1 || s.Concurrency > maxConcurrency {
		return connector.BadKey("concurrency", fleet.Invalid("concurrency is not between 1 and %d", maxConcurrency).WithHint("it is how many keys are sent at once"))
	}
	return nil
}

func (s *webhookSpec) Open(_ context.Context, to connector.Destination) (connector.Writer, error) {
	return &webhook{NewEndpoint(to, *to.Parsed()), s.Concurrency}, nil
}

type webhook struct {
	*Endpoint
	lanes int
}

func (w *webhook) Write(ctx context.Context, messages []*connector.Message) error {
	lanes, failures := make([][]*connector.Message, w.lanes), make([]error, w.lanes)
	for _, m := range messages {
		lane := crc32.ChecksumIEEE([]byte(m.Key)) % uint32(w.lanes)
		lanes[lane] = append(lanes[lane], m)
	}
	var sending sync.WaitGroup
	for i, lane := range lanes {
		sending.Go(func() {
			failures[i] = panics.Call(func() error { return w.drain(ctx, lane) })
		})
	}
	sending.Wait()
	return cmp.Or(w.pause(), cmp.Or(failures...))
}

func (w *webhook) drain(ctx context.Context, lane []*connector.Message) error {
	cautious := connector.Cautious{Send: w.send, Tries: suspect, Ambiguous: func(err error) bool {
		return Answered(err, http.StatusInternalServerError, http.StatusConflict)
	}}
	end := time.Now().Add(turn)
	for i, m := range lane {
		if m.Settled() {
			continue
		}
		err := cautious.Deliver(ctx, m, lane[i+1:])
		if err != nil || time.Now().After(end) {
			return err
		}
	}
	return nil
}

func (w *webhook) send(ctx context.Context, m *connector.Message) error {
	_, err := w.Post(ctx, http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {m.ID}}, m.Body, 64<<10)
	if Answered(err, http.StatusBadRequest) && strings.Contains(err.Error(), "snappy: corrupt input") {
		// The fault is the connection's, so the records wait, and do not all become dead letters.
		return errors.New("the server takes Prometheus's remote write, and not JSON: begin the connection's url with prometheus://, or prometheuss:// for TLS")
	}
	if Answered(err, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity) {
		m.Refusal = err.Error()
		return nil
	}
	m.Sent = err == nil
	return err
}
