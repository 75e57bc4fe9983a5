package prometheus

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	web "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/connector/sample"
)

// maxAhead is how far in the future a sample may be. Prometheus judges age by the newest sample that it
// has, so an older version that took one from next year would refuse everyone's samples until then.
const maxAhead = 10 * time.Minute

// Sink returns the sink "prometheus", which speaks remote write 1.0.
func Sink() connector.Kind {
	return connector.Kind{Name: "prometheus", Schemes: []string{"prometheus", "prometheuss"}, Unordered: true, NewSink: func() connector.SinkSpec { return new(sinkSpec) }}
}

type sinkSpec struct{ sample.Options }

func (*sinkSpec) Check(c *connector.Connection) error {
	_, err := c.Options()
	return err
}

func (s *sinkSpec) Open(_ context.Context, to connector.Destination) (connector.Writer, error) {
	given := to.Parsed()
	target := url.URL{Scheme: "http", Host: given.Host, Path: given.Path}
	if given.Scheme == "prometheuss" {
		target.Scheme = "https"
	}
	if strings.Trim(target.Path, "/") == "" {
		target.Path = "/api/v1/write"
	}
	return &writer{web.NewEndpoint(to, target), s.Options, to.Stream}, nil
}

type writer struct {
	*web.Endpoint
	options sample.Options
	stream  string
}

// instant is a place for one value.
type instant struct {
	series string
	millis int64
}

func (w *writer) Write(ctx context.Context, messages []*connector.Message) error {
	var unsent []*point
	pointsOf := map[*connector.Message][]*point{}
	taken := map[instant]*point{}
	count := 0
	for _, m := range messages {
		if count >= sample.MaxWrite {
			break
		}
		for _, s := range w.read(m) {
			p := newPoint(&s)
			count++
			// Prometheus checks a request against what it had before, and drops a second value in the same one without a word.
			first := taken[instant{p.series, p.millis}]
			switch {
			case first == nil:
				taken[instant{p.series, p.millis}] = p
				unsent = append(unsent, p)
			case math.Float64bits(first.value) == math.Float64bits(p.value):
				p = first
			default:
				p.refusal = "its series has another value at the same millisecond: a label must tell the two apart"
			}
			pointsOf[m] = append(pointsOf[m], p)
		}
	}
	slices.SortStableFunc(unsent, func(a, b *point) int { return cmp.Compare(a.millis, b.millis) })
	err := w.deliver(ctx, unsent)
	for m, points := range pointsOf {
		settle(m, points)
	}
	return err
}

// read returns a message's samples, or else settles it.
func (w *writer) read(m *connector.Message) []sample.Sample {
	samples, err := w.options.Read(m, sample.FieldsOf(m.Body), w.stream)
	switch {
	case errors.Is(err, sample.ErrLog):
		m.Sent, m.LeftOut = true, true
	case err != nil:
		m.Refusal = err.Error()
	case time.Until(m.Time) > maxAhead:
		m.Refusal = fmt.Sprintf("its time is more than the limit of %.0f minutes in the future", maxAhead.Minutes())
		return nil
	}
	return samples
}

// settle makes a message a dead letter if any of its points was refused, once none waits.
func settle(m *connector.Message, points []*point) {
	refusal := ""
	for _, p := range points {
		if !p.sent && p.refusal == "" {
			return
		}
		refusal = cmp.Or(refusal, p.refusal)
	}
	m.Sent, m.Refusal = refusal == "", refusal
}

// send makes one request.
func (w *writer) send(ctx context.Context, points []*point) error {
	header := http.Header{"Content-Type": {"application/x-protobuf"}, "Content-Encoding": {"snappy"}, "X-Prometheus-Remote-Write-Version": {"0.1.0"}}
	said, err := w.PostToAPI(ctx, header, encode(points), 64<<10)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(said, []byte("# HELP ")) || bytes.HasPrefix(said, []byte("# TYPE ")) {
		return errors.New("the server answered with metrics of its own, so it has not taken the samples: give the url of remote write, and not of a page to scrape")
	}
	for _, p := range points {
		p.sent = true
	}
	return nil
}
