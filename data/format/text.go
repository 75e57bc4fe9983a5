package format

import (
	"bytes"
	"strings"
)

var plainEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

func (d *Decoder) text(data []byte, final bool) (int, []byte, error) {
	message, n := cutLine(data, final)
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
			message = []byte(plainEnds.Replace(string(message)))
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
		line, n := cutLine(data[at:], final)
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
