package format

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
)

var (
	errNotLogfmt = errors.New("this is not a line of key=value pairs")
	errQuote     = errors.New("a quoted value is not closed, or text follows its closing quote")
)

func (d *Decoder) logfmt(data []byte, final bool) (int, []byte, error) {
	line, n := d.cutLine(data, final)
	line = bytes.Trim(line, " \t\x00")
	if len(line) == 0 {
		return n, nil, nil
	}
	d.cells = d.cells[:0]
	same := true // whether the keys are those of the line before, as they mostly are
	for ; len(line) > 0; line = bytes.TrimLeft(line, " \t") {
		end := 0
		for ; end < len(line) && line[end] > ' ' && line[end] != '=' && line[end] != '"'; end++ {
		}
		// A bare word is refused, since the words of "msg=disk is full" must not become columns.
		if end == 0 || end == len(line) || line[end] != '=' {
			d.names = d.names[:0]
			return n, nil, errNotLogfmt
		}
		if i := len(d.cells); i >= len(d.names) || d.names[i] != string(line[:end]) {
			d.names, same = append(d.names[:i], string(line[:end])), false
		}
		value, rest, err := cutLogfmtValue(line[end+1:])
		if err != nil {
			d.names = d.names[:0]
			return n, nil, err
		}
		d.cells, line = append(d.cells, value), rest
	}
	names := d.names[:len(d.cells)]
	if !same {
		names = Distinct(slices.Clone(names))
		if !slices.Equal(names, d.names) {
			d.names = d.names[:0]
		}
	}
	record, err := d.fields(names, n)
	return n, record, err
}

func cutLogfmtValue(text []byte) (value, rest []byte, err error) {
	end := 0
	if len(text) == 0 || text[0] != '"' {
		for ; end < len(text) && text[end] != ' ' && text[end] != '\t'; end++ {
		}
		return text[:end], text[end:], nil
	}
	escaped := false
	for end = 1; end < len(text) && text[end] != '"'; end++ {
		if text[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	end++
	if end > len(text) || end < len(text) && text[end] != ' ' && text[end] != '\t' {
		return nil, nil, errQuote
	}
	value = text[1 : end-1]
	if escaped {
		// Writers quote as JSON or as Go does. Backslashes that are neither, as in a Windows path, stay.
		if s := (scanner{data: text[:end]}); s.text(0) == end && s.err == nil {
			value = Unquote(text[:end])
		} else if unquoted, err := strconv.Unquote(string(text[:end])); err == nil {
			value = []byte(unquoted)
		}
	}
	return value, text[end:], nil
}
