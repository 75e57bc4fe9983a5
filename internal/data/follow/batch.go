package follow

import (
	"cmp"
	"fmt"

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
	Path string
	// Log is the same for a file and the one that takes its place at a rotation. With Ended, it is empty if the log has ended too.
	Log string
	// First says that the lines are the first of File.
	First bool
	Lines []Line
	// Gap is set if lines may have been lost.
	Gap *Gap
	// Problem is set if Path cannot be read or listed. It is told once, and tried until it can be.
	Problem error
	// Ended says that nothing more will come of File. It is set with Gap too, if the file took the lines with it.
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
	// Split says that a rotation came in the middle of it, so that its rest begins the log's next file.
	Split bool
	// Late says that it is the rest of a line that was given without its end.
	Late bool
}

// Gap is a part of a log that can no longer be read.
type Gap struct {
	// Bytes is how many are known to be lost. Any that were written after the last look are lost too.
	Bytes int64
	// Reason is set unless the file was truncated or removed before its end was seen.
	Reason string
}

func (g *Gap) String() string {
	if g.Reason != "" {
		return g.Reason
	}
	if g.Bytes > 0 {
		return fmt.Sprintf("it was truncated or removed with at least %d bytes unread", g.Bytes)
	}
	return "it was truncated or removed, and any lines added just before that were not read"
}

// Before returns the cursor from which line i is read next. i may be len(b.Lines).
func (b *Batch) Before(i int) Cursor {
	c := b.start
	if i > 0 {
		c.advance(b, int(b.Lines[i-1].End-b.rawAt))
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
	// Histories are by the path of their log. Version 0.1.0 had none, not even an empty map.
	Histories map[string]History `json:"histories"`
}

// Cursor is how far one file has been read, with enough of its content to find it again.
type Cursor struct {
	ID uint64 `json:"id"`
	// Path is where the file was last seen, and Name what batches call it, if that differs.
	Path string `json:"path"`
	Name string `json:"name,omitempty"`
	// Log is the path that it is a rotation of, if that is not its name.
	Log    string `json:"log,omitempty"`
	Offset int64  `json:"offset"`
	// Size is the most that the file was seen to hold.
	Size int64 `json:"size"`
	// Head covers the file's first bytes, and Tail those before Offset.
	Head Sum `json:"head"`
	Tail Sum `json:"tail"`
	// Copy marks a file that repeats the start of another, and so is not read.
	Copy bool `json:"copy,omitempty"`

	// Body covers all that was read of the file, and Audited is the file's time when it was last found to hold that.
	// Before anything is read, Audited is just before the time of the file, or of the last rotation.
	Body    Checksum `json:"body,omitzero"`
	Audited int64    `json:"audited,omitempty,string"`
	// Identity is that of the file in which the content was written, or zero.
	Identity uint32 `json:"identity,omitempty"`
	// Continues says that its log is one file that is rotated, and not just files with like names.
	Continues bool `json:"continues,omitempty"`
	// Copied says that the file was rotated by copying it, so that its writer knew nothing of that.
	Copied bool `json:"copied,omitempty"`
	// Old says that the file may lie under the floor of its log.
	Old bool `json:"old,omitempty"`
	// Missing is the reason of a gap that is yet to be told.
	Missing string `json:"missing,omitempty"`
}

// advance moves the cursor on to b.raw[at].
func (c *Cursor) advance(b *Batch, at int) {
	if from := c.Offset - b.rawAt; from >= 0 {
		c.Body = c.Body.add(b.raw[from:at])
	} else {
		c.Body = Checksum{} // it has passed over the middle of a line that was too long
	}
	c.Offset, c.Tail = b.rawAt+int64(at), tailOf(b.raw[:at])
}

func (c *Cursor) packed() bool {
	_, packed := unpackedName(c.Path)
	return packed
}

func (c *Cursor) name() string { return cmp.Or(c.Name, c.Path) }

func (c *Cursor) valid() bool {
	return min(c.Head.Len, c.Tail.Len, c.Body.Len) >= 0 && c.Body.Len <= c.Offset && c.Head.Len <= headSize && c.Tail.Len <= min(c.Offset, tailSize)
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
