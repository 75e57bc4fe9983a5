package deploy

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/disk"
)

// pollEvery is how often a worker asks whether what it waits for has come, such as the owner's window.
const pollEvery = time.Second

// worker keeps one deployment.
type worker struct {
	*part
	name, dir string
	log       *slog.Logger
	store     store
	// committed and onTrial are the sets of the state, for other goroutines.
	committed, onTrial atomic.Pointer[set]

	state     state
	isUnsaved bool
	// unusable is set if a later version wrote the state, which is then left alone.
	unusable error
	// given is the id of the last order that the relay gave, other than one to keep.
	given string
	// waiting is set while that order cannot go on.
	waiting *waitError
	// mayRetry, if set, reports whether what had the failed order refused may have changed.
	mayRetry func() bool
	pauses   await.Backoff
	// isSuperseded says that a change has just been undone for a later order, which is ready to be swapped in.
	isSuperseded bool
	// isBusy says that the worker has a place in part.busy.
	isBusy bool
	// trouble is what keeps a change from ending.
	trouble error

	digests  digests
	nextLook time.Time
	drift    drift
}

// waitError says that an order must wait. It is tried again once isOver returns true.
type waitError struct {
	state  deployment.State
	reason string
	isOver func() bool
	order  *order
}

func (e *waitError) Error() string { return e.reason }

func (p *part) newWorker(name string) *worker {
	dir := filepath.Join(p.host.Dir, Folder, name)
	return &worker{
		part: p, name: name, dir: dir, log: p.host.Log.With("deployment", name), digests: digests{},
		store:  store{dir: filepath.Join(dir, "files"), deployment: name, download: p.download},
		pauses: await.Backoff{First: time.Second, Longest: time.Minute, Jitter: 0.5},
	}
}

func (w *worker) run(ctx context.Context) {
	defer w.leave()
	if w.state.Failed != nil && w.isFirstRefusal() {
		w.mayRetry = func() bool { return true } // the policy may have changed while the bot was stopped
	}
	for ctx.Err() == nil {
		given, isRemoved, changed := w.orderFor(w.name)
		w.note(given)
		isSuperseded := w.isSuperseded
		w.isSuperseded = false
		switch {
		case w.state.Change != nil:
			w.conclude(ctx)
		case w.state.Owed != nil && !isSuperseded:
			w.activateOld(ctx)
		case w.isDue(given):
			w.attempt(ctx, given)
		case w.state.Owed != nil:
			// The order that was to take over has gone, so the next round activates the old files.
		case isRemoved:
			w.forget()
			if w.retire(w.name) {
				return
			}
		case w.isLookDue():
			w.look(ctx)
		default:
			w.idle(ctx, changed)
		}
	}
}

// note drops a wait for any order but the given one.
func (w *worker) note(given *order) {
	if given != nil {
		w.given = given.id
	}
	if w.waiting != nil && (given == nil || given.id != w.waiting.order.id) {
		w.waiting = nil
		w.pauses.Reset()
	}
}

// isDue reports whether an order is to be tried now.
func (w *worker) isDue(given *order) bool {
	switch s := &w.state; {
	case given == nil, s.Committed != nil && s.Committed.ID == given.id:
		return false
	case w.waiting != nil:
		return w.waiting.isOver()
	case s.Failed != nil && s.Failed.Order == given.id:
		return w.mayRetry != nil && w.mayRetry()
	}
	return true
}

// idle reports, and waits until there may be something to do.
func (w *worker) idle(ctx context.Context, ordered <-chan struct{}) {
	w.leave()
	if w.isUnsaved {
		w.saveOrWarn()
	}
	w.publish()
	var poll, look <-chan time.Time
	if w.waiting != nil || w.mayRetry != nil || w.drift.wait != nil || w.isUnsaved {
		poll = time.After(pollEvery)
	}
	if w.state.Committed != nil {
		look = time.After(time.Until(w.nextLook))
	}
	select {
	case <-ctx.Done():
	case <-ordered:
	case <-poll:
	case <-look:
	}
}

// enter takes a place in part.busy, unless the worker has one.
func (w *worker) enter(ctx context.Context) error {
	if w.isBusy {
		return nil
	}
	err := w.busy.Acquire(ctx, 1)
	w.isBusy = err == nil
	return err
}

func (w *worker) leave() {
	if w.isBusy {
		w.isBusy = false
		w.busy.Release(1)
	}
}

// forget removes what the bot keeps of a deployment, but for edited files. The deployment's own files stay.
func (w *worker) forget() {
	if w.state.Committed != nil {
		w.log.Info("a deployment has ended, and its files stay")
	}
	// The copy goes first, or a crash would bring the state back from it.
	for _, path := range []string{disk.Spare(w.statePath()), w.statePath(), w.store.dir, filepath.Join(w.dir, outputFile)} {
		if err := os.RemoveAll(path); err != nil {
			w.log.Warn("what was kept of a deployment cannot be removed", "error", err)
		}
	}
	_ = os.Remove(w.dir) // it stays if it has edited files
	w.state, w.drift, w.digests = state{}, drift{}, digests{}
	w.unusable, w.mayRetry, w.isUnsaved = nil, nil, false
	w.share()
	w.publish()
}

// publish tells the relay where the deployment stands.
func (w *worker) publish() {
	s := &w.state
	r := deployment.Report{Repairs: s.Repairs, Repaired: s.Repaired, Drift: w.drift.paths, Drifted: w.drift.count}
	if s.Committed != nil {
		r.Running = s.Committed.Order.Revision
	}
	switch {
	case s.Change != nil && s.Change.To != nil:
		r.Order, r.Revision, r.State = s.Change.To.ID, s.Change.To.Order.Revision, deployment.Activating
		if s.Change.Phase == checking {
			r.State = deployment.Checking
		}
	case w.waiting != nil:
		r.Order, r.Revision, r.State, r.Error = w.waiting.order.id, w.waiting.order.Revision, w.waiting.state, w.waiting.reason
	case s.Failed != nil && (s.Committed == nil || s.Committed.ID != w.given):
		r.Order, r.Revision, r.State, r.Error = s.Failed.Order, s.Failed.Revision, s.Failed.State, s.Failed.Error
		if s.Owed != nil && r.State == deployment.RolledBack {
			r.State = deployment.Activating
		}
	case s.Committed == nil:
	case w.drift.count > 0 || s.Change != nil && s.Change.Phase != cleaning:
		r.Order, r.Revision, r.State, r.Error = s.Committed.ID, r.Running, deployment.Drifted, w.drift.reason
	case s.Owed != nil:
		r.Order, r.Revision, r.State = s.Committed.ID, r.Running, deployment.Activating
	default:
		r.Order, r.Revision, r.State, r.Unchanged = s.Committed.ID, r.Running, deployment.Current, s.Unchanged
	}
	if w.trouble != nil {
		r.Error = w.trouble.Error()
	}
	r.Error = fleet.Clip(r.Error, fleet.MaxError/2)
	w.report(w.name, r)
}

// listed returns as much of some paths as a report has.
func listed(paths []string) (some []string) {
	const longest = 200 // so that the reports of all deployments fit in one frame
	for _, path := range paths[:min(len(paths), deployment.MaxDrift)] {
		some = append(some, fleet.Clip(path, longest))
	}
	return some
}
