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

// replay rebuilds the runs, and audits what the last relay had logged but not yet audited.
func (s *Service) replay(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	audited := s.Events.Audited()
	first := true
	for logged, err := range s.log.All(ctx) {
		if err != nil {
			return err
		}
		if first && logged.Seq > 1 { // the log has been trimmed
			s.history.completeAfter = logged.Time
		}
		first = false
		audit, err := s.replayEntryLocked(logged)
		if err != nil {
			return fmt.Errorf("entry %d of the runs log is damaged: %w", logged.Seq, err)
		}
		if logged.Seq > audited && len(audit) > 0 {
			s.Events.RecordRuns(logged.Seq, audit)
		}
	}
	return nil
}

// replayEntryLocked applies the frames of one entry, and returns their events.
// Frames about a run whose start has been trimmed are skipped.
func (s *Service) replayEntryLocked(logged store.Entry) (audit []events.Item, _ error) {
	for frame, err := range logKinds.Split(logged.Data) {
		if err != nil {
			return nil, err
		}
		switch f := frame.(type) {
		case *runEntry:
			r, err := s.replayRunLocked(f, logged)
			if err != nil {
				return nil, err
			}
			if !f.restates() {
				audit = append(audit, r.sentEvent())
			}
		case *dispatchEntry:
			if r := s.runWithJobLocked(f.ID, f.Index); r != nil {
				r.jobs[f.Index] = job{status: fleet.Running, task: &task{store: f.Store, dispatched: f.Time}}
			}
		case *cancelEntry:
			if r := s.runs[f.ID]; r != nil {
				r.cancelledBy = f.By
				r.cancelStored = true
				audit = append(audit, r.cancelledEventLocked(logged.Time))
			}
		case *resultEntry:
			audit = s.replayResultLocked(f, logged, audit)
		case *restoreEntry:
			s.replayRestoreLocked(logged.Time)
		case *journalledEntry:
			s.replayJournalSeq(f.Bot, f.Store, f.JournalSeq)
		}
	}
	return audit, nil
}

// runWithJobLocked returns the run of that id, or nil if there is none or it has no job at index.
func (s *Service) runWithJobLocked(id fleet.RunID, index int) *run {
	r := s.runs[id]
	if r == nil || index < 0 || index >= len(r.jobs) {
		return nil
	}
	return r
}

func (s *Service) replayRunLocked(e *runEntry, logged store.Entry) (*run, error) {
	r, err := decodeRun(e)
	if err != nil {
		return nil, err
	}
	if earlier := s.runs[r.ID]; earlier != nil {
		s.history.removeLocked(earlier)
	}
	s.runs[r.ID] = r
	s.history.addLocked(r, logged.Seq, logged.Time)
	s.history.growLocked(r, len(e.Spec))
	return r, nil
}

func decodeRun(e *runEntry) (*run, error) {
	r := &run{accepted: true, cancelledBy: e.CancelledBy, cancelStored: e.CancelledBy != ""}
	// What is decoded points into its source. The copies keep a run from holding a whole entry in memory.
	if err := wire.Unmarshal(bytes.Clone(e.Spec), &r.spec); err != nil {
		return nil, wire.ErrMalformed
	}
	r.Digest = bytes.Clone(r.Digest)
	if len(r.Bots) == 0 || e.restates() && len(e.Jobs) != len(r.Bots) {
		return nil, wire.ErrMalformed
	}
	r.jobs = make([]job, len(r.Bots))
	for i := range r.jobs {
		r.jobs[i].status = fleet.Queued
	}
	for i, state := range e.Jobs {
		j := &r.jobs[i]
		j.status, _ = knownStatus(state.Status)
		j.seq = state.Seq
		if j.seq != 0 {
			r.resultsStored++
		}
		if !state.Dispatched.IsZero() {
			j.task = &task{store: state.Store, dispatched: state.Dispatched}
		}
	}
	return r, nil
}

func (s *Service) replayResultLocked(e *resultEntry, logged store.Entry, audit []events.Item) []events.Item {
	r := s.runWithJobLocked(e.Result.ID, e.Index)
	if r == nil {
		return audit
	}
	j := &r.jobs[e.Index]
	j.status, _ = knownStatus(e.Result.Status)
	if j.status != fleet.Unknown {
		j.task = nil
	}
	s.history.growLocked(r, 2*entryOverhead+e.Result.Size()) // its dispatch is counted here too
	s.replayJournalSeq(r.Bots[e.Index], e.Store, e.Result.JournalSeq)
	audit = r.resultStoredLocked(e.Index, logged.Seq, logged.Time, audit)
	if r.resultsStored == len(r.jobs) {
		r.Args = nil
	}
	return audit
}

func (s *Service) replayJournalSeq(name string, store, journalSeq uint64) {
	if bot := s.Registry.Bot(name); bot != nil {
		bot.RaiseJournalSeq(store, journalSeq)
	}
}

// resumeLocked gives every unfinished job its task, in the order in which the runs were sent.
func (s *Service) resumeLocked() {
	var unfinished []*run
	for _, r := range s.runs {
		if slices.ContainsFunc(r.jobs, job.needsTask) {
			unfinished = append(unfinished, r)
		}
	}
	slices.SortFunc(unfinished, func(a, b *run) int { return a.Created.Compare(b.Created) })
	for _, r := range unfinished {
		s.resumeRunLocked(r)
	}
}

func (s *Service) resumeRunLocked(r *run) {
	for i, j := range r.jobs {
		if isFailure(j.status) {
			r.failures++
		}
		if !j.needsTask() {
			continue
		}
		bot := s.Registry.Bot(r.Bots[i])
		// A bot that was enrolled after the send is another machine under the same name.
		if bot == nil || bot.State().Enrolled.After(r.Created) {
			bot = s.Registry.Vanished(r.Bots[i])
		}
		s.addTaskLocked(r, i, bot)
	}
	if r.openJobs > 0 {
		s.open.runs++
		s.open.args += r.Args.Size()
	}
}
