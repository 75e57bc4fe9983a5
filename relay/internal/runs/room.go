package runs

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// A write that fails stops the relay, so runs never take the last of the disk. As it fills, old outputs and arguments
// are let go, then new outputs are not kept, and at last new runs are refused. Ids and statuses have room of their own.

const (
	// maxOutputBytes bounds the journal and the shares together, and maxPageBytes the pages. A small disk lowers both.
	maxOutputBytes = 2 << 30
	maxPageBytes   = 512 << 20
	// maxReserve is the free disk that outputs leave alone, or a third of a smaller disk.
	maxReserve = 16 << 20
	// trimScratch is the free disk that it can take to trim a log, since the store rewrites what is left of its first file.
	trimScratch = 5 << 20
	// leastFree is the free disk without which nothing is trimmed either, since the store writes down what it has dropped.
	leastFree = 128 << 10
	// leastTrim is the size below which a log is not worth trimming for room.
	leastTrim = 256 << 10
)

// room is the store's space. Every limit is the largest where that is not known.
type room store.Room

func (s *Service) room() room { return room(s.storage.Room()) }

// part returns limit, or less if that is over a part of the disk.
func (r room) part(divisor, limit int64) int64 {
	if r.Total == 0 {
		return limit
	}
	return min(int64(r.Total)/divisor, limit)
}

func (r room) has(bytes int64) bool { return r.Total == 0 || int64(r.Free) >= bytes }
func (r room) reserve() int64       { return r.part(3, maxReserve) }

// outputBudget returns how much outputs may take, given what they hold: at most half of what is theirs or free.
func (r room) outputBudget(held int64) int64 {
	if r.Total == 0 {
		return maxOutputBytes
	}
	available := max(int64(r.Free)+held-r.reserve(), 0)
	return min(r.part(4, maxOutputBytes), available/2)
}

// checkRoomLocked refuses a run that the disk has no room to record.
func (s *Service) checkRoomLocked(p *plan) error {
	needed := func() int64 { return s.lastRoom.reserve()/8 + int64(s.backlogOfRuns+p.Args.Size()) }
	if !p.logged() || s.lastRoom.has(needed()+s.lastRoom.reserve()) {
		return nil
	}
	s.lastRoom = s.room()
	if s.lastRoom.has(needed()) {
		return nil
	}
	return fleet.Problemf(http.StatusInsufficientStorage, "the relay's disk has %s free, which is too little to record a run", humanize.IBytes(s.lastRoom.Free)).
		WithHint("nothing was sent; make room on that disk")
}

// makeRoom lets old outputs go until those that are left, and incoming bytes more, are within their budget.
// The log that holds the most gives way, so one sender's large results push out only its own.
// It returns the room that there then is.
func (s *Service) makeRoom(ctx context.Context, incoming int64) room {
	logs := s.outputLogs()
	for {
		room := s.room()
		var held int64
		for _, log := range s.outputLogs() {
			held += log.bytes
		}
		budget := room.outputBudget(held)
		excess := held + incoming - budget
		if excess <= 0 || len(logs) == 0 || s.storage.OnHold() {
			s.mu.Lock()
			s.lastRoom = room
			s.mu.Unlock()
			return room
		}
		largest := slices.MaxFunc(logs, func(a, b *sizedLog) int { return cmp.Compare(a.bytes, b.bytes) })
		before := largest.bytes
		// A little more goes than must, so that the next write need not trim again.
		s.giveWay(ctx, largest, min(excess+budget/16, before/2), room)
		if largest.bytes >= before { // it is needed, or a backup is reading it
			logs = slices.DeleteFunc(logs, func(log *sizedLog) bool { return log == largest })
		}
	}
}

// giveWay trims about so many bytes from the start of a log. Whatever fails here is tried again.
func (s *Service) giveWay(ctx context.Context, log *sizedLog, bytes int64, room room) {
	if log.bytes < leastTrim || !room.has(leastFree) {
		return
	}
	first, last, err := log.Bounds(ctx)
	if err != nil {
		return
	}
	keepFrom := last + 1
	if room.has(trimScratch) {
		keepFrom = min(keepFrom, first+1+uint64(float64(last+1-first)*float64(bytes)/float64(log.bytes)))
	}
	if log == s.journal {
		if keepFrom > s.tail.from && s.tail.bytes > max(leastTrim, s.tail.restated) && s.checkpoint(ctx) != nil {
			return
		}
		if !s.room().has(min(s.tail.restated+s.tail.bytes+leastFree, trimScratch)) {
			return
		}
		keepFrom = min(keepFrom, s.tail.from)
	}
	if keepFrom > first {
		_ = log.Trim(ctx, keepFrom)
	}
}
