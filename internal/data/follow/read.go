package follow

import (
	"bytes"
	"errors"
	"slices"
	"time"
)

// batchSize is how much is read at once, unless one line is longer.
const batchSize = 256 << 10

const timeGrain = 20 * time.Millisecond

// unknownPatience is how many times Quiet a last line waits if it cannot be told whether a writer has the file open.
const unknownPatience = 12

var (
	errUnlisted = errors.New("its folder has not been listed since it was first written")
	errCrowded  = errors.New("too many compressed files are being read")
)

// writer says whether a process has a file open for writing.
type writer int

const (
	unknownWriter writer = iota
	noWriter
	hasWriter
)

// read returns the file's next lines, or nil if it has none yet.
func (f *Follower) read(t *file) (*Batch, error) {
	if t.Missing != "" {
		f.batch = Batch{File: t.ID, Path: t.name(), Log: t.log, Lines: f.batch.Lines[:0], Gap: &Gap{Reason: t.Missing}}
		t.Missing = ""
		return &f.batch, nil
	}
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
	for !t.checked || t.Offset < t.length() && (f.finished(t) || t.awaitsLF && time.Since(t.began) >= f.o.Quiet) {
		from := t.Offset
		b, err := f.openedLines(t)
		if err != nil || b != nil {
			return b, err
		}
		if t.Offset == from {
			// Within one tick of the clock it could be written again, with the same size and time.
			t.checked = f.o.Once || t.archive != nil || time.Since(t.changed) > timeGrain
			break
		}
	}
	return nil, nil
}

// openedLines is lines for a file that may be closed. A compressed one stays open until its end, to keep its place.
func (f *Follower) openedLines(t *file) (*Batch, error) {
	resting := t.handle == nil
	if resting && t.archive != nil {
		f.unpacking = slices.DeleteFunc(f.unpacking, func(open *file) bool { return open.archive == nil || open.handle == nil })
		if len(f.unpacking) >= maxUnpacking {
			return nil, errCrowded
		}
		f.unpacking = append(f.unpacking, t)
	}
	if err := t.open(&f.o); err != nil {
		return nil, err
	}
	b, err := f.lines(t)
	if t.archive != nil && (b == nil || t.drained()) {
		t.checked = t.drained()
		resting = t.checked
	} else if t.archive != nil {
		resting = false
	}
	if resting {
		t.close()
	}
	return b, err
}

// finished reports whether a last line should wait no longer for its newline.
func (f *Follower) finished(t *file) bool {
	if f.o.Once || t.archive != nil || t.Copied {
		return true
	}
	still := time.Since(t.changed)
	replaced := t.missed > 1 || f.hasSuccessor(t)
	if !replaced && still < f.o.Quiet {
		return false
	}
	switch f.writerOf(t) {
	case hasWriter:
		return false
	case unknownWriter:
		return replaced || max(still, time.Since(t.info.ModTime())) >= unknownPatience*f.o.Quiet
	}
	return true
}

func (f *Follower) hasSuccessor(t *file) bool {
	return slices.ContainsFunc(f.files, func(next *file) bool {
		return next.ID > t.ID && next.log == t.log && next.info != nil && next.length() > 0 && !next.Copy
	})
}

// writerOf says that a file has a writer also if it has just been added to, since that writer may have closed it after the last read.
func (f *Follower) writerOf(t *file) writer {
	if t.handle == nil {
		defer t.close()
	}
	if t.open(&f.o) != nil {
		return unknownWriter
	}
	w := writerOf(t.handle)
	if info, err := t.handle.Stat(); err == nil && info.Size() != t.info.Size() {
		return hasWriter
	}
	return w
}

