package executor

import (
	"context"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// Local runs an action that the bot asks of itself, by the same path as any other, and waits for it.
// Its record stays in the journal until Forget is called. restarts is how often the bot has started
// since the run was first asked for.
//
// The result is nil if the bot is stopping. The run is then to be asked for again at the next start.
func (e *Executor) Local(asked *wire.Action, restarts int) *wire.Result {
	action, args, refusal := e.admit(asked)
	return e.runLocal(asked, restarts, action, args, refusal)
}

// Abandon is Local for a run that may no longer start. It only finds out what became of it.
func (e *Executor) Abandon(asked *wire.Action, restarts int) *wire.Result {
	return e.runLocal(asked, restarts, nil, nil, Refuse("it was held up until it was no longer wanted"))
}

// Admit returns why Local would refuse a run, if it would.
func (e *Executor) Admit(asked *wire.Action) error {
	_, _, refusal := e.admit(asked)
	return refusal
}

func (e *Executor) runLocal(asked *wire.Action, restarts int, action *Action, args fleet.Args, refusal error) *wire.Result {
	e.mu.Lock()
	if e.stopping() {
		e.mu.Unlock()
		return nil
	}
	// A local run is kept out of e.runs, so that the relay's acknowledgement does not remove its record.
	earlier := e.runs[asked.ID]
	delete(e.runs, asked.ID)
	// After a restart it was in e.runs, and a relay acknowledges the results that it does not know. So a
	// missing record proves that the run never began only if no relay can have seen that record.
	mayHaveBegun := earlier != nil || restarts > 1 || restarts == 1 && (e.link != nil || e.newStore)
	finished, remembered := e.finished.find(asked.ID)
	// The relay may have acknowledged the record of a run that a crash cut short.
	runAgain := restarts > 0 && refusal == nil && action.repeatable() && endings[finished.ending] == fleet.Interrupted

	var result *wire.Result
	switch {
	case earlier != nil && earlier.result != nil:
		result = earlier.result
	case earlier == nil && remembered && finished.answers(asked) && !runAgain:
		result = finished.result()
	case mayHaveBegun && (refusal != nil || !action.repeatable()):
		result = interrupted(asked.ID)
	case refusal != nil:
		result = e.refuse(asked, refusal)
	}
	if result != nil {
		if earlier != nil {
			e.local[asked.ID] = summarize(asked.ID, earlier.request, result)
		}
		e.mu.Unlock()
		return result
	}

	ctx, cancel := context.WithCancelCause(e.ctx)
	defer cancel(nil)
	w := e.newWorkerLocked(asked, action, args, cancel)
	e.workers.Add(1)
	defer e.workers.Done()
	e.mu.Unlock()
	w.work(ctx)

	e.mu.Lock()
	defer e.mu.Unlock()
	if w.run.result != nil && (w.journalled || earlier != nil) {
		e.local[asked.ID] = summarize(asked.ID, w.run.request, w.run.result)
	}
	return w.run.result
}

// Forget lets the result of a local run go, once its caller has stored it.
func (e *Executor) Forget(id fleet.RunID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if f, journalled := e.local[id]; journalled {
		delete(e.local, id)
		e.finishLocked(f)
	}
}
