package lake

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// ones and highs have the lowest and the highest bit of each byte in a word.
const ones, highs = 0x0101010101010101, 0x8080808080808080

// needle is text to find in a record's values, at any depth, whatever its case. A nil one is in every record.
type needle struct {
	text []byte
	// ascii is whether folding ASCII will do, in data that has none of the aliases.
	ascii bool
	// aliases are the capitals beyond ASCII whose small letters are in an ASCII text.
	aliases          [][]byte
	folded, unquoted []byte
}

func newNeedle(text string) *needle {
	if text == "" {
		return nil
	}
	n := &needle{text: foldCase([]byte(text))}
	n.ascii = firstNotASCII(n.text) < 0
	for _, capital := range "İ\u212a" { // the second is the kelvin sign
		if n.ascii && bytes.ContainsRune(n.text, unicode.ToLower(capital)) {
			n.aliases = append(n.aliases, utf8.AppendRune(nil, capital))
		}
	}
	return n
}

// foldCase puts text in small letters. Greek has two for one capital, of which one ends a word.
func foldCase(text []byte) []byte {
	return bytes.Map(func(r rune) rune {
		if r == 'ς' {
			return 'σ'
		}
		return unicode.ToLower(r)
	}, text)
}

func (n *needle) hasAliasIn(data []byte) bool {
	return slices.ContainsFunc(n.aliases, func(alias []byte) bool { return bytes.Contains(data, alias) })
}

// clone returns a needle for another goroutine.
func (n *needle) clone() *needle {
	if n == nil {
		return nil
	}
	return &needle{text: n.text, ascii: n.ascii, aliases: n.aliases}
}

func (n *needle) in(text []byte) bool {
	if !n.ascii || n.hasAliasIn(text) {
		return firstNotASCII(text) >= 0 && bytes.Contains(foldCase(text), n.text)
	} else if len(text) < len(n.text) {
		return false
	}
	n.folded = append(append(n.folded[:0], text...), make([]byte, 7)...)
	for rest := n.folded; len(rest) >= 8; rest = rest[8:] {
		w := binary.LittleEndian.Uint64(rest)
		upper := (w&^highs + ones*(0x80-'A')) &^ (w&^highs + ones*(0x7f-'Z')) &^ w & highs
		binary.LittleEndian.PutUint64(rest, w|upper>>2)
	}
	return bytes.Contains(n.folded[:len(text)], n.text)
}

// inJSON looks in a checked value. Names of fields, and null, hold nothing.
func (n *needle) inJSON(value []byte) bool {
	if n == nil {
		return true
	} else if bytes.IndexByte(value, '\\') < 0 && !n.in(value) {
		return false
	}
	switch value[0] {
	case '{':
		for _, member := range format.Fields(value) {
			if n.inJSON(member) {
				return true
			}
		}
	case '[':
		for item := range format.Items(value) {
			if n.inJSON(item) {
				return true
			}
		}
	case '"':
		n.unquoted = table.AppendUnquoted(n.unquoted[:0], value)
		return n.in(n.unquoted)
	default:
		return value[0] != 'n'
	}
	return false
}

// fits reports whether a column's type can hold it, and for integers whether one within the bounds is long enough.
func (n *needle) fits(t table.Type, bounds span) bool {
	text := string(n.text)
	switch t {
	case table.Boolean:
		return strings.Contains("true", text) || strings.Contains("false", text)
	case table.Int:
		longest := max(len(strconv.FormatInt(bounds.least, 10)), len(strconv.FormatInt(bounds.greatest, 10)))
		return len(text) <= longest && strings.Trim(text, "0123456789-") == ""
	case table.Float:
		return strings.Trim(text, "0123456789.e+-") == ""
	}
	return true
}

// inValue looks in one that is not null.
func (n *needle) inValue(t table.Type, value table.Value) bool {
	switch t {
	case table.String:
		return n.in(value.Bytes)
	case table.JSON:
		return n.inJSON(value.Bytes)
	}
	n.unquoted = t.AppendText(n.unquoted[:0], value)
	return bytes.Contains(n.unquoted, n.text)
}

// mark sets found for those of the rows that hold it in a chunk. It may do so for other rows too.
func (n *needle) mark(c *parquet.Chunk, rows []int32, found []bool) {
	joined := c.Joined()
	// An escape may stand for any letter.
	if c.Type < table.String || c.Type != table.String && bytes.IndexByte(joined, '\\') >= 0 || n.hasAliasIn(joined) {
		for _, row := range rows {
			found[row] = found[row] || c.Has(row) && n.inValue(c.Type, c.Value(row))
		}
		return
	}
	if n.ascii && n.lacksLetter(joined) {
		return
	}
	for row, end := int32(0), 0; ; {
		at := n.nextPlace(joined[end:])
		if at < 0 {
			return
		}
		row, end = c.RowAt(end+at, row)
		found[row] = found[row] || n.inValue(c.Type, c.Value(row))
	}
}

// lacksLetter reports whether data lacks one of the first letters, in both cases. That is far quicker to tell than where they are together.
func (n *needle) lacksLetter(data []byte) bool {
	const enough = 32
	for _, letter := range n.text[:min(len(n.text), enough)] {
		if bytes.IndexByte(data, letter) < 0 && bytes.IndexByte(data, letter&^caseBit) < 0 {
			return true
		}
	}
	return false
}

// caseBit tells an ASCII letter from its capital.
const caseBit = 0x20

// nextPlace returns an offset in data that is not past the first value that holds it, or -1 if none can.
func (n *needle) nextPlace(data []byte) int {
	if !n.ascii {
		return firstNotASCII(data)
	}
	// Eight places at a time are tried for its first, middle and last letters.
	middle, last := len(n.text)/2, len(n.text)-1
	spread := func(i int) uint64 { return ones * uint64(n.text[i]|caseBit) }
	firsts, middles, lasts := spread(0), spread(middle), spread(last)
	at := 0
	for ; at+last+8 <= len(data); at += 8 {
		differs := (wordAt(data, at) ^ firsts) | (wordAt(data, at+middle) ^ middles) | (wordAt(data, at+last) ^ lasts)
		differs &^= ones * caseBit
		if same := (differs - ones) &^ differs & highs; same != 0 {
			return at + bits.TrailingZeros64(same)/8
		}
	}
	if at+last < len(data) {
		return at
	}
	return -1
}

func firstNotASCII(data []byte) int {
	at := 0
	for at+8 <= len(data) && wordAt(data, at)&highs == 0 {
		at += 8
	}
	for ; at < len(data); at++ {
		if data[at] >= utf8.RuneSelf {
			return at
		}
	}
	return -1
}

func wordAt(data []byte, at int) uint64 { return binary.LittleEndian.Uint64(data[at : at+8]) }
