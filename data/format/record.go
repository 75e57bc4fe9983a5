// Package format owns what a record is, and how JSON, text, CSV and the formats of logs become records.
// It never guesses a type, and keeps every number as it was written.
package format

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"iter"
	"math/bits"
	"strconv"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
)

// Check returns data as a record: one compact JSON object, within the limits, with no
// reserved field. A record that is compact already is not copied. No error quotes the data.
func Check(data []byte) ([]byte, error) {
	data = bytes.Trim(data, " \t\r\n")
	s := scanner{data: data}
	if end := s.value(0, 0); s.err != nil {
		return nil, s.err
	} else if end < len(data) {
		return nil, errSyntax
	}
	return s.record(data)
}

// record finishes the check of a value that was scanned whole.
func (s *scanner) record(value []byte) ([]byte, error) {
	if value[0] != '{' {
		return nil, errNotObject
	}
	if s.reserved != nil {
		return nil, s.reserved
	}
	if s.spaced {
		value = compact(value)
	}
	if len(value) > fleet.MaxRecord {
		return nil, ErrLarge
	}
	return value[:len(value):len(value)], nil
}

func checkName(name string) error {
	if fleet.IsAddedField(name) {
		return fmt.Errorf("the field %s is set by the relay; give it another name", name)
	}
	return nil
}

func compact(value []byte) []byte {
	out, done := make([]byte, 0, len(value)), 0
	for i := 0; i < len(value); i++ {
		if c := value[i]; c == '"' {
			i = textEnd(value, i) - 1
		} else if c <= ' ' {
			out, done = append(out, value[done:i]...), i+1
		}
	}
	return append(out, value[done:]...)
}

// plainUntil returns the index of the first quote, backslash, control character or
// byte beyond ASCII from i on. It looks at eight bytes at a time.
func plainUntil(data []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i <= len(data)-8; i += 8 {
		w := binary.LittleEndian.Uint64(data[i : i+8])
		if found := (w | (w - ones*' ') | (w ^ ones*'"' - ones) | (w ^ ones*'\\' - ones)) & highs; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for ; i < len(data); i++ {
		if c := data[i]; c < ' ' || c == '"' || c == '\\' || c >= utf8.RuneSelf {
			break
		}
	}
	return i
}

// textEnd returns the end of the valid string at i.
func textEnd(data []byte, i int) int {
	for i = plainUntil(data, i+1); data[i] != '"'; i = plainUntil(data, i+1) {
		if data[i] == '\\' {
			i++
		}
	}
	return i + 1
}

// valueEnd returns the end of the value at i, inside a valid and compact object or array.
func valueEnd(data []byte, i int) int {
	if data[i] == '"' {
		return textEnd(data, i)
	}
	for depth := 0; ; i++ {
		switch data[i] {
		case '"':
			i = textEnd(data, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth < 0 {
				return i
			}
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
}

// Fields yields the keys, still quoted, and the values of a checked record, or of an object in one.
func Fields(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for i := 1; i < len(object)-1; {
			colon := textEnd(object, i)
			end := valueEnd(object, colon+1)
			if !yield(object[i:colon], object[colon+1:end]) {
				return
			}
			i = end + 1
		}
	}
}

// Items yields the values of an array in a checked record.
func Items(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for i := 1; i < len(array)-1; {
			end := valueEnd(array, i)
			if !yield(array[i:end]) {
				return
			}
			i = end + 1
		}
	}
}

// Unquote returns the text of a valid JSON string.
func Unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	_ = json.Unmarshal(quoted, &text)
	return []byte(text)
}

// Value decodes a checked record, or a value in one. An integer is an int, or an
// int64 or uint64 if it needs to be, so that it keeps all 64 bits.
func Value(value []byte) any {
	switch value[0] {
	case '"':
		return string(Unquote(value))
	case 't', 'f':
		return value[0] == 't'
	case 'n':
		return nil
	case '{':
		object := map[string]any{}
		for key, member := range Fields(value) {
			object[string(Unquote(key))] = Value(member)
		}
		return object
	case '[':
		array := []any{}
		for item := range Items(value) {
			array = append(array, Value(item))
		}
		return array
	}
	if !bytes.ContainsAny(value, ".eE") {
		if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
			if int64(int(n)) == n {
				return int(n)
			}
			return n
		}
		if n, err := strconv.ParseUint(string(value), 10, 64); err == nil {
			return n
		}
	}
	f, _ := strconv.ParseFloat(string(value), 64)
	return f
}
