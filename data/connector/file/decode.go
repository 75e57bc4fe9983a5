package file

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/follow"
)

// file is the decoding of one file. Its text is its lines, each with a plain newline but in CSV. A record
// need not end where a line does, so its place is a cursor and a count of bytes of text.
type file struct {
	id      uint64
	path    string
	log     string
	decoder format.Decoder
	// pending is text that is not yet records. It starts done bytes after hold.
	pending []byte
	hold    *follow.Cursor
	done    int
	// parts are the ends of earlier files with which pending begins, while done is negative.
	parts []part
	// skip is how much text that is still to come was decoded before a restart.
	skip int
	// doneLacksCRs is set while skip is a count that leaves out the CR of each CRLF.
	doneLacksCRs bool
	// reading is the headerKeys under which the decoder got the header of CSV.
	reading uint32

	// midLine is set if the last line had no newline, and end is where it stopped.
	midLine bool
	// split says that the rest of that line begins the log's next file.
	split bool
	end   int64
	grew  time.Time
	// final says that no more text is awaited for what is pending, and ended that none will come.
	final, ended bool
	// closing says that the file has ended, but that what is pending may go on in the next.
	closing bool
}

func (s *source) newFile(id uint64) *file {
	s.files[id] = &file{id: id, decoder: s.blank}
	return s.files[id]
}

// remove lets go of a file that has ended. The next file of its log may need its header.
func (s *source) remove(f *file) {
	delete(s.files, f.id)
	if s.latest[f.log] != f {
		return
	}
	delete(s.latest, f.log)
	if f.closing && (f.decoder.Header != nil || f.decoder.Joining != format.Joining{}) {
		s.headers[f.log] = f.decoder.State
	}
}

// flush waits no longer for the rest of what is pending.
func (s *source) flush(f *file) {
	f.final, f.ended = true, f.ended || f.closing
	s.decode(f, nil)
}

// headerKeys stands for the keys that bear on how a header is read. It is zero if none is set.
func (s *source) headerKeys() uint32 {
	if s.Delimiter == "" && s.Skip == 0 && s.Encoding == "" && s.Decimal == "" && len(s.Columns) == 0 {
		return 0
	}
	return crc32.ChecksumIEEE(fmt.Appendf(nil, "%q %d %q %q %q", s.Delimiter, s.Skip, s.Encoding, s.Decimal, s.Columns))
}

func (s *source) progressOf(f *file) progress {
	p := progress{State: f.decoder.State, Done: f.done}
	if s.Format == format.CSV {
		p.CRs, p.Reading, p.Log = f.done > 0 && !f.doneLacksCRs, f.reading, f.log
	}
	if s.Format.JoinsLines() {
		p.Log = f.log
	}
	if s.hasSecret(p.State) {
		// A Reading that differs has the header read from the file again.
		p.State, p.Reading = format.State{Skipping: p.Skipping}, ^s.headerKeys()
	}
	return p
}

// hasSecret reports whether a header of CSV holds what the collector masks, as it does if it is really a row.
func (s *source) hasSecret(state format.State) bool {
	hides := func(text string) bool { return pipe.Hides(s.life, text) }
	return len(s.Columns) == 0 && (hides(state.Undivided) || slices.ContainsFunc(state.Header, hides))
}

// readHeader gives the decoder the header of a file whose next lines are b, unless they begin with it.
func (s *source) readHeader(f *file, b *follow.Batch) error {
	var lines [][]byte
	if b.Lines[0].Offset > int64(len("\ufeff")) || f.skip > 0 || f.decoder.Header != nil {
		var err error
		if lines, err = s.follower.Head(b.File, headerLines); err != nil {
			return fmt.Errorf("read the header of %s: %w", fleet.PrintableLine(b.Path), err)
		}
	}
	f.decoder.ForgetHeader()
	for text := append(bytes.Join(lines, []byte("\n")), '\n'); len(lines) > 0 && len(text) > 0 && f.decoder.Delimiter == ""; {
		n, _, _ := f.decoder.Decode(text, true)
		text = text[n:]
	}
	f.reading = s.headerKeys()
	return nil
}

