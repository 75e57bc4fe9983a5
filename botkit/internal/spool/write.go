package spool

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
)

// recheck is how often a write that waits looks at the disk and the limit again.
const recheck = 500 * time.Millisecond

// Renumber starts a new numbering for the batches still to be written. A machine
// that has been reverted must not give new records a number that the relay has seen.
func (l *Lane) Renumber() {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.store = rand.Uint64() | 1
}

// Append stores a batch, which may be nil, and the position after it: both or
// neither. It waits for as long as the spool is full or the disk fails.
func (l *Lane) Append(ctx context.Context, batch *wire.Batch, position []byte) error {
	defer l.setFailure(nil)
	for {
		freed := l.spool.whenFreed()
		if l.HasRoom() && l.AppendNow(batch, position) == nil {
			return nil
		}
		select {
		case <-freed:
		case <-time.After(recheck):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// AppendNow is one attempt of Append, whether or not there is room.
func (l *Lane) AppendNow(batch *wire.Batch, position []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	err := l.write(batch, position)
	l.setFailure(err)
	return err
}

// HasRoom reports whether Append would write at once. A lane with no backlog may pass
// the limit by one batch, so that a stream that is full does not stop the collectors of the others.
func (l *Lane) HasRoom() bool {
	limit := l.spool.limit()
	l.mu.Lock()
	defer l.mu.Unlock()
	room := l.end == l.sent.Offset || l.spool.waiting.Load() < limit
	l.full = l.full || !room
	return room
}

func (l *Lane) setFailure(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
}

// write needs the writing lock, under which the lane's end and total do not change.
func (l *Lane) write(batch *wire.Batch, position []byte) error {
	base, err := l.segment()
	if err != nil {
		return err
	}
	startsSegment := base == l.end
	var start steps
	if startsSegment {
		start = steps{{cursor: cursor{l.end, l.total}, Whole: l.Position()}}
	}
	changed := changeBetween(l.position, position)
	stored := changed
	if startsSegment || len(position) <= len(changed) || l.mustSuitFirstVersion(position) {
		stored = nil
	}
	size, err := l.storeEntry(batch, position, stored)
	if err != nil {
		return err
	}
	if startsSegment {
		l.marks.restart(start)
	}
	l.marks.noteWritten(step{cursor: cursor{l.end, l.total}, Change: changed})
	l.spool.waiting.Add(size)
	select {
	case l.grown <- struct{}{}:
	default:
	}
	return nil
}

// storeEntry adds an entry to the lane, and returns its size. It has the whole position, unless a change is given.
func (l *Lane) storeEntry(batch *wire.Batch, position, changed []byte) (size int64, err error) {
	l.noteClock()
	e := entry{Before: l.total, Position: position, Store: l.store, Change: changed}
	if changed != nil {
		e.Position = standIn(position)
	}
	if batch != nil {
		// Numbers follow the clock, which a machine that is reverted with its memory is given anew.
		l.number = max(l.number+1, uint64(max(time.Now().UnixMicro(), 0)))
		batch.Collector, batch.Stream, batch.Store, batch.Number = l.Collector, l.Stream, l.store, l.number
		e.Count, e.Frame = uint64(batch.Count), wire.Append(nil, batch)
	}
	base, err := l.segment()
	if err != nil {
		return 0, err
	}
	data := sealAt(&e, l.end-base)
	if _, err = l.active.WriteAt(data, l.end-base); err == nil {
		err = l.active.Sync()
	}
	if err != nil {
		l.torn = l.active.Truncate(l.end-base) != nil
		return 0, err
	}
	l.endsInChange = changed != nil
	l.mu.Lock()
	l.end, l.total, l.position = l.end+int64(len(data)), l.total+e.Count, append(l.position[:0], position...)
	l.mu.Unlock()
	return int64(len(data)), nil
}

// segment makes ready the segment that takes the next entry, and returns where it starts.
func (l *Lane) segment() (base int64, err error) {
	if l.active != nil {
		l.mu.Lock()
		base = l.bases[len(l.bases)-1]
		l.mu.Unlock()
		if l.torn {
			if err := l.active.Truncate(l.end - base); err != nil {
				return 0, err
			}
			l.torn = false
		}
		if l.end-base < max(l.spool.segmentSize(), minSegmentPositions*int64(len(l.position))) {
			return base, nil
		}
	}
	next, err := os.OpenFile(l.path(l.end), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	if err := disk.SyncDir(l.dir); err != nil {
		return 0, errors.Join(err, next.Close())
	}
	_ = l.active.Close() // it is synced, or nil
	l.active = next
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bases = append(l.bases, l.end)
	return l.end, nil
}
