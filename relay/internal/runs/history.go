package runs

import (
	"context"
	"maps"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

// history is the logged runs, in the order of the log.
type history struct {
	order         []slot
	runs, results int
	bytes         int64
	// horizon is the latest time at which a run that has been dropped was sent.
	horizon time.Time
}

// slot is stale if its run has been logged again since, or removed.
type slot struct {
	run *run
	seq uint64
}

func (s slot) stale() bool { return s.run.seq != s.seq }

func (h *history) add(r *run, seq uint64, at time.Time) {
	h.remove(r)
	r.seq, r.stored = seq, at
	h.order = append(h.order, slot{r, seq})
	h.runs++
	h.results += len(r.jobs)
}

func (h *history) grow(r *run, bytes int) {
	r.bytes += int64(bytes)
	h.bytes += int64(bytes)
}

func (h *history) remove(r *run) {
	if r.seq != 0 {
		h.runs--
		h.results -= len(r.jobs)
		h.bytes -= r.bytes
		r.seq, r.bytes = 0, 0
	}
}

func (s *Service) keepTrimmed(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for trimmed := uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if first := s.forget(); first > trimmed {
			s.Events.Flush() // the log is what the audit is rebuilt from
			if s.log.Trim(ctx, first) == nil {
				trimmed = first
			}
		}
	}
}

// forget drops the oldest runs while the history is over a limit, and returns the
// first entry that is still needed. An unfinished run is never dropped: it is
// logged again, so that it does not hold the log's start in place.
func (s *Service) forget() (first uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.vetoes, func(_ veto, at time.Time) bool { return time.Since(at) > vetoTime })
	h := &s.history
	over := func(r *run) bool {
		return h.runs > s.Runs || h.results > maxResults || h.bytes > maxBytes || time.Since(r.stored) > s.History
	}
	for _, slot := range h.order {
		r := slot.run
		if slot.stale() {
			continue
		}
		if !over(r) {
			break
		}
		switch {
		case r.unlogged > 0:
		case r.open > 0:
			s.record(entry{run: r, frame: r.restated()}, true)
		default:
			s.drop(r)
		}
	}
	for len(h.order) > 0 && h.order[0].stale() {
		first, h.order[0], h.order = h.order[0].seq, slot{}, h.order[1:]
	}
	if len(h.order) > 0 {
		return h.order[0].seq
	}
	return first
}

func (s *Service) drop(r *run) {
	for i := range r.jobs {
		if t := r.jobs[i].task; t != nil {
			s.release(t)
		}
	}
	if r.Created.After(s.history.horizon) {
		s.history.horizon = r.Created
	}
	s.history.remove(r)
	delete(s.runs, r.ID)
}

// restated is the run as it stands. Its results stay where they are, and go with their entries.
func (r *run) restated() *runEntry {
	e := &runEntry{Spec: wire.Marshal(&r.spec), CancelledBy: r.cancelledBy, Jobs: make([]jobState, len(r.jobs))}
	for i, j := range r.jobs {
		e.Jobs[i] = jobState{Status: j.status, Seq: j.seq}
		if j.task != nil {
			e.Jobs[i].Store, e.Jobs[i].Dispatched = j.task.store, j.task.dispatched
		}
	}
	return e
}
