package runs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// A checkpoint moves the finished runs from memory to pages, and restates the others in the journal, so
// that a start need read nothing before that. It counts once its entry is in the index, which is written last.

// checkpointEvery is how much the journal grows between two checkpoints, unless the last restated more than half of that.
const checkpointEvery = 2 << 20

// tail is the part of the journal that a start would read. Only the writer uses it.
type tail struct {
	// from is its first entry, or zero if there has been no checkpoint.
	from uint64
	// restated is the bytes with which it begins, and bytes those that have followed.
	restated, bytes int64
	// finished counts the runs that have got their last result in it.
	finished int
	// oldest is when the first entry was written that could expire, if there is one.
	oldest time.Time
}

func (t *tail) grow(bytes int, at time.Time) {
	t.bytes += int64(bytes)
	if t.oldest.IsZero() {
		t.oldest = at
	}
}

func (t *tail) isLong() bool { return t.bytes >= max(checkpointEvery, 2*t.restated) }

// restatement is a run that is still in memory, as the journal has it so far.
type restatement struct {
	run   *run
	spec  spec
	entry *runEntry
}

// checkpoint is called by the writer, between two writes. It does nothing if the disk has no room for one.
func (s *Service) checkpoint(ctx context.Context) error {
	s.mu.Lock()
	finished, unfinished, size := s.sortRunsLocked()
	state := s.stateLocked()
	s.mu.Unlock()
	if !s.room().has(size + leastFree) {
		return nil
	}

	pages, err := s.writePages(finished)
	if err != nil {
		return err
	}
	next, err := s.restate(state, unfinished)
	if err != nil {
		return err
	}
	s.Events.Flush() // a start rebuilds the events that a crash lost, but only from the tail
	var data []byte
	for _, p := range pages {
		data = wire.Append(data, p)
	}
	indexed, err := s.index.Append(wire.Append(data, &checkpointEntry{From: next.from}))
	if err != nil {
		return err
	}
	s.tail = next

	s.mu.Lock()
	for _, p := range pages {
		s.history.addLocked(p, indexed)
	}
	for _, r := range finished {
		delete(s.runs, r.ID)
	}
	if len(s.history.pages) > 0 {
		indexed = s.history.pages[0].indexed
	}
	s.mu.Unlock()
	if indexed > s.indexTrimmedTo && !s.storage.OnHold() && s.room().has(trimScratch) && s.index.Trim(ctx, indexed) == nil {
		s.indexTrimmedTo = indexed
	}
	return nil
}

// sortRunsLocked returns the runs that the journal knows of, in the order sent, and about how many bytes it takes to write them.
func (s *Service) sortRunsLocked() (finished []*run, unfinished []restatement, size int64) {
	for _, r := range s.runs {
		if r.seq == 0 {
			continue
		}
		size += int64(2*entryOverhead + len(r.Described) + len(r.Target) + r.Args.Size() + jobStateSize*len(r.jobs))
		if r.resultsStored == len(r.jobs) && r.entriesPending == 0 && !slices.ContainsFunc(r.jobs, job.needsTask) {
			finished = append(finished, r)
		} else {
			unfinished = append(unfinished, restatement{r, r.spec, r.restateLocked()})
		}
	}
	slices.SortFunc(finished, inOrderSent)
	slices.SortFunc(unfinished, func(a, b restatement) int { return inOrderSent(a.run, b.run) })
	return finished, unfinished, size
}

func inOrderSent(a, b *run) int { return cmp.Compare(a.Number, b.Number) }

func (s *Service) stateLocked() *stateEntry {
	return &stateEntry{
		LastNumber: s.lastNumber, CompleteAfter: s.stampOf(s.history.completeAfter),
		DigestKey: s.digestKey, Owners: slices.Clone(s.owners),
	}
}

// restate writes to the journal all that a start needs of the entries before, and returns the tail that begins with that.
func (s *Service) restate(state *stateEntry, unfinished []restatement) (next tail, err error) {
	data := wire.Append(nil, state)
	var holdArgs []*run // of those in data
	flush := func() error {
		seq, err := s.journal.Append(data)
		if err != nil {
			return err
		}
		next.from = cmp.Or(next.from, seq)
		next.restated += int64(len(data))
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, r := range holdArgs {
			r.seq = seq
		}
		data, holdArgs = nil, nil
		return nil
	}
	add := func(frame wire.Frame) {
		if len(data) >= maxAppend && err == nil {
			err = flush()
		}
		data = wire.Append(data, frame)
	}

	for _, bot := range s.Registry.All() {
		stored := bot.State()
		reached := bot.JournalSeq()
		if reached > stored.JournalSeq && bot.State().Store == stored.Store {
			add(&journalledEntry{Bot: bot.Name, Store: stored.Store, JournalSeq: reached})
		}
	}
	for _, u := range unfinished {
		entry := *u.entry
		entry.Spec = wire.Marshal(&u.spec)
		add(&entry)
		if entry.ArgsAt == 0 {
			holdArgs = append(holdArgs, u.run)
		} else {
			next.oldest = time.Now() // it waits for a true result, and will not for ever
		}
	}
	if err == nil {
		err = flush()
	}
	return next, err
}

// restateLocked returns an entry that says what the journal has said of the run so far. It lacks only Spec.
// Steps that are still on their way to the disk follow it there.
func (r *run) restateLocked() *runEntry {
	e := &runEntry{Jobs: make([]jobState, len(r.jobs))}
	if r.cancelStored {
		e.CancelledBy = r.cancelledBy
	}
	if r.resultsStored == len(r.jobs) {
		e.ArgsAt = r.seq
	}
	for i, j := range r.jobs {
		state := jobState{Status: fleet.Queued}
		if j.task != nil && !j.task.dispatched.IsZero() && r.Durable {
			state = jobState{Status: fleet.Running, Store: j.task.store, Dispatched: r.storedTime(j.task.dispatched)}
		}
		if j.seq != 0 {
			state.Status = j.status
			state.Seq = j.seq
		}
		e.Jobs[i] = state
		if j.output.Log != 0 {
			e.Outputs = append(e.Outputs, jobOutput{i, j.output})
		}
	}
	return e
}
