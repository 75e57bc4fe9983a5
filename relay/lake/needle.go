package lake

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
)

// needle is text to find in a record's values, at any depth, whatever its case. A nil one is in every record.
type needle struct {
	text []byte
	// ascii is whether folding ASCII will do, and scalar whether a number, true or false could hold it.
	ascii, scalar    bool
	folded, unquoted []byte
	found            []bool
}

func newNeedle(text string) *needle {
	if text == "" {
		return nil
	}
	text = strings.ToLower(text)
	return &needle{
		text: []byte(text), ascii: utf8.RuneCountInString(text) == len(text),
		scalar: strings.Trim(text, "0123456789.e+-") == "" || strings.Contains("true", text) || strings.Contains("false", text),
	}
}

func (n *needle) in(text []byte) bool {
	if !n.ascii {
		return bytes.Contains(bytes.ToLower(text), n.text)
	} else if len(text) < len(n.text) {
		return false
	}
	const ones, highs = 0x0101010101010101, 0x8080808080808080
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

// inRows returns which rows hold it, or nil for all, and whether any does. Most columns are ruled out whole.
func (n *needle) inRows(b *table.Batch) (found []bool, some bool) {
	if n == nil {
		return nil, true
	}
	n.found = append(n.found[:0], make([]bool, b.Rows)...)
	for i := fixedColumns; i < len(b.Vectors); i++ {
		v := &b.Vectors[i]
		if v.Type < table.String && !n.scalar || v.Type == table.String && !n.in(v.Data) {
			continue
		}
		cursor := v.Cursor()
		for row, already := range n.found {
			switch value := cursor.Next(); {
			case already || !value.Valid:
			case v.Type == table.String:
				n.found[row] = n.in(value.Bytes)
			case v.Type == table.JSON:
				n.found[row] = n.inJSON(value.Bytes)
			default:
				n.unquoted = v.Type.AppendText(n.unquoted[:0], value)
				n.found[row] = bytes.Contains(n.unquoted, n.text)
			}
		}
	}
	return n.found, slices.Contains(n.found, true)
}
