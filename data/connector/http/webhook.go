package http

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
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
		sending.Go(func() { failures[i] = w.drain(ctx, lane) })
	}
	sending.Wait()
	return cmp.Or(failures...)
}

func (w *webhook) drain(ctx context.Context, lane []*connector.Message) error {
	end := time.Now().Add(turn)
	for i, m := range lane {
		if m.Settled() {
			continue
		}
		err := w.send(ctx, m)
		if answered(err, http.StatusInternalServerError, http.StatusConflict) {
			m.Failures++
			if m.Failures >= suspect {
				err = w.judge(ctx, m, lane[i+1:], err)
			}
		}
		if err != nil || time.Now().After(end) {
			return err
		}
	}
	return nil
}

// judge tells a server that is broken from one that chokes on this message alone: the second takes another.
func (w *webhook) judge(ctx context.Context, m *connector.Message, later []*connector.Message, failure error) error {
	if len(later) == 0 {
		return failure
	}
	other := later[(m.Failures-suspect)%len(later)]
	if w.send(ctx, other) != nil || !other.Sent {
		return failure
	}
	err := w.send(ctx, m)
	if answered(err, http.StatusInternalServerError, http.StatusConflict) {
		m.Refusal, err = err.Error()+", every time, while it took another", nil
	}
	// What went ahead of a message of its key must follow it again.
	other.Sent = m.Refusal != "" && other == later[0]
	return err
}

func (w *webhook) send(ctx context.Context, m *connector.Message) error {
	_, err := w.Post(ctx, http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {m.ID}}, m.Body, 64<<10)
	if answered(err, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity) {
		m.Refusal = err.Error()
		return nil
	}
	m.Sent = err == nil
	return err
}

func answered(err error, statuses ...int) bool {
	answer, ok := errors.AsType[*Answer](err)
	return ok && slices.Contains(statuses, answer.Status)
}
