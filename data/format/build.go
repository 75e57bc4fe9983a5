package format

import (
	"bytes"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
)

// Separate appends the comma that goes before a member of an object or array, unless it is the first.
func Separate(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}

// AppendKey starts a field in the open object that dst ends in.
func AppendKey(dst []byte, name string) []byte {
	return append(AppendText(Separate(dst), []byte(name)), ':')
}

// AppendText appends a JSON string. A byte that is not UTF-8 is spelled \xNN, so that it is not lost.
func AppendText(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	done := 0
	for i := plainUntil(text, 0); i < len(text); i = plainUntil(text, i) {
		if _, size := utf8.DecodeRune(text[i:]); size > 1 {
			i += size
			continue
		}
		dst = append(dst, text[done:i]...)
		switch c := text[i]; {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\t':
			dst = append(dst, `\t`...)
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			dst = append(dst, '\\', '\\', 'x', hex[c>>4], hex[c&15])
		}
		i++
		done = i
	}
	return append(append(dst, text[done:]...), '"')
}

// IsNumber reports whether text is a number as JSON spells them.
func IsNumber(text []byte) bool {
	s := scanner{data: text}
	return s.number(0) == len(text) && s.err == nil
}

// Distinct makes names fit to be the fields of one record, in place: an empty one becomes
// column_N, and the second of two alike gains _2.
func Distinct(names []string) []string {
	taken := make(map[string]int, len(names)) // the last suffix given to each
	for i, name := range names {
		if name == "" {
			name = "column_" + strconv.Itoa(i+1)
		}
		for names[i] = name; taken[names[i]] > 0; {
			taken[name]++
			names[i] = name + "_" + strconv.Itoa(taken[name])
		}
		taken[names[i]] = 1
	}
	return names
}

// Tag is a field that says where a record came from. Its name starts with an underscore.
type Tag struct {
	Name  string
	Value []byte
}

// Tagged returns a copy of a checked record that starts with the tags. A field of its
// own that has a tag's name, after any underscores, gains one more.
func Tagged(record []byte, tags ...Tag) ([]byte, error) {
	out := append(make([]byte, 0, len(record)+64*len(tags)), '{')
	for _, tag := range tags {
		out = AppendText(AppendKey(out, tag.Name), tag.Value)
	}
	if bytes.Contains(record, []byte(`"_`)) || bytes.Contains(record, []byte(`\u00`)) {
		for key, value := range Fields(record) {
			out = append(Separate(out), '"')
			name := Unquote(key)
			if bare := bytes.TrimLeft(name, "_"); len(bare) < len(name) && slices.ContainsFunc(tags, func(t Tag) bool { return t.Name[1:] == string(bare) }) {
				out = append(out, '_')
			}
			out = append(append(append(out, key[1:]...), ':'), value...)
		}
	} else if len(record) > len("{}") {
		out = append(Separate(out), record[1:len(record)-1]...)
	}
	if len(out) >= fleet.MaxRecord {
		return nil, ErrLarge
	}
	return append(out, '}'), nil
}
