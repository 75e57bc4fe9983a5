package spool

import (
	"os"
	"path/filepath"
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
	marks marks

	// writing is held across a write and its sync, and guards these.
	writing       sync.Mutex
	active        *os.File // the last segment, or nil
	torn          bool     // a write failed, and may have left part of an entry
	store, number uint64
	closing       bool
	endsInChange  bool // the last entry does not have the whole position

	// These are the deliverer's.
	cursorFile *os.File
	sentStore  uint64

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

// saveCursor writes in place, which takes no new room on a disk that is full.
func (l *Lane) saveCursor(k cursor) error {
	_, err := l.cursorFile.WriteAt(seal(&k), 0)
	return err
}

func (l *Lane) close() {
	// Closing a nil file is harmless, and all that matters has been synced.
	_ = l.active.Close()
	_ = l.cursorFile.Close()
	_ = l.marks.file.Close()
}
