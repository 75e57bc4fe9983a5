package runs

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// A linked bot ends an action at its deadline by itself. These are how long it then has to say so.
const (
	readOnlyGrace = 2 * time.Second
	changeGrace   = 15 * time.Second
)

// advanceLocked takes a task's next step, or arranges for it to be scheduled when there can be one.
func (s *Service) advanceLocked(t *task, now time.Time) {
	if !t.canAdvanceLocked() {
		return
	}
	switch {
	case t.pendingResult != nil:
		result := t.pendingResult
		t.pendingResult = nil
		s.endLocked(t, result)
	case s.held && (!t.dispatched.IsZero() || t.run.cancelledBy == ""):
		// It is scheduled again when the hold ends.
	case t.jobLocked().status == fleet.Unknown:
		s.advanceUnknownLocked(t)
	case t.dispatched.IsZero():
		s.advanceUndispatchedLocked(t, now)
	default:
		s.advanceDispatchedLocked(t, now)
	}
}

// advanceUndispatchedLocked dispatches a task, has it wait, or ends it as never started.
func (s *Service) advanceUndispatchedLocked(t *task, now time.Time) {
	r := t.run
	state := t.bot.bot.State()
	switch {
	case r.cancelledBy != "":
		s.endWithStatusLocked(t, fleet.Cancelled, "it was cancelled by %s before it started", r.cancelledBy)
	case r.tooManyFailuresLocked():
		s.endWithStatusLocked(t, fleet.Cancelled, "it was not started, since the failures passed the limit of %d", *r.MaxFailures)
	case state.Gone():
		s.endWithStatusLocked(t, fleet.Offline, "the bot has been %s", describeGone(state))
	case t.bot.link == nil:
		s.waitForBotLocked(t, state, now)
	case !t.cameInTimeLocked():
		s.expireLocked(t)
	case state.Clone && !r.ReadOnly:
		s.endWithStatusLocked(t, fleet.Refused, "%s", registry.CloneWarning(state.Name))
	case t.inLine:
		// It is scheduled again when it is offered a place.
	case r.Queue > 0 && !s.mayLeaveQueueLocked(t, now):
		// It is scheduled again when its turn may have come.
	case r.Batch > 0 && r.placesTaken >= r.Batch:
		t.inLine = true
		r.waitingForPlace = append(r.waitingForPlace, t)
		return
	default:
		s.dispatchLocked(t, now)
	}
	// This task may have been offered a place that it did not take.
	s.offerPlaceLocked(r)
}

func describeGone(state *registry.State) string {
	if state.Removed {
		return "removed or replaced"
	}
	return "revoked"
}

// awaySince returns when a bot without a link went away. The registry says that
// it is online while its link is just coming or going, and that counts as now.
func (s *Service) awaySince(state *registry.State, now time.Time) time.Time {
	if state.Online {
		return now
	}
	if state.AwaySince.After(now) { // it is from before this start, and the clock has been put back
		return s.started
	}
	return state.AwaySince
}

// waitForBotLocked has an undispatched task wait for its bot, for as long as the run allows.
func (s *Service) waitForBotLocked(t *task, state *registry.State, now time.Time) {
	r := t.run
	since := s.awaySince(state, now)
	var left time.Duration
	if r.Queue > 0 {
		left = r.sent.Add(r.Queue).Sub(now)
		if t.cameInTime { // it was only waiting its turn, and the run before it may have restarted the bot
			left = max(left, since.Add(s.Patience).Sub(now))
		}
	} else {
		// The timeout counts from the send or from the bot's leaving, whichever was later.
		waited := min(now.Sub(since), now.Sub(r.sent))
		left = min(since.Add(s.Patience).Sub(now), r.Timeout-waited)
	}
	switch {
	case left > 0:
		s.scheduleAfterLocked(t, left)
	case r.Queue > 0:
		s.expireLocked(t)
	case state.Session == "":
		s.endWithStatusLocked(t, fleet.Offline, "the bot has never linked")
	default:
		s.endWithStatusLocked(t, fleet.Offline, "the bot has been away for %s", fleet.FormatDuration(now.Sub(since)))
	}
}

func (s *Service) expireLocked(t *task) {
	s.endWithStatusLocked(t, fleet.Expired, "the bot did not come back within %s", fleet.FormatDuration(t.run.Queue))
}

