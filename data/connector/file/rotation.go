package file

import (
	"bytes"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/internal/data/follow"
)

// part is the end of a rotated file, in which a record begins that goes on in a later file.
type part struct {
	id   uint64
	hold follow.Cursor
	// The part is size bytes of text, which start done bytes after hold.
	done, size int
}

// succeed lets a file whose first lines are b take over from the one before it in its log:
// the record that the rotation interrupted, and the header of CSV if it has none of its own.
// It reports whether the file now has a header.
func (s *source) succeed(f *file, b *follow.Batch) (hasHeader bool) {
	first := b.Lines[0].Text
	header := s.headers[b.Log]
	delete(s.headers, b.Log)
	before := s.latest[b.Log]
	if before != nil {
		header = before.decoder.State
	}
	if before == nil || len(before.pending) == 0 || before.skip > 0 {
		f.decoder.Joining = header.Joining.Unheld()
		if s.Format != format.CSV || !s.isRow(first, header.Header) {
			return false
		}
		f.decoder.State, f.reading = header, s.headerKeys()
		return true
	}
	if s.Format == format.CSV && s.repeatsNames(first, header.Header) || s.Format == format.JSON && !before.split && bytes.HasPrefix(first, []byte("[")) {
		s.flush(before)
		return false
	}
	if before.midLine && !before.split && bytes.HasPrefix(first, []byte("{")) {
		before.pending = append(before.pending, '\n') // the writer gave up that line
	}
	f.decoder.State, f.reading, f.pending = before.decoder.State, before.reading, before.pending
	f.parts, f.hold, f.done = before.unread(), new(b.Before(0)), -len(f.pending)
	before.pending, before.parts, before.hold, before.done, before.midLine = nil, nil, nil, 0, false
	before.decoder.InArray, before.decoder.Joining = false, format.Joining{}
	s.touch(before)
	if before.closing {
		s.flush(before)
	}
	return true
}

// unread returns where the pending text is from, with the file's own part last.
func (f *file) unread() []part {
	own := part{f.id, *f.hold, max(f.done, 0), len(f.pending) + min(f.done, 0)}
	return append(f.earlierParts(), own)
}

// earlierParts returns the parts of earlier files that are still pending. They are the -done bytes before the file's own text.
func (f *file) earlierParts() (parts []part) {
	left := -f.done
	for _, p := range slices.Backward(f.parts) {
		if left <= 0 {
			break
		}
		decoded := max(p.size-left, 0)
		parts = slices.Insert(parts, 0, part{p.id, p.hold, p.done + decoded, p.size - decoded})
		left -= p.size
	}
	return parts
}

// namesIn returns the names that a line would give as a header of CSV.
func (s *source) namesIn(line []byte) []string {
	options := s.Options
	options.Skip = 0
	names, _ := format.Header(bytes.NewReader(line), options)
	return names
}

// repeatsNames reports whether a line has any of the names in header.
func (s *source) repeatsNames(line []byte, header []string) bool {
	return len(s.Columns) == 0 && slices.ContainsFunc(s.namesIn(line), func(name string) bool { return slices.Contains(header, name) })
}

// isRow reports whether the first line of a file is a row under the header of the file before, as when
// the writer knows nothing of the rotation. It then fits that header, has none of its names, and has a number.
func (s *source) isRow(line []byte, header []string) bool {
	if len(header) == 0 || len(s.Columns) > 0 || s.repeatsNames(line, header) {
		return false
	}
	cells := s.namesIn(line)
	return len(cells) <= len(header) && slices.ContainsFunc(cells, func(cell string) bool {
		cell = strings.TrimPrefix(cell, "-")
		return cell != "" && cell[0] >= '0' && cell[0] <= '9'
	})
}
