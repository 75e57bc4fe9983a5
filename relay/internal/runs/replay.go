package runs

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// What is here runs before the service is shared, so it needs no lock.

// load opens the logs, and reads the index.
func (s *Service) load(ctx context.Context) (err error) {
	s.journal, err = s.openSized(ctx, journalLog)
	if err != nil {
		return err
	}
	s.logs[0].Store(s.journal)
	s.pages, err = s.storage.openLog(ctx, pagesLog)
	if err != nil {
		return err
	}
	s.index, err = s.storage.openLog(ctx, indexLog)
	if err != nil {
		return err
	}
	s.tail.from, err = s.loadIndex(ctx)
	return err
}

// checkTail refuses a journal that lacks the last checkpoint, since a run that has ended could then look as if it had not.
func (s *Service) checkTail(ctx context.Context) error {
	first, last, err := s.journal.Bounds(ctx)
	if err != nil || s.tail.from == 0 || first <= s.tail.from && s.tail.from <= last {
		return err
	}
	return fleet.Conflict("the %s log has lost entry %d, where its last checkpoint begins", journalLog, s.tail.from).
		WithHint("run `edgectl relay repair`, or restore a backup")
}

// replay rebuilds the runs from an entry of the journal on, and audits what the last relay had logged but not yet audited.
func (s *Service) replay(ctx context.Context, from uint64) error {
	for _, p := range s.history.pages {
		s.lastNumber = max(s.lastNumber, p.LastNumber)
		if err := s.openShares(ctx, len(p.Spans)-1); err != nil {
			return err
		}
	}
	audited := s.Events.Audited()
	first := true
	for logged, err := range s.journal.From(ctx, from) {
		if err != nil {
			return err
		}
		if first && logged.Seq > 1 && s.tail.from == 0 { // version 0.1.0 has trimmed it
			s.history.forgetBeforeLocked(s.momentOf(stamp{Wall: logged.Time}))
		}
		first = false
		audit, err := s.replayEntry(ctx, logged)
		if err != nil {
			return fmt.Errorf("entry %d of the %s log is damaged: %w", logged.Seq, journalLog, err)
		}
		if logged.Seq > audited && len(audit) > 0 {
			s.Events.RecordRuns(logged.Seq, audit)
		}
	}
	return nil
}

// replayEntry applies the frames of one entry, and returns their events.
// Frames about a run whose start has been trimmed or lost are skipped.
func (s *Service) replayEntry(ctx context.Context, logged store.Entry) (audit []events.Item, _ error) {
	restates := false
	for frame, err := range logKinds.Split(logged.Data) {
		if err != nil {
			return nil, err
		}
		switch f := frame.(type) {
		case *runEntry:
			restates = f.restates()
			audit, err = s.replayRun(ctx, f, logged, audit)
		case *dispatchEntry:
			if r := s.runWithJob(f.ID, f.Index); r != nil {
				r.jobs[f.Index] = job{status: fleet.Running, task: &task{store: f.Store, dispatched: r.momentOf(f.Time)}}
			}
		case *cancelEntry:
			if r := s.runs[f.ID]; r != nil {
				r.cancelledBy = f.By
				r.cancelStored = true
				audit = append(audit, r.cancelledEventLocked(logged.Time))
			}
		case *resultEntry:
			audit = s.replayResult(f, logged, audit)
		case *outputEntry:
			err = s.replayOutput(ctx, f)
		case *restoreEntry:
			s.replayRestore(logged.Time)
		case *journalledEntry:
			s.replayJournalSeq(f.Bot, f.Store, f.JournalSeq)
		case *stateEntry:
			err = s.replayState(ctx, f)
		}
		if err != nil {
			return nil, err
		}
	}
	if restates {
		s.tail.restated += int64(len(logged.Data))
		s.tail.grow(0, logged.Time)
	} else {
		s.tail.grow(len(logged.Data), logged.Time)
	}
	return audit, nil
}

func (s *Service) replayState(ctx context.Context, e *stateEntry) error {
	s.lastNumber = max(s.lastNumber, e.LastNumber)
	s.history.forgetBeforeLocked(s.momentOf(e.CompleteAfter))
	if len(e.DigestKey) > 0 {
		s.digestKey = bytes.Clone(e.DigestKey)
	}
	if err := s.openShares(ctx, len(e.Owners)); err != nil {
		return err
	}
	copy(s.owners, e.Owners)
	return nil
}

