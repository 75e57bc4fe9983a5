package follow

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// format is stamped on positions, which callers store.
const format = 1

// Batch is one of: lines of one file, a gap, a problem, or the end of a file. It
// and its lines' text are good until the next call of Next or Poll.
type Batch struct {
	// File tells files apart across renames and restarts. One that starts again is a new file.
	File uint64
	// Path is the name under which the file was found, even if it has been rotated since.
	Path  string
	Lines []Line
	// Gap is set if the file went away, and may have taken unread lines with it.
	Gap *Gap
	// Problem is set if Path cannot be read or listed. It is told once, and tried until it can be.
	Problem error
	// Ended says that nothing more will come of File. It is set with Gap too.
	Ended bool

	start Cursor // before the first line
	raw   []byte // the bytes of the file that end with the last line
	rawAt int64
}

// Line is a line without its line end or a byte order mark. Another encoding has become UTF-8.
type Line struct {
	Text []byte
	// Offset and End are where the line starts in its file, and where the next does.
	Offset, End int64
	// Cut says that the line was longer than MaxLine, and that Text is only its start.
	Cut bool
	// CRLF says that its newline had a CR before it.
	CRLF bool
}

// Gap is a file that was truncated, deleted or compressed before its end was seen.
type Gap struct {
	// Bytes is how many are known to be lost. Any that were written after the last look are lost too.
	Bytes int64
}

func (g *Gap) String() string {
	if g.Bytes > 0 {
		return fmt.Sprintf("it was truncated, removed or compressed with at least %d bytes unread", g.Bytes)
	}
	return "it was truncated, removed or compressed, and any lines added just before that were not read"
}

// Before returns the cursor from which line i is read next. i may be len(b.Lines).
func (b *Batch) Before(i int) Cursor {
	c := b.start
	if i > 0 {
		c.Offset = b.Lines[i-1].End
		c.Tail = tailOf(b.raw[:c.Offset-b.rawAt])
	}
	return c
}

// After returns the cursor that follows line i.
func (b *Batch) After(i int) Cursor { return b.Before(i + 1) }

// Position is how far every file has been read. It is stored as JSON.
type Position struct {
	Format int      `json:"format"`
	LastID uint64   `json:"last_id"`
	Files  []Cursor `json:"files"`
	// Unseen are paths that could not be looked at from the start. What they hold is not new.
	Unseen []string `json:"unseen,omitempty"`
}

func (p *Position) put(c Cursor) {
	i, found := slices.BinarySearchFunc(p.Files, c.ID, func(c Cursor, id uint64) int { return cmp.Compare(c.ID, id) })
	if found {
		p.Files[i] = c
	} else {
		p.Files = slices.Insert(p.Files, i, c)
	}
}

// Cursor is how far one file has been read, with enough of its content to find it again.
type Cursor struct {
	ID uint64 `json:"id"`
	// Path is where the file was last seen, and Name what batches call it, if that differs.
	Path   string `json:"path"`
	Name   string `json:"name,omitempty"`
	Offset int64  `json:"offset"`
	// Size is the most that the file was seen to hold.
	Size int64 `json:"size"`
	// Head covers the file's first bytes, and Tail those before Offset.
	Head Sum `json:"head"`
	Tail Sum `json:"tail"`
	// Copy marks a file that repeats the start of another, and so is not read.
	Copy bool `json:"copy,omitempty"`
}

func (c *Cursor) name() string { return cmp.Or(c.Name, c.Path) }

func (c *Cursor) valid() bool {
	return min(c.Head.Len, c.Tail.Len) >= 0 && c.Head.Len <= headSize && c.Tail.Len <= min(c.Offset, tailSize)
}

// Sum stands for some bytes without holding them.
type Sum struct {
	Len  int64  `json:"len"`
	Hash uint64 `json:"hash,string"`
}

const (
	headSize = 4096
	tailSize = 1024
)

func sumOf(data []byte) Sum {
	if len(data) == 0 {
		return Sum{}
	}
	return Sum{int64(len(data)), xxhash.Sum64(data)}
}

func tailOf(data []byte) Sum { return sumOf(data[max(len(data)-tailSize, 0):]) }

func (s Sum) begins(data []byte) bool { return int64(len(data)) >= s.Len && sumOf(data[:s.Len]) == s }