// decode turns what is pending, and then the lines of b if there is one, into records until the batch is full.
func (s *source) decode(f *file, b *follow.Batch) {
	start := len(s.text)
	s.text, s.moved, s.busy = append(s.text, f.pending...), true, nil
	s.starts = s.starts[:0]
	if b != nil {
		for i := range b.Lines {
			s.appendLine(f, &b.Lines[i], start+f.skip)
		}
	}
	skipped := min(f.skip, len(s.text)-start)
	f.skip -= skipped
	f.doneLacksCRs = f.doneLacksCRs && f.skip > 0
	at := s.records(f, start+skipped)

	f.pending = append([]byte(nil), s.text[at:]...)
	line, exact := slices.BinarySearch(s.starts, at)
	if !exact {
		line--
	}
	switch {
	case f.skip > 0:
		if f.hold == nil && b != nil {
			f.hold = new(b.Before(0))
		}
	case len(f.pending) == 0:
		f.hold, f.done = nil, 0
	case line >= 0:
		f.hold, f.done = new(b.Before(line)), at-s.starts[line]
	default:
		f.done += at - start
	}
	if f.ended && s.busy == nil {
		if err := f.decoder.End(); err != nil {
			s.batch.Bury(err.Error(), "")
		}
		s.remove(f)
	}
	s.touch(f)
}

// appendLine adds a line to s.text, which up to decoded was read before a restart.
func (s *source) appendLine(f *file, line *follow.Line, decoded int) {
	if f.midLine && line.Offset > f.end {
		s.text = append(s.text, '\n') // it came late, and the follower passed over it
	}
	s.starts = append(s.starts, len(s.text))
	if line.Cut {
		s.batch.Bury(fmt.Sprintf("a line is longer than the limit of %d MiB", maxLine>>20), string(line.Text[:pipe.MaxDeadText+1]))
	} else {
		s.text = append(s.text, line.Text...)
	}
	// Only JSON can tell whether a line that has gone quiet is whole.
	f.midLine = !line.Cut && (line.Split || s.Format == format.JSON && line.End-line.Offset == int64(len(line.Text)))
	f.split, f.end = line.Split, line.End
	if line.Late && s.Format != format.JSON {
		s.batch.Gaps = append(s.batch.Gaps, fmt.Sprintf("%s: the line that stopped at byte %d was taken as whole, and its rest came later; raise quiet", fleet.PrintableLine(f.path), line.Offset))
	}
	// The line may end inside quotes, where a CRLF is part of the value.
	if s.Format == format.CSV && line.CRLF && (!f.doneLacksCRs || len(s.text) >= decoded) {
		s.text = append(s.text, '\r')
	}
	if !f.midLine {
		s.text = append(s.text, '\n')
	}
}

// records decodes s.text from at on, and returns how far it got.
func (s *source) records(f *file, at int) int {
	for at < len(s.text) {
		if s.batch.Full() {
			s.busy = f
			break
		}
		n, record, err := f.decoder.Decode(s.text[at:], f.final)
		if n == 0 && record == nil && err == nil {
			break
		}
		if record != nil && s.WithPath {
			record, err = format.Tagged(record, format.Tag{Name: "_file", Value: []byte(f.path)})
		}
		if err != nil {
			from, to := f.decoder.Span(n)
			s.batch.Bury(err.Error(), string(bytes.Trim(s.text[at+from:at+min(to, from+2*pipe.MaxDeadText)], "\r\n")))
		} else if record != nil && s.Format.CarriesTime() {
			s.batch.AddAt(record, f.decoder.Time())
		} else if record != nil {
			s.batch.Add(record)
		}
		at += n
	}
	return at
}
