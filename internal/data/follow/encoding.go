package follow

import (
	"bytes"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// encoding is a file's newline, as its bytes.
type encoding string

const (
	utf8    encoding = "\n"
	utf16LE encoding = "\n\x00"
	utf16BE encoding = "\x00\n"
)

// encodingOf also returns the length of the byte order mark that head begins with.
func encodingOf(head []byte) (encoding, int) {
	switch {
	case bytes.HasPrefix(head, []byte("\xef\xbb\xbf")):
		return utf8, 3
	case bytes.HasPrefix(head, []byte("\xff\xfe")):
		return utf16LE, 2
	case bytes.HasPrefix(head, []byte("\xfe\xff")):
		return utf16BE, 2
	}
	return utf8, 0
}

// lineEnd returns the index after the first newline, or -1.
func (e encoding) lineEnd(data []byte) int {
	if len(e) == 1 {
		if i := bytes.IndexByte(data, '\n'); i >= 0 {
			return i + 1
		}
		return -1
	}
	for i := 0; i+2 <= len(data); i += 2 {
		if data[i] == e[0] && data[i+1] == e[1] {
			return i + 2
		}
	}
	return -1
}

func (e encoding) endsLine(data []byte) bool { return bytes.HasSuffix(data, []byte(e)) }

// text returns a line as UTF-8 without its line end. If that takes a copy, it is added to room.
func (e encoding) text(line []byte, room *[]byte) []byte {
	if len(e) > 1 {
		order, from := unicode.LittleEndian, len(*room)
		if e == utf16BE {
			order = unicode.BigEndian
		}
		// The decoder never fails: it replaces what is not UTF-16.
		*room, _, _ = transform.Append(unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder(), *room, line)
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
