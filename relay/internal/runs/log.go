package runs

import (
	"time"

	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
)

const (
	// maxAppend is the size at which a group of entries is split, so that reading one result back stays cheap.
	maxAppend = 1 << 20
	// entryOverhead and jobStateSize are rough sizes, for counting the backlog and the history.
	entryOverhead = 48
	jobStateSize  = 32
)

// entry is a frame on its way to the log, with the run and the task that wait for it, if any.
type entry struct {
	frame wire.Frame
	run   *run
	task  *task
	size  int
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

// write puts a group of entries in the log, and then lets them take effect.
func (s *Service) write(entries []entry) {
	data := s.writeBuffer
	for len(entries) > 0 {
		data = data[:0]
		count := 0
		for count < len(entries) && len(data) < maxAppend {
			data = wire.Append(data, entries[count].frame)
			count++
		}
		seq, err := s.log.Append(data)
		if err != nil {
			return // the relay stops, and none of this was promised
		}
		if audit := s.applyStored(entries[:count], seq); len(audit) > 0 {
			s.Events.RecordRuns(seq, audit)
		}
		entries = entries[count:]
	}
	if cap(data) <= 4*maxAppend {
		s.writeBuffer = data
	}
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
		s.history.addLocked(r, seq, now)
		if !f.restates() {
			audit = append(audit, r.sentEvent())
			r.acceptLocked()
		}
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
		audit = r.resultStoredLocked(f.Index, seq, now, audit)
	}
	s.history.growLocked(r, e.size)
	return audit
}

// resultStoredLocked notes that a job's result is at seq in the log. Once all of
// the run's results are stored, it appends the event of that to audit.
func (r *run) resultStoredLocked(index int, seq uint64, at time.Time, audit []events.Item) []events.Item {
	j := &r.jobs[index]
	replacesUnknown := j.seq != 0
	j.seq = seq
	j.result = nil
	if !replacesUnknown {
		r.resultsStored++
	}
	switch {
	case r.resultsStored < len(r.jobs):
		return audit
	case replacesUnknown:
		return append(audit, r.replacedEventLocked(index, at))
	}
	return append(audit, r.endedEventLocked(at))
}
