package streams

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	sweepEvery = time.Second
	// maxReserve is the free disk that streams leave alone by default, or a tenth of a smaller disk.
	maxReserve = 1 << 30
	// announceEvery spaces the events of a stream that keeps filling.
	announceEvery = 5 * time.Minute
)

// lowDisk returns the problem to push back with, if the disk is down to its reserve.
// A failed write stops the relay, so records must never take the last of it.
func (s *Service) lowDisk() *fleet.Problem {
	usage := s.Store.Room()
	if usage.Total == 0 {
		return nil
	}
	reserve := uint64(s.Reserve)
	if reserve == 0 {
		reserve = min(maxReserve, usage.Total/10)
	}
	if usage.Free > reserve {
		return nil
	}
	return fleet.Problemf(http.StatusInsufficientStorage, "the relay's disk has %s free, and streams leave the last %s alone",
		humanize.IBytes(usage.Free), humanize.IBytes(reserve)).WithHint("make room on it; bots keep their records until then")
}

// IsDiskLow reports whether the disk is down to the reserve, which others who store bulk must leave alone too.
func (s *Service) IsDiskLow() bool { return s.lowDisk() != nil }

// hold returns the reader that is furthest behind, and the last record that it has committed.
func (j *journal) hold() (reader string, through uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	through = math.MaxUint64
	for name, r := range j.readers {
		if at := r.committed.Load(); at < through || at == through && name < reader {
			reader, through = name, at
		}
	}
	return reader, through
}

// makeRoom returns the problem to push back with, unless there is room or some can be made.
// Dead letters are never pushed back: what they came with has been stored, or given up on.
func (j *journal) makeRoom(lowDisk *fleet.Problem) error {
	quota := j.settings.Load().Quota
	over := func() bool {
		held, _ := j.now()
		return int64(j.draft.After.Bytes-held.before.Bytes) >= quota
	}
	if over() {
		if err := errors.Join(j.flush(), j.evict(quota-quota/10)); err != nil {
			return err
		}
	}
	if j.isDead() {
		return nil
	}
	full := lowDisk
	if full == nil && over() {
		full = j.fullProblem(quota)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.full = full
	if full == nil {
		return nil
	}
	if time.Since(j.announced) > announceEvery {
		j.announced = time.Now()
		j.service.Events.Note(fleet.Event{Type: fleet.EventStreamFull, Detail: j.name + ": " + full.Error()})
	}
	return full
}

func (j *journal) fullProblem(quota int64) *fleet.Problem {
	problem := fleet.Problemf(http.StatusInsufficientStorage, "the stream %s is at its quota of %s", j.name, humanize.IBytes(uint64(quota)))
	if j.service.Store.OnHold() {
		return problem.WithHint("the relay is held, and deletes nothing until `edgectl relay resume`")
	}
	reader, _ := j.hold()
	if reader == "" {
		return problem.WithHint("raise its quota or shorten its retain in the fleet file")
	}
	problem.Detail += fmt.Sprintf(", and %s has yet to read its oldest records", reader)
	if group, ok := strings.CutPrefix(reader, GroupReader); ok {
		return problem.WithHint("start its workers, raise the quota in the fleet file, or run `edgectl streams groups delete %s %s`", j.name, group)
	}
	return problem.WithHint("wait for it, or raise the quota in the fleet file")
}

// evict drops the oldest of what every reader has read, down to size if it can.
// A stream that has no reader has its only copy here, so it keeps all.
func (j *journal) evict(size int64) error {
	if reader, _ := j.hold(); reader == "" && !j.isDead() && j.name != fleet.EventsStream {
		return nil
	}
	before, _ := j.now()
	err := j.trim(func(e *entry) bool { return int64(before.after.Bytes-e.Before.Bytes) <= size })
	if after, _ := j.now(); err == nil && j.isDead() {
		j.mu.Lock()
		j.evicted += before.records() - after.records()
		evicted := j.evicted
		j.mu.Unlock()
		return j.changeRow(func(row *streamRow) bool { row.Evicted = evicted; return true })
	}
	return err
}

// trim drops the entries before the first that is to be kept, or that a reader has yet to read. The draft is empty.
func (j *journal) trim(keep func(*entry) bool) error {
	ctx := context.Background()
	held, _ := j.now()
	_, read := j.hold()
	if held.bytes() == 0 || held.firstEnd > read || j.service.Store.OnHold() || j.awaitsReaders() {
		return nil
	}
	from, err := j.search(ctx, held, func(e *entry) bool { return e.After.Records > read || keep(e) })
	if err != nil || from == held.first {
		return err
	}
	if from > held.last && j.holdsErased(held) {
		// Nothing else may come to push the erased records' file off the disk.
		j.draft.frames = wire.Append(nil, &filler{j.service.Store.Filler()})
		if err := j.append(); err != nil {
			return err
		}
		from++
	}
	if from > j.draft.Checkpoint {
		if err := j.checkpoint(); err != nil {
			return err
		}
	}
	first, err := j.entry(ctx, from)
	if err != nil {
		return err
	}
	j.mu.Lock()
	j.span.beginAt(first)
	j.full = nil
	j.mu.Unlock()
	return j.log.Trim(ctx, from)
}

// sweep applies the stream's retention. With the disk low, it also gives up half of its size if that has been read.
func (j *journal) sweep(lowDisk bool) error {
	held, _ := j.now()
	expired := func(written time.Time) bool { return j.service.Store.Expired(written, j.settings.Load().Retain) }
	switch {
	case held.bytes() == 0:
		return nil
	case lowDisk && !j.isDead() && held.bytes() > 16*entrySize:
		if err := j.do(func() error { return j.evict(held.bytes() / 2) }); err != nil {
			return err
		}
	}
	if !expired(held.begun) {
		return nil
	}
	return j.do(func() error { return j.trim(func(e *entry) bool { return !expired(e.written) }) })
}

func (s *Service) sweep(ctx context.Context) {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		lowDisk := s.lowDisk() != nil
		for _, j := range s.all() {
			if err := j.sweep(lowDisk); err != nil && !j.deleted.Load() {
				s.Log.Error("apply a stream's retention", "stream", j.name, "error", err)
			}
		}
	}
}
