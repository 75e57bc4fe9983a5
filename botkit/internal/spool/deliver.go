package spool

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

// Parcel is a batch that waits for the relay.
type Parcel struct {
	// Frame is a wire.Batch.
	Frame []byte
	store uint64
	after cursor
}

// Grown is signalled after a write.
func (l *Lane) Grown() <-chan struct{} { return l.grown }

// Next returns the oldest batches that wait: at most count, and no more once they
// come to size bytes. It returns the same again until they are Delivered.
func (l *Lane) Next(count, size int) ([]Parcel, error) {
	for {
		l.mu.Lock()
		bases, at, end := slices.Clone(l.bases), l.sent, cursor{l.end, l.total}
		l.mu.Unlock()
		if at.Offset == end.Offset {
			return nil, nil
		}
		var parcels []Parcel
		store, resume := l.sentStore, end
		err := l.scan(bases, at.Offset, end.Offset, func(e *entry, from, to int64) bool {
			if e.Before != at.Total || len(parcels) > 0 && (e.Store != store || len(parcels) == count || size <= 0) {
				resume = cursor{from, e.Before}
				return false
			}
			at = cursor{to, e.Before + e.Count}
			if len(e.Frame) > 0 {
				parcels, store, size = append(parcels, Parcel{e.Frame, e.Store, at}), e.Store, size-len(e.Frame)
			}
			return true
		})
		switch {
		case err != nil:
			return nil, err
		case len(parcels) > 0 && store != l.sentStore:
			// The relay need not remember a numbering once a later one has begun.
			if err := l.cursorFile.Sync(); err != nil {
				return nil, err
			}
			l.mu.Lock()
			delete(l.lastWrites, l.sentStore)
			l.mu.Unlock()
			l.sentStore = store
			fallthrough
		case len(parcels) > 0:
			return parcels, nil
		case resume.Total > at.Total:
			if err := l.noteLoss(resume.Total - at.Total); err != nil {
				return nil, err
			}
		}
		if err := l.Delivered(Parcel{after: resume}); err != nil {
			return nil, err
		}
	}
}

// noteLoss tells the relay of records that the disk has spoiled, as a gap.
func (l *Lane) noteLoss(records uint64) error {
	gap := fmt.Sprintf("%d records were lost from the bot's spool, where %s is damaged", records, l.dir)
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.write(&wire.Batch{Time: time.Now(), Gaps: []string{gap}}, l.position)
}

// scan calls each for the whole entries between two offsets, until it returns false.
func (l *Lane) scan(bases []int64, from, to int64, each func(e *entry, from, to int64) bool) error {
	for i, more := segmentAt(bases, from), true; more && i < len(bases); i++ {
		base, limit := bases[i], to
		if i+1 < len(bases) {
			limit = bases[i+1]
		}
		f, err := os.Open(l.path(base))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		for offset := max(from-base, 0); more && err == nil; {
			var e entry
			var start int64
			if e, start, offset, err = nextWhole(f, offset, limit-base); err == nil {
				more = each(&e, base+start, base+offset)
			}
		}
		_ = f.Close()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}

// Delivered lets go of a parcel and of those before it, now that the relay has them.
func (l *Lane) Delivered(p Parcel) error {
	l.mu.Lock()
	size := p.after.Offset - l.sent.Offset
	l.sent = p.after
	// The segment with the last entry stays, since it holds the position.
	done := slices.Clone(l.bases[:segmentAt(l.bases, min(p.after.Offset, l.end-1))])
	l.bases = l.bases[len(done):]
	l.mu.Unlock()
	defer l.spool.free(size)

	// If the cursor is not saved, the relay is only sent again what it has.
	err := l.saveCursor(p.after)
	l.marks.noteDelivered(p.after)
	if len(done) > 0 {
		err = errors.Join(err, l.cursorFile.Sync())
	}
	for _, base := range done {
		if cause := os.Remove(l.path(base)); !errors.Is(cause, fs.ErrNotExist) {
			err = errors.Join(err, cause)
		}
	}
	return err
}
