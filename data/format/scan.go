package format

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
)

var (
	errShort     = errors.New("the JSON ends too soon")
	errSyntax    = errors.New("this is not valid JSON")
	errNotFinite = errors.New("this is not valid JSON, which has no NaN or Infinity; write null")
	errComma     = errors.New("this is not valid JSON, which has no comma before a closing bracket")
	errNotObject = errors.New("a record must be a JSON object")
	errDeep      = fmt.Errorf("the record is nested more deeply than the limit of %d levels", fleet.MaxRecordDepth)
)

// ErrLarge is the fault of a record past fleet.MaxRecord.
var ErrLarge = fmt.Errorf("the record is larger than the limit of %d KiB", fleet.MaxRecord>>10)

// scanner validates JSON in one pass, and builds nothing.
type scanner struct {
	data []byte
	// spaced is whether there is white space to remove.
	spaced bool
	// reserved is set if the outermost object has a field that only the relay may set.
	reserved error
	err      error
}

// fail returns the index that no method can go on from.
func (s *scanner) fail(at int, err error) int {
	if s.err == nil {
		s.err = err
		if at >= len(s.data) {
			s.err = errShort
		} else if err == errSyntax { //nolint:errorlint // never wrapped
			s.err = commonSlip(s.data[:at], s.data[at:])
		}
	}
	return len(s.data)
}

// commonSlip names the fault between before and rest, if it is one that Python or a person often makes.
func commonSlip(before, rest []byte) error {
	switch {
	case bytes.HasPrefix(rest, []byte("NaN")) || bytes.HasPrefix(rest, []byte("Infinity")):
		return errNotFinite
	case (rest[0] == '}' || rest[0] == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		return errComma
	}
	return errSyntax
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// next returns the first byte at or after i that is not white space, or zero at the end.
func (s *scanner) next(i int) (int, byte) {
	for ; i < len(s.data); i++ {
		if c := s.data[i]; c > ' ' || !isSpace(c) {
			return i, c
		}
		s.spaced = true
	}
	return i, 0
}

// value returns the end of the value at i.
func (s *scanner) value(i, depth int) int {
	switch i, c := s.next(i); c {
	case '"':
		return s.text(i)
	case '{', '[':
		return s.container(i, depth+1)
	case 't':
		return s.word(i, "true")
	case 'f':
		return s.word(i, "false")
	case 'n':
		return s.word(i, "null")
	default:
		return s.number(i)
	}
}

func (s *scanner) container(i, depth int) int {
	if depth > fleet.MaxRecordDepth {
		return s.fail(i, errDeep)
	}
	closer := s.data[i] + 2 // } follows { in ASCII as ] follows [
	i, c := s.next(i + 1)
	if c == closer {
		return i + 1
	}
	for {
		if closer == '}' {
			i, c = s.next(i)
			if c != '"' {
				return s.fail(i, errSyntax)
			}
			end := plainUntil(s.data, i+1) + 1
			if s.at(end-1) != '"' {
				end = s.text(i)
			}
			if depth == 1 && s.err == nil && s.reserved == nil && (s.data[i+1] == '_' || s.data[i+1] == '\\') {
				s.reserved = checkName(string(Unquote(s.data[i:end])))
			}
			i, c = s.next(end)
			if c != ':' {
				return s.fail(i, errSyntax)
			}
			i++
		}
		// Most values are plain text, which needs no other call.
		if s.at(i) != '"' {
			i = s.value(i, depth)
		} else if end := plainUntil(s.data, i+1); s.at(end) == '"' {
			i = end + 1
		} else {
			i = s.text(i)
		}
		i, c = s.next(i)
		switch c {
		case ',':
			i++
		case closer:
			return i + 1
		default:
			return s.fail(i, errSyntax)
		}
	}
}

func (s *scanner) text(i int) int {
	data := s.data
	for i = plainUntil(data, i+1); i < len(data); i = plainUntil(data, i) {
		switch c := data[i]; {
		case c == '"':
			return i + 1
		case c == '\\':
			i = s.escape(i + 1)
		case c < ' ':
			return s.fail(i, errSyntax)
		case !utf8.FullRune(data[i:]):
			return s.fail(len(data), errShort)
		default:
			r, size := utf8.DecodeRune(data[i:])
			if r == utf8.RuneError && size == 1 {
				return s.fail(i, errNotUTF8)
			}
			i += size
		}
	}
	return s.fail(i, errShort)
}

func (s *scanner) escape(i int) int {
	switch s.at(i) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return i + 1
	case 'u':
		for j := i + 1; j <= i+4; j++ {
			if c := s.at(j); !isDigit(c) && (c|0x20 < 'a' || c|0x20 > 'f') {
				return s.fail(j, errSyntax)
			}
		}
		return i + 5
	}
	return s.fail(i, errSyntax)
}

func (s *scanner) at(i int) byte {
	if i < len(s.data) {
		return s.data[i]
	}
	return 0
}

func (s *scanner) word(i int, word string) int {
	for j := range len(word) {
		if s.at(i+j) != word[j] {
			return s.fail(i+j, errSyntax)
		}
	}
	return i + len(word)
}

func (s *scanner) number(i int) int {
	if s.at(i) == '-' {
		i++
	}
	if s.at(i) == '0' {
		i++
	} else {
		i = s.digits(i)
	}
	if s.at(i) == '.' {
		i = s.digits(i + 1)
	}
	if s.at(i)|0x20 == 'e' {
		i++
		if s.at(i) == '+' || s.at(i) == '-' {
			i++
		}
		i = s.digits(i)
	}
	return i
}

func isDigit(c byte) bool { return c-'0' < 10 }

func (s *scanner) digits(i int) int {
	if !isDigit(s.at(i)) {
		return s.fail(i, errSyntax)
	}
	for n, c := range s.data[i:] {
		if !isDigit(c) {
			return i + n
		}
	}
	return len(s.data)
}
