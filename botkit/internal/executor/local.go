package executor

import (
	"context"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// Local runs an action that the bot asks of itself, by the same path as any other, and waits. Its journal
// entry stays until Forget. restarts is how often the bot has started since the run was first asked
// for. The result is nil if the bot is stopping, and the run is to be asked for again at its next start.
func (e *Executor) Local(asked *wire.Action, restarts int) *wire.Result {
	action, args, refusal := e.admit(asked)
	e.mu.Lock()
	earlier := e.runs[asked.ID]
	// A relay lets go of the entries that it does not know. So one that is missing was never made only if no relay can have seen it.
	begun := earlier != nil || restarts > 1 || restarts == 1 && e.link != nil
	var result *wire.Result
	switch {
	case e.ctx.Err() != nil:
		e.mu.Unlock()
		return nil
	case earlier != nil && earlier.result != nil:
		result = earlier.result
	case begun && (refusal != nil || !action.Idempotent && !action.ReadOnly):
		result = &wire.Result{ID: asked.ID, Result: fleet.Result{Status: fleet.Interrupted, Error: errStopping.Error()}}
	case refusal != nil:
		result = e.refuse(asked, refusal)
	}
	if delete(e.runs, asked.ID); result != nil {
		e.mu.Unlock()
		return result
	}
	ctx, cancel := context.WithCancelCause(e.ctx)
	defer cancel(nil)
	// The run is left out of e.runs, so that the relay's acknowledgement does not drop its entry.
	w := &worker{executor: e, asked: asked, action: action, args: args, run: &entry{action: asked.Name, cancel: cancel}, output: e.newOutput(asked)}
	e.workers.Add(1)
	defer e.workers.Done()
	e.mu.Unlock()
	w.work(ctx)
	return w.run.result
}

// Forget drops a local run from the journal, once its caller has stored the result.
func (e *Executor) Forget(id fleet.RunID) { e.journal.group.AddLazy(change{id: id}) }
