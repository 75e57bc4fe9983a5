// Package spool owns the records that a bot has collected and the relay does not
// have yet. Each collector has a lane: files that are only appended to, and are
// removed once delivered. So a backlog takes no memory, and a file that is cut
// short loses only its end.
package spool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/disk"
)

// Folder is the spool's folder in a bot's, and Format the latest format that this version reads.
const (
	Folder = "spool"
	Format = 1
)

const stampFile = "format.json"

type stamp struct {
	Format int `json:"format"`
}

// Spool is the lanes of one bot, which share one limit.
type Spool struct {
	// OnTrial, if set before any write, reports whether an earlier version may take over without warning.
	OnTrial func() bool

	dir   string
	limit func() int64
	// waiting is the size of all that is not delivered.
	waiting atomic.Int64

	mu    sync.Mutex
	lanes map[Name]*Lane
	freed await.Signal
}

// Name names a lane. A collector that is given another stream starts afresh, in another lane.
type Name struct{ Collector, Stream string }

func (n Name) folder() string { return n.Collector + "@" + n.Stream }

// New returns the spool in a bot's folder. Nothing is written until a lane is
// opened. limit says how many bytes may wait, and may change.
func New(botDir string, limit func() int64) *Spool {
	return &Spool{dir: filepath.Join(botDir, Folder), limit: limit, lanes: map[Name]*Lane{}}
}

// Names returns the lanes that are on disk.
func (s *Spool) Names() (names []Name, err error) {
	folders, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, folder := range folders {
		if collector, stream, ok := strings.Cut(folder.Name(), "@"); ok && folder.IsDir() {
			names = append(names, Name{collector, stream})
		}
	}
	return names, err
}

// Lane opens a lane, and makes it if need be. Both parts of its name must be safe as file names.
func (s *Spool) Lane(name Name) (*Lane, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.lanes[name]; l != nil {
		return l, nil
	}
	dir := filepath.Join(s.dir, name.folder())
	if err := s.stamp(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &Lane{Name: name, spool: s, dir: dir, grown: make(chan struct{}, 1), lastWrites: map[uint64]time.Time{}}
	l.Renumber()
	if err := errors.Join(l.load(), disk.SyncDir(dir), disk.SyncDir(s.dir)); err != nil {
		l.close()
		return nil, err
	}
	s.lanes[name] = l
	s.waiting.Add(l.end - l.sent.Offset)
	return l, nil
}

func (s *Spool) stamp() error {
	path := filepath.Join(s.dir, stampFile)
	// A stamp that cannot be read is written again, since each entry is checked anyway.
	if known, err := disk.ReadJSON[stamp](path, 1<<30); err == nil {
		return disk.CheckFormat(s.dir, known.Format, Format)
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return errors.Join(disk.WriteCheckedJSON(path, &stamp{Format}), disk.SyncDir(filepath.Dir(s.dir)))
}

// Close closes the lanes. None of them may be in use.
func (s *Spool) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lanes {
		l.endWhole()
		l.close()
	}
}

// segmentSize is small beside the limit, since a segment is removed only when all of it is delivered.
func (s *Spool) segmentSize() int64 { return min(max(s.limit()/64, 4<<10), 4<<20) }

// whenFreed returns a channel that is closed at the next delivery.
func (s *Spool) whenFreed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.freed.Next()
}

func (s *Spool) free(size int64) {
	s.waiting.Add(-size)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freed.Raise()
}