// dispatchLocked binds a task to the bot's present store. A durable run is sent once that is on disk.
func (s *Service) dispatchLocked(t *task, now time.Time) {
	r := t.run
	t.store = t.bot.link.Store
	t.dispatched = now
	t.takePlaceLocked()
	t.beginChangeLocked()
	if r.Queue > 0 {
		s.scheduleLocked(t.bot.queueHeadLocked())
	}
	if r.Durable {
		t.writing = true
		frame := &dispatchEntry{ID: r.ID, Index: t.index, Store: t.store, Time: r.storedTime(now)}
		s.recordLocked(entry{run: r, task: t, frame: frame}, writeNow)
		return
	}
	t.markRunningLocked()
	s.advanceDispatchedLocked(t, now)
}

// advanceDispatchedLocked makes sure that the bot's present link has heard of a
// task, and ends the task once no answer can be expected.
func (s *Service) advanceDispatchedLocked(t *task, now time.Time) {
	r := t.run
	link := t.bot.link
	state := t.bot.bot.State()
	left := t.dispatched.Add(r.Timeout).Sub(now)
	grace := changeGrace
	if r.ReadOnly {
		grace = readOnlyGrace
	}

	switch {
	case state.Gone():
		s.endUnansweredLocked(t, "the bot was "+describeGone(state)+" before it answered")
	case link == nil:
		patienceLeft := s.awaySince(state, now).Add(s.Patience).Sub(now)
		if wait := min(left, patienceLeft); wait > 0 {
			s.scheduleAfterLocked(t, wait)
		} else {
			s.endUnansweredLocked(t, "the bot went silent before it answered")
		}
	case link.Store != t.store && !r.ReadOnly:
		s.endUnansweredLocked(t, "the bot came back with a store that does not continue the one that the run was sent to")
	case left+grace <= 0:
		s.endUnansweredLocked(t, "the bot had not answered by the deadline")
	default:
		t.informBotLocked(state, left)
		s.scheduleAfterLocked(t, left+grace)
	}
}

// informBotLocked sends what the bot's link has yet to be told: the action, a question about it, or a cancel.
func (t *task) informBotLocked(state *registry.State, left time.Duration) {
	r := t.run
	switch {
	case r.cancelStored:
		t.askLocked()
	case r.cancelledBy != "":
		// The cancel is sent once it is on disk.
	case t.link == t.bot.link:
		// This link has been told.
	case left <= t.unbelieved, state.Clone && !r.ReadOnly:
		// It may not start now, but it may have started before.
		t.askLocked()
	default:
		t.sendLocked(left)
	}
}

func (t *task) sendLocked(timeout time.Duration) {
	if !t.reserveArgBytesLocked() {
		return
	}
	r := t.run
	t.link = t.bot.link
	t.link.Send(&wire.Action{
		ID: r.ID, Name: r.Action, Args: r.Args, Timeout: timeout,
		ReadOnly: r.ReadOnly, Live: r.Live, By: r.By, Labels: r.Labels, Keep: r.outputLimit(),
	})
}

// askLocked has the bot say what became of the run, and end it if it is cancelled. An Ask never starts a run.
func (t *task) askLocked() {
	link := t.bot.link
	cancel := t.run.cancelStored
	if t.link != link || cancel && t.cancelLink != link {
		link.Send(&wire.Ask{ID: t.run.ID, Cancel: cancel})
	}
	t.link = link
	if cancel {
		t.cancelLink = link
	}
}

// endUnansweredLocked ends a task whose bot has not said what became of it.
func (s *Service) endUnansweredLocked(t *task, why string) {
	if t.run.ReadOnly {
		s.endWithStatusLocked(t, fleet.Timeout, "%s", why)
		return
	}
	s.endWithStatusLocked(t, fleet.Unknown, "%s, so the action may or may not have run", why)
}

// advanceUnknownLocked asks each new link for the true result of an unknown run, for as long as the bot can have it.
func (s *Service) advanceUnknownLocked(t *task) {
	state := t.bot.bot.State()
	storeReplaced := state.Store != t.store && t.store != storeBeforeRestore
	switch {
	case state.Gone(), storeReplaced:
		s.releaseLocked(t)
	case t.bot.link != nil:
		t.askLocked()
	}
}
