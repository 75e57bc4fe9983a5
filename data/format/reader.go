package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"time"
)

// RecordError is input that cannot be a record. Reading can go on after it.
type RecordError struct {
	// Line is where it starts, and Record its place among the records, both from 1.
	Line, Record int
	// Reason never quotes Text.
	Reason, Text string
}

func (e *RecordError) Error() string {
	return fmt.Sprintf("record %d, on line %d: %s", e.Record, e.Line, e.Reason)
}

// Read yields the records in r. They stay valid.
// Each bad one yields a *RecordError, and any other error is the last thing yielded.
func Read(r io.Reader, o Options) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if c, err := newCutter(o, yield); err != nil {
			yield(nil, err)
		} else {
			c.read(r)
		}
	}
}

// Written is a record with the input that it was made of.
type Written struct {
	Record []byte
	// Text is the input, as UTF-8, since the last Text. Read by itself, it gives the same records.
	// So it is empty while a split line of cri or docker is still open.
	Text []byte
}

// ReadWritten is Read for a caller that passes the text on, so that its times are not lost. Only a format that carries times has any.
func ReadWritten(r io.Reader, o Options) iter.Seq2[Written, error] {
	return func(yield func(Written, error) bool) {
		c, err := newCutter(o, nil)
		if err != nil {
			yield(Written{}, err)
			return
		}
		c.keepsText = o.Format.CarriesTime()
		c.yield = func(record []byte, err error) bool {
			w := Written{Record: record}
			if c.decoder.Joining.Ahead == 0 {
				w.Text, c.text = c.text, nil
			}
			return yield(w, err)
		}
		c.read(r)
	}
}

// Header returns the names of the columns of CSV, which it has even if it has no row. Faults in the text are left to Read.
func Header(r io.Reader, o Options) ([]string, error) {
	var failure error
	c, err := newCutter(o, func(_ []byte, err error) bool {
		if _, bad := errors.AsType[*RecordError](err); !bad {
			failure = err
		}
		return false
	})
	if err != nil {
		return nil, err
	}
	c.read(r)
	return slices.DeleteFunc(slices.Clone(c.decoder.Header), func(name string) bool { return name == "" }), failure
}

// Split is Read for input that is all in memory. Records may be parts of data.
func Split(data []byte, o Options) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if c, err := newCutter(o, yield); err != nil {
			yield(nil, err)
		} else {
			c.cut(o.Encoding.Text(data), true)
		}
	}
}

// Timed is a record with the time that its format gave it, which is zero if there is none.
type Timed struct {
	Record []byte
	Time   time.Time
}

// SplitTimed is Split that also yields each record's own time.
func SplitTimed(data []byte, o Options) iter.Seq2[Timed, error] {
	return func(yield func(Timed, error) bool) {
		for numbered, err := range SplitNumbered(data, o) {
			if !yield(numbered.Timed, err) {
				return
			}
		}
	}
}

// SplitMessage is SplitTimed for a broker's message, which is one text or one value whatever its lines.
func SplitMessage(message []byte, o Options) iter.Seq2[Timed, error] {
	if o.Format != Bare && (o.Format != Text || o.Multiline != "") {
		return SplitTimed(message, o)
	}
	return func(yield func(Timed, error) bool) {
		text, d := o.Encoding.Text(message), Decoder{options: o}
		record, err := d.Whole(text)
		if err != nil {
			err = &RecordError{1, 1, err.Error(), string(text)}
		}
		yield(Timed{Record: record}, err)
	}
}

// cutter numbers what a decoder finds.
type cutter struct {
	decoder        *Decoder
	yield          func([]byte, error) bool
	lines, records int
	// line is the one on which the last record or fault starts.
	line int
	// afterCR is set if the last thing cut ended with a CR, which an LF may yet complete.
	afterCR bool
	// marksFaults is set if a U+FFFD in the text stands for bytes that could not be decoded.
	marksFaults bool
	// text gathers the consumed input, if keepsText is set.
	text      []byte
	keepsText bool
}

func newCutter(o Options, yield func([]byte, error) bool) (cutter, error) {
	decoder, err := NewDecoder(o)
	return cutter{decoder: decoder, yield: yield}, err
}

func (c *cutter) read(r io.Reader) {
	encoding := c.decoder.options.Encoding
	r, c.marksFaults = encoding.Reader(r), encoding.marksFaults()
	var data []byte
	for final := false; !final; {
		if len(data) == cap(data) {
			data = append(make([]byte, 0, 2*len(data)+arenaSize), data...)
		}
		n, err := r.Read(data[len(data):cap(data)])
		final = errors.Is(err, io.EOF)
		if err != nil && !final {
			c.yield(nil, err)
			return
		}
		// Going over a long record again for each small read would take quadratic time.
		data = data[:len(data)+n]
		if final || len(data)-n < 4<<10 || len(data) == cap(data) {
			var more bool
			data, more = c.cut(data, final)
			if !more {
				return
			}
		}
	}
}

func (c *cutter) cut(data []byte, final bool) (rest []byte, more bool) {
	for {
		n, record, err := c.decoder.Decode(data, final)
		exhausted := n == 0 && record == nil && err == nil
		if exhausted && final {
			err = c.decoder.End()
		}
		from, to := c.decoder.Span(n)
		if c.marksFaults && !exhausted && bytes.Contains(data[from:to], []byte(replacement)) {
			record, err = nil, errNotEncoded
		}
		c.line = c.lines + bytes.Count(data[:from], []byte("\n")) + 1
		if err != nil {
			err = &RecordError{c.line, c.records + 1, err.Error(), string(bytes.Trim(data[from:to], "\r\n"))}
		}
		if c.keepsText {
			c.text = append(c.text, data[:n]...)
		}
		if record != nil || err != nil {
			c.records++
			if !c.yield(record, err) {
				return nil, false
			}
		}
		if exhausted {
			return data, true
		}
		if n > 0 {
			c.countLines(data[:n])
		}
		data = data[n:]
	}
}

func (c *cutter) countLines(text []byte) {
	c.lines += bytes.Count(text, []byte("\n"))
	if returns := bytes.Count(text, []byte("\r")); returns > 0 {
		c.lines += returns - bytes.Count(text, []byte("\r\n"))
	}
	if c.afterCR && text[0] == '\n' {
		c.lines--
	}
	c.afterCR = text[len(text)-1] == '\r'
}
