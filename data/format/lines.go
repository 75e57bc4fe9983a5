package format

import (
	"bytes"
	"errors"
	"time"
)

var errBinary = errors.New("this has zero bytes, so it is not a value in text; if it is UTF-16, set encoding to utf-16le or utf-16be")

// line decodes a format that has one record on each line, which build makes of it.
func (d *Decoder) line(data []byte, final bool, build func(line []byte) ([]byte, error)) (int, []byte, error) {
	line, n := d.cutLine(data, final)
	line = bytes.TrimLeft(line, "\x00") // a crash can leave zeros in a log
	if len(bytes.TrimSpace(line)) == 0 {
		return n, nil, nil
	}
	record, err := build(line)
	return n, record, err
}

// value builds {"value": …} of what a sensor sends. That is JSON if it can be, such as 21.5 or true, and else text, such as ON or 007.
func (d *Decoder) value(text []byte) ([]byte, error) {
	text = bytes.Trim(text, " \t\r\n\x00") // firmware in C often sends the zero that ends its string
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errBinary
	}
	record := append(d.begin(len(text)), `"value":`...)
	s := scanner{data: text}
	if end := s.value(0, 1); s.err != nil || end < len(text) {
		return d.finish(AppendText(record, text))
	}
	if s.spaced {
		text = compact(text)
	}
	return d.finish(append(record, text...))
}

// Whole returns the one record of text, whatever its lines, in the format text, value or syslog.
func (d *Decoder) Whole(text []byte) ([]byte, error) {
	switch d.options.Format {
	case Syslog:
		d.time = time.Time{}
		return d.syslog(text)
	case Bare:
		return d.value(text)
	default:
		return Message(text)
	}
}
