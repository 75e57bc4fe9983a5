package follow

import (
	"bytes"
	"strings"

	textformat "github.com/edgectl/edgectl/data/format"
)

// encoding is how a file's bytes become text, with the bytes of its line ends.
type encoding struct {
	name          textformat.Encoding
	newline, crlf string
}

// encodingOf also returns the length of the byte order mark that head begins with, which overrules given.
func encodingOf(head []byte, given textformat.Encoding) (encoding, int) {
	name, bomSize := given.Of(head)
	newline := name.Newline()
	return encoding{name, newline, strings.Replace(newline, "\n", "\r", 1) + newline}, bomSize
}

// lineEnd returns the index after the first newline, or -1.
func (e encoding) lineEnd(data []byte) int {
	if len(e.newline) == 1 {
		if i := bytes.IndexByte(data, e.newline[0]); i >= 0 {
			return i + 1
		}
		return -1
	}
	for i := 0; i+2 <= len(data); i += 2 {
		if data[i] == e.newline[0] && data[i+1] == e.newline[1] {
			return i + 2
		}
	}
	return -1
}

func (e encoding) endsLine(data []byte) bool { return bytes.HasSuffix(data, []byte(e.newline)) }

// withCR returns the encoding of a file whose lines end with a CR alone.
func (e encoding) withCR() encoding {
	e.newline = e.crlf[:len(e.newline)]
	return e
}

func (e encoding) endsCR(data []byte) bool { return e.withCR().endsLine(data) }

// endsCRLF reports whether a line's newline has a CR before it.
func (e encoding) endsCRLF(line []byte) bool {
	return bytes.HasSuffix(line, []byte(e.crlf))
}

// text returns a line as UTF-8 without its line end. If that takes a copy, it is added to room.
func (e encoding) text(line []byte, room *[]byte) []byte {
	if e.name != "" {
		from := len(*room)
		*room = e.name.AppendText(*room, line)
		line = (*room)[from:]
	}
	n := len(line)
	if n > 0 && line[n-1] == '\n' {
		n--
	}
	if n > 0 && line[n-1] == '\r' {
		n--
	}
	return line[:n:n]
}