// runWithJob returns the run of that id, or nil if there is none or it has no job at index.
func (s *Service) runWithJob(id fleet.RunID, index int) *run {
	r := s.runs[id]
	if r == nil || index < 0 || index >= len(r.jobs) {
		return nil
	}
	return r
}

func (s *Service) replayRun(ctx context.Context, e *runEntry, logged store.Entry, audit []events.Item) ([]events.Item, error) {
	r, err := decodeRun(e, logged)
	if err != nil {
		return nil, err
	}
	if r.Number == 0 { // version 0.1.0 ordered runs by their times
		r.Number = uint64(max(r.Created.UnixMicro(), 1))
	}
	s.lastNumber = max(s.lastNumber, r.Number)
	if p := s.history.pageOf[r.ID]; p != nil && r.Number <= p.LastNumber {
		return audit, nil // only a repair reads so far back
	}
	s.resumeClock(r)
	for i, state := range e.Jobs {
		if !state.Dispatched.IsZero() {
			r.jobs[i].task = &task{store: state.Store, dispatched: r.momentOf(state.Dispatched)}
		}
	}
	for _, output := range e.Outputs {
		if err := s.openShares(ctx, output.Log); err != nil {
			return nil, err
		}
	}
	s.runs[r.ID] = r
	if !e.restates() {
		audit = append(audit, r.sentEvent())
	}
	return audit, nil
}

// decodeRun returns the run of a frame of an entry, without tasks.
func decodeRun(e *runEntry, logged store.Entry) (*run, error) {
	r := &run{accepted: true, cancelledBy: e.CancelledBy, cancelStored: e.CancelledBy != "", seq: cmp.Or(e.ArgsAt, logged.Seq), stored: logged.Time}
	// What is decoded points into its source. The copies keep a run from holding a whole entry in memory.
	if err := wire.Unmarshal(bytes.Clone(e.Spec), &r.spec); err != nil {
		return nil, wire.ErrMalformed
	}
	r.Digest = bytes.Clone(r.Digest)
	r.Keys = bytes.Clone(r.Keys)
	r.SenderKey = bytes.Clone(r.SenderKey)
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
	}
	for _, output := range e.Outputs {
		if output.Index < 0 || output.Index >= len(r.jobs) {
			return nil, wire.ErrMalformed
		}
		r.jobs[output.Index].output = output.place
	}
	return r, nil
}

func (s *Service) replayResult(e *resultEntry, logged store.Entry, audit []events.Item) []events.Item {
	r := s.runWithJob(e.Result.ID, e.Index)
	if r == nil {
		return audit
	}
	j := &r.jobs[e.Index]
	j.status, _ = knownStatus(e.Result.Status)
	if j.status != fleet.Unknown {
		j.task = nil
	}
	s.replayJournalSeq(r.Bots[e.Index], e.Store, e.Result.JournalSeq)
	return s.resultStoredLocked(r, e.Index, logged.Seq, place{}, logged.Time, audit)
}

func (s *Service) replayOutput(ctx context.Context, e *outputEntry) error {
	if err := s.openShares(ctx, e.Log); err != nil {
		return err
	}
	if r := s.runWithJob(e.ID, e.Index); r != nil && e.Log > 0 {
		r.jobs[e.Index].output = e.place
		s.owners[e.Log-1] = r.By
	}
	return nil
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
	slices.SortFunc(unfinished, inOrderSent)
	for _, r := range unfinished {
		s.resumeRunLocked(r)
		if !s.storage.senderIsAdmitted(&r.spec) {
			s.cancelLocked(r, revokedSender)
		}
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
		if bot == nil || !r.wasSentTo(i, bot) {
			bot = s.Registry.Vanished(r.Bots[i])
		}
		s.addTaskLocked(r, i, bot)
	}
	if r.openJobs > 0 {
		s.addLoadLocked(r, load{runs: 1, args: r.Args.Size()})
	}
}

// wasSentTo reports whether the bot is the one of the job at index, and not another machine that has since taken its name.
func (s *spec) wasSentTo(index int, bot *registry.Bot) bool {
	state := bot.State()
	if len(s.Keys) != keyPrefixSize*len(s.Bots) { // version 0.1.0 did not keep them
		return !state.Enrolled.After(s.Created)
	}
	return bytes.HasPrefix(s.Keys[keyPrefixSize*index:], state.Key[:keyPrefixSize])
}
