package runs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// submit starts a run, or joins it if it exists, and has w watch it. It never waits for
// a bot, and only a retry or a repeat waits for the disk. A *staleCatalogError is for refreshAndResubmit.
func (s *Service) submit(caller *gateway.Caller, send *wire.Send, w watcher) error {
	if send.Key != "" {
		send.ID = fleet.KeyedRunID(caller.By, send.Key)
	}
	digest := digestOf(send)
	// A repeat is looked up first, since it may no longer pass the checks that the first send did.
	if send.Age > 0 || send.Key != "" || send.Cancel {
		found, err := s.joinExisting(caller, send.ID, digest, send.Cancel, w)
		if found || err != nil {
			return err
		}
	}
	if isRetry(send) {
		retry, err := s.retryOf(caller, send)
		if err != nil {
			return err
		}
		send = retry
	}
	p, err := s.plan(caller, send)
	if err != nil {
		return err
	}
	p.Digest = digest

	for {
		known, err := s.startUnlessKnown(caller, p, send.Age, w)
		if !known {
			return err
		}
		found, err := s.joinExisting(caller, send.ID, digest, false, w)
		if found || err != nil {
			return err
		}
	}
}

func (s *Service) startUnlessKnown(caller *gateway.Caller, p *plan, age time.Duration, w watcher) (known bool, err error) {
	s.mu.Lock()
	defer s.settleAndUnlock()
	if s.knowsLocked(p.ID) {
		return true, nil
	}
	// A revocation cancels the sender's runs under this lock, so none can slip in after that.
	if err := caller.CheckAdmitted(); err != nil {
		return false, err
	}
	if err := s.checkAdmissionLocked(p, age); err != nil {
		return false, err
	}
	s.startLocked(p, w)
	return false, nil
}

// refreshAndResubmit is given the outcome of submit. If that was refused for what the bots had last
// reported, it asks them again and tries once more, since a plugin may have been added a moment ago.
func (s *Service) refreshAndResubmit(ctx context.Context, caller *gateway.Caller, send *wire.Send, w watcher, outcome error) error {
	stale, ok := errors.AsType[*staleCatalogError](outcome)
	if !ok {
		return outcome
	}
	s.Hub.Refresh(ctx, stale.bots)
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.submit(caller, send, w)
}

// joinExisting has w watch the run of an id, if there is one, and cancels it if asked to.
func (s *Service) joinExisting(caller *gateway.Caller, id fleet.RunID, digest []byte, cancel bool, w watcher) (found bool, err error) {
	r, err := s.lookUp(id)
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.settleAndUnlock()
	r = cmp.Or(r, s.runs[id]) // it may have been sent meanwhile
	if r == nil {
		if !cancel {
			return false, nil
		}
		if digest == nil { // a key may be used again
			s.rememberEarlyCancelLocked(caller.By, id)
		}
		return false, fleet.NotFound("the run is not under way")
	}
	if err := s.checkRepeatLocked(caller, r, digest); err != nil {
		return true, err
	}
	r.watchLocked(w)
	if cancel {
		s.cancelLocked(r, caller.By)
	}
	return true, nil
}

// checkRepeatLocked refuses a send that names a run, unless it is truly a repeat.
func (s *Service) checkRepeatLocked(caller *gateway.Caller, r *run, digest []byte) error {
	if r.By != caller.By {
		return fleet.Conflict("the run's id is in use")
	}
	if !bytes.Equal(r.Digest, digest) {
		return fleet.Problemf(http.StatusUnprocessableEntity, "that key was used for run %s, which has another target, action or arguments", r.ID).
			WithHint("use a new key for a new run")
	}
	// The name may have been given out again, with a narrower grant. A sender can follow its run to the end, though labels change.
	indexes, visible := s.visibleJobs(caller, &r.spec)
	if r.openJobs == 0 && (!visible || indexes != nil) {
		return fleet.Denied("run %s is over, and %s does not see all of it", r.ID, caller.By).WithHint("`edgectl runs show %s` has the rest", r.ID)
	}
	return nil
}

// checkAdmissionLocked says why the relay cannot take a new run now, if it cannot. age is how long ago that was first sent.
func (s *Service) checkAdmissionLocked(p *plan, age time.Duration) error {
	_, cancelled := s.earlyCancels[earlyCancel{p.By, p.ID}]
	switch {
	case s.stopped:
		return gateway.Stopping()
	case s.checkHoldLocked():
		return fleet.Conflict("the relay is held, and sends its bots nothing").WithHint("`edgectl relay resume` ends the hold")
	case cancelled:
		return fleet.Conflict("the run was cancelled before it started")
	case age > 0 && !p.ReadOnly && !s.history.reachesBackLocked(age):
		return fleet.Problemf(http.StatusGone, "the relay's history no longer reaches back to when run %s was first sent, so it cannot tell whether it ran", p.ID).
			WithHint("`edgectl audit` has the answer")
	case s.backlog > 2*maxBacklog:
		return fleet.Problemf(http.StatusServiceUnavailable, "the relay's disk is not keeping up").WithHint("try again in a moment")
	}
	return cmp.Or(s.checkLoadLocked(p), s.checkRoomLocked(p))
}

func overloaded(what string, limit int) error {
	return fleet.Problemf(http.StatusTooManyRequests, "the relay is at its limit of %d %s", limit, what).
		WithHint("wait for runs to end, or cancel some")
}

// startLocked makes a run of a plan, and takes its first steps.
func (s *Service) startLocked(p *plan, w watcher) {
	if p.pickOne {
		p.bots = []*registry.Bot{s.pickBotLocked(p)}
	}
	r := &run{spec: p.spec, jobs: make([]job, len(p.bots)), accepted: !p.Durable}
	r.Bots = names(p.bots)
	r.sent = time.Now()
	r.Created = r.sent.Round(0)
	s.lastNumber++
	r.Number = s.lastNumber
	s.runs[r.ID] = r
	s.addLoadLocked(r, load{runs: 1, args: r.Args.Size()})
	if r.logged() {
		r.Doubt = s.storage.ClockDoubt()
		r.Keys = make([]byte, 0, keyPrefixSize*len(p.bots))
		for _, bot := range p.bots {
			r.Keys = append(r.Keys, bot.State().Key[:keyPrefixSize]...)
		}
		// A durable run's write is started below, so that its dispatches share it.
		s.recordLocked(entry{run: r, frame: &runEntry{Spec: wire.Marshal(&r.spec)}}, writeSoon)
	}
	for i, bot := range p.bots {
		r.jobs[i].status = fleet.Queued
		s.addTaskLocked(r, i, bot)
	}
	r.watchLocked(w)
	for i := range r.jobs {
		if t := r.jobs[i].task; t.overloadsBotLocked() {
			s.endWithStatusLocked(t, fleet.Refused, "the bot has %d unfinished runs, which is the limit", fleet.MaxPending)
		}
	}
	s.settleLocked()
	if r.Durable {
		s.group.Hurry()
	}
}
