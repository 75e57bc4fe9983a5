package executor

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// worker takes one run from the wait for its turn to its result.
type worker struct {
	executor *Executor
	asked    *wire.Action
	action   *Action
	args     fleet.Args
	run      *run
	output   *output
	// place is the channel in which the run holds a place, or nil.
	place chan struct{}
	// journalled is true once the journal says that the run has started, even if in an earlier process.
	journalled bool
}

func (e *Executor) newWorkerLocked(asked *wire.Action, action *Action, args fleet.Args, cancel context.CancelCauseFunc) *worker {
	r := &run{action: asked.Name, cancel: cancel}
	if !asked.ReadOnly {
		r.request = digestOf(asked)
	}
	return &worker{executor: e, asked: asked, action: action, args: args, run: r, output: e.newOutputLocked(asked)}
}

func (w *worker) work(ctx context.Context) {
	e := w.executor
	ctx, cancel := context.WithTimeout(ctx, w.asked.Timeout)
	defer cancel()
	defer w.releasePlace()
	call := &Call{ID: w.asked.ID, By: w.asked.By, Due: w.asked.Due}
	begunEarlier := w.journalled

	var result *wire.Result
	err := w.prepare(ctx)
	switch {
	case err == nil:
		result = w.runAction(ctx, call)
	case begunEarlier:
		result = interrupted(w.asked.ID) // any other status would deny that it had started
	case ctx.Err() != nil:
		result = &wire.Result{ID: w.asked.ID, Result: cutShort(ctx)}
	default:
		result = e.refuse(w.asked, err)
	}
	w.output.finish(result)

	mayRunAgain := !w.journalled || w.action.repeatable()
	if result.Status == fleet.Interrupted && e.stopping() && mayRunAgain {
		return // with no result, the relay sends it again when the bot is back
	}
	w.deliver(result)
	if call.Afterwards != nil {
		call.Afterwards()
	}
}

// prepare waits for the run's turn, and journals it. If it returns no error, the run may start.
func (w *worker) prepare(ctx context.Context) error {
	e := w.executor
	waited, err := w.takePlace(ctx)
	if err != nil {
		return err
	}
	if waited {
		// The owner may have changed the policy meanwhile.
		action, args, err := e.admit(w.asked)
		if err != nil {
			return err
		}
		w.action = action
		w.args = args
	}
	if !w.asked.ReadOnly && !w.journalled && ctx.Err() == nil {
		written := e.journal.put(w.asked.ID, &record{Action: w.asked.Name, Request: w.run.request})
		if err := <-written; err != nil {
			return fmt.Errorf("the bot cannot write to its journal: %w", err)
		}
		w.journalled = true
		e.sendJournalSeqSoon()
	}
	return ctx.Err()
}

// takePlace returns once fewer than MaxRunning actions of the run's kind are running, or ctx ends.
func (w *worker) takePlace(ctx context.Context) (waited bool, err error) {
	places := w.executor.changePlaces
	if w.action.ReadOnly {
		places = w.executor.readOnlyPlaces
	}
	select {
	case places <- struct{}{}:
		w.place = places
		return false, nil
	default:
	}
	select {
	case places <- struct{}{}:
		w.place = places
		return true, nil
	case <-ctx.Done():
		return true, ctx.Err()
	}
}

func (w *worker) releasePlace() {
	if w.place != nil {
		<-w.place
	}
}

// runAction runs the action, between two lines of the bot's log.
func (w *worker) runAction(ctx context.Context, call *Call) *wire.Result {
	log := w.executor.Log
	asked := w.asked
	log.LogAttrs(ctx, slog.LevelInfo, "run started", slog.String("run", asked.ID.String()),
		slog.String("action", asked.Name), slog.String("by", asked.By), slog.String("args", asked.Args.Describe()))
	call.Args = w.args
	call.Stdout, call.Stderr = w.output.writers(ctx)
	result := invoke(ctx, w.action, call)
	log.LogAttrs(ctx, slog.LevelInfo, "run ended", slog.String("run", asked.ID.String()),
		slog.String("action", asked.Name), slog.String("status", string(result.Status)), slog.Duration("took", result.Duration()))
	return result
}

// deliver sends the result and, if the run is journalled, returns once the result is on disk too.
// It does not wait for the disk before it sends: if the bot dies meanwhile, either copy is enough.
func (w *worker) deliver(result *wire.Result) {
	e := w.executor
	id := w.asked.ID
	result.Kept = w.journalled
	result.JournalSeq = e.journal.position().JournalSeq

	var written <-chan error
	e.mu.Lock()
	if w.journalled {
		// It is queued under the lock, so that its removal after an Ack is written later.
		written = e.journal.put(id, &record{Action: w.asked.Name, Result: result, Request: w.run.request})
	} else {
		delete(e.runs, id)
	}
	if live := w.output.live; live != nil {
		live.result = result
	}
	w.run.cancel = nil
	w.run.result = result
	e.sendResultLocked(id, w.run)
	e.mu.Unlock()

	if !w.journalled {
		return
	}
	if err := <-written; err != nil {
		e.Log.Error("a result is held only in memory", "run", id, "error", err)
	}
}
