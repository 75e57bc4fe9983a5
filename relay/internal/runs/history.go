package runs

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

// upkeepInterval is how often the history is held to its limits.
const upkeepInterval = time.Second

// history is the finished runs that have left memory for pages.
type history struct {
	// pages are in the order written. Neither they nor the list's elements are changed, so a copy can be read without the lock.
	pages         []*page
	pageOf        map[fleet.RunID]*page
	runs, results int
	bytes         int64
	// droppedThrough is the highest number of a run that has been dropped.
	droppedThrough uint64
	// completeAfter is a moment such that no run that was sent later has been dropped or lost.
	completeAfter time.Time
}

func (h *history) addLocked(p *page, indexed uint64) {
	p.indexed = indexed
	h.pages = append(h.pages, p)
	for _, id := range p.IDs {
		h.pageOf[id] = p
	}
	h.runs += len(p.IDs)
	h.results += p.Results
	h.bytes += int64(p.Bytes)
}

func (h *history) dropOldestLocked() {
	p := h.pages[0]
	h.pages = h.pages[1:]
	for _, id := range p.IDs {
		if h.pageOf[id] == p {
			delete(h.pageOf, id)
		}
	}
	h.runs -= len(p.IDs)
	h.results -= p.Results
	h.bytes -= int64(p.Bytes)
	h.droppedThrough = max(h.droppedThrough, p.LastNumber)
}

// forgetBeforeLocked notes that runs which were sent up to some moment may be missing.
func (h *history) forgetBeforeLocked(moment time.Time) {
	h.completeAfter = later(h.completeAfter, moment)
}

// reachesBackLocked reports whether a run that was sent this long ago would still be in the history.
func (h *history) reachesBackLocked(age time.Duration) bool {
	const transit = time.Second // the sender measured the age a little while ago
	return time.Now().Add(-age - transit).After(h.completeAfter)
}

// keepUp has the writer do its upkeep regularly, until ctx ends.
func (s *Service) keepUp(ctx context.Context) {
	for await.Sleep(ctx, upkeepInterval) == nil {
		s.askForUpkeep()
	}
}

func (s *Service) askForUpkeep() {
	s.upkeepDue.Store(true)
	s.group.Add(entry{})
}

// upkeep holds the history to its limits. It is called by the writer, between two writes.
func (s *Service) upkeep(ctx context.Context) error {
	s.storage.KeepSpare()
	s.mu.Lock()
	s.expireEarlyCancelsLocked()
	tooMany := s.history.runs+len(s.runs) > s.Runs && s.tail.finished > s.Runs/8
	s.mu.Unlock()
	tooOld := !s.tail.oldest.IsZero() && s.storage.Expired(s.tail.oldest, s.History)
	if tooMany || tooOld || s.tail.isLong() {
		s.giveUpOnOldUnknowns()
		if err := s.checkpoint(ctx); err != nil {
			return err
		}
	}
	room := s.makeRoom(ctx, 0)
	s.outputsFit = room.has(room.reserve() / 2)
	s.dropOldPages(ctx, room)
	return nil
}

// giveUpOnOldUnknowns stops waiting for the true results of runs that are older than the history.
func (s *Service) giveUpOnOldUnknowns() {
	s.mu.Lock()
	defer s.settleAndUnlock()
	for _, r := range s.runs {
		if r.openJobs > 0 || r.tasks == 0 || r.entriesPending > 0 {
			continue
		}
		if r.Number > s.history.droppedThrough && !s.storage.Expired(r.Created, s.History) {
			continue
		}
		for i := range r.jobs {
			if t := r.jobs[i].task; t != nil {
				s.releaseLocked(t)
			}
		}
	}
}

// dropOldPages drops the oldest pages while the history is over a limit, and then the entries that only they referred to.
func (s *Service) dropOldPages(ctx context.Context, room room) {
	if s.storage.OnHold() || !room.has(min(trimScratch, room.reserve())) {
		return
	}
	s.mu.Lock()
	h := &s.history
	before := h.pages
	for len(h.pages) > 0 && s.overLimitLocked(room) {
		h.forgetBeforeLocked(s.momentOf(h.pages[0].LastSent))
		h.dropOldestLocked()
	}
	kept := h.pages
	s.mu.Unlock()
	dropped := before[:len(before)-len(kept)]
	if len(dropped) == 0 {
		return
	}

	// A trim that fails is made up for by the next.
	keepFrom := dropped[len(dropped)-1].Seq + 1
	for _, p := range kept {
		keepFrom = min(keepFrom, p.Seq)
	}
	_ = s.pages.Trim(ctx, keepFrom)
	for number, log := range s.outputLogs() {
		keepFrom := firstNeeded(number, dropped, kept)
		if log == s.journal {
			keepFrom = min(keepFrom, s.tail.from)
		}
		_ = log.Trim(ctx, keepFrom)
	}
}

// overLimitLocked reports whether the history is too large, or its oldest page too old.
func (s *Service) overLimitLocked(room room) bool {
	h := &s.history
	tooLarge := h.runs+len(s.runs) > s.Runs || h.results > maxHistoryResults || h.bytes > room.part(8, maxPageBytes)
	return tooLarge || s.storage.Expired(h.pages[0].Ended, s.History)
}

// firstNeeded returns the entry of a log that follows those of the dropped pages, or an earlier one that a kept page refers to.
func firstNeeded(log int, dropped, kept []*page) (seq uint64) {
	for _, p := range dropped {
		if log < len(p.Spans) {
			seq = max(seq, p.Spans[log].Last+1)
		}
	}
	for _, p := range kept {
		if log < len(p.Spans) && p.Spans[log].First != 0 {
			seq = min(seq, p.Spans[log].First)
		}
	}
	return seq
}
