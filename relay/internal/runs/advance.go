package runs

import (
	"fmt"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// A linked bot ends an action at its deadline by itself. These are how long it then has to say so.
	readOnlyGrace, changeGrace = 2 * time.Second, 15 * time.Second
	// leadTime is how long a queued run waits for the one before it to end, after which it starts beside it.
	leadTime = 5 * time.Second
	// maxSending is the size of the arguments that may be out on one link, so that a slow bot holds little.
	maxSending = 32 << 20
)

// advance takes a task's next step, or arranges to be called when there can be one.
func (s *Service) advance(t *task, now time.Time) {
	switch {
	case t.writing || t.job().task != t:
	case t.late != nil:
		result := t.late
		t.late = nil
		s.end(t, result)
	case t.job().status == fleet.Unknown:
		s.chase(t)
	case t.dispatched.IsZero():
		s.approach(t, now)
	default:
		s.supervise(t, now)
	}
}

func (s *Service) wake(t *task, after time.Duration) {
	if t.timer != nil {
		t.timer.Reset(after)
		return
	}
	t.timer = time.AfterFunc(after, func() {
		s.mu.Lock()
		s.touch(t)
		s.unlock()
	})
}

// verdict ends a task with a result of the relay's own.
func (s *Service) verdict(t *task, status fleet.Status, format string, args ...any) {
	s.end(t, &wire.Result{Result: fleet.Result{Status: status, Error: fmt.Sprintf(format, args...)}})
}

// approach handles a task that has not been dispatched.
func (s *Service) approach(t *task, now time.Time) {
	r, b, state := t.run, t.bot, t.bot.bot.State()
	switch {
	case r.cancelledBy != "":
		s.verdict(t, fleet.Cancelled, "it was cancelled by %s before it started", r.cancelledBy)
	case r.halted():
		s.verdict(t, fleet.Cancelled, "it was not started, since the failures passed the limit of %d", *r.MaxFailures)
	case state.Gone():
		s.verdict(t, fleet.Offline, "the bot has been %s", goneAs(state))
	case b.link == nil:
		s.await(t, state, now)
	case state.Clone && !r.ReadOnly:
		s.verdict(t, fleet.Refused, "%s", registry.CloneWarning(state.Name))
	case t.parked || r.Queue > 0 && !s.isNext(t, now):
	case r.Batch > 0 && r.active >= r.Batch:
		t.parked, r.ready = true, append(r.ready, t)
		return
	default:
		s.dispatch(t, now)
	}
	s.offerPlace(r)
}

func goneAs(state *registry.State) string {
	if state.Removed {
		return "removed or replaced"
	}
	return "revoked"
}

// awaySince is now for a bot whose link is just coming or going.
func awaySince(state *registry.State, now time.Time) time.Time {
	if state.Online {
		return now
	}
	return state.AwaySince
}

// await waits for a bot that is away, for as long as the run allows.
func (s *Service) await(t *task, state *registry.State, now time.Time) {
	r, since := t.run, awaySince(state, now)
	left := since.Add(s.Patience).Sub(now)
	if r.Queue > 0 {
		left = r.Created.Add(r.Queue).Sub(now)
	} else {
		left = min(left, max(since.Sub(now), r.Created.Sub(now))+r.Timeout)
	}
	switch {
	case left > 0:
		s.wake(t, left)
	case r.Queue > 0:
		s.verdict(t, fleet.Expired, "the bot did not come back within %s", fleet.FormatDuration(r.Queue))
	case state.Session == "":
		s.verdict(t, fleet.Offline, "the bot has never linked")
	default:
		s.verdict(t, fleet.Offline, "the bot has been away for %s", fleet.FormatDuration(now.Sub(since)))
	}
}

// isNext reports whether a queued run may start: those before it have, and its
// link is alive. On a half-open link it would become unknown, where it can wait.
func (s *Service) isNext(t *task, now time.Time) bool {
	b := t.bot
	if b.head() != t {
		return false
	}
	if lead := b.lead; lead != nil {
		if left := lead.dispatched.Add(leadTime).Sub(now); left > 0 {
			s.wake(t, left)
			return false
		}
	}
	if link := b.link; t.probed != link {
		t.probed = link
		link.Confirm(func(alive bool) {
			s.mu.Lock()
			if alive {
				t.confirmed = link
			}
			s.touch(t)
			s.unlock()
		})
	}
	return t.confirmed == b.link
}

