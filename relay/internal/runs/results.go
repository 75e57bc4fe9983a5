package runs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// LinkUp implements hub.Listener.
func (s *Service) LinkUp(l *hub.Link) {
	s.mu.Lock()
	defer s.unlock()
	s.relink(s.botState(l.Bot), l)
	s.settle()
	l.Send(&wire.Synced{})
}

// LinkDown implements hub.Listener.
func (s *Service) LinkDown(l *hub.Link) {
	s.mu.Lock()
	defer s.unlock()
	if b := s.bots[l.Bot]; b != nil {
		s.relink(b, nil)
	}
}

func (s *Service) relink(b *botState, l *hub.Link) {
	b.link, b.sending = l, 0
	for _, t := range b.tasks {
		t.sending = 0
	}
	s.unhold(b)
	s.touchAll(b)
}

func (s *Service) botChanged(bot *registry.Bot) {
	s.mu.Lock()
	defer s.unlock()
	if b := s.bots[bot]; b != nil {
		s.touchAll(b)
		if bot.State().Removed {
			delete(s.bots, bot)
		}
	}
}

// touchAll advances a bot's tasks in the order in which they were sent.
func (s *Service) touchAll(b *botState) {
	byAge := func(x, y *task) int { return x.run.Created.Compare(y.run.Created) }
	for _, t := range slices.SortedFunc(maps.Values(b.tasks), byAge) {
		s.touch(t)
	}
}

func (s *Service) unhold(b *botState) {
	for _, t := range b.held {
		t.parked = false
		s.touch(t)
	}
	b.held = nil
}

// Frame implements hub.Listener.
func (s *Service) Frame(l *hub.Link, frame wire.Frame) {
	switch f := frame.(type) {
	case *wire.Result:
		sanitize(&f.Result)
		s.mu.Lock()
		defer s.unlock()
		for s.backlog > maxBacklog && f.Size() > minKeep && !s.closed {
			s.drained.Wait()
		}
		l.Bot.RaiseJournalSeq(l.Store, f.JournalSeq)
		s.takeResult(l, f)
	case *wire.Journalled:
		s.mu.Lock()
		defer s.unlock()
		// A bot with no task has nothing to mark, and so no way to fill the log.
		if b := s.bots[l.Bot]; l.Bot.RaiseJournalSeq(l.Store, f.JournalSeq) && b != nil && len(b.tasks) > 0 && s.backlog < maxBacklog {
			s.record(entry{frame: &journalledEntry{l.Bot.Name, l.Store, f.JournalSeq}}, false)
		}
	}
}

// sanitize makes what a bot sent fit to store and to show.
func sanitize(r *fleet.Result) {
	status, known := knownStatus(r.Status)
	switch {
	case !known || !status.Ended() || status == fleet.Unknown || status == fleet.Expired:
		status, r.Error = fleet.Failed, fmt.Sprintf("the bot answered with the status %q", fleet.Clip(string(r.Status), 40))
	case len(r.Output) > fleet.MaxOutput || len(r.Output) > 0 && !isJSON(r.Output):
		status, r.Output, r.Error = fleet.Failed, nil, "the bot's output is not JSON within the limit"
	}
	r.Status, r.Error = status, fleet.Clip(r.Error, fleet.MaxError)
	r.StdoutCut, r.StderrCut, r.DurationMS = max(r.StdoutCut, 0), max(r.StderrCut, 0), max(r.DurationMS, 0)
}

// isJSON is json.Valid, sooner for what could be a record, as most outputs could.
func isJSON(output []byte) bool {
	_, err := format.Check(output)
	return err == nil || json.Valid(output)
}

func cut(text *string, dropped *int64, limit int) {
	if extra := len(*text) - limit; extra > 0 {
		*text, *dropped = (*text)[:limit], *dropped+int64(extra)
	}
}

