package mask

import (
	"bytes"
	"html"
	"unicode/utf8"
)

const (
	// maxLayers is how many times over a text may have been escaped, as a URL is inside a URL inside JSON.
	maxLayers = 8
	// maxEntity is the length of the longest HTML entity that matters, such as &#x00040; or &commat;.
	maxEntity = 10
)

// layer is a text with its escapes undone once.
type layer struct {
	text []byte
	// origins has, for each byte of text and for its end, the place in the text as it was first spelled.
	origins []int32
}

// decode fills the layer from text, whose own origins are nil if it is the first. It reports whether there was an escape.
// Zeros are left out, which turns UTF-16 into something that can be read.
func (l *layer) decode(text []byte, origins []int32) bool {
	first := 0
	for first < len(text) && !startsEscape(text[first:]) {
		first++
	}
	if first == len(text) {
		return false
	}
	origin := func(i int) int32 {
		if origins == nil {
			return int32(i)
		}
		return origins[i]
	}
	l.text, l.origins = l.text[:0], l.origins[:0]
	for i := 0; i < len(text); {
		size := 0
		if weights[text[i]] == oneEscape {
			l.text, size = appendUnescaped(l.text, text[i:])
		}
		if size == 0 {
			l.text, size = append(l.text, text[i]), 1
		}
		for len(l.origins) < len(l.text) {
			l.origins = append(l.origins, origin(i))
		}
		i += size
	}
	l.origins = append(l.origins, origin(len(text)))
	return true
}

func startsEscape(text []byte) bool {
	if weights[text[0]] != oneEscape {
		return false
	}
	var room [2 * utf8.UTFMax]byte
	_, size := appendUnescaped(room[:0], text)
	return size > 0
}

// appendUnescaped appends what the escape at the start of text stands for, and returns its size, or zero if there is none.
func appendUnescaped(dst, text []byte) (_ []byte, size int) {
	switch first, second := text[0], byteAt(text, 1); {
	case first == 0:
		return dst, 1
	case first == '&':
		return appendEntity(dst, text)
	case first != '%' && isOctalControl(text[1:]):
		return append(dst, ' '), 4
	case first == '#':
	case second == 'u':
		if r, ok := hexAt(text, 2, 4); ok {
			return utf8.AppendRune(dst, r), 6
		}
	case first == '%':
		if r, ok := hexAt(text, 1, 2); ok {
			return append(dst, byte(r)), 3
		}
	case second == 'x':
		if r, ok := hexAt(text, 2, 2); ok {
			return append(dst, byte(r)), 4
		}
	case second == 'n' || second == 'r' || second == 't':
		return append(dst, ' '), 2
	case second != 0 && !isLetter(second) && !isDigit(second):
		return append(dst, second), 2
	}
	return dst, 0
}

// isOctalControl reports whether text begins with a control character in octal. rsyslog writes a line's end
// as #012 and a tab as #011, and those digits would pass for the start of the number that follows.
func isOctalControl(text []byte) bool {
	return byteAt(text, 0) == '0' && byteAt(text, 1)-'0' < 4 && byteAt(text, 2)-'0' < 8
}

func appendEntity(dst, text []byte) (_ []byte, size int) {
	size = bytes.IndexByte(text[:min(len(text), maxEntity)], ';') + 1
	if size == 0 {
		return dst, 0
	}
	entity := string(text[:size])
	plain := html.UnescapeString(entity)
	if plain == entity || utf8.RuneCountInString(plain) > 1 {
		return dst, 0
	}
	return append(dst, plain...), size
}

// hexAt reads so many hexadecimal digits at i.
func hexAt(text []byte, i, digits int) (r rune, ok bool) {
	for ; digits > 0; digits, i = digits-1, i+1 {
		c := byteAt(text, i)
		switch {
		case isDigit(c):
			r = r<<4 | rune(c-'0')
		case isHex(c):
			r = r<<4 | rune((c|0x20)-'a'+10)
		default:
			return 0, false
		}
	}
	return r, true
}