// head returns the first queued run that has yet to start, or nil.
func (b *botState) head() *task {
	for len(b.queue) > 0 {
		if t := b.queue[0]; t.dispatched.IsZero() && !t.writing && t.job().task == t {
			return t
		}
		b.queue[0], b.queue = nil, b.queue[1:]
	}
	return nil
}

// offerPlace wakes the next task that waits for a place in the batch, if there is one to give.
func (s *Service) offerPlace(r *run) {
	for len(r.ready) > 0 && r.active < r.Batch {
		t := r.ready[0]
		r.ready[0], r.ready, t.parked = nil, r.ready[1:], false
		if t.job().task == t && !t.writing {
			s.touch(t)
			return
		}
	}
}

func (s *Service) dispatch(t *task, now time.Time) {
	r, b := t.run, t.bot
	t.store, t.dispatched, t.placed = b.link.Store, now, true
	r.active++
	if r.Queue > 0 {
		b.lead = t
		s.touch(b.head())
	}
	if r.Durable {
		t.writing = true
		s.record(entry{run: r, task: t, frame: &dispatchEntry{r.ID, t.index, t.store, now}}, true)
		return
	}
	t.job().status = fleet.Running
	s.supervise(t, now)
}

// supervise handles a task that has been dispatched.
func (s *Service) supervise(t *task, now time.Time) {
	r, link, state := t.run, t.bot.link, t.bot.bot.State()
	left := t.dispatched.Add(r.Timeout).Sub(now)
	switch {
	case state.Gone():
		s.silence(t, "the bot was "+goneAs(state)+" before it answered")
		return
	case link == nil:
		if wait := min(left, awaySince(state, now).Add(s.Patience).Sub(now)); wait > 0 {
			s.wake(t, wait)
		} else {
			s.silence(t, "the bot went silent before it answered")
		}
		return
	case link.Store != t.store && !r.ReadOnly:
		s.silence(t, "the bot came back with a store that does not continue the one that the run was sent to")
		return
	}

	grace := changeGrace
	if r.ReadOnly {
		grace = readOnlyGrace
	}
	switch {
	case left+grace <= 0:
		s.silence(t, "the bot had not answered by the deadline")
		return
	case r.cancelled:
		s.ask(t)
	case t.link == link || r.cancelledBy != "":
	case left <= 0 || state.Clone && !r.ReadOnly:
		s.ask(t)
	default:
		s.send(t, left)
	}
	s.wake(t, left+grace)
}

func (s *Service) send(t *task, left time.Duration) {
	r, b := t.run, t.bot
	size := r.Args.Size()
	if b.sending > 0 && b.sending+size > maxSending {
		if !t.parked {
			t.parked, b.held = true, append(b.held, t)
		}
		return
	}
	t.link, t.sending = b.link, size
	b.sending += size
	t.link.Send(&wire.Action{
		ID: r.ID, Name: r.Action, Args: r.Args, Timeout: left, ReadOnly: r.ReadOnly, Live: r.Live, By: r.By, Labels: r.Labels, Keep: r.keep(),
	})
}

// ask has the bot say what became of the run, and end it if it is cancelled. It never starts it.
func (s *Service) ask(t *task) {
	link, cancel := t.bot.link, t.run.cancelled
	if t.link != link || cancel && t.cancelLink != link {
		link.Send(&wire.Ask{ID: t.run.ID, Cancel: cancel})
	}
	if t.link = link; cancel {
		t.cancelLink = link
	}
}

// silence ends a task whose bot has not said what became of it.
func (s *Service) silence(t *task, why string) {
	if t.run.ReadOnly {
		s.verdict(t, fleet.Timeout, "%s", why)
		return
	}
	s.verdict(t, fleet.Unknown, "%s, so the action may or may not have run", why)
}

// chase asks for the true result of an unknown run whenever its bot returns.
func (s *Service) chase(t *task) {
	state := t.bot.bot.State()
	if state.Gone() || state.Store != t.store && t.store != unsureStore {
		s.release(t)
	} else if t.bot.link != nil {
		s.ask(t)
	}
}
