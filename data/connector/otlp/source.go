// Package otlp takes and sends OpenTelemetry's logs and metrics, on OTLP/HTTP.
//
// It uses the messages LogsData and MetricsData, which on the wire are the same as the requests, whose package would bring in gRPC.
package otlp

import (
	"bytes"
	"context"
	"encoding/json"
	"mime"
	"net/http"

	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/edgectl/edgectl/data/connector"
	web "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/connector/sample"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

const (
	logsPath    = "/v1/logs"
	metricsPath = "/v1/metrics"
	// maxDecoded is how many requests are held as records at once. A small body can make many large ones.
	maxDecoded = 4
)

// Kind returns the source "otlp".
func Kind() connector.Kind {
	return connector.Kind{Name: "otlp", New: func() connector.Spec { return new(spec) }}
}

type spec struct {
	Listen string `json:"listen"`
}

func (s *spec) Check() ([]string, error) { return nil, web.CheckListen(s.Listen, `"127.0.0.1:4318"`) }

func (s *spec) Open(ctx context.Context, env connector.Env, _ []byte) (pipe.Source, error) {
	return web.Listen(ctx, env, s.Listen, receiver{semaphore.NewWeighted(maxDecoded)}.serve)
}

// Sample implements connector.Sampler: text is one or more requests as JSON.
func (*spec) Sample(text []byte) (all []*pipe.Batch, err error) {
	requests := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, byteOrderMark)))
	for requests.More() {
		var request json.RawMessage
		if requests.Decode(&request) != nil {
			return nil, fleet.Invalid("the sample is not JSON").WithHint("give requests in OTLP's JSON")
		}
		for _, path := range []string{logsPath, metricsPath} {
			batches, err := decode(path, asJSON, request)
			if err != nil {
				return nil, err
			}
			all = append(all, batches...)
		}
	}
	if len(all) == 0 {
		return nil, fleet.Invalid("the sample holds no logs and no metrics").WithHint("give requests in OTLP's JSON, with resourceLogs or resourceMetrics")
	}
	return all, nil
}

type receiver struct{ decoded *semaphore.Weighted }

func (rc receiver) serve(l *web.Listener, w http.ResponseWriter, r *http.Request) {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	coding := encoding(mediaType)
	err := l.Receive(w, r, func(ctx context.Context, body []byte) error {
		if rc.decoded.Acquire(ctx, 1) != nil {
			return web.Busy()
		}
		defer rc.decoded.Release(1)
		batches, err := decode(r.URL.Path, coding, body)
		if err != nil {
			return err
		}
		if len(batches) == 0 && coding == asJSON {
			return checkEmpty(r.URL.Path, body)
		}
		for _, b := range batches {
			if err := l.Store(ctx, b); err != nil {
				return err
			}
		}
		return nil
	})
	coding.answer(w, err)
}

// decode returns all the records of a request, or why it is refused whole.
func decode(path string, coding encoding, body []byte) ([]*pipe.Batch, error) {
	var out sample.Batches
	switch path {
	case logsPath:
		var logs logspb.LogsData
		if err := coding.unmarshal(body, &logs); err != nil {
			return nil, err
		}
		addLogs(&out, &logs)
	case metricsPath:
		var metrics metricspb.MetricsData
		if err := coding.unmarshal(body, &metrics); err != nil {
			return nil, err
		}
		addMetrics(&out, &metrics)
	default:
		return nil, fleet.NotFound("this collector takes only logs and metrics").WithHint("send them to %s and %s", logsPath, metricsPath)
	}
	if out.Exceeded() {
		return nil, tooLarge("%d records, or %d MiB as records", sample.MaxRecords, sample.MaxBytes>>20)
	}
	return out.All, nil
}

// checkEmpty refuses JSON that gave no record and has a field that OTLP lacks. Beside records such a
// field is passed over, as the protocol asks. With none, a 200 would have its sender think that it is stored.
func checkEmpty(path string, body []byte) error {
	var request proto.Message = new(logspb.LogsData)
	if path == metricsPath {
		request = new(metricspb.MetricsData)
	}
	err := protojson.UnmarshalOptions{RecursionLimit: maxDepth}.Unmarshal(bytes.TrimPrefix(body, byteOrderMark), request)
	if err == nil {
		return nil
	}
	return fleet.Invalid("the body has no record for %s: %s", path, fleet.Clip(err.Error(), 300)).
		WithHint("send resourceLogs to %s, and resourceMetrics to %s", logsPath, metricsPath)
}

func tooLarge(limit string, args ...any) error {
	return fleet.Problemf(http.StatusRequestEntityTooLarge, "the request is past the limit of "+limit, args...).WithHint("send it in parts")
}
