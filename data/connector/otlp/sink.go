package otlp

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/edgectl/edgectl/data/connector"
	web "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/connector/sample"
	"github.com/edgectl/edgectl/fleet"
)

const signalLogs, signalMetrics = "logs", "metrics"

// Sink returns the sink "otlp".
func Sink() connector.Kind {
	return connector.Kind{Name: "otlp", Schemes: []string{"otlp", "otlps"}, Unordered: true, NewSink: func() connector.SinkSpec { return new(sinkSpec) }}
}

type sinkSpec struct {
	sample.Options
	// Signal is what every record is sent as. Without it samples are metrics, and the rest are logs.
	Signal string `json:"signal"`
}

func (s *sinkSpec) Check(c *connector.Connection) error {
	switch {
	case s.Signal != "" && s.Signal != signalLogs && s.Signal != signalMetrics:
		return connector.BadKey("signal", fleet.Invalid("signal cannot be %q", fleet.Clip(s.Signal, 80)).WithHint("write logs or metrics"))
	case s.Signal != signalMetrics && (s.Prefix != "" || s.Labels != nil):
		return connector.BadKey("signal", fleet.Invalid("prefix and labels are for records that are sent as metrics").WithHint("add `signal: metrics`"))
	}
	_, err := c.Options()
	return err
}

func (s *sinkSpec) Open(_ context.Context, to connector.Destination) (connector.Writer, error) {
	given := to.Parsed()
	base := url.URL{Scheme: "http", Host: given.Host, Path: given.Path}
	if given.Scheme == "otlps" {
		base.Scheme = "https"
	}
	// Vendors give their address with or without a signal's path.
	for _, ending := range []string{"/", logsPath, metricsPath} {
		base.Path = strings.TrimSuffix(base.Path, ending)
	}
	at := func(path string) endpoint {
		target := base
		target.Path += path
		return endpoint{web.NewEndpoint(to, target)}
	}
	return &writer{sinkSpec: s, stream: to.Stream, logs: at(logsPath), metrics: at(metricsPath)}, nil
}

type writer struct {
	*sinkSpec
	stream        string
	logs, metrics endpoint
}

func (w *writer) Close() error { return errors.Join(w.logs.Close(), w.metrics.Close()) }

func (w *writer) Write(ctx context.Context, messages []*connector.Message) error {
	logs, metrics := w.sort(messages)
	err := deliver(ctx, w.logs, logs,
		func(some []outgoingLog) proto.Message { return logsRequest(some) },
		func(log outgoingLog) []*connector.Message { return []*connector.Message{log.message} })
	if err != nil {
		return err
	}
	return deliver(ctx, w.metrics, metrics,
		func(some []*outgoingMetrics) proto.Message { return newMetricsRequest(some) },
		func(o *outgoingMetrics) []*connector.Message { return o.messages })
}

// sort makes each message a log record or samples, or else settles it. It may leave the last ones for the next write.
func (w *writer) sort(messages []*connector.Message) (logs []outgoingLog, metrics []*outgoingMetrics) {
	count := 0
	for _, m := range messages {
		if count >= sample.MaxWrite {
			break
		}
		fields := sample.FieldsOf(m.Body)
		if w.Signal == signalLogs || w.Signal == "" && !fields.IsTypedSample() {
			logs = append(logs, newLog(m, fields, w.stream))
			continue
		}
		samples, err := w.Read(m, fields, w.stream)
		count += len(samples)
		switch {
		case errors.Is(err, sample.ErrLog):
			m.Sent, m.LeftOut = true, true
		case err != nil:
			m.Refusal = err.Error()
		case len(metrics) > 0 && metrics[len(metrics)-1].continuedBy(&samples[0]):
			last := metrics[len(metrics)-1]
			last.messages, last.samples = append(last.messages, m), append(last.samples, samples...)
		default:
			metrics = append(metrics, &outgoingMetrics{[]*connector.Message{m}, samples})
		}
	}
	// The end of the write may have cut a histogram. It then begins the next one, where it is sent whole or not.
	if n := len(metrics); n > 0 && !metrics[n-1].last().IsLast() && metrics[n-1].messages[0] != messages[0] {
		metrics = metrics[:n-1]
	}
	return logs, metrics
}

// deliver sends the items that the server takes, and refuses the messages of the others.
func deliver[T any](ctx context.Context, to endpoint, items []T, request func([]T) proto.Message, messagesOf func(T) []*connector.Message) error {
	send := func(some []T) error {
		response, err := to.post(ctx, request(some))
		if err != nil {
			return err
		}
		rejected, reason := partialSuccess(response)
		reason = cmp.Or(reason, "it gave no reason")
		for i, item := range some {
			for _, m := range messagesOf(item) {
				switch {
				case rejected > 0 && len(some) == 1:
					m.Refusal = "the server rejected it: " + reason
				case uint64(i) < rejected:
					// The protocol forbids sending these again, and to try each alone would repeat the others.
					m.Sent, m.Loss = true, fmt.Sprintf("the server rejected %d of a request, without saying which: %s", rejected, reason)
				default:
					m.Sent = true
				}
			}
		}
		return nil
	}
	blamesContent := false
	isRefusal := func(err error) bool {
		if !web.Answered(err, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity) {
			return false
		}
		blamesContent = blamesContent || web.BlamesContent(err, send(nil))
		return blamesContent
	}
	return connector.Isolate(items, send, isRefusal, func(item T, err error) {
		for _, m := range messagesOf(item) {
			m.Refusal = err.Error()
		}
	})
}

type endpoint struct{ *web.Endpoint }

func (e endpoint) post(ctx context.Context, request proto.Message) ([]byte, error) {
	data, err := proto.Marshal(request)
	if err != nil {
		return nil, fmt.Errorf("encode a request: %w", err)
	}
	var body bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&body, gzip.BestSpeed) // the level is valid, and a buffer cannot fail
	_, _ = packer.Write(data)
	_ = packer.Close()
	response, err := e.PostToAPI(ctx, http.Header{"Content-Type": {string(asProtobuf)}, "Content-Encoding": {"gzip"}}, body.Bytes(), 64<<10)
	if answer, ok := errors.AsType[*web.Answer](err); ok {
		if message := wireField(answer.Body, statusMessage, protowire.BytesType); message != nil {
			answer.Body = message
		}
	}
	return response, err
}
