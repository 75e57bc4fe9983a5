package spool

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

// load finds the lane's end, its position and its cursor.
func (l *Lane) load() error {
	files, err := os.ReadDir(l.dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if base, err := strconv.ParseInt(strings.TrimSuffix(file.Name(), ".seg"), 10, 64); err == nil && file.Name() == segmentName(base) {
			l.bases = append(l.bases, base)
		}
	}
	if l.cursorFile, err = os.OpenFile(filepath.Join(l.dir, cursorFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	stored, unread, err := l.findEnd()
	if err != nil {
		return err
	}
	if unread > 0 {
		l.damage = fmt.Sprintf("the last %d bytes of its spool could not be read, as after a power failure", unread)
	}
	marked, marksIntact := l.marks.open(l.dir)
	if l.sent, err = l.findCursor(l.marks.delivered); err != nil {
		return err
	}
	if err := l.recover(stored, marked, marksIntact); err != nil {
		return err
	}
	return errors.Join(l.saveCursor(l.sent), l.cursorFile.Sync())
}

// findEnd finds the last whole entry, and cuts off what follows it. It returns the steps of that entry's segment.
func (l *Lane) findEnd() (stored steps, unread int64, err error) {
	for len(l.bases) > 0 {
		base := l.bases[len(l.bases)-1]
		if l.active, err = os.OpenFile(l.path(base), os.O_RDWR, 0); err != nil {
			return nil, 0, err
		}
		size, err := l.active.Seek(0, io.SeekEnd)
		whole := int64(0)
		for err == nil {
			var e entry
			var end int64
			if e, _, end, err = nextWhole(l.active, whole, size); err == nil {
				whole, l.total = end, e.Before+e.Count
				stored.add(&e, base+end)
			}
		}
		if !errors.Is(err, io.EOF) {
			return nil, 0, err
		}
		unread += size - whole
		if whole > 0 {
			l.end = base + whole
			// What a killed process wrote may not be on disk yet, and must be before it is uploaded.
			return stored, unread, errors.Join(l.active.Truncate(whole), l.active.Sync())
		}
		if err := errors.Join(l.active.Close(), os.Remove(l.path(base))); err != nil {
			return nil, 0, err
		}
		l.active, l.bases = nil, l.bases[:len(l.bases)-1]
	}
	return steps{{}}, unread, nil // before any entry there is no position
}

// findCursor returns how far the lane has been delivered, by the best witness that is left.
func (l *Lane) findCursor(marked cursor) (cursor, error) {
	var saved cursor
	_, err := unseal(l.cursorFile, 0, maxEntry, &saved)
	if errors.Is(err, errDamaged) {
		// What is delivered again is known to the relay by its number.
		saved, err = l.beginning()
	}
	if marked.Total > saved.Total || marked.Total == saved.Total && marked.Offset > saved.Offset {
		return marked, err
	}
	return saved, err
}

// beginning returns the cursor before the first entry that is on disk.
func (l *Lane) beginning() (cursor, error) {
	start := cursor{l.end, l.total}
	err := l.scan(l.bases, 0, l.end, func(e *entry, from, _ int64) bool {
		start = cursor{from, e.Before}
		return false
	})
	return start, err
}

// recover finds the position from the steps of the last segment and of the marks, and makes up for what either has lost.
func (l *Lane) recover(stored, marked steps, marksIntact bool) error {
	end, known := cursor{l.end, l.total}, stored.with(marked)
	position, storedIntact := stored.positionAt(end)
	l.position, l.endsInChange = position, stored.lastWhole() < len(stored)-1

	var gaps []string
	lostDelivered := l.sent.Offset > l.end || l.sent.Total > l.total
	switch {
	case lostDelivered && l.resumeAt(l.sent, marked, known):
	case storedIntact || l.resumeAt(end, marked, known):
		if lostDelivered {
			l.damage = "the end of its spool is gone, so it went back, and may send some records twice"
		}
	default:
		l.damage = fmt.Sprintf("the source's position in the bot's spool in %s is damaged, so it started afresh, and may send some records twice or pass over some", l.dir)
		l.position = nil
		if i := known.until(l.end).lastWhole(); i >= 0 {
			l.damage = fmt.Sprintf("the source's position in the bot's spool in %s is damaged, so it went back, and may send some records twice", l.dir)
			l.position = bytes.Clone(known[i].Whole)
		}
		gaps = append(gaps, l.damage)
	}
	if lostDelivered {
		l.sent = cursor{l.end, l.total}
	}
	if len(marked) > 0 && marked[len(marked)-1].Total > l.total {
		lost := marked[len(marked)-1].Total - l.total
		l.damage = fmt.Sprintf("%d records were lost from the end of the bot's spool in %s; it went back to read those that their source still has", lost, l.dir)
		gaps = append(gaps, l.damage)
	}

	l.marks.delivered = l.sent
	if storedIntact && !lostDelivered && len(gaps) == 0 {
		if _, ok := marked.positionAt(end); !ok || !marksIntact || marked[len(marked)-1].cursor != end {
			l.marks.restart(stored)
		}
		return nil
	}
	var gap *wire.Batch
	if len(gaps) > 0 {
		gap = &wire.Batch{Time: time.Now(), Gaps: gaps}
	}
	// Until the entry is stored, the marks may be all that knows the position.
	resumed := step{cursor: cursor{l.end, l.total}, Whole: l.position}
	if _, err := l.storeEntry(gap, l.position, nil); err != nil {
		return err
	}
	mended := step{cursor: cursor{l.end, l.total}, Whole: l.position}
	l.marks.restart(slices.Concat(known.until(resumed.Offset-1), steps{resumed, mended}))
	return nil
}

// resumeAt takes the position at k from the first of the witnesses that knows it, and reports whether one did.
func (l *Lane) resumeAt(k cursor, witnesses ...steps) bool {
	for _, witness := range witnesses {
		if position, ok := witness.positionAt(k); ok {
			l.total, l.position = k.Total, position
			return true
		}
	}
	return false
}
