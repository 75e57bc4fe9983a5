package format

import (
	"bytes"
	"strings"
)

// newlineSearch is how far into text an LF is looked for, before its lines are taken to end with CR.
const newlineSearch = 256 << 10

var (
	plainEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
	plainLFs  = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n")
)

// findNewline reports whether it is known how lines end. In text and logfmt a CR alone
// ends a line only if there is no LF, since a progress bar writes many on one line.
func (d *Decoder) findNewline(data []byte, final bool) bool {
	if d.Newline != 0 || d.options.Format == JSON || d.options.Format == CSV {
		return true
	}
	start := data[:min(len(data), newlineSearch)]
	switch {
	case bytes.IndexByte(start, '\n') >= 0:
		d.Newline = '\n'
	case !final && len(start) < newlineSearch:
		return false
	case bytes.IndexByte(start, '\r') >= 0:
		d.Newline = '\r'
	default:
		d.Newline = '\n'
	}
	return true
}

func (d *Decoder) endsOnlyAtLF() bool {
	return d.Newline == '\n' && d.options.Format != JSON && d.options.Format != CSV
}

func (d *Decoder) isEnd(c byte) bool { return c == '\n' || c == '\r' && !d.endsOnlyAtLF() }

// cutLine is the function cutLine, for input in which a CR alone may be part of a line.
func (d *Decoder) cutLine(data []byte, final bool) (line []byte, n int) {
	if !d.endsOnlyAtLF() {
		return cutLine(data, final)
	}
	n = bytes.IndexByte(data, '\n') + 1
	if n == 0 && final {
		n = len(data)
	}
	return bytes.TrimRight(data[:n], "\r\n"), n
}

func (d *Decoder) text(data []byte, final bool) (int, []byte, error) {
	message, n := d.cutLine(data, final)
	// A crash can leave zeros in a log, as can a writer that goes on at its old offset after a truncation.
	if zeros := len(data) - len(bytes.TrimLeft(data, "\x00")); zeros > 0 {
		return zeros, nil, nil
	}
	if len(bytes.TrimSpace(message)) == 0 {
		return n, nil, nil
	}
	if d.first != nil {
		n = d.nextRecord(data, n, final)
		if n == 0 {
			return 0, nil, nil
		}
		message = bytes.TrimRight(data[:n], "\r\n")
		if bytes.IndexByte(message, '\r') >= 0 {
			ends := plainEnds
			if d.endsOnlyAtLF() {
				ends = plainLFs
			}
			message = []byte(ends.Replace(string(message)))
		}
	}
	if zeroLaced(message) {
		return n, nil, errZeros
	}
	record, err := d.finish(AppendText(append(d.begin(len(message)), `"message":`...), message))
	return n, record, err
}

// nextRecord returns where the next multi-line record starts, or zero if that is not known yet.
func (d *Decoder) nextRecord(data []byte, at int, final bool) int {
	for at < len(data) || !final {
		line, n := d.cutLine(data[at:], final)
		if n == 0 {
			return 0
		}
		if d.first.Match(line) {
			break
		}
		at += n
	}
	return at
}
