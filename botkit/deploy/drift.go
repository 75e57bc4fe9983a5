package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/deployment"
)

// drift is what the last look found.
type drift struct {
	paths []string
	count int
	// reason is why it has not been repaired, and wait is set if that will pass.
	reason string
	wait   *waitError
}

func (w *worker) isLookDue() bool {
	if w.state.Committed == nil {
		return false
	}
	return !time.Now().Before(w.nextLook) || w.drift.wait != nil && w.drift.wait.isOver()
}

// look compares the files with the committed set, and repairs them if it may. With no drift it writes nothing.
func (w *worker) look(ctx context.Context) {
	wanted := w.state.Committed
	defer func() { w.nextLook = time.Now().Add(wanted.every()) }()
	found, err := w.survey(ctx, wanted, wanted, w.digests)
	if err != nil {
		return // the bot is stopping
	}
	w.reached("looked")
	var paths []string
	var differing []deployment.File
	for _, f := range found.differences {
		if !f.isImplied {
			paths = append(paths, f.Path)
			differing = append(differing, f.File)
		}
	}
	if len(paths) == 0 {
		w.drift = drift{}
		return
	}
	err = found.firstError()
	if err == nil && !wanted.Order.OnlyReport {
		w.noteDrift(paths, w.drift.reason)
		err = w.repair(ctx, differing)
		if err == nil && w.state.Change == nil {
			w.drift = drift{} // somebody has just put it right
			return
		}
	}
	w.noteDrift(paths, "")
	if err != nil {
		w.drift.reason = err.Error()
		w.drift.wait, _ = errors.AsType[*waitError](err)
	}
}

// noteDrift logs drift only when it is news.
func (w *worker) noteDrift(paths []string, reason string) {
	found := drift{paths: listed(paths), count: len(paths), reason: reason}
	if found.count != w.drift.count || !slices.Equal(found.paths, w.drift.paths) {
		w.log.Warn("a deployment's files have drifted", "files", found.count, "first", found.paths)
	}
	w.drift = found
}

func (w *worker) repair(ctx context.Context, differing []deployment.File) error {
	wanted := w.state.Committed
	if len(w.recentRepairs()) >= deployment.MaxRepairs {
		return fmt.Errorf("it was repaired %d times within a day, so it is now only reported", deployment.MaxRepairs)
	}
	if err := w.admitCalls(&wanted.Order); err != nil {
		return err
	}
	if err := w.mayChange(); err != nil {
		return err
	}
	if err := w.store.fetch(ctx, w.store.lacking(differing), nil); err != nil {
		return w.retryable(fmt.Errorf("the bot has lost its copy of a file: %w", err))
	}
	return w.begin(ctx, wanted)
}

// recentRepairs returns the times of the last day's repairs. One that a jump of the clock has put far in the future does not count.
func (w *worker) recentRepairs() []time.Time {
	return slices.DeleteFunc(slices.Clone(w.state.RepairTimes), func(t time.Time) bool { return time.Since(t).Abs() >= 24*time.Hour })
}
