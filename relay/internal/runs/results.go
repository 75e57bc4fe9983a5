package runs

import (
	"encoding/json"
	"fmt"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
)

// sanitize makes what a bot sent fit to store and to show.
func sanitize(r *fleet.Result) {
	status, known := knownStatus(r.Status)
	switch {
	case !known, !status.Ended(), status == fleet.Unknown, status == fleet.Expired:
		status = fleet.Failed
		r.Error = fmt.Sprintf("the bot answered with the status %q", fleet.Clip(string(r.Status), 40))
	case len(r.Output) > fleet.MaxOutput, len(r.Output) > 0 && !isJSON(r.Output):
		status = fleet.Failed
		r.Output = nil
		r.Error = "the bot's output is not JSON within the limit"
	}
	r.Status = status
	r.Error = fleet.Clip(r.Error, fleet.MaxError)
	r.StdoutCut = max(r.StdoutCut, 0)
	r.StderrCut = max(r.StderrCut, 0)
	r.DurationMS = max(r.DurationMS, 0)
}

// isJSON answers as json.Valid does. Most outputs would pass as records, and that check is faster.
func isJSON(output []byte) bool {
	_, err := format.Check(output)
	return err == nil || json.Valid(output)
}

// truncate shortens text to limit, and adds the bytes that it drops to dropped.
func truncate(text *string, dropped *int64, limit int) {
	if extra := len(*text) - limit; extra > 0 {
		*text = (*text)[:limit]
		*dropped += int64(extra)
	}
}

// applyResultLocked ends the task that a bot's result is for. It looks only among
// the tasks of the link's own bot, so no bot can answer for another.
func (s *Service) applyResultLocked(l *hub.Link, result *wire.Result) {
	var t *task
	if b := s.bots[l.Bot]; b != nil {
		t = b.tasks[result.ID]
	}
	if t == nil || !t.acceptsResultLocked(l, result.Status) {
		if t != nil && !t.dispatched.IsZero() {
			s.endChangeLocked(t) // whatever became of it, it is not running there
		}
		if result.Kept && !s.held {
			l.Send(&wire.Ack{ID: result.ID}) // so that the bot stops sending it
		}
		return
	}
	if result.Status == fleet.Offline {
		result.Status, result.Error = t.run.neverArrivedLocked()
	}
	limit := t.run.outputLimit()
	truncate(&result.Stdout, &result.StdoutCut, limit)
	truncate(&result.Stderr, &result.StderrCut, min(limit, fleet.MaxStderr))
	if t.writing {
		// If this only repeats the result that is being written, it is dropped with the task.
		t.pendingResult = result
		return
	}
	s.endLocked(t, result)
}

// acceptsResultLocked reports whether a result with this status, from this link, can be the truth about the task.
func (t *task) acceptsResultLocked(l *hub.Link, status fleet.Status) bool {
	if t.dispatched.IsZero() {
		return false
	}
	if t.run.ReadOnly || l.Store == t.store {
		return true
	}
	// A store that has gone back in time cannot know that the run never came, or that it never ended.
	return status != fleet.Offline && status != fleet.Interrupted
}

// neverArrivedLocked returns the result of a run that its bot says it never received.
func (r *run) neverArrivedLocked() (status fleet.Status, why string) {
	switch {
	case r.cancelStored:
		return fleet.Cancelled, "it was cancelled by " + r.cancelledBy
	case r.ReadOnly:
		return fleet.Timeout, "the bot had not answered by the deadline"
	}
	return fleet.Offline, "the bot went away before the run reached it"
}

// endWithStatusLocked ends a task with a result of the relay's own.
func (s *Service) endWithStatusLocked(t *task, status fleet.Status, format string, args ...any) {
	s.endLocked(t, &wire.Result{Result: fleet.Result{Status: status, Error: fmt.Sprintf(format, args...)}})
}

// endLocked gives a task its result. That of a durable run is published once it is on disk, and any other at once.
func (s *Service) endLocked(t *task, result *wire.Result) {
	r := t.run
	t.stopTimerLocked()
	t.writing = true
	// A result that replaces unknown has been counted already.
	if !t.jobLocked().status.Ended() && isFailure(result.Status) {
		s.countFailureLocked(r)
	}
	s.passTurnLocked(t)
	if result.Status != fleet.Unknown {
		s.endChangeLocked(t)
	}

	result.ID = r.ID
	if r.logged() {
		when := writeSoon
		if r.Durable {
			when = writeNow
		}
		frame := &resultEntry{Index: t.index, Store: t.store, Result: result}
		s.recordLocked(entry{run: r, task: t, frame: frame}, when)
	}
	if !r.Durable {
		s.publishLocked(t, result)
	}
}

// countFailureLocked counts one failure. The one that passes the limit has the run's waiting tasks cancelled.
func (s *Service) countFailureLocked(r *run) {
	r.failures++
	if r.MaxFailures != nil && r.failures == *r.MaxFailures+1 {
		s.scheduleRunLocked(r)
	}
}

// publishLocked makes a result the job's status, acknowledges it, and tells the run's watchers.
func (s *Service) publishLocked(t *task, result *wire.Result) {
	r := t.run
	j := t.jobLocked()
	replacesUnknown := j.status.Ended()
	j.status = result.Status
	j.result = result
	t.writing = false
	if result.Kept && t.bot.link != nil {
		t.bot.link.Send(&wire.Ack{ID: r.ID})
	}
	if j.status == fleet.Unknown {
		s.scheduleLocked(t) // to ask for the true result
	} else {
		s.releaseLocked(t)
	}
	if replacesUnknown {
		return
	}

	s.ended[j.status]++
	s.observeLocked(t)
	s.addLoadLocked(r, load{tasks: -1})
	r.openJobs--
	for _, w := range r.watchers {
		w.endedLocked(r, t.index)
	}
	if r.openJobs == 0 {
		s.finishRunLocked(r)
	}
}

// finishRunLocked frees what a run no longer needs once each of its bots has a result.
func (s *Service) finishRunLocked(r *run) {
	s.addLoadLocked(r, load{runs: -1, args: -r.Args.Size()})
	r.watchers = nil
	r.waitingForPlace = nil
	if !r.logged() {
		delete(s.runs, r.ID)
	}
}
