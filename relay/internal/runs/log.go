package runs

import (
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
)

// groupSize is the size at which a group is split, so that reading one result back stays cheap.
const groupSize = 1 << 20

// entry is a frame on its way to the log, with what waits for it.
type entry struct {
	frame wire.Frame
	run   *run
	task  *task
	size  int
}

// record queues an entry. Nobody waits for one that is not urgent.
func (s *Service) record(e entry, urgent bool) {
	e.size = 48
	switch f := e.frame.(type) {
	case *runEntry:
		e.size += len(f.Spec) + 32*len(f.Jobs)
	case *resultEntry:
		e.size += f.Result.Size()
	}
	s.backlog += e.size
	if e.run != nil {
		e.run.unlogged++
	}
	if urgent || s.backlog > groupSize {
		s.group.Add(e)
	} else {
		s.group.AddLazy(e)
	}
}

// write puts a group in the log, and then lets it take effect.
func (s *Service) write(entries []entry) {
	from, data := 0, s.scratch[:0]
	for i := range entries {
		if data = wire.Append(data, entries[i].frame); len(data) < groupSize && i < len(entries)-1 {
			continue
		}
		seq, err := s.log.Append(data)
		if err != nil {
			return // the relay stops, and none of this was promised
		}
		s.mu.Lock()
		now := time.Now()
		var audit []events.Item
		for _, e := range entries[from : i+1] {
			audit = s.committed(&e, seq, now, audit)
		}
		s.drained.Broadcast()
		s.unlock()
		if len(audit) > 0 {
			s.Events.RecordRuns(seq, audit)
		}
		from, data = i+1, data[:0]
	}
	if cap(data) <= 4*groupSize {
		s.scratch = data
	}
}

func (s *Service) committed(e *entry, seq uint64, now time.Time, audit []events.Item) []events.Item {
	s.backlog -= e.size
	r, t := e.run, e.task
	if r == nil {
		return audit
	}
	r.unlogged--
	switch f := e.frame.(type) {
	case *runEntry:
		s.history.add(r, seq, now)
		if f.Jobs == nil {
			audit = append(audit, r.sentEvent())
			s.announce(r)
		}
	case *dispatchEntry:
		t.writing, t.job().status = false, fleet.Running
		s.touch(t)
	case *cancelEntry:
		r.cancelled = true
		s.touchRun(r)
		audit = append(audit, r.cancelledEvent(now))
	case *resultEntry:
		if r.Durable {
			s.show(t, f.Result)
		}
		audit = r.resultStored(f.Index, seq, now, audit)
	}
	s.history.grow(r, e.size)
	return audit
}

// resultStored notes where a job's result is, and audits the run once all of them are somewhere.
func (r *run) resultStored(index int, seq uint64, at time.Time, audit []events.Item) []events.Item {
	j := &r.jobs[index]
	replaced := j.seq != 0
	j.seq, j.result = seq, nil
	if !replaced {
		r.resultsStored++
	}
	if r.resultsStored < len(r.jobs) {
		return audit
	}
	event := r.event(fleet.EventRunEnded, at)
	if replaced {
		event.Event = event.About(r.Bots[index])
		event.Statuses, event.Detail = []fleet.Status{j.status}, "this replaces unknown"
		return append(audit, event)
	}
	event.Statuses = make([]fleet.Status, len(r.jobs))
	for i := range r.jobs {
		event.Statuses[i] = r.jobs[i].status
	}
	return append(audit, event)
}

func (r *run) event(kind string, at time.Time) events.Item {
	event := fleet.Event{Type: kind, Time: at.UTC(), By: r.By, Run: r.ID.String(), Action: r.Action}
	return events.Item{Event: event.About(slices.Clip(r.Bots)...), Private: r.ReadOnly}
}

func (r *run) sentEvent() events.Item {
	event := r.event(fleet.EventRunSent, r.Created)
	event.Detail = r.Described
	return event
}

func (r *run) cancelledEvent(at time.Time) events.Item {
	event := r.event(fleet.EventRunCancelled, at)
	event.By = r.cancelledBy
	return event
}
