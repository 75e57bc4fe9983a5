// Package schedules owns what a bot runs on its own clock: the fleet file's schedules, and the
// read-only actions that give its facts. Both go through the executor, and neither needs a relay.
package schedules

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/schedule"
	"github.com/edgectl/edgectl/internal/wire"
)

// lookEvery is the longest between two looks at the clock, which may jump at any time.
const lookEvery = time.Second

// Part is the part of a bot that runs schedules and gathers facts.
func Part(h *host.Host) (func(context.Context), error) {
	document := h.Document(schedule.Document)
	s, err := openScheduler(h)
	if err != nil {
		return nil, err
	}
	g := openGatherer(h)
	return func(ctx context.Context) { follow(ctx, document, s, g) }, nil
}

// follow keeps the scheduler and the gatherer to the document until ctx ends. Only this goroutine calls their methods.
func follow(ctx context.Context, document *host.Document, s *scheduler, g *gatherer) {
	w := &workers{finished: make(chan func())}
	s.workers, g.workers = w, w
	defer w.wait()
	apply := func() {
		// A bot that has lost the document forgets nothing for not being in it.
		if !document.Known() {
			return
		}
		var slice schedule.Slice
		var refusal error
		if data, _ := document.Value(); data != nil {
			slice, refusal = fleet.DecodeStrict[schedule.Slice](data)
		}
		s.apply(slice.Schedules, refusal)
		g.apply(slice.Facts, refusal)
	}
	apply()
	s.resume()
	for ctx.Err() == nil {
		wait := min(s.look(), g.look())
		document.Report(s.status())
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		case finish := <-w.finished:
			w.finish(finish)
		case <-document.Changed():
			apply()
		}
	}
}

// idle is the wait of a scheduler or a gatherer that has nothing to do.
const idle = time.Hour

// workers run actions, and hand what came of each back to the goroutine of follow.
type workers struct {
	finished chan func()
	running  int
}

// start calls work on a goroutine of its own. What that returns is then called by follow.
func (w *workers) start(work func() (finish func())) {
	w.running++
	go func() { w.finished <- work() }()
}

func (w *workers) finish(finish func()) {
	w.running--
	finish()
}

// wait finishes all work. The executor has been stopped, or is about to be.
func (w *workers) wait() {
	for w.running > 0 {
		w.finish(<-w.finished)
	}
}

// decode reads an entry, unless this version does not understand it or, as refusal says, the document that it is in.
func decode[T any](data json.RawMessage, refusal error) (T, error) {
	entry, err := fleet.DecodeStrict[T](data)
	if err = cmp.Or(refusal, err); err != nil {
		return entry, fleet.Denied("this bot does not understand all of it (%v)", err).WithHint("upgrade it")
	}
	return entry, nil
}

// request returns what the executor is asked for a call.
func request(call schedule.Call, id fleet.RunID, by string, defaultTimeout time.Duration) *wire.Action {
	args, _ := fleet.NewArgs(call.Args) // they are JSON
	return &wire.Action{ID: id, Name: call.Do, Args: args, Timeout: cmp.Or(call.Timeout, defaultTimeout), By: by, Keep: wire.MaxLocalOutput}
}
