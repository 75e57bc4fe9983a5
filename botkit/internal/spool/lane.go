package spool

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

const cursorFile = "delivered"

// Lane is one collector's part of the spool. One goroutine may write to it while another delivers.
type Lane struct {
	Name
	spool *Spool
	dir   string
	grown chan struct{}
	// marks is nil if it could not be opened.
	marks *os.File

	// writing is held across a write and its sync, and guards these.
	writing       sync.Mutex
	active        *os.File // the last segment, or nil
	torn          bool     // a write failed, and may have left part of an entry
	store, number uint64

	// These are the deliverer's.
	cursorFile   *os.File
	sentStore    uint64
	sentPosition []byte

	mu       sync.Mutex
	bases    []int64 // where each segment starts
	end      int64
	total    uint64
	position []byte
	sent     cursor
	full     bool
	failure  error
	damage   string
	// lastWrites has a time for each numbering of this process that may have batches waiting.
	lastWrites map[uint64]time.Time
}

// cursor is how far a lane has been delivered, in bytes and in records.
type cursor struct {
	Offset int64
	Total  uint64
}

func (k *cursor) Fields(c *wire.Codec) {
	wire.Int(c, &k.Offset)
	c.Uint(&k.Total)
}

// State is how a lane is getting on.
type State struct {
	// Records wait for the relay, and take Bytes on disk. Total counts all that the lane was ever given.
	Records, Total uint64
	Bytes          int64
	// Full is true from when a write has to wait for room until there is some to spare.
	Full bool
	// Failure is why the disk does not take the write that waits.
	Failure error
	// Damage says what could not be read when the lane was opened.
	Damage string
}

// State returns how the lane is getting on.
func (l *Lane) State() State {
	limit := l.spool.limit()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.full = l.full && l.end > l.sent.Offset && l.spool.waiting.Load() > limit/4
	return State{l.total - l.sent.Total, l.total, l.end - l.sent.Offset, l.full, l.failure, l.damage}
}

func (l *Lane) path(base int64) string { return filepath.Join(l.dir, segmentName(base)) }

// load finds the lane's end and its cursor.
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
	unread, err := l.findEnd()
	if err != nil {
		return err
	}
	written, delivered := l.openMarks()
	if l.sent, err = l.findCursor(delivered.cursor); err != nil {
		return err
	}
	if err := l.mendEnd(written, delivered, unread); err != nil {
		return err
	}
	l.mark(0, &writtenMark{l.total})
	l.sentPosition = delivered.position
	if l.sent.Total == l.total {
		l.sentPosition = l.position
		l.mark(deliveredAt, &deliveredMark{l.sent, l.position})
	}
	return errors.Join(l.saveCursor(l.sent), l.cursorFile.Sync())
}

// findEnd finds the last whole entry, and cuts off what follows it.
func (l *Lane) findEnd() (unread int64, err error) {
	for len(l.bases) > 0 {
		base := l.bases[len(l.bases)-1]
		if l.active, err = os.OpenFile(l.path(base), os.O_RDWR, 0); err != nil {
			return 0, err
		}
		size, err := l.active.Seek(0, io.SeekEnd)
		whole := int64(0)
		for err == nil {
			var e entry
			var end int64
			if e, _, end, err = nextWhole(l.active, whole, size); err == nil {
				whole, l.total, l.position = end, e.Before+e.Count, e.Position
			}
		}
		if !errors.Is(err, io.EOF) {
			return 0, err
		}
		unread += size - whole
		if whole > 0 {
			l.end = base + whole
			// What a killed process wrote may not be on disk yet, and must be before it is uploaded.
			return unread, errors.Join(l.active.Truncate(whole), l.active.Sync())
		}
		if err := errors.Join(l.active.Close(), os.Remove(l.path(base))); err != nil {
			return 0, err
		}
		l.active, l.bases = nil, l.bases[:len(l.bases)-1]
	}
	return unread, nil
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

// saveCursor writes in place, which takes no new room on a disk that is full.
func (l *Lane) saveCursor(k cursor) error {
	_, err := l.cursorFile.WriteAt(seal(&k), 0)
	return err
}

func (l *Lane) close() {
	// Closing a nil file is harmless, and all that matters has been synced.
	_ = l.active.Close()
	_ = l.cursorFile.Close()
	_ = l.marks.Close()
}
