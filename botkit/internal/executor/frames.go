package executor

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// journalSeqDelay is how long a run may take before the relay is told that it is in the journal.
// The result of a shorter one says so itself.
const journalSeqDelay = 50 * time.Millisecond

// Handle takes a frame from the link, and never waits for a run.
func (e *Executor) Handle(frame wire.Frame) {
	switch f := frame.(type) {
	case *wire.Action:
		e.handleAction(f)
	case *wire.Ask:
		e.handleAsk(f)
	case *wire.Synced:
		e.sendKeptResults()
	case *wire.Ack:
		e.handleAck(f.ID)
	}
}

// handleAction starts a run, unless it is refused or the bot already knows it.
func (e *Executor) handleAction(asked *wire.Action) {
	action, args, refusal := e.admit(asked)
	if refusal == nil && action.Instant && asked.ReadOnly {
		result := invoke(e.ctx, action, &Call{ID: asked.ID, By: asked.By, Args: args})
		e.mu.Lock()
		defer e.mu.Unlock()
		e.sendLocked(result)
		return
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	earlier, known := e.runs[asked.ID]
	live := e.outputs[asked.ID]
	finished, remembered := e.finished.find(asked.ID)
	switch {
	case e.stopping():
		// The relay sends it again when the bot is back.
	case known && earlier.underWayLocked():
		// Its result is sent when it ends.
	case known && (earlier.result != nil || refusal != nil || !action.repeatable()):
		e.sendResultLocked(asked.ID, earlier)
	case !known && remembered && finished.answers(asked):
		e.Log.Warn("a finished run was sent again, and was not run", "run", asked.ID, "action", asked.Name)
		e.sendLocked(finished.result())
	case live != nil && live.result != nil:
		// A read-only run is not kept, but this one's caller is still reading its output.
		e.sendLocked(live.result)
	case refusal != nil:
		e.sendLocked(e.refuse(asked, refusal))
	default:
		ctx, cancel := context.WithCancelCause(e.ctx)
		w := e.newWorkerLocked(asked, action, args, cancel)
		w.journalled = known
		e.runs[asked.ID] = w.run
		e.workers.Go(func() {
			defer cancel(nil)
			w.work(ctx)
		})
	}
}

func (e *Executor) handleAsk(ask *wire.Ask) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.runs[ask.ID]
	finished, remembered := e.finished.find(ask.ID)
	switch {
	case r == nil && remembered:
		e.sendLocked(finished.result())
	case r == nil:
		// This status tells the relay that the run never arrived.
		e.sendLocked(&wire.Result{ID: ask.ID, Result: fleet.Result{Status: fleet.Offline}})
	case !r.underWayLocked():
		e.sendResultLocked(ask.ID, r)
	case ask.Cancel:
		r.cancel(errCancelled)
	}
}

func (e *Executor) sendKeptResults() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for id, r := range e.runs {
		if !r.underWayLocked() {
			e.sendResultLocked(id, r)
		}
	}
}

func (e *Executor) handleAck(id fleet.RunID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.runs[id]
	if r != nil && !r.underWayLocked() {
		delete(e.runs, id)
		e.finishLocked(summarize(id, r.request, r.result))
	}
}

// finishLocked lets a run's result go, and remembers only how it ended.
func (e *Executor) finishLocked(f finishedRun) {
	e.finished.add(f)
	e.journal.finishSoon(f)
}

func (e *Executor) sendLocked(frame wire.Frame) {
	if e.link != nil {
		e.link.Send(frame)
	}
}

// sendResultLocked sends the result of a run that is not under way, at most once on each link.
func (e *Executor) sendResultLocked(id fleet.RunID, r *run) {
	if r.result == nil {
		r.result = interrupted(id)
		r.result.Kept = true
		e.Log.Warn("run ended", "run", id, "action", r.action, "status", fleet.Interrupted)
	}
	if r.sentOn != e.link {
		r.sentOn = e.link
		e.sendLocked(r.result)
	}
}

// sendJournalSeqSoon tells the relay shortly how far the journal has come, unless all runs have been acknowledged by then.
func (e *Executor) sendJournalSeqSoon() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.journalSeqDue {
		return
	}
	e.journalSeqDue = true
	time.AfterFunc(journalSeqDelay, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.journalSeqDue = false
		if len(e.runs) > 0 {
			e.sendLocked(&wire.Journalled{JournalSeq: e.journal.position().JournalSeq})
		}
	})
}
