// Package follow owns the reading of files that grow: each line once, across
// rotations and restarts.
//
// A file is known by its content, so a position stays good when the file is renamed,
// copied or compressed. The rotations of a followed file (app.log.1, app.1.log,
// old/app.log-20260102.gz) are followed with it, which is how lines that reached only
// a rotated file are found. A file and its rotations are a log.
//
// A scan lists the folders (list.go, names.go), finds each cursor's file (scan.go, rehome.go,
// search.go), gives cursors to new files (adopt.go), and lets go of what is done (history.go, retire.go).
package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"time"

	textformat "github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/internal/await"
)

const (
	// DefaultMaxLine is the default of Options.MaxLine.
	DefaultMaxLine = 1 << 20
	// MaxFiles is the default of Options.MaxFiles.
	MaxFiles = 10_000
	// Beginning is the Options.Last that reads files from their top.
	Beginning = -1

	maxOpen = 256 // files beyond these are opened only while they have news
)

// Options say what to follow.
type Options struct {
	FS FS
	// Patterns are absolute paths, with the wildcards of filepath.Match in any part.
	Patterns []string
	// From resumes where an earlier follower was.
	From *Position
	// Last is how many lines to give of each file that exists at the start, without
	// From: 0 for none, or Beginning for all. Later files are read from their top.
	Last int
	// Once makes Next return io.EOF at the end of what the files held at the start.
	Once bool
	// Encoding is that of files with no byte order mark.
	Encoding textformat.Encoding
	// MaxLine is the length in bytes beyond which a line is cut.
	MaxLine int
	// MaxFiles is how many files are followed, rotations included. More are reported.
	MaxFiles int
	// Quiet is how long a last line waits for its newline once no writer has the file open: 5 s by default.
	Quiet time.Duration
	// Poll is the longest pause between looks at open files: 250 ms by default.
	// Folders are listed a quarter as often, and large ones less often still.
	Poll time.Duration
	// Stop, once it is closed, cuts short the unpacking of a large file. What the follower
	// gives after that, its position included, must be thrown away. It may be nil.
	Stop <-chan struct{}
}

// Follower reads the files that match its patterns. It is for one goroutine, and starts none.
type Follower struct {
	o       Options
	files   []*file // by ID, so a file comes after those that were rotated before it
	lastID  uint64
	started bool
	unseen  []string

	histories map[string]*History // by log
	// encodedHistories is their JSON, or nil. Only a scan changes them.
	encodedHistories []byte
	archives         map[archiveKey]*archive
	unpacking        []*file         // the compressed files that are open
	waiting          map[string]bool // the logs whose next lines are in a file that is being compressed
	// firstVersion says that the position is from a version that saw fewer kinds of rotation.
	firstVersion bool

	listings   uint64    // how many there have been
	scanAt     time.Time // when the next scan is due
	hurryAt    time.Time // when it may come at the earliest, for a file that waits for it
	auditAt    time.Time
	searchedAt time.Time
	rescans    int             // in this call of Poll
	problems   map[string]bool // those that stand, so that each is told once
	news       []Batch

	turn   int             // the next file of this round
	served map[string]bool // the logs that have had a batch in this round
	pause  time.Duration
	// dormant has a flag for each of files. Passing over those saves most of a round in a large glob.
	dormant []bool

	batch     Batch
	buf, text []byte
}

// New finds the files, and fixes where reading starts.
func New(o Options) (*Follower, error) {
	o.Patterns = slices.Clone(o.Patterns)
	for i, pattern := range o.Patterns {
		if _, err := filepath.Match(pattern, ""); err != nil || !filepath.IsAbs(pattern) {
			return nil, fmt.Errorf("%q is not an absolute path or pattern", pattern)
		}
		o.Patterns[i] = filepath.Clean(pattern)
	}
	o.MaxLine, o.MaxFiles = cmp.Or(o.MaxLine, DefaultMaxLine), cmp.Or(o.MaxFiles, MaxFiles)
	o.Quiet, o.Poll = cmp.Or(o.Quiet, 5*time.Second), cmp.Or(o.Poll, 250*time.Millisecond)
	f := &Follower{o: o, served: map[string]bool{}, waiting: map[string]bool{}, histories: map[string]*History{}, archives: map[archiveKey]*archive{}}
	if o.From != nil {
		if o.From.Format != format {
			return nil, fmt.Errorf("the saved position has format %d, and this version reads %d", o.From.Format, format)
		}
		if slices.ContainsFunc(o.From.Files, func(c Cursor) bool { return !c.valid() }) {
			return nil, errors.New("the saved position is damaged")
		}
		f.resume(o.From)
	}
	f.scan()
	if !f.started {
		f.started, f.unseen = true, slices.Sorted(maps.Keys(f.problems))
	}
	return f, nil
}

func (f *Follower) resume(from *Position) {
	f.started, f.lastID, f.unseen, f.firstVersion = true, from.LastID, from.Unseen, from.Histories == nil
	for log, h := range from.Histories {
		f.histories[log] = &h
	}
	for _, c := range from.Files {
		t := &file{Cursor: c, log: cmp.Or(c.Log, c.name())}
		f.files = append(f.files, t)
		if f.firstVersion {
			t.log = f.logOf(c.name())
			f.historyOf(t.log).Unsure = true
		}
	}
}

// logOf returns the log that a path belongs to by its name.
func (f *Follower) logOf(path string) string {
	dir, name := filepath.Split(path)
	for _, pattern := range f.o.Patterns {
		if o, ok := originOf(filepath.Base(pattern), name, func(string) bool { return false }); ok {
			return dir + o.name
		}
	}
	return path
}

