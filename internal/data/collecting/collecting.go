// Package collecting owns the running of a slice's collectors, which is the same on a bot and on the relay.
package collecting

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/trial"
)

const (
	// grace is how long a source must have been open to count as running, since some fail only when first read.
	grace = 200 * time.Millisecond
	// MaxError is the length of the longest error that a collector reports.
	MaxError = 600
)

// Set is the collectors of one machine. Its exported fields are set before its first use.
type Set struct {
	Kinds connector.Kinds
	// Env should look for the fleet's connections with the set's Connection.
	Env connector.Env
	// Sink returns where a collector's batches go.
	Sink func(name, stream string) pipe.Sink
	// Changed, if set, is told that a collector's state has. It must not wait.
	Changed func()
	Log     *slog.Logger
	// Labels, if set, returns the machine's as they now are.
	Labels func() fleet.Labels
	// Passes has the collectors whose transforms have worked.
	Passes *trial.Passes
	// Rewinds, if set, is asked by Apply for the machine's orders. Rewound is told once one has been made, and the collector waits for it.
	Rewinds func() config.Rewinds
	Rewound func(name string, number uint64)

	slice atomic.Pointer[config.Slice]

	applying sync.Mutex
	mu       sync.Mutex
	running  map[string]*collector
}

type collector struct {
	// recipe is all that the collector was started from.
	recipe string
	// rewind is the number of the rewind that was then due, or 0.
	rewind uint64
	stop   func()
	// These are guarded by the set's lock. earlier has the counts from before its last restart.
	status, earlier fleet.Collector
	steady          bool
}

// Connection returns the slice's connection of that name, or nil.
func (s *Set) Connection(name string) *connector.Connection {
	if slice := s.slice.Load(); slice != nil {
		c, _ := slice.Connection(name) // a collector that needs it reports the error
		return c
	}
	return nil
}

