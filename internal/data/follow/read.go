package follow

import (
	"bytes"
	"slices"
	"time"
)

// batchSize is how much is read at once, unless one line is longer.
const batchSize = 256 << 10

const timeGrain = 20 * time.Millisecond

// read returns the file's next lines, or nil if it has none yet.
func (f *Follower) read(t *file) (*Batch, error) {
	if t.info == nil || t.stuck || t.Copy {
		return nil, nil
	}
	if t.handle != nil && !f.o.Once {
		info, err := t.handle.Stat()
		if err != nil {
			return nil, err
		}
		t.observe(info)
	}
	for !t.checked || t.Offset < t.info.Size() && f.finished(t) {
		resting := t.handle == nil
		if err := t.open(f.o.FS); err != nil {
			return nil, err
		}
		from := t.Offset
		b, err := f.lines(t)
		if resting {
			t.close()
		}
		if err != nil || b != nil {
			return b, err
		}
		if t.Offset == from {
			// Within one tick of the clock it could be written again, with the same size and time.
			t.checked = f.o.Once || time.Since(t.changed) > timeGrain
			break
		}
	}
	return nil, nil
}

// finished reports whether a last line should wait no longer for its newline.
func (f *Follower) finished(t *file) bool {
	return f.o.Once || t.missed > 1 || time.Since(t.changed) >= f.o.Quiet || slices.ContainsFunc(f.files, func(next *file) bool {
		return next.ID > t.ID && next.log == t.log && next.info != nil && next.info.Size() > 0 && !next.Copy
	})
}

// load reads up to n bytes at the cursor, with the bytes before them. They are
// checked against the cursor, so nothing is ever taken from a file that began again.
func (f *Follower) load(t *file, n int64) ([]byte, error) {
	n = t.Tail.Len + max(min(n, t.info.Size()-t.Offset), 0)
	f.buf = slices.Grow(f.buf[:0], int(n))
	raw, err := readAt(t.handle, f.buf[:n], t.Offset-t.Tail.Len)
	if err != nil {
		return nil, err
	}
	if t.head == nil {
		t.head = make([]byte, 0, headSize)
	}
	var buf [headSize]byte
	head, err := readAt(t.handle, buf[:], 0)
	if err != nil {
		return nil, err
	}
	if int64(len(raw)) < n || !t.Tail.begins(raw) || !t.Head.begins(head) || t.Offset == 0 && !bytes.HasPrefix(head, raw[:min(len(raw), headSize)]) {
		return nil, errChanged
	}
	t.head, t.Head, t.Size = append(t.head[:0], head...), sumOf(head), max(t.Size, t.info.Size())
	return raw, nil
}

// lines reads one batch. It may move the cursor and return nil, past bytes that are no line.
func (f *Follower) lines(t *file) (*Batch, error) {
	raw, err := f.load(t, batchSize)
	if err != nil {
		return nil, err
	}
	code, bomSize := encodingOf(t.head, f.o.Encoding)
	at := int(t.Tail.Len)
	if len(raw)-at == batchSize && code.lineEnd(raw[at:]) < 0 {
		if raw, err = f.load(t, max(batchSize, int64(f.o.MaxLine)+8)); err != nil {
			return nil, err
		}
	}
	b := &f.batch
	*b = Batch{File: t.ID, Path: t.name(), Lines: b.Lines[:0], start: t.Cursor, raw: raw, rawAt: t.Offset - t.Tail.Len}
	f.text = f.text[:0]

	// The line before was given without its newline, which must not make an empty line now.
	owed := t.Offset > int64(bomSize) && !code.endsLine(raw[:at])
	switch {
	case t.Offset == 0 && bomSize > 0:
		at = min(bomSize, len(raw))
	case code.newline == "\n" && at < len(raw) && raw[at] == 0 && (at == 0 || raw[at-1] == 0):
		// A writer that keeps its own offset leaves a hole in a file that was truncated.
		t.advance(b, len(raw)-len(bytes.TrimLeft(raw[at:], "\x00")))
		return nil, nil
	}
	for at < len(raw) {
		n := code.lineEnd(raw[at:])
		if n < 0 {
			if len(b.Lines) > 0 {
				break
			}
			n = len(raw) - at
			if b.rawAt+int64(len(raw)) < t.info.Size() {
				return f.longLine(t, b, code, at)
			}
			if !f.finished(t) {
				break
			}
		}
		line := Line{Text: code.text(raw[at:at+n], &f.text), Offset: b.rawAt + int64(at), End: b.rawAt + int64(at+n), CRLF: code.endsCRLF(raw[at : at+n])}
		if len(line.Text) > f.o.MaxLine {
			line.Text, line.Cut = line.Text[:f.o.MaxLine], true
		}
		if !owed || len(line.Text) > 0 {
			b.Lines = append(b.Lines, line)
		}
		at, owed = at+n, false
	}
	t.advance(b, at)
	if len(b.Lines) == 0 {
		return nil, nil
	}
	return b, nil
}

func (t *file) advance(b *Batch, at int) { t.Offset, t.Tail = b.rawAt+int64(at), tailOf(b.raw[:at]) }

// longLine passes over a line that outgrew the buffer, and gives its start once its end is known.
func (f *Follower) longLine(t *file, b *Batch, code encoding, at int) (*Batch, error) {
	text := code.text(b.raw[at:], &f.text)
	line := Line{Text: text[:min(len(text), f.o.MaxLine)], Offset: b.rawAt + int64(at), Cut: true}
	buf := make([]byte, batchSize)
	for t.searched = max(t.searched, line.Offset); line.End == 0; {
		block, err := readAt(t.handle, buf, t.searched)
		if err != nil {
			return nil, err
		}
		switch n := code.lineEnd(block); {
		case n >= 0:
			line.End = t.searched + int64(n)
		case len(block) == len(buf):
			t.searched += batchSize
		case f.finished(t):
			line.End = t.searched + int64(len(block))
		default:
			return nil, nil
		}
	}
	tail, err := readAt(t.handle, buf[:tailSize], line.End-tailSize)
	if err != nil {
		return nil, err
	}
	if len(tail) < tailSize || !t.heldBy(t.handle) {
		return nil, errChanged
	}
	b.Lines, b.raw, b.rawAt = append(b.Lines, line), tail, line.End-tailSize
	t.advance(b, tailSize)
	return b, nil
}