// takeResult looks only among the tasks of the link's own bot, so no bot can answer for another.
func (s *Service) takeResult(l *hub.Link, f *wire.Result) {
	var t *task
	if b := s.bots[l.Bot]; b != nil {
		t = b.tasks[f.ID]
	}
	// A store that has gone back in time does not know that the run never came, or never ended.
	guess := t != nil && !t.run.ReadOnly && l.Store != t.store && (f.Status == fleet.Offline || f.Status == fleet.Interrupted)
	if t == nil || t.dispatched.IsZero() || guess {
		if f.Kept {
			l.Send(&wire.Ack{ID: f.ID})
		}
		return
	}
	if f.Status == fleet.Offline {
		f.Error = "the bot went away before the run reached it"
		if t.run.cancelled {
			f.Status, f.Error = fleet.Cancelled, "it was cancelled by "+t.run.cancelledBy
		} else if t.run.ReadOnly {
			f.Status, f.Error = fleet.Timeout, "the bot had not answered by the deadline"
		}
	}
	keep := t.run.keep()
	cut(&f.Stdout, &f.StdoutCut, keep)
	cut(&f.Stderr, &f.StderrCut, min(keep, fleet.MaxStderr))
	if t.writing {
		t.late = f // a repeat of the one being written is dropped with the task
		return
	}
	s.end(t, f)
}

// end gives a task its result.
func (s *Service) end(t *task, result *wire.Result) {
	r, b := t.run, t.bot
	t.sleep()
	if t.placed {
		t.placed = false
		r.active--
	}
	if !t.job().status.Ended() && isFailure(result.Status) {
		if r.failures++; r.MaxFailures != nil && r.failures == *r.MaxFailures+1 {
			s.touchRun(r)
		}
	}
	s.offerPlace(r)
	if b.sending -= t.sending; len(b.held) > 0 && b.sending <= maxSending/2 {
		s.unhold(b)
	}
	t.sending, t.writing = 0, true
	if r.Queue > 0 {
		if b.lead == t {
			b.lead = nil
		}
		s.touch(b.head())
	}

	result.ID = r.ID
	if r.logged() {
		s.record(entry{run: r, task: t, frame: &resultEntry{t.index, t.store, result}}, r.Durable)
	}
	if !r.Durable {
		s.show(t, result)
	}
}

func (s *Service) touchRun(r *run) {
	for i := range r.jobs {
		s.touch(r.jobs[i].task)
	}
}

// show makes a result known.
func (s *Service) show(t *task, result *wire.Result) {
	r, j := t.run, t.job()
	first := !j.status.Ended()
	j.status, j.result, t.writing = result.Status, result, false
	if result.Kept && t.bot.link != nil {
		t.bot.link.Send(&wire.Ack{ID: r.ID})
	}
	if j.status == fleet.Unknown {
		s.touch(t)
	} else {
		s.release(t)
	}
	if !first {
		return
	}
	s.ended[j.status]++
	s.open.tasks--
	r.open--
	for _, w := range r.watchers {
		w.ended(r, t.index)
	}
	if r.open > 0 {
		return
	}
	s.open.runs--
	s.open.args -= r.Args.Size()
	r.watchers, r.ready, r.Args = nil, nil, nil
	if !r.logged() {
		delete(s.runs, r.ID)
	}
}

// release lets go of a task to which nothing more can happen.
func (s *Service) release(t *task) {
	t.sleep()
	delete(t.bot.tasks, t.run.ID)
	t.job().task = nil
	t.run.tasks--
}

// cancel asks for a run to end. Bots hear of it once that is on disk, so that a
// relay which restarts does not send it again.
func (s *Service) cancel(r *run, by string) {
	if r.cancelledBy != "" || r.tasks == 0 {
		return
	}
	r.cancelledBy = cmp.Or(by, "the relay")
	r.cancelled = !r.Durable
	if r.logged() {
		s.record(entry{run: r, frame: &cancelEntry{r.ID, r.cancelledBy}}, true)
	}
	s.touchRun(r)
}
