package runs

import (
	"bytes"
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
// a bot, and only a retry waits for the log. A *staleCatalogError is for refreshAndResubmit.
func (s *Service) submit(caller *gateway.Caller, send *wire.Send, w watcher) error {
	if send.Key != "" {
		send.ID = fleet.KeyedRunID(caller.By, send.Key)
	}
	// A repeat is looked up first, since it may no longer pass the checks that the first send did.
	if send.Age > 0 || send.Key != "" || send.Cancel {
		found, err := s.joinExisting(caller, send, w)
		if found || err != nil {
			return err
		}
	}
	digest := digestOf(send)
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

	s.mu.Lock()
	defer s.settleAndUnlock()
	if r := s.runs[p.ID]; r != nil {
		return r.joinLocked(caller, digest, w)
	}
	if err := s.checkAdmissionLocked(p, send.Age); err != nil {
		return err
	}
	s.startLocked(p, w)
	return nil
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

// joinExisting has w watch the run of the send's id, if there is one, and cancels it if the send says so.
func (s *Service) joinExisting(caller *gateway.Caller, send *wire.Send, w watcher) (found bool, err error) {
	s.mu.Lock()
	defer s.settleAndUnlock()
	r := s.runs[send.ID]
	if r == nil {
		if !send.Cancel {
			return false, nil
		}
		if send.Key == "" {
			s.rememberEarlyCancelLocked(caller.By, send.ID)
		}
		return false, fleet.NotFound("the run is not under way")
	}
	if err := r.joinLocked(caller, digestOf(send), w); err != nil {
		return true, err
	}
	if send.Cancel {
		s.cancelLocked(r, caller.By)
	}
	return true, nil
}

// joinLocked has w watch the run, if the send that names it is truly a repeat.
func (r *run) joinLocked(caller *gateway.Caller, digest []byte, w watcher) error {
	if r.By != caller.By {
		return fleet.Conflict("the run's id is in use")
	}
	if !bytes.Equal(r.Digest, digest) {
		return fleet.Problemf(http.StatusUnprocessableEntity, "that key was used for run %s, which has another target, action or arguments", r.ID).
			WithHint("use a new key for a new run")
	}
	r.watchLocked(w)
	return nil
}

// checkAdmissionLocked says why the relay cannot take a new run now, if it cannot. age is how long ago that was first sent.
func (s *Service) checkAdmissionLocked(p *plan, age time.Duration) error {
	_, cancelled := s.earlyCancels[earlyCancel{p.By, p.ID}]
	switch {
	case s.stopped:
		return gateway.Stopping()
	case cancelled:
		return fleet.Conflict("the run was cancelled before it started")
	case age > 0 && !p.ReadOnly && !s.history.reachesBackLocked(age):
		return fleet.Problemf(http.StatusGone, "the relay's history no longer reaches back to when run %s was first sent, so it cannot tell whether it ran", p.ID).
			WithHint("`edgectl audit` has the answer")
	case s.open.runs >= maxOpenRuns:
		return overloaded("unfinished runs", maxOpenRuns)
	case s.open.tasks+len(p.bots) > maxOpenTasks && !p.pickOne:
		return overloaded("unfinished results", maxOpenTasks)
	case s.open.args+p.Args.Size() > maxOpenArgs:
		return overloaded("bytes of arguments in unfinished runs", maxOpenArgs)
	case s.backlog > 2*maxBacklog:
		return fleet.Problemf(http.StatusServiceUnavailable, "the relay's disk is not keeping up").WithHint("try again in a moment")
	}
	return nil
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
	r.Created = time.Now()
	s.runs[r.ID] = r
	s.open.runs++
	s.open.args += r.Args.Size()
	if r.logged() {
		// A durable run's write is started below, so that its dispatches share it.
		s.recordLocked(entry{run: r, frame: &runEntry{Spec: wire.Marshal(&r.spec)}}, writeSoon)
	}
	for i, bot := range p.bots {
		r.jobs[i].status = fleet.Queued
		s.addTaskLocked(r, i, bot)
	}
	r.watchLocked(w)
	for i := range r.jobs {
		if t := r.jobs[i].task; len(t.bot.tasks) > fleet.MaxPending {
			s.endWithStatusLocked(t, fleet.Refused, "the bot has %d unfinished runs, which is the limit", fleet.MaxPending)
		}
	}
	s.settleLocked()
	if r.Durable {
		s.group.Hurry()
	}
}
