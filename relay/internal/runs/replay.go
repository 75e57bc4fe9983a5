package runs

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// replay rebuilds the runs, and audits what the last relay logged but had not yet audited.
func (s *Service) replay(ctx context.Context) error {
	audited, first := s.Events.Audited(), true
	for logged, err := range s.log.All(ctx) {
		if err != nil {
			return err
		}
		if first && logged.Seq > 1 {
			s.history.horizon = logged.Time
		}
		first = false
		var audit []events.Item
		for frame, err := range logKinds.Split(logged.Data) {
			if err == nil {
				audit, err = s.restore(frame, logged, audit)
			}
			if err != nil {
				return fmt.Errorf("entry %d of the runs log is damaged: %w", logged.Seq, err)
			}
		}
		if logged.Seq > audited && len(audit) > 0 {
			s.Events.RecordRuns(logged.Seq, audit)
		}
	}
	return nil
}

// restore applies one frame. Frames about a run whose start has been trimmed are skipped.
func (s *Service) restore(frame wire.Frame, logged store.Entry, audit []events.Item) ([]events.Item, error) {
	find := func(id fleet.RunID, index int) *run {
		if r := s.runs[id]; r != nil && index >= 0 && index < len(r.jobs) {
			return r
		}
		return nil
	}
	switch f := frame.(type) {
	case *runEntry:
		r, err := restoreRun(f)
		if err != nil {
			return nil, err
		}
		if old := s.runs[r.ID]; old != nil {
			s.history.remove(old)
		}
		s.runs[r.ID] = r
		s.history.add(r, logged.Seq, logged.Time)
		s.history.grow(r, len(f.Spec))
		if f.Jobs == nil {
			audit = append(audit, r.sentEvent())
		}
	case *dispatchEntry:
		if r := find(f.ID, f.Index); r != nil {
			r.jobs[f.Index] = job{status: fleet.Running, task: &task{store: f.Store, dispatched: f.Time}}
		}
	case *cancelEntry:
		if r := find(f.ID, 0); r != nil {
			r.cancelledBy, r.cancelled = f.By, true
			audit = append(audit, r.cancelledEvent(logged.Time))
		}
	case *resultEntry:
		if r := find(f.Result.ID, f.Index); r != nil {
			j := &r.jobs[f.Index]
			if j.status, _ = knownStatus(f.Result.Status); j.status != fleet.Unknown {
				j.task = nil
			}
			s.history.grow(r, 96+f.Result.Size())
			s.restoreJournalSeq(r.Bots[f.Index], f.Store, f.Result.JournalSeq)
			if audit = r.resultStored(f.Index, logged.Seq, logged.Time, audit); r.resultsStored == len(r.jobs) {
				r.Args = nil
			}
		}
	case *restoreEntry:
		s.doubt(logged.Time)
	case *journalledEntry:
		s.restoreJournalSeq(f.Bot, f.Store, f.JournalSeq)
	}
	return audit, nil
}

func restoreRun(e *runEntry) (*run, error) {
	r := &run{accepted: true, cancelledBy: e.CancelledBy, cancelled: e.CancelledBy != ""}
	// A copy, so that the run does not hold its whole group in memory.
	if err := wire.Unmarshal(bytes.Clone(e.Spec), &r.spec); err != nil || len(r.Bots) == 0 || e.Jobs != nil && len(e.Jobs) != len(r.Bots) {
		return nil, wire.ErrMalformed
	}
	r.Digest = bytes.Clone(r.Digest)
	r.jobs = make([]job, len(r.Bots))
	for i := range r.jobs {
		r.jobs[i].status = fleet.Queued
	}
	for i, state := range e.Jobs {
		j := &r.jobs[i]
		j.status, _ = knownStatus(state.Status)
		if j.seq = state.Seq; j.seq != 0 {
			r.resultsStored++
		}
		if !state.Dispatched.IsZero() {
			j.task = &task{store: state.Store, dispatched: state.Dispatched}
		}
	}
	return r, nil
}

func (s *Service) restoreJournalSeq(name string, store, journalSeq uint64) {
	if bot := s.Registry.Bot(name); bot != nil {
		bot.RaiseJournalSeq(store, journalSeq)
	}
}

// resume gives every unfinished job its task, in the order in which the runs were sent.
func (s *Service) resume() {
	var unfinished []*run
	for _, r := range s.runs {
		if slices.ContainsFunc(r.jobs, func(j job) bool { return j.task != nil || !j.status.Ended() }) {
			unfinished = append(unfinished, r)
		}
	}
	slices.SortFunc(unfinished, func(a, b *run) int { return a.Created.Compare(b.Created) })
	for _, r := range unfinished {
		for i := range r.jobs {
			j := &r.jobs[i]
			if isFailure(j.status) {
				r.failures++
			}
			if j.task == nil && j.status.Ended() {
				continue
			}
			bot := s.Registry.Bot(r.Bots[i])
			if bot == nil || bot.State().Enrolled.After(r.Created) {
				bot = s.Registry.Vanished(r.Bots[i]) // its name may now be another machine's
			}
			s.enlist(r, i, bot)
		}
		if r.open > 0 {
			s.open.runs++
			s.open.args += r.Args.Size()
		}
	}
}
