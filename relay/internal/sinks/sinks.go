// Package sinks owns the running of the fleet file's sinks. Each has a pipe and a place of its own
// in what it reads, so one that is down holds up no other.
package sinks

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/trial"
	"github.com/edgectl/edgectl/relay/internal/entities"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// prefix begins the name that a sink has as a stream's reader or writer.
const prefix = streams.SinkReader

// Config is what the service needs.
type Config struct {
	Streams  *streams.Service
	Entities *entities.Service
	Events   *events.Logs
	Log      *slog.Logger
	Kinds    connector.Kinds
	// Env returns what a plan's connectors may reach.
	Env func(*config.Plan) connector.Env
	// Held fails once another relay may have taken over, whose newer writes this one must not undo.
	Held func() error
	// Resumed is closed unless the relay is held. Until then the fleet file may be an outdated one, so nothing is sent.
	Resumed <-chan struct{}
	// Passes has the sinks whose expressions have worked.
	Passes *trial.Passes
}

// Service keeps the sinks of the fleet file running.
type Service struct {
	Config

	applying sync.Mutex
	closed   bool
	// running is replaced, never changed, under mu.
	mu      sync.Mutex
	running map[string]*sink
}

// New returns a service with no sinks yet.
func New(c Config) *Service { return &Service{Config: c} }

// recipe is all that a sink is started from.
func recipe(plan *config.Plan, name string) string {
	e, found := plan.Sinks[name]
	c, _ := plan.Connection(e.Spec.Connection)
	text, _ := json.Marshal(struct {
		Found      bool
		Spec       config.Sink
		Connection *connector.Connection
		Streams    []string
	}{found, e.Spec, c, plan.SinkStreams(&e.Spec)})
	return string(text)
}

// Apply makes the plan's sinks the ones that run. Those that are unchanged are not disturbed,
// and a changed one keeps its place for as long as it reads the same thing.
func (s *Service) Apply(plan *config.Plan) {
	s.applying.Lock()
	defer s.applying.Unlock()
	if s.closed {
		return
	}
	next := map[string]*sink{}
	var stopping sync.WaitGroup
	for name, k := range s.running {
		if k.recipe == recipe(plan, name) {
			next[name] = k
		} else {
			stopping.Go(k.stop)
		}
	}
	stopping.Wait()
	s.Passes.KeepOnly(func(name string) bool {
		_, found := plan.Sinks[name]
		return found
	})
	for _, r := range s.Streams.Readers(prefix) {
		if plan.Sinks[strings.TrimPrefix(r.Name, prefix)].Spec.From != r.Stream {
			if err := r.Delete(); err != nil {
				s.Log.Error("a removed sink still holds its stream", "name", r.Name, "error", err)
			}
		}
	}
	for name := range plan.Sinks {
		if next[name] == nil {
			next[name] = s.start(plan, name)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = next
}

// Close stops the sinks, each of which stores its place.
func (s *Service) Close() {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.closed = true
	var stopping sync.WaitGroup
	for _, k := range s.running {
		stopping.Go(k.stop)
	}
	stopping.Wait()
}

// Mount adds the route of sinks.
func (s *Service) Mount(g *gateway.Gateway) {
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/sinks", Need: gateway.Monitor, ID: "list-sinks", Summary: "Say how each sink is getting on"},
		func(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]fleet.Sink, error) {
			s.mu.Lock()
			running := s.running
			s.mu.Unlock()
			seen := []fleet.Sink{}
			for _, name := range slices.Sorted(maps.Keys(running)) {
				// An error can quote a record, so the caller must be one who may read them all.
				if k := running[name]; !slices.ContainsFunc(k.streams, func(stream string) bool { return streams.AllowWhole(caller, stream) != nil }) {
					seen = append(seen, k.report())
				}
			}
			return seen, nil
		})
}
