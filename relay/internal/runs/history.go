package runs

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/wire"
)

// trimInterval is how often the history is held to its limits.
const trimInterval = time.Second

// history is the logged runs, in the order of the log.
type history struct {
	order         []historySlot
	runs, results int
	bytes         int64
	// completeAfter is a time such that no run that was sent later has been dropped or lost.
	completeAfter time.Time
}

// historySlot is the place of a run in the history.
type historySlot struct {
	run *run
	seq uint64
}

// staleLocked reports whether the slot's run has been removed, or logged again in a later slot.
func (s historySlot) staleLocked() bool { return s.run.seq != s.seq }

// addLocked puts a run at the end of the history, and takes it from any earlier place.
func (h *history) addLocked(r *run, seq uint64, at time.Time) {
	h.removeLocked(r)
	r.seq = seq
	r.stored = at
	h.order = append(h.order, historySlot{r, seq})
	h.runs++
	h.results += len(r.jobs)
}

func (h *history) growLocked(r *run, bytes int) {
	r.bytes += int64(bytes)
	h.bytes += int64(bytes)
}

func (h *history) removeLocked(r *run) {
	if r.seq == 0 {
		return
	}
	h.runs--
	h.results -= len(r.jobs)
	h.bytes -= r.bytes
	r.seq = 0
	r.bytes = 0
}

// reachesBackLocked reports whether a run that was sent this long ago would still be in the history.
func (h *history) reachesBackLocked(age time.Duration) bool {
	const transit = time.Second // the sender measured the age a little while ago
	return time.Now().Add(-age - transit).After(h.completeAfter)
}

// keepTrimmed holds the history to its limits, and trims the log to match, until ctx ends.
func (s *Service) keepTrimmed(ctx context.Context) {
	var trimmedTo uint64
	for await.Sleep(ctx, trimInterval) == nil {
		firstNeeded := s.dropOldRuns()
		if firstNeeded <= trimmedTo {
			continue
		}
		s.Events.Flush() // after a crash, events that were not stored are rebuilt from the log
		if err := s.log.Trim(ctx, firstNeeded); err == nil {
			trimmedTo = firstNeeded
		}
	}
}

// dropOldRuns drops the oldest runs while the history is over a limit, and returns the first entry of the log that
// is still needed. An unfinished run is never dropped. It is logged again, so that its old entries can be trimmed.
func (s *Service) dropOldRuns() (firstNeeded uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireEarlyCancelsLocked()
	h := &s.history
	for _, slot := range h.order {
		if slot.staleLocked() {
			continue
		}
		r := slot.run
		if !s.overLimitLocked(r) {
			break
		}
		switch {
		case r.entriesPending > 0:
			// It is looked at again once they are stored.
		case r.openJobs > 0:
			s.recordLocked(entry{run: r, frame: r.restateLocked()}, writeNow)
		default:
			s.dropRunLocked(r)
		}
	}
	for len(h.order) > 0 {
		firstNeeded = h.order[0].seq
		if !h.order[0].staleLocked() {
			break
		}
		h.order = dropFirst(h.order)
	}
	return firstNeeded
}

// overLimitLocked reports whether the history is too large, or its oldest run too old.
func (s *Service) overLimitLocked(oldest *run) bool {
	h := &s.history
	tooLarge := h.runs > s.Runs || h.results > maxHistoryResults || h.bytes > maxHistoryBytes
	return tooLarge || time.Since(oldest.stored) > s.History
}

func (s *Service) dropRunLocked(r *run) {
	for i := range r.jobs {
		if t := r.jobs[i].task; t != nil { // its status is unknown
			t.releaseLocked()
		}
	}
	if r.Created.After(s.history.completeAfter) {
		s.history.completeAfter = r.Created
	}
	s.history.removeLocked(r)
	delete(s.runs, r.ID)
}

// restateLocked returns an entry that gives the run as it stands. The outputs of its
// results are not copied, and are lost when the entries that hold them are trimmed.
func (r *run) restateLocked() *runEntry {
	e := &runEntry{Spec: wire.Marshal(&r.spec), CancelledBy: r.cancelledBy, Jobs: make([]jobState, len(r.jobs))}
	for i, j := range r.jobs {
		state := jobState{Status: j.status, Seq: j.seq}
		if j.task != nil {
			state.Store = j.task.store
			state.Dispatched = j.task.dispatched
		}
		e.Jobs[i] = state
	}
	return e
}