// Close closes the files.
func (f *Follower) Close() {
	for _, t := range f.files {
		t.close()
	}
}

// Paths returns the files that the patterns match now.
func (f *Follower) Paths() (paths []string) {
	for _, t := range f.files {
		if t.isMatched() {
			paths = append(paths, t.Path)
		}
	}
	return paths
}

// Matches reports whether the patterns match any file now.
func (f *Follower) Matches() bool { return slices.ContainsFunc(f.files, (*file).isMatched) }

// Troubled reports whether a problem stands.
func (f *Follower) Troubled() bool { return len(f.problems) > 0 }

// Next waits for a batch. Its only errors are ctx's and, with Once, io.EOF. A
// batch that is ready is returned even if ctx has ended, and none is ever lost.
func (f *Follower) Next(ctx context.Context) (*Batch, error) {
	for {
		if b := f.Poll(); b != nil {
			f.pause = 0
			return b, nil
		}
		if f.o.Once {
			return nil, io.EOF
		}
		f.pause = min(max(2*f.pause, f.LeastPause()), f.o.Poll)
		if await.Sleep(ctx, f.pause) != nil {
			return nil, ctx.Err()
		}
	}
}

// LeastPause is how long to wait after a Poll that found nothing. Each looks at all the open files, so it grows with those.
func (f *Follower) LeastPause() time.Duration {
	const perFile = 400 * time.Microsecond
	return min(max(time.Duration(min(len(f.files), maxOpen))*perFile, time.Millisecond), f.o.Poll)
}

// Poll is Next that returns nil rather than wait.
func (f *Follower) Poll() *Batch {
	if !f.o.Once && !time.Now().Before(f.scanAt) {
		f.scan()
	}
	f.rescans = 0
	for whole := false; ; {
		if len(f.news) > 0 {
			f.batch, f.news = f.news[0], f.news[1:]
			return &f.batch
		}
		if f.turn >= len(f.files) {
			if whole {
				return nil
			}
			f.turn = 0
		}
		if f.turn == 0 {
			whole = true
			clear(f.served)
		}
		if b := f.round(); b != nil {
			return b
		}
	}
}

// round goes on through the files until one has lines. Logs take turns, and within
// a log the older file is drained first.
func (f *Follower) round() *Batch {
	for f.turn < len(f.files) {
		i, t := f.turn, f.files[f.turn]
		f.turn++
		if f.dormant[i] || f.served[t.log] || f.waiting[t.log] {
			continue
		}
		b, err := f.read(t)
		f.dormant[i] = t.isDormant()
		switch {
		case b != nil:
			f.served[t.log] = true
			return b
		case errors.Is(err, errChanged) && !f.o.Once:
			if t.archive != nil {
				clear(f.archives)
			}
			t.orphan()
			if f.rescan(t) {
				return nil
			}
		case errors.Is(err, errUnlisted) && !time.Now().Before(f.hurryAt):
			if f.rescan(t) {
				return nil
			}
		case errors.Is(err, errUnlisted) || errors.Is(err, errCrowded) || errors.Is(err, errStopped):
			f.served[t.log] = true
		case err != nil:
			t.close()
			t.stuck, f.served[t.log] = true, true
			f.report(t.Path, err)
			if len(f.news) > 0 {
				return nil
			}
		}
	}
	return nil
}

// rescan scans now for the sake of t, and starts the round again. A log that never holds still waits for the next call of Poll.
func (f *Follower) rescan(t *file) bool {
	const maxRescans = 3
	if f.rescans == maxRescans {
		f.served[t.log], f.scanAt = true, f.hurryAt
		return false
	}
	f.scan()
	f.turn = 0
	f.rescans++
	return true
}

// report tells of a problem, unless it already stands.
func (f *Follower) report(path string, err error) {
	if _, told := f.problems[path]; !told {
		f.news = append(f.news, Batch{Path: path, Problem: err})
	}
	if f.problems == nil {
		f.problems = map[string]bool{}
	}
	f.problems[path] = true
}

// Writing reports whether a program has a file open for writing, and whether it has then stopped in the middle of a line.
func (f *Follower) Writing(id uint64) (open, midLine bool) {
	i, found := f.index(id)
	if !found || f.files[i].info == nil || f.files[i].archive != nil {
		return false, false
	}
	t := f.files[i]
	open = f.writerOf(t) == hasWriter
	return open, open && t.Offset < t.length()
}

// index returns where the file with an ID is in f.files.
func (f *Follower) index(id uint64) (int, bool) {
	return slices.BinarySearchFunc(f.files, id, func(t *file, id uint64) int { return cmp.Compare(t.ID, id) })
}

// Head returns the first n whole lines of the file that the latest batch came from,
// or as many as lie within its first MaxLine bytes. They are the caller's to keep.
func (f *Follower) Head(id uint64, n int) ([][]byte, error) {
	i, found := f.index(id)
	if !found {
		return nil, errors.New("the file is no longer followed")
	}
	t := f.files[i]
	if t.handle == nil {
		defer t.close()
	}
	if err := t.open(&f.o); err != nil {
		return nil, err
	}
	data, err := readAt(t.content, make([]byte, min(int64(f.o.MaxLine), t.Size)), 0)
	if err != nil {
		return nil, err
	}
	if !t.Head.begins(data) && int64(len(data)) >= t.Head.Len {
		return nil, errChanged
	}
	var lines [][]byte
	code, bomSize := encodingOf(data, f.o.Encoding)
	for data = data[bomSize:]; len(lines) < n; {
		end := code.lineEnd(data)
		if end < 0 {
			break
		}
		var text []byte
		lines, data = append(lines, code.text(data[:end], &text)), data[end:]
	}
	return lines, nil
}
