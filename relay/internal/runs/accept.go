package runs

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// veto is a run that was cancelled before it arrived. It may still be on its way, on an older session.
type veto struct {
	by string
	id fleet.RunID
}

const vetoTime = 5 * time.Minute

// submit starts a run, or joins it if it exists, and has w watch it. It never
// waits. A *staleError asks for submitAfresh.
func (s *Service) submit(caller *gateway.Caller, send *wire.Send, w watcher) error {
	if send.Key != "" {
		send.ID = fleet.KeyedRunID(caller.By, send.Key)
	}
	if send.Age > 0 || send.Key != "" || send.Cancel {
		s.mu.Lock()
		joined, err := s.join(caller, send, w)
		if s.unlock(); joined || err != nil {
			return err
		}
	}
	asked := digest(send)
	if send.Redo != (fleet.RunID{}) {
		redo, err := s.redo(caller, send)
		if err != nil {
			return err
		}
		send = redo
	}
	p, err := s.plan(caller, send)
	if err != nil {
		return err
	}
	p.Digest = asked

	s.mu.Lock()
	defer s.unlock()
	if r := s.runs[p.ID]; r != nil {
		return s.attach(r, caller, asked, w)
	}
	if err := s.admit(p, send.Age); err != nil {
		return err
	}
	s.start(p, w)
	return nil
}

// submitAfresh is the second try of a send that was refused for what its bots
// had last reported: a plugin may have been added a moment ago.
func (s *Service) submitAfresh(ctx context.Context, caller *gateway.Caller, send *wire.Send, w watcher, first error) error {
	old, ok := errors.AsType[*staleError](first)
	if !ok {
		return first
	}
	if s.Hub.Refresh(ctx, old.bots); ctx.Err() != nil {
		return ctx.Err()
	}
	return s.submit(caller, send, w)
}

func (s *Service) join(caller *gateway.Caller, send *wire.Send, w watcher) (joined bool, err error) {
	r := s.runs[send.ID]
	switch {
	case r != nil:
		if err = s.attach(r, caller, digest(send), w); err == nil && send.Cancel {
			s.cancel(r, caller.By)
		}
		return true, err
	case send.Cancel:
		if send.Key == "" && len(s.vetoes) < maxOpenRuns {
			s.vetoes[veto{caller.By, send.ID}] = time.Now()
		}
		return false, fleet.NotFound("the run is not under way")
	}
	return false, nil
}

func (s *Service) attach(r *run, caller *gateway.Caller, asked []byte, w watcher) error {
	if r.By != caller.By {
		return fleet.Conflict("the run's id is in use")
	}
	if !bytes.Equal(r.Digest, asked) {
		return fleet.Problemf(http.StatusUnprocessableEntity, "that key was used for run %s, which has another target, action or arguments", r.ID).
			WithHint("use a new key for a new run")
	}
	s.watch(r, w)
	return nil
}

func (s *Service) admit(p *plan, age time.Duration) error {
	_, vetoed := s.vetoes[veto{p.By, p.ID}]
	switch {
	case s.closed:
		return gateway.Stopping()
	case vetoed:
		return fleet.Conflict("the run was cancelled before it started")
	case age > 0 && !p.ReadOnly && !time.Now().Add(-age-time.Second).After(s.history.horizon):
		return fleet.Problemf(http.StatusGone, "the relay's history no longer reaches back to when run %s was first sent, so it cannot tell whether it ran", p.ID).
			WithHint("`edgectl audit` has the answer")
	case s.open.runs >= maxOpenRuns:
		return overloaded("unfinished runs", maxOpenRuns)
	case s.open.tasks+len(p.bots) > maxOpenTasks && !p.any:
		return overloaded("unfinished results", maxOpenTasks)
	case s.open.args+p.Args.Size() > maxOpenArgs:
		return overloaded("bytes of arguments in unfinished runs", maxOpenArgs)
	case s.backlog > 2*maxBacklog:
		return fleet.Problemf(http.StatusServiceUnavailable, "the relay's disk is not keeping up").WithHint("try again in a moment")
	}
	return nil
}

func (s *Service) start(p *plan, w watcher) {
	if p.any {
		p.bots = []*registry.Bot{s.pick(p)}
	}
	r := &run{spec: p.spec, jobs: make([]job, len(p.bots)), accepted: !p.Durable}
	r.Bots, r.Created = names(p.bots), time.Now()
	s.runs[r.ID] = r
	s.open.runs++
	s.open.args += r.Args.Size()
	if r.logged() {
		// A durable run's dispatch follows at once, and starts the write that both share.
		s.record(entry{run: r, frame: &runEntry{Spec: wire.Marshal(&r.spec)}}, false)
	}
	for i, bot := range p.bots {
		r.jobs[i].status = fleet.Queued
		s.enlist(r, i, bot)
	}
	s.watch(r, w)
	for i := range r.jobs {
		if t := r.jobs[i].task; len(t.bot.tasks) > fleet.MaxPending {
			s.verdict(t, fleet.Refused, "the bot has %d unfinished runs, which is the limit", fleet.MaxPending)
		}
	}
	if s.settle(); r.Durable {
		s.group.Hurry()
	}
}

// enlist gives a job its task, or completes the one that the log left it.
func (s *Service) enlist(r *run, index int, bot *registry.Bot) {
	j := &r.jobs[index]
	if j.task == nil {
		j.task = &task{}
	}
	t := j.task
	t.run, t.index = r, index
	if bot.State().Removed {
		t.bot = &botState{bot: bot, tasks: map[fleet.RunID]*task{}}
	} else {
		t.bot = s.botState(bot)
	}
	t.bot.tasks[r.ID] = t
	r.tasks++
	if !j.status.Ended() {
		r.open++
		s.open.tasks++
	}
	if j.status == fleet.Running {
		t.placed = true
		r.active++
		if r.Queue > 0 {
			t.bot.lead = t
		}
	} else if j.status == fleet.Queued && r.Queue > 0 {
		t.bot.queue = append(t.bot.queue, t)
	}
	s.touch(t)
}

// redo returns the send that repeats a run where it did not succeed.
func (s *Service) redo(caller *gateway.Caller, send *wire.Send) (*wire.Send, error) {
	<-s.group.Flushed()
	first, err := s.snapshot(caller, send.Redo)
	if err != nil {
		return nil, err
	}
	var bots []string
	counts := fleet.Counts{}
	for i, j := range first.jobs {
		counts[j.status]++
		if j.status.Ended() && j.status != fleet.OK && j.status != fleet.Unknown && s.Registry.Bot(first.bots[i]) != nil {
			bots = append(bots, first.bots[i])
		}
	}
	if len(bots) == 0 {
		problem := fleet.Conflict("run %s has no bot to try again: %s", send.Redo, counts)
		if counts[fleet.Unknown] > 0 {
			problem.Hint = "an unknown run may have happened, so check, then send it afresh"
		}
		return nil, problem
	}
	asked, err := s.storedSpec(first)
	if err != nil {
		return nil, err
	}
	again := *send
	again.Target, again.Action, again.Args = strings.Join(bots, ","), asked.Action, asked.Args
	if again.Timeout == 0 {
		again.Timeout = asked.Timeout
	}
	if again.Queue == 0 {
		again.Queue = asked.Queue
	}
	if again.MaxFailures == nil {
		again.MaxFailures = asked.MaxFailures
	}
	if again.Batch == "" && asked.Batch > 0 {
		again.Batch = strconv.Itoa(asked.Batch)
	}
	return &again, nil
}
