package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// admit applies the owner's policy, and returns the arguments in their declared types.
func (e *Executor) admit(asked *wire.Action) (*Action, fleet.Args, error) {
	if peer, ok := strings.CutPrefix(asked.By, "bot:"); ok {
		if err := e.AdmitPeer(&fleet.Bot{Name: peer, Labels: asked.Labels}, asked.Name); err != nil {
			return nil, nil, err
		}
	}
	action, err := e.Lookup(asked.Name)
	if err != nil {
		return nil, nil, err
	}
	if asked.ReadOnly && !action.ReadOnly {
		return nil, nil, Refuse("%s was sent as read-only, and on this bot it is not", action.Name)
	}
	if err := asked.Args.Valid(); err != nil {
		return nil, nil, err
	}
	args, err := action.Check(asked.Args)
	if err == nil && action.Admit != nil {
		err = action.Admit(args)
	}
	return action, args, err
}

func (e *Executor) refuse(asked *wire.Action, why error) *wire.Result {
	reason := fleet.Clip(why.Error(), fleet.MaxError)
	e.Log.Warn("run refused", "run", asked.ID, "action", fleet.Clip(asked.Name, 80), "by", asked.By, "args", asked.Args.Describe(), "reason", reason)
	return &wire.Result{ID: asked.ID, Result: fleet.Result{Status: fleet.Refused, Error: reason}}
}

// worker takes one run from its turn to its result.
type worker struct {
	executor *Executor
	asked    *wire.Action
	action   *Action
	args     fleet.Args
	run      *entry
	output   *output
	// journalled is true once the journal says that the run has started.
	journalled bool
}

func (w *worker) work(ctx context.Context) {
	e, asked := w.executor, w.asked
	ctx, cancel := context.WithTimeout(ctx, asked.Timeout)
	defer cancel()
	call := &Call{ID: asked.ID, By: asked.By}
	rerun := w.journalled

	places := e.places[0]
	if w.action.ReadOnly {
		places = e.places[1]
	}
	placed, err := w.begin(ctx, places)
	if placed {
		defer func() { <-places }()
	}
	var result *wire.Result
	switch {
	case err != nil && rerun:
		result = &wire.Result{ID: asked.ID, Result: fleet.Result{Status: fleet.Interrupted, Error: errStopping.Error()}}
	case err != nil && ctx.Err() == nil:
		result = e.refuse(asked, err)
	case err != nil:
		result = &wire.Result{ID: asked.ID, Result: ended(ctx)}
	default:
		e.Log.LogAttrs(ctx, slog.LevelInfo, "run started", slog.String("run", asked.ID.String()),
			slog.String("action", asked.Name), slog.String("by", asked.By), slog.String("args", asked.Args.Describe()))
		call.Args = w.args
		call.Stdout, call.Stderr = w.output.writers(ctx)
		result = invoke(ctx, w.action, call)
		e.Log.LogAttrs(ctx, slog.LevelInfo, "run ended", slog.String("run", asked.ID.String()),
			slog.String("action", asked.Name), slog.String("status", string(result.Status)), slog.Duration("took", result.Duration()))
	}
	if result.Status == fleet.Interrupted && e.ctx.Err() != nil && (!w.journalled || w.action.Idempotent || w.action.ReadOnly) {
		w.output.finish(result)
		return // the relay sends it again when the bot is back
	}
	w.finish(result)
	if call.Afterwards != nil {
		call.Afterwards()
	}
}

// begin waits for the run's turn, and journals it. If it returns no error, the run may start.
func (w *worker) begin(ctx context.Context, places chan<- struct{}) (placed bool, err error) {
	e := w.executor
	select {
	case places <- struct{}{}:
	default:
		select {
		case places <- struct{}{}:
		case <-ctx.Done():
			return false, ctx.Err()
		}
		// The owner may have changed the policy during the wait.
		action, args, err := e.admit(w.asked)
		if err != nil {
			return true, err
		}
		w.action, w.args = action, args
	}
	if !w.asked.ReadOnly && !w.journalled && ctx.Err() == nil {
		if err := e.journal.put(w.asked.ID, &record{Action: w.asked.Name}); err != nil {
			return true, fmt.Errorf("the bot cannot write to its journal: %w", err)
		}
		w.journalled = true
		e.moved()
	}
	return true, ctx.Err()
}

// finish sends the result while it is being written: if the bot dies first, one of the two is enough.
func (w *worker) finish(result *wire.Result) {
	e, id := w.executor, w.asked.ID
	result.Kept, result.JournalSeq = w.journalled, e.journal.position().JournalSeq
	w.output.finish(result)
	written := make(chan error, 1)
	e.mu.Lock()
	if w.journalled {
		e.journal.group.Add(change{id, &record{w.asked.Name, result}, written})
	} else {
		delete(e.runs, id)
		written <- nil
	}
	if live := w.output.live; live != nil {
		live.result = result
	}
	w.run.cancel, w.run.result = nil, result
	e.report(id, w.run)
	e.mu.Unlock()
	if err := <-written; err != nil {
		e.Log.Error("a result is held only in memory", "run", id, "error", err)
	}
}

// invoke runs an action, and turns whatever it does into a result.
func invoke(ctx context.Context, action *Action, call *Call) (result *wire.Result) {
	result = &wire.Result{ID: call.ID}
	started := time.Now()
	defer func() {
		if cause := recover(); cause != nil {
			result.Status, result.Error = fleet.Failed, fmt.Sprintf("the action panicked: %v", cause)
		}
		result.Error, result.ExitCode = fleet.Clip(result.Error, fleet.MaxError), call.ExitCode
		result.DurationMS = float64(time.Since(started)) / float64(time.Millisecond)
	}()
	output, err := action.Run(ctx, call)
	_, refused := errors.AsType[*RefusedError](err)
	switch {
	case refused:
		result.Status, result.Error = fleet.Refused, err.Error()
	case err != nil && ctx.Err() != nil:
		result.Result = ended(ctx)
	case len(output) > fleet.MaxOutput:
		result.Status, result.Error = fleet.Failed, fmt.Sprintf("it ran, but its output has %d bytes, and the limit is %d", len(output), fleet.MaxOutput)
	case len(output) > 0 && !action.Instant && !json.Valid(output):
		result.Status, result.Error = fleet.Failed, "it ran, but its output is not JSON"
	case err != nil:
		result.Status, result.Output, result.Error = fleet.Failed, output, err.Error()
	default:
		result.Status, result.Output = fleet.OK, output
	}
	return result
}

// ended is the result of a run whose context has ended.
func ended(ctx context.Context) fleet.Result {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errCancelled):
		return fleet.Result{Status: fleet.Cancelled, Error: cause.Error()}
	case errors.Is(cause, errStopping):
		return fleet.Result{Status: fleet.Interrupted, Error: cause.Error()}
	}
	return fleet.Result{Status: fleet.Timeout, Error: "it was ended at its deadline"}
}