// load reads up to n bytes at the cursor, with the bytes before them. They are
// checked against the cursor, so nothing is ever taken from a file that began again.
func (f *Follower) load(t *file, n int64) ([]byte, error) {
	n = t.Tail.Len + max(min(n, t.length()-t.Offset), 0)
	f.buf = slices.Grow(f.buf[:0], int(n))
	raw, err := readAt(t.content, f.buf[:n], t.Offset-t.Tail.Len)
	if err != nil {
		return nil, err
	}
	if t.head == nil {
		t.head = make([]byte, 0, headSize)
	}
	var buf [headSize]byte
	head, err := readAt(t.content, buf[:], 0)
	if err != nil {
		return nil, err
	}
	if int64(len(raw)) < n || !t.Tail.begins(raw) || !t.Head.begins(head) || t.Offset == 0 && !bytes.HasPrefix(head, raw[:min(len(raw), headSize)]) {
		return nil, errChanged
	}
	if t.Head.Len == 0 && len(head) > 0 {
		t.seen = f.listings
	}
	if t.Body.Len > maxAudited && (t.length() > t.Size || t.Offset < t.Size) {
		t.Audited = t.info.ModTime().UnixNano()
	}
	t.head, t.Head, t.Size = append(t.head[:0], head...), sumOf(head), max(t.Size, t.length())
	if t.seen == f.listings && len(head) > 0 && !f.o.Once {
		return nil, errUnlisted
	}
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
	code = f.newlineOf(t, code, raw)
	if len(raw)-at == batchSize && code.lineEnd(raw[at:]) < 0 {
		if raw, err = f.load(t, max(batchSize, int64(f.o.MaxLine)+8)); err != nil {
			return nil, err
		}
	}
	b := &f.batch
	*b = Batch{File: t.ID, Path: t.name(), Log: t.name(), Lines: b.Lines[:0], start: t.Cursor, raw: raw, rawAt: t.Offset - t.Tail.Len}
	if t.Continues {
		b.Log = t.log
	}
	f.text = f.text[:0]

	b.First = t.Offset <= int64(bomSize) || bytes.HasSuffix(raw[:at], []byte("\x00\x00")) && t.head[0] == 0
	// The line before was given without its newline, which must not make an empty line now.
	owed := !b.First && !code.endsLine(raw[:at])
	switch {
	case t.Offset == 0 && bomSize > 0:
		at = min(bomSize, len(raw))
	case code.newline == "\n" && at < len(raw) && raw[at] == 0 && (at == 0 || raw[at-1] == 0):
		// A writer that keeps its own offset leaves a hole in a file that was truncated.
		t.advance(b, len(raw)-len(bytes.TrimLeft(raw[at:], "\x00")))
		return nil, nil
	}
	for at < len(raw) {
		n, split := code.lineEnd(raw[at:]), false
		if n < 0 {
			if len(b.Lines) > 0 {
				break
			}
			n = len(raw) - at
			if b.rawAt+int64(len(raw)) < t.length() {
				return f.longLine(t, b, code, at)
			}
			if !f.finished(t) {
				break
			}
			split = t.Copied
		}
		line := Line{Text: code.text(raw[at:at+n], &f.text), Offset: b.rawAt + int64(at), End: b.rawAt + int64(at+n), CRLF: code.endsCRLF(raw[at : at+n])}
		line.Split, line.Late = split, owed && !code.endsCR(raw[:at]) && !bytes.HasSuffix(raw[:at], []byte("\x00\x00"))
		if len(line.Text) > f.o.MaxLine {
			line.Text, line.Cut = line.Text[:f.o.MaxLine], true
		}
		if !owed || len(line.Text) > 0 {
			b.Lines = append(b.Lines, line)
		}
		at, owed = at+n, false
	}
	t.advance(b, at)
	f.spareAudit(t, b.start)
	if len(b.Lines) == 0 {
		return nil, nil
	}
	return b, nil
}

// newlineOf returns code with CR for its newline if the file ends its lines with that alone. A file
// that is still short and new is given the time to show an LF, since a progress bar also writes CRs.
func (f *Follower) newlineOf(t *file, code encoding, raw []byte) encoding {
	if t.began.IsZero() && len(raw) > 0 {
		t.began = time.Now()
	}
	t.awaitsLF = false
	if code.lineEnd(t.head) >= 0 || code.lineEnd(raw) >= 0 || code.withCR().lineEnd(raw) < 0 {
		return code
	}
	if t.Offset > 0 && code.endsCR(raw[:t.Tail.Len]) || len(raw) >= batchSize || time.Since(t.began) >= f.o.Quiet || f.finished(t) {
		return code.withCR()
	}
	t.awaitsLF = true
	return code
}

// longLine passes over a line that outgrew the buffer, and gives its start once its end is known.
func (f *Follower) longLine(t *file, b *Batch, code encoding, at int) (*Batch, error) {
	text := code.text(b.raw[at:], &f.text)
	line := Line{Text: text[:min(len(text), f.o.MaxLine)], Offset: b.rawAt + int64(at), Cut: true}
	buf := make([]byte, batchSize)
	for t.searched = max(t.searched, line.Offset); line.End == 0; {
		block, err := readAt(t.content, buf, t.searched)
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
	tail, err := readAt(t.content, buf[:tailSize], line.End-tailSize)
	if err != nil {
		return nil, err
	}
	if len(tail) < tailSize || t.archive == nil && !t.heldBy(t.content) {
		return nil, errChanged
	}
	b.Lines, b.raw, b.rawAt = append(b.Lines, line), tail, line.End-tailSize
	t.advance(b, tailSize)
	return b, nil
}
