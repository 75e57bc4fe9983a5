// Package prometheus scrapes exporters, and sends samples on by remote write.
package prometheus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	web "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/connector/sample"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

const (
	shortest = 100 * time.Millisecond
	// maxPage is the size of an exporter's answer, once unpacked.
	maxPage    = 16 << 20
	exampleURL = `"http://127.0.0.1:9100/metrics"`
)

// Kind returns the source "prometheus".
func Kind() connector.Kind {
	return connector.Kind{Name: "prometheus", Schemes: []string{"http", "https"}, New: func() connector.Spec {
		return &spec{Every: connector.Duration(time.Minute), Timeout: connector.Duration(10 * time.Second)}
	}}
}

type spec struct {
	URL        string             `json:"url"`
	Connection string             `json:"connection"`
	Every      connector.Duration `json:"every"`
	Timeout    connector.Duration `json:"timeout"`
	Job        string             `json:"job"`
}

func (s *spec) Check() ([]string, error) {
	if err := cmp.Or(s.Every.AtLeast("every", shortest), s.Timeout.AtLeast("timeout", shortest)); err != nil {
		return nil, err
	}
	bad := func(cause, hint string) error {
		return connector.BadKey("url", fleet.Invalid("%s", cause).WithHint("%s", hint))
	}
	c := connector.Connection{URL: s.URL}
	switch {
	case s.Connection != "" && s.URL != "":
		return nil, bad("prometheus has both a url and a connection", "put the whole url in the connection")
	case s.Connection != "":
		return []string{s.Connection}, nil
	case s.URL == "":
		return nil, connector.Missing("url", exampleURL)
	case c.Scheme() != "http" && c.Scheme() != "https":
		return nil, bad("the url is not one of http or https", "write it like "+exampleURL)
	case c.Parsed().User != nil:
		return nil, bad("the url holds a login, which anyone who may read the fleet file would see", "put the url under `connections:`, and name that with `connection`")
	}
	return nil, c.Check()
}

func (s *spec) Open(_ context.Context, env connector.Env, _ []byte) (pipe.Source, error) {
	c := &connector.Connection{URL: s.URL}
	if s.Connection != "" {
		var err error
		c, err = env.Connection(s.Connection)
		if err != nil {
			return nil, err
		}
	}
	return &source{spec: s, env: env, exporter: c, pace: connector.Pace{Every: time.Duration(s.Every), Due: time.Now()}}, nil
}

// Sample implements connector.Sampler: text is an exporter's page.
func (s *spec) Sample(text []byte) ([]*pipe.Batch, error) {
	exporter := connector.Connection{URL: cmp.Or(s.URL, "http://"+s.Connection)}
	batches, _, err := target{job: s.Job, instance: exporter.Address(), time: time.Now()}.parse(text)
	if err != nil {
		return nil, fleet.Invalid("the scrape would fail: %v", err)
	}
	return batches, nil
}

type source struct {
	*spec
	env      connector.Env
	exporter *connector.Connection
	pace     connector.Pace
	// unread is the rest of the last scrape.
	unread []*pipe.Batch
}

func (*source) Close() error { return nil }

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	if len(s.unread) == 0 {
		if err := s.pace.Wait(ctx); err != nil {
			return nil, err
		}
		if err := s.scrape(ctx); err != nil {
			return nil, err
		}
	}
	b := s.unread[0]
	s.unread[0] = nil
	s.unread = s.unread[1:]
	return b, nil
}

// scrape fills unread. An exporter that fails is no error, since that is what `up` is there to record.
func (s *source) scrape(ctx context.Context) error {
	began := time.Now()
	target := target{job: s.Job, instance: s.exporter.Address(), time: began}
	page, failure := s.fetch(ctx)
	if problem, ok := errors.AsType[*fleet.Problem](failure); ok && problem.Status == http.StatusForbidden {
		return problem // the machine's owner does not allow it
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	took := time.Since(began)
	scraped := 0
	if failure == nil {
		s.unread, scraped, failure = target.parse(page)
	}
	up := 1.0
	if failure != nil {
		up = 0
	}
	var report sample.Batches
	report.AddSample(target.sample("scrape_duration_seconds", sample.Gauge).With("", took.Seconds()))
	report.AddSample(target.sample("scrape_samples_scraped", sample.Gauge).With("", float64(scraped)))
	report.AddSample(target.sample("up", sample.Gauge).With("", up))
	s.unread = joinLast(s.unread, report.All[0])
	if failure != nil {
		s.unread[0].Warning = fmt.Sprintf("the scrape of %s failed: %v", s.exporter, s.exporter.Scrub(failure))
	}
	return nil
}

// joinLast adds a few records to the last batch, so that they need no write of their own.
func joinLast(batches []*pipe.Batch, few *pipe.Batch) []*pipe.Batch {
	if len(batches) == 0 {
		return []*pipe.Batch{few}
	}
	for i, record := range few.Records {
		batches[len(batches)-1].AddAt(record, few.Times[i])
	}
	return batches
}

// fetch returns the exporter's page. No error quotes it, since it may hold what a mask is there to hide.
func (s *source) fetch(ctx context.Context) ([]byte, error) {
	timeout := time.Duration(s.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not answer within %s", fleet.FormatDuration(timeout)))
	defer cancel()
	address := s.exporter.Parsed()
	address.User, address.Path = nil, cmp.Or(address.Path, "/metrics")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, errors.New("the url is not valid")
	}
	request.Header.Set("User-Agent", "edgectl")
	request.Header.Set("Accept", "text/plain;version=0.0.4,*/*;q=0.1")
	request.Header.Set("X-Prometheus-Scrape-Timeout-Seconds", strconv.FormatFloat(timeout.Seconds(), 'f', -1, 64))
	web.Authorize(request, s.exporter)
	response, err := web.Do(s.env, s.exporter, request)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, &web.Answer{Status: response.StatusCode}
	}
	page, err := io.ReadAll(io.LimitReader(response.Body, maxPage+1))
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if len(page) > maxPage {
		return nil, fmt.Errorf("its page is larger than the limit of %d MiB", maxPage>>20)
	}
	if web.IsWebPage(page) {
		return nil, errors.New("it answered with a web page: check the url's path, which is usually /metrics")
	}
	return page, nil
}
