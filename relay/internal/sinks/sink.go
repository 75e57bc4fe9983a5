package sinks

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
)

const (
	maxError = 600
	// persistent is how many failures in a row make an event. A connection that broke while idle makes one.
	persistent = 3
	heldReason = "it waits for `edgectl relay resume`"
)

// sink is one running sink, and what is known of it.
type sink struct {
	*Service
	name, recipe string
	spec         config.Sink
	streams      []string
	stop         func()

	mu       sync.Mutex
	status   fleet.Sink
	failures int
	// origin is nil until it has been opened. Through done it has been dealt with, and queued more are in hand.
	origin origin
	done   uint64
	queued int
}

func (s *Service) start(plan *config.Plan, name string) *sink {
	spec := plan.Sinks[name].Spec
	k := &sink{Service: s, name: name, recipe: recipe(plan, name), spec: spec, streams: plan.SinkStreams(&spec)}
	k.status = fleet.Sink{Name: name, From: spec.From, On: spec.On, To: cmp.Or(spec.Stream, spec.Connection), State: fleet.SinkStarting}
	if spec.Every > 0 {
		k.status.On = "every " + fleet.FormatDuration(spec.Every)
	}
	ctx, cancel := context.WithCancel(context.Background())
	d := &delivery{sink: k}
	d.shaper, d.refusal = newShaper(ctx, name, &k.spec)
	d.beginTrial()
	var kind connector.Kind
	kind, d.connect = k.target(plan)
	k.status.Kind, d.overwrites = kind.Name, kind.Stores && len(spec.Key) > 0
	// The place is taken before apply returns, so that nothing after it is missed. A failure is met again in the pipe.
	_ = d.prepare()

	var running sync.WaitGroup
	running.Go(func() {
		if k.awaitResume(ctx) {
			_ = pipe.Run(ctx, pipe.Pipe{Open: d.open, Sink: d, Report: k.heard}) // it ends only with ctx
		}
		d.finish()
	})
	k.stop = func() {
		cancel()
		running.Wait()
	}
	return k
}

// awaitResume waits while the relay is held, and reports whether the sink is still wanted then.
func (k *sink) awaitResume(ctx context.Context) bool {
	select {
	case <-k.Resumed:
		return true
	default:
	}
	k.update(func() { k.status.Error = heldReason })
	defer k.update(func() { k.status.Error = "" })
	select {
	case <-k.Resumed:
		return true
	case <-ctx.Done():
		return false
	}
}

// target returns the kind of the sink, and how to reach where it writes.
func (k *sink) target(plan *config.Plan) (kind connector.Kind, connect func(context.Context) (writer, error)) {
	if k.spec.Stream != "" {
		return connector.Kind{Name: "stream"}, k.openStream
	}
	c, err := plan.Connection(k.spec.Connection)
	if c == nil {
		return kind, func(context.Context) (writer, error) { return nil, cmp.Or(err, errors.New("it has no connection")) }
	}
	outside, found := k.Kinds.Sink(c.Scheme())
	to := connector.Destination{Connection: c, Env: k.Env(plan), KeyFields: keyFields(&k.spec)}
	if !k.spec.FromEntities() {
		to.Stream = k.spec.From
	}
	for _, field := range k.spec.Select {
		to.Selected = append(to.Selected, field.Name)
	}
	return outside, func(ctx context.Context) (writer, error) {
		if !found {
			return nil, fleet.Invalid("this relay has no sink for %s", c.Scheme()).WithHint("upgrade it, or build it with that connector")
		}
		w, err := outside.OpenSink(ctx, k.spec.Target, to)
		return outsideWriter{w}, err
	}
}

func (k *sink) update(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

func (k *sink) heard(state pipe.State) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case state.Err != nil && !state.Open:
		k.status.State, k.status.Error = fleet.SinkFailing, fleet.PrintableLine(fleet.Clip(state.Err.Error(), maxError))
		k.failures++
		if k.failures == persistent {
			k.Log.Warn("sink failing", "name", k.name, "error", k.status.Error)
			k.Events.Note(fleet.Event{Type: fleet.EventSinkFailing, Detail: k.name + ": `edgectl sinks` says why"})
		}
	case state.Err == nil && k.queued == 0:
		// With messages in hand, only their delivery shows that a target works.
		k.works()
	}
}

// works is called with mu held.
func (k *sink) works() {
	if k.failures >= persistent {
		k.Log.Info("sink recovered", "name", k.name)
		k.Events.Note(fleet.Event{Type: fleet.EventSinkRecovered, Detail: k.name})
	}
	k.status.State, k.status.Error, k.failures = fleet.SinkRunning, "", 0
}

// countSent counts the parcels that the writer is done with and did not refuse, and reports whether there were any.
func (k *sink) countSent(parcels []*parcel) (some bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := k.status.Sent
	for _, p := range parcels {
		switch {
		case !p.Sent:
			continue
		case p.LeftOut:
			k.status.Dropped++
		case p.Loss != "":
			k.status.Missed++
			k.status.LastRefusal = p.Loss
		default:
			k.status.Sent++
		}
		some = true
	}
	if k.status.Sent > before {
		k.status.Last = new(time.Now().UTC())
		k.works()
	}
	return some
}

func (k *sink) report() fleet.Sink {
	k.mu.Lock()
	status, from, done, queued := k.status, k.origin, k.done, k.queued
	k.mu.Unlock()
	if from != nil {
		status.Lag = max(from.lag(done), uint64(queued))
	}
	return status
}
