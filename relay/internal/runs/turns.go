package runs

import (
	"slices"
	"time"
)

// A task may have to wait its turn in three ways: for a place in its run's batch, behind
// the earlier queued runs of its bot, and for room on the link for its arguments.

const (
	// queueHeadStart is how long a queued run waits for the one before it, if either is read-only. After that it starts beside it.
	queueHeadStart = 5 * time.Second
	// maxArgBytesSent bounds the arguments that are out on one link, so that a slow bot holds little memory.
	maxArgBytesSent = 32 << 20
)

// takePlaceLocked counts a dispatched task in its run's batch, and puts the bot's other queued runs behind it.
func (t *task) takePlaceLocked() {
	t.holdsPlace = true
	t.run.placesTaken++
	if t.run.Queue > 0 {
		t.bot.lastFromQueue = t
	}
}

// beginChangeLocked has the bot's later queued changes wait for a dispatched task, if that is one too.
func (t *task) beginChangeLocked() {
	if t.run.Queue > 0 && !t.run.ReadOnly {
		t.bot.changing = append(t.bot.changing, t)
	}
}

// endChangeLocked lets them go on, since the task is known not to be running.
func (s *Service) endChangeLocked(t *task) {
	b := t.bot
	if at := slices.Index(b.changing, t); at >= 0 {
		b.changing = slices.Delete(b.changing, at, at+1)
		s.scheduleLocked(b.queueHeadLocked())
	}
}

// waitBeforeLocked returns how long, at the most, the head of the queue must still wait for the runs before it.
func (b *botState) waitBeforeLocked(t *task, now time.Time) (left time.Duration) {
	if b.lastFromQueue != nil {
		left = b.lastFromQueue.dispatched.Add(queueHeadStart).Sub(now)
	}
	if t.run.ReadOnly {
		return left
	}
	for _, earlier := range b.changing {
		// A bot ends an action at its deadline by itself, even if it never says so.
		left = max(left, earlier.dispatched.Add(earlier.run.Timeout+changeGrace).Sub(now))
	}
	return left
}

// offerPlaceLocked schedules the next task that waits for a place in the batch, if one is free.
func (s *Service) offerPlaceLocked(r *run) {
	for len(r.waitingForPlace) > 0 && r.placesTaken < r.Batch {
		t := r.waitingForPlace[0]
		r.waitingForPlace = dropFirst(r.waitingForPlace)
		t.inLine = false
		if t.canAdvanceLocked() {
			s.scheduleLocked(t)
			return
		}
	}
}

// mayLeaveQueueLocked reports whether a queued run may start. If not, the task will be scheduled when that may have changed.
func (s *Service) mayLeaveQueueLocked(t *task, now time.Time) bool {
	b := t.bot
	if b.queueHeadLocked() != t {
		return false
	}
	if left := b.waitBeforeLocked(t, now); left > 0 {
		s.scheduleAfterLocked(t, left)
		return false
	}
	// On a half-open link the run would become unknown, when it could have gone on waiting.
	if t.pingedLink != b.link {
		s.confirmLinkLocked(t)
	}
	return t.confirmedLink == b.link
}

// confirmLinkLocked pings the task's bot, and schedules the task when that answers or its link ends.
func (s *Service) confirmLinkLocked(t *task) {
	link := t.bot.link
	t.pingedLink = link
	link.Confirm(func(alive bool) {
		s.mu.Lock()
		defer s.settleAndUnlock()
		if alive {
			t.confirmedLink = link
		}
		s.scheduleLocked(t)
	})
}

// queueHeadLocked returns the first queued run that has yet to start, or nil.
func (b *botState) queueHeadLocked() *task {
	for len(b.queue) > 0 {
		t := b.queue[0]
		if t.dispatched.IsZero() && t.canAdvanceLocked() {
			return t
		}
		b.queue = dropFirst(b.queue)
	}
	return nil
}

// reserveArgBytesLocked reports whether the link has room for the task's arguments. If not, the task waits for room.
func (t *task) reserveArgBytesLocked() bool {
	b := t.bot
	size := t.run.Args.Size()
	if b.argBytesSent > 0 && b.argBytesSent+size > maxArgBytesSent {
		if !t.inLine {
			t.inLine = true
			b.waitingToSend = append(b.waitingToSend, t)
		}
		return false
	}
	t.argBytesSent = size
	b.argBytesSent += size
	return true
}

func (s *Service) scheduleWaitingToSendLocked(b *botState) {
	for _, t := range b.waitingToSend {
		t.inLine = false
		s.scheduleLocked(t)
	}
	b.waitingToSend = nil
}

// passTurnLocked gives up all that an ending task holds, and schedules the tasks that waited for it.
func (s *Service) passTurnLocked(t *task) {
	r := t.run
	if t.holdsPlace {
		t.holdsPlace = false
		r.placesTaken--
	}
	s.offerPlaceLocked(r)

	b := t.bot
	b.argBytesSent -= t.argBytesSent
	t.argBytesSent = 0
	if len(b.waitingToSend) > 0 && b.argBytesSent <= maxArgBytesSent/2 {
		s.scheduleWaitingToSendLocked(b)
	}

	if b.lastFromQueue == t {
		b.lastFromQueue = nil
	}
	if r.Queue > 0 {
		s.scheduleLocked(b.queueHeadLocked())
	}
}
