// Package metrics owns what Prometheus is told of a fleet's data and work, and the relay's profiles.
//
// All but the two latencies is counted when it is asked for, from the same lists that a caller could
// read, so it costs the hot path nothing and tells a narrowed caller of nothing else.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/runs"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
)

const prefix = "edgectl_"

// Config is what the service needs.
type Config struct {
	Gateway  *gateway.Gateway
	Registry *registry.Registry
	Runs     *runs.Service
	// These are functions because their services are opened later.
	MeasureStream func(stream string) streams.Measures
	MeasureLake   func(stream string) (lake.Measures, bool)
}

// Service gives the metrics.
type Service struct {
	Config
	actions, ingest *prometheus.HistogramVec
	surveys         *surveys
}

// New starts the timing of actions and of ingest. It comes before the routes of streams are mounted.
func New(c Config) *Service {
	s := &Service{Config: c}
	s.surveys = &surveys{take: s.survey}

	s.actions = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: prefix + "action_duration_seconds", Help: "Time from an action's dispatch to a bot until its result, by whether it only reads.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 1800},
	}, []string{"kind"})
	reads, changes := s.actions.WithLabelValues("read"), s.actions.WithLabelValues("change")
	c.Runs.Time(func(readOnly bool, seconds float64) {
		if readOnly {
			reads.Observe(seconds)
		} else {
			changes.Observe(seconds)
		}
	})

	s.ingest = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: prefix + "ingest_duration_seconds", Help: "Time from the start of a bot's upload or of a publish until it is synced and answered, or refused.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60},
	}, []string{"via"})
	c.Gateway.Time("POST "+wire.UploadPath, s.ingest.WithLabelValues("upload").Observe)
	c.Gateway.Time("POST /v1/streams/{stream}", s.ingest.WithLabelValues("publish").Observe)
	return s
}

// Close waits for a survey that is under way.
func (s *Service) Close() { s.surveys.running.Wait() }

// Mount adds the routes of the bots' own series and of profiles.
func (s *Service) Mount() {
	gateway.HandleStream[registry.TargetParam, struct{}](s.Gateway, gateway.Route{
		Pattern: "GET /metrics/bots", Need: gateway.Viewer, ID: "bot-metrics", Summary: "Give metrics of each bot for Prometheus", Media: []string{"text/plain"},
	}, s.serveBots)
	gateway.HandleStream[profileInput, struct{}](s.Gateway, gateway.Route{
		Pattern: "GET /v1/profiles/{kind}", Need: gateway.Owner, ID: "profile", Summary: "Take a pprof profile of the relay", Media: []string{profileMedia},
	}, serveProfile)
}

// For returns the collector of one scrape, by a caller who sees every bot. No series of it is about one bot.
func (s *Service) For(r *http.Request) prometheus.Collector {
	return Collector(func(out *Emitter) {
		s.actions.Collect(out.metrics)
		s.ingest.Collect(out.metrics)
		sc := &scrape{Service: s, Emitter: out, ctx: r.Context(), caller: gateway.CallerOf(r.Context())}
		for _, collect := range []func() error{sc.streams, sc.sinks, sc.jobs, sc.rollouts, sc.surveyed} {
			if err := collect(); err != nil {
				out.metrics <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err) // which fails the scrape
			}
		}
	})
}

// scrape is one caller's request for the metrics.
type scrape struct {
	*Service
	*Emitter
	ctx    context.Context
	caller *gateway.Caller
}

// list returns what a route with no parameters lists for the caller.
func list[T any](sc *scrape, route string) ([]T, error) {
	return gateway.Call[[]T](sc.ctx, sc.Gateway, route, sc.caller, &struct{}{})
}

// Collector is a function that emits metrics.
type Collector func(*Emitter)

// Describe describes nothing, since that would take a second count.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c Collector) Collect(metrics chan<- prometheus.Metric) {
	c(&Emitter{metrics: metrics, described: map[string]*prometheus.Desc{}})
}

// Emitter takes the samples of one scrape. Names lack the prefix edgectl_, and labels are pairs of a name and a value.
type Emitter struct {
	metrics   chan<- prometheus.Metric
	described map[string]*prometheus.Desc
}

// Gauge emits a value that can fall.
func (e *Emitter) Gauge(name, help string, value float64, labels ...string) {
	e.emit(name, help, prometheus.GaugeValue, value, labels)
}

// Counter emits a value that only grows, but for a restart.
func (e *Emitter) Counter(name, help string, value float64, labels ...string) {
	e.emit(name, help, prometheus.CounterValue, value, labels)
}

func (e *Emitter) emit(name, help string, kind prometheus.ValueType, value float64, labels []string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, labels[i+1])
	}
	if e.described[name] == nil {
		e.described[name] = prometheus.NewDesc(prefix+name, help, names, nil)
	}
	e.metrics <- prometheus.MustNewConstMetric(e.described[name], kind, value, values...)
}

// OneIf is the value of a metric that is true or false.
func OneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
