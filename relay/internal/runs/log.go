package runs

import (
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
)

const (
	// maxAppend is the size at which a group of entries is split, so that reading one result back stays cheap.
	maxAppend = 1 << 20
	// entryOverhead and jobStateSize are rough sizes, for counting the backlog.
	entryOverhead = 48
	jobStateSize  = 32
)

// entry is a frame on its way to the log, with the run and the task that wait for it, if any.
// One with no frame only wakes the writer.
type entry struct {
	frame wire.Frame
	run   *run
	task  *task
	size  int
	// summarised is set for a result of which the journal gets only a summary. output is where the whole is, if it was kept.
	summarised bool
	output     place
}

// urgency says when an entry's write starts.
type urgency bool

const (
	writeNow urgency = true
	// writeSoon is for an entry that nobody waits for. It joins the next write, or starts one after commit.LazyDelay.
	writeSoon urgency = false
)

// recordLocked queues an entry for the log.
func (s *Service) recordLocked(e entry, when urgency) {
	e.size = entryOverhead
	switch f := e.frame.(type) {
	case *runEntry:
		e.size += len(f.Spec) + jobStateSize*len(f.Jobs)
		s.backlogOfRuns += e.size
	case *resultEntry:
		e.size += f.Result.Size()
	}
	s.backlog += e.size
	if e.run != nil {
		e.run.entriesPending++
	}
	if when == writeNow || s.backlog > maxAppend {
		s.group.Add(e)
	} else {
		s.group.AddLazy(e)
	}
}

// write puts entries in the journal, lets them take effect, and then does what upkeep is due.
// A failure stops the relay, and nothing that was still to be written has been promised.
func (s *Service) write(entries []entry) {
	ctx := s.storage.Failed()
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.frame == nil })
	for len(entries) > 0 {
		count, size := 0, 0
		for count < len(entries) && size < maxAppend {
			size += entries[count].size
			count++
		}
		if s.writeOne(ctx, entries[:count]) != nil {
			return
		}
		entries = entries[count:]
	}
	if s.upkeepDue.Swap(false) {
		_ = s.upkeep(ctx)
	}
}

// writeOne makes one entry of the journal.
func (s *Service) writeOne(ctx context.Context, entries []entry) error {
	if err := s.storeOutputs(ctx, entries); err != nil {
		return err
	}
	data := s.writeBuffer[:0]
	for i := range entries {
		data = entries[i].appendTo(data)
	}
	if cap(data) <= 4*maxAppend {
		s.writeBuffer = data
	}
	seq, err := s.journal.Append(data)
	if err != nil {
		return err
	}
	s.tail.grow(len(data), time.Now())
	if audit := s.applyStored(entries, seq); len(audit) > 0 {
		s.Events.RecordRuns(seq, audit)
	}
	if s.tail.isLong() {
		s.upkeepDue.Store(true)
	}
	return nil
}

func (e *entry) appendTo(data []byte) []byte {
	if !e.summarised {
		return wire.Append(data, e.frame)
	}
	result := e.frame.(*resultEntry)
	data = wire.Append(data, summaryOf(result))
	if e.output.Log == 0 {
		return data
	}
	return wire.Append(data, &outputEntry{result.Result.ID, jobOutput{result.Index, e.output}})
}

// applyStored takes the steps that waited for entries to be stored at seq, and returns what is to be audited of them.
func (s *Service) applyStored(entries []entry, seq uint64) (audit []events.Item) {
	s.mu.Lock()
	defer s.settleAndUnlock()
	now := time.Now()
	for i := range entries {
		e := &entries[i]
		s.backlog -= e.size
		if e.run != nil {
			audit = s.applyEntryLocked(e, seq, now, audit)
		}
	}
	s.backlogFell.Broadcast()
	return audit
}

// applyEntryLocked takes the step of one entry about a run, and appends its event, if it has one, to audit.
func (s *Service) applyEntryLocked(e *entry, seq uint64, now time.Time, audit []events.Item) []events.Item {
	r := e.run
	r.entriesPending--
	switch f := e.frame.(type) {
	case *runEntry:
		s.backlogOfRuns -= e.size
		r.seq = seq
		r.stored = now
		audit = append(audit, r.sentEvent())
		r.acceptLocked()
	case *dispatchEntry:
		e.task.writing = false
		e.task.markRunningLocked()
		s.scheduleLocked(e.task)
	case *cancelEntry:
		r.cancelStored = true
		s.scheduleRunLocked(r)
		audit = append(audit, r.cancelledEventLocked(now))
	case *resultEntry:
		if r.Durable {
			s.publishLocked(e.task, f.Result)
		}
		audit = s.resultStoredLocked(r, f.Index, seq, e.output, now, audit)
	}
	return audit
}

// resultStoredLocked notes that a job's result is at seq in the log. Once all of
// the run's results are stored, it appends the event of that to audit.
func (s *Service) resultStoredLocked(r *run, index int, seq uint64, output place, at time.Time, audit []events.Item) []events.Item {
	j := &r.jobs[index]
	replacesUnknown := j.seq != 0
	j.seq = seq
	j.output = output
	j.result = nil
	r.stored = at
	if !replacesUnknown {
		r.resultsStored++
	}
	if r.resultsStored < len(r.jobs) {
		return audit
	}
	s.tail.finished++
	r.Args, r.Hidden = nil, ""
	if replacesUnknown {
		return append(audit, r.replacedEventLocked(index, at))
	}
	return append(audit, r.endedEventLocked(at))
}