// Apply makes the slice's collectors the ones that run. Those that are unchanged are not disturbed, unless
// restart is set or a rewind is due. If refusal is not nil, it is why none of them may run.
func (s *Set) Apply(slice *config.Slice, refusal error, restart bool) {
	s.applying.Lock()
	defer s.applying.Unlock()
	var rewinds config.Rewinds
	if s.Rewinds != nil {
		rewinds = s.Rewinds()
	}
	// All stop before any starts, since one may take over another's port.
	for name, c := range s.running {
		if restart || refusal != nil || c.recipe != slice.Recipe(name) || rewinds.Due(slice, name) > c.rewind {
			c.stop()
			c.stop = nil
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slice.Store(slice)
	if refusal != nil {
		s.slice.Store(&config.Slice{Revision: slice.Revision, Collectors: slice.Collectors})
	}
	// An empty slice may only mean that the machine has yet to be told of its own.
	if len(slice.Collectors) > 0 {
		s.Passes.KeepOnly(func(name string) bool { return slice.Collectors[name] != nil })
	}
	before := s.running
	s.running = map[string]*collector{}
	for name := range slice.Collectors {
		c := before[name]
		if c == nil || c.stop == nil {
			c = s.start(slice, name, rewinds.Due(slice, name), refusal, c)
		}
		s.running[name] = c
	}
}

// Stop ends every collector, and waits for them.
func (s *Set) Stop() { s.Apply(&config.Slice{}, nil, true) }

func (s *Set) start(slice *config.Slice, name string, rewind uint64, refusal error, previous *collector) *collector {
	spec, err := slice.Collector(name)
	c := &collector{rewind: rewind, stop: func() {}}
	if previous != nil && previous.status.Stream == spec.Stream {
		c.status, c.earlier = previous.status, previous.status
	}
	c.status.Name, c.status.Stream, c.status.State, c.status.Error = name, spec.Stream, fleet.CollectorStarting, ""
	ctx, cancel := context.WithCancel(context.Background())
	var p pipe.Pipe
	if refusal != nil {
		err = refusal
	} else {
		c.recipe = slice.Recipe(name)
		if err == nil {
			p, err = s.prepare(ctx, slice, name, &spec)
		}
	}
	if err != nil {
		cancel()
		s.become(c, fleet.CollectorRefused, err.Error())
		return c
	}
	var running sync.WaitGroup
	c.stop = func() {
		cancel()
		running.Wait()
	}
	opened := sync.OnceFunc(func() { running.Go(func() { s.settle(ctx, c) }) })
	p.Sink = &tagged{Sink: s.Sink(name, spec.Stream), kind: spec.Kind}
	if kind, _ := s.Kinds.Find(spec.Kind); kind.CheckRewind() == nil {
		fromOldest := func(ctx context.Context, last []byte) (pipe.Source, error) {
			return kind.OpenRewound(ctx, s.Env, spec.Source, last)
		}
		p = withRewinds(p, fromOldest, rewind, func() { s.Rewound(name, rewind) })
	}
	p.Report = func(state pipe.State) {
		s.heard(c, state)
		if state.Open {
			opened()
		}
	}
	running.Go(func() { _ = pipe.Run(ctx, p) }) // it ends only with ctx
	return c
}

// prepare checks again what the relay has checked, since the two may be of different versions.
func (s *Set) prepare(ctx context.Context, slice *config.Slice, name string, spec *config.Collector) (p pipe.Pipe, err error) {
	kind, found := s.Kinds.Find(spec.Kind)
	if !found {
		return p, fleet.Denied("this program has no %q connector", fleet.Clip(spec.Kind, 80)).WithHint("upgrade it, or build it with that connector")
	}
	if _, err := kind.Check(spec.Source); err != nil {
		return p, fleet.Denied("this version does not understand all of the collector: %s", fleet.AsProblem(err).Detail).WithHint("upgrade it")
	}
	p.Open = func(ctx context.Context, position []byte) (pipe.Source, error) {
		return kind.Open(ctx, s.Env, spec.Source, position)
	}
	options := kind.FormatOptions(spec.Source)
	p.Transform, err = spec.Transform(ctx, options, s.Labels)
	entry := slice.Collectors[name]
	if p.Transform != nil && !s.Passes.Has(name, entry) {
		p.Transform.Try(options.Format == format.CSV, func() { s.Passes.Add(name, entry) })
	}
	return p, err
}

func (s *Set) settle(ctx context.Context, c *collector) {
	if await.Sleep(ctx, grace) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.steady = true
	if c.status.State == fleet.CollectorStarting {
		s.become(c, fleet.CollectorRunning, c.status.Error)
	}
}

func (s *Set) heard(c *collector, state pipe.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.status.Records, c.status.Dropped = c.earlier.Records+state.Records, c.earlier.Dropped+state.Dropped
	c.status.Dead, c.status.Gaps = c.earlier.Dead+state.Dead, c.earlier.Gaps+state.Gaps
	if !state.Last.IsZero() {
		c.status.Last = new(state.Last.UTC())
	}
	switch {
	case state.Err != nil && fleet.AsProblem(state.Err).Status == http.StatusForbidden:
		s.become(c, fleet.CollectorRefused, state.Err.Error())
	case state.Err != nil:
		s.become(c, fleet.CollectorFailing, state.Err.Error())
	case c.steady || state.Records > 0:
		s.become(c, fleet.CollectorRunning, state.Warning)
	default:
		s.become(c, fleet.CollectorStarting, state.Warning)
	}
}

func (s *Set) become(c *collector, state fleet.CollectorState, why string) {
	why = fleet.Clip(why, MaxError)
	if state == c.status.State && why == c.status.Error {
		return
	}
	switch {
	case why != "":
		s.Log.Warn("collector "+string(state), "name", c.status.Name, "stream", c.status.Stream, "error", why)
	case state == fleet.CollectorRunning:
		s.Log.Info("collector running", "name", c.status.Name, "stream", c.status.Stream)
	}
	c.status.State, c.status.Error = state, why
	if s.Changed != nil {
		s.Changed()
	}
}

// Statuses returns the revision that runs, and how each of its collectors is getting on, by name.
func (s *Set) Statuses() (revision int, statuses []fleet.Collector) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slice := s.slice.Load()
	if slice == nil {
		return 0, nil
	}
	for _, name := range slice.Names() {
		statuses = append(statuses, s.running[name].status)
	}
	return slice.Revision, statuses
}
