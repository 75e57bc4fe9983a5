package follow

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

var errChanged = errors.New("it was truncated or replaced while it was being read")

// file is a cursor, and what is known of the file that it belongs to.
type file struct {
	Cursor
	log     string      // the path that it is, or is a rotation of
	info    fs.FileInfo // nil while the cursor has no file
	archive *archive    // nil unless the file is compressed
	handle  *os.File    // nil while it is idle
	content io.ReaderAt // handle, unpacked if need be
	head    []byte      // what Head sums, while it is open
	matched bool        // a pattern matches its present name
	missed  int         // how many scans in a row have not found it
	doubted bool        // it has no file, and one listing has been searched in vain
	sought  bool        // it is missed, and other folders have been searched for it
	stuck   bool        // it waits for the next scan
	edited  bool        // the file at Path differs in what was read
	// awaitsLF says that it has CRs, and that it is too early to take them for its newlines.
	awaitsLF bool
	// twinned says that the file is gone, and that a rotation has been taken for its copy.
	twinned bool
	// seen is the last listing before its first bytes were seen. It is read only after
	// another, which shows any rotation that came before those bytes.
	seen uint64

	began     time.Time // when its first bytes were read
	changed   time.Time // when it last grew
	auditedAt time.Time
	// searched is how far a newline was looked for in vain.
	searched int64
	// checked says that nothing has changed since it was last read to its end.
	checked bool

	// encoded is the JSON of encodedCursor.
	encoded       []byte
	encodedCursor Cursor
}

func (t *file) isMatched() bool { return t.matched && t.missed == 0 }

// isDormant reports whether only a scan can find news of the file: it is closed, and read to its end.
func (t *file) isDormant() bool {
	return t.handle == nil && t.info != nil && t.checked && t.Missing == "" && t.Offset >= t.length()
}

func (t *file) close() {
	if u, packed := t.content.(*unpacker); packed {
		u.close()
	}
	if t.handle != nil {
		_ = t.handle.Close()
	}
	t.handle, t.content, t.head = nil, nil, nil
}

// orphan parts the cursor from a file that no longer holds what was read.
func (t *file) orphan() {
	head := t.head
	t.close()
	t.head, t.info, t.archive, t.missed, t.searched, t.checked = head, nil, nil, 0, 0, false
}

func (t *file) open(o *Options) error {
	if t.handle != nil {
		return nil
	}
	handle, err := o.FS.Open(t.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return errChanged
	} else if err != nil {
		return err
	}
	if info, err := handle.Stat(); err != nil || !os.SameFile(info, t.info) {
		_ = handle.Close()
		return errChanged
	}
	t.handle, t.content = handle, handle
	if t.archive != nil {
		t.content = &unpacker{file: handle, stop: o.Stop}
	}
	return nil
}

// length returns the size of the content.
func (t *file) length() int64 {
	switch {
	case t.archive == nil:
		return t.info.Size()
	case t.archive.end == nil || t.Copy:
		return 0
	}
	return t.archive.end.Offset
}

// beginsLike reports whether r begins as the open file does, and neither is empty.
func (t *file) beginsLike(r io.ReaderAt) bool {
	own, _ := readAt(t.content, make([]byte, headSize), 0)
	other, _ := readAt(r, make([]byte, headSize), 0)
	return len(other) > 0 && bytes.HasPrefix(own, other)
}

// identityIn returns the identity of content that is a plain file, or else zero.
func identityIn(content io.ReaderAt) uint32 {
	if handle, plain := content.(*os.File); plain {
		return identityOf(handle)
	}
	return 0
}

// observe notes the file's present size and time.
func (t *file) observe(info fs.FileInfo) {
	if t.info == nil || info.Size() != t.info.Size() || !info.ModTime().Equal(t.info.ModTime()) {
		t.changed, t.checked = time.Now(), false
	}
	t.info = info
}

// heldBy reports whether r has the content that the cursor was taken from.
func (c *Cursor) heldBy(r io.ReaderAt) bool {
	var buf [headSize]byte
	head, _ := readAt(r, buf[:c.Head.Len], 0)
	if !c.Head.begins(head) {
		return false
	}
	tail, _ := readAt(r, buf[:c.Tail.Len], c.Offset-c.Tail.Len)
	return c.Tail.begins(tail)
}

// seek puts the cursor at offset.
func (c *Cursor) seek(r io.ReaderAt, offset int64) error {
	var buf [headSize]byte
	head, err := readAt(r, buf[:], 0)
	if err != nil {
		return err
	}
	c.Head = sumOf(head)
	n := min(offset, tailSize)
	tail, err := readAt(r, buf[:n], offset-n)
	if err == nil && int64(len(tail)) < n {
		return errChanged
	}
	c.Offset, c.Tail = offset, sumOf(tail)
	return err
}

// repeats reports whether the size bytes of part are the start of whole, judging by both their ends.
func repeats(part io.ReaderAt, size int64, whole io.ReaderAt) bool {
	var c Cursor
	return c.seek(io.NewSectionReader(part, 0, size), size) == nil && c.heldBy(whole)
}

// readAt returns as much of buf as the file could fill.
func readAt(r io.ReaderAt, buf []byte, offset int64) ([]byte, error) {
	n, err := r.ReadAt(buf, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buf[:n], err
}

// lastLines returns where the last n lines start. With n of 0 that is the start of
// an unfinished line, so that no line is ever given without its beginning.
func (f *Follower) lastLines(r io.ReaderAt, size int64, n int) (int64, error) {
	buf := make([]byte, 32<<10)
	head, err := readAt(r, buf[:3], 0)
	if err != nil {
		return 0, err
	}
	code, _ := encodingOf(head, f.o.Encoding)
	unit := int64(len(code.newline))
	end := size - size%unit
	if n > 0 {
		end, n = end-unit, n-1 // the last character starts no line
	}
	for end > 0 {
		start := max(end-int64(len(buf)), 0)
		block, err := readAt(r, buf[:end-start], start)
		if err != nil {
			return 0, err
		}
		for i := len(block); ; {
			i = bytes.LastIndex(block[:i], []byte(code.newline))
			if i < 0 {
				break
			}
			if int64(i)%unit != 0 {
				i++
			} else {
				n--
				if n < 0 {
					return start + int64(i) + unit, nil
				}
			}
		}
		end = start
	}
	return 0, nil
}
