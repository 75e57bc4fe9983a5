// Package mask owns the hiding of card numbers, e-mail addresses, IP addresses and users' patterns in records and in text.
// It also looks behind escapes, so that a secret is found however it is spelled.
package mask

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
)

// What stands in the place of something that was hidden.
const (
	cardLabel    = "[card]"
	emailLabel   = "[email]"
	ipLabel      = "[ip]"
	patternLabel = "[masked]"
)

// Masker hides what its exported fields ask for. One goroutine uses it at a time.
type Masker struct {
	Card, Email, IP bool
	Patterns        []*regexp.Regexp

	// spans are what has been found in the present text.
	spans []span
	// The rest is memory that is used again.
	layers [2]layer
	// unquoted take turns, since a name is still needed while its value is read.
	unquoted   [2][]byte
	text, pair []byte
	listKey    []byte
}

// span is a part of a text, and what is to stand there.
type span struct {
	start, end int
	label      string
}

// Text returns any text, which need not be UTF-8, less what is hidden.
func (m *Masker) Text(text string) string {
	if masked := m.AppendField(nil, nil, []byte(text)); masked != nil {
		return string(masked)
	}
	return text
}

// AppendField appends the text of a field, whose name may be nil, less what is hidden. If it has nothing to hide, dst is returned as it is.
func (m *Masker) AppendField(dst, name, text []byte) []byte {
	m.spans = m.spans[:0]
	m.find(text, countsOf(text))
	m.findNamed(name, text, 0)
	if len(m.spans) == 0 {
		return dst
	}
	return m.appendMasked(dst, text)
}

// AppendRecord appends a checked record, or an array in one, less what is hidden. If it has nothing to hide, dst is returned as it is.
func (m *Masker) AppendRecord(dst, record []byte) []byte {
	copied, maskedKeys := 0, 0
	// key is the name of the value that comes next, if that is a field's. It stays for each item of a list.
	var key []byte
	inList := false
	for i := 0; i < len(record); {
		start := i
		var text []byte
		var n counts
		switch c := record[i]; {
		case c == '"':
			text, n, i = m.readText(record, i)
		case isDigit(c) || c == '-':
			text, n, i = readNumber(record, i)
		case c == '[' && key != nil:
			m.listKey = append(m.listKey[:0], key...)
			key, inList = m.listKey, true
			i++
			continue
		default:
			if c == '{' || c == '}' || c == ']' || c == ',' && !inList {
				key, inList = nil, false
			}
			i++
			continue
		}
		isKey := record[i] == ':'
		m.spans = m.spans[:0]
		if len(m.Patterns) > 0 || n.mayHide() {
			m.find(text, n)
			m.findNamed(key, text, 0)
		}
		if isKey {
			key = text
		}
		if len(m.spans) == 0 {
			continue
		}
		m.text = m.appendMasked(m.text[:0], text)
		// Two names must not become one, since a reader would then keep only one of their values.
		if isKey {
			maskedKeys++
			if maskedKeys > 1 {
				m.text = strconv.AppendInt(append(m.text, '_'), int64(maskedKeys), 10)
			}
		}
		dst = format.AppendText(append(dst, record[copied:start]...), m.text)
		copied = i
	}
	if copied == 0 {
		return dst
	}
	return append(dst, record[copied:]...)
}

// readText returns the text of the JSON string at i, and where the string ends. The text is valid until the second call after this.
func (m *Masker) readText(record []byte, i int) (text []byte, n counts, end int) {
	rest := record[i+1:]
	text = rest[:bytes.IndexByte(rest, '"')]
	n = countsOf(text)
	if n.escapes() == 0 || bytes.IndexByte(text, '\\') < 0 {
		return text, n, i + len(text) + 2
	}
	for end = i + 1; record[end] != '"'; end++ {
		if record[end] == '\\' {
			end++
		}
	}
	end++
	m.unquoted[0], m.unquoted[1] = table.AppendUnquoted(m.unquoted[1][:0], record[i:end]), m.unquoted[0]
	text = m.unquoted[0]
	return text, countsOf(text), end
}

// readNumber returns the JSON number at i, and where it ends. A program that keeps a card
// in a float writes 4.111111111111111e15, so a number of that size is given with its digits written out.
func readNumber(record []byte, i int) (text []byte, n counts, end int) {
	hasExponent := false
	for end = i; record[end] != ',' && record[end] != '}' && record[end] != ']'; end++ {
		hasExponent = hasExponent || record[end]|0x20 == 'e'
	}
	text = record[i:end]
	if hasExponent {
		f, _ := strconv.ParseFloat(string(text), 64)
		if f >= 1e12 && f < 1e19 {
			text = strconv.AppendFloat(nil, f, 'f', -1, 64)
		}
	}
	return text, countsOf(text), end
}

// find adds the spans of a text, and those that show once its escapes are undone.
func (m *Masker) find(text []byte, n counts) {
	m.scan(text, n)
	var origins []int32
	for depth := 0; depth < maxLayers && n.escapes() > 0; depth++ {
		l := &m.layers[depth%2]
		if !l.decode(text, origins) {
			return
		}
		text, origins, n = l.text, l.origins, countsOf(l.text)
		first := len(m.spans)
		m.scan(text, n)
		for i := first; i < len(m.spans); i++ {
			s := &m.spans[i]
			s.start, s.end = int(origins[s.start]), int(origins[s.end])
		}
	}
}

// scan adds the spans of a text as it is spelled.
func (m *Masker) scan(text []byte, n counts) {
	if m.Email && n.ats() > 0 {
		m.spans = appendEmails(m.spans, text)
	}
	if m.Card && n.digits() >= minCard {
		m.spans = appendCards(m.spans, text)
	}
	if m.IP && n.dots() >= 3 && n.digits() >= 4 {
		m.spans = appendIPv4s(m.spans, text)
	}
	if m.IP && n.colons() >= 2 && (n.colons() >= 6 || bytes.Contains(text, []byte("::"))) {
		m.spans = appendIPv6s(m.spans, text)
	}
	m.scanPatterns(text)
}

// appendMasked appends text with a label in the place of each span. Spans that overlap share one.
func (m *Masker) appendMasked(dst, text []byte) []byte {
	if len(m.spans) > 1 {
		slices.SortStableFunc(m.spans, func(a, b span) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	}
	done := 0
	for _, s := range m.spans {
		if s.start >= done {
			dst = append(append(dst, text[done:s.start]...), s.label...)
		}
		done = max(done, s.end)
	}
	return append(dst, text[done:]...)
}
