package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxColumns bounds a header, which is stored with each position.
const maxColumns = 2000

const titleHint = "; if a title comes before the header, give skip its number of lines"

var errHeader = errors.New("the CSV header could not be read, so neither can its rows")

func (d *Decoder) csv(data []byte, final bool) (n int, record []byte, err error) {
	// A row ends at a CR without waiting, so the rest of its line's end comes here, and is no empty line.
	switch {
	case d.afterCR && len(data) == 1 && data[0] == '\r' && !final && d.options.exact:
	case d.afterCR && data[0] == '\n':
		n = 1
	case d.afterCR && bytes.HasPrefix(data, []byte("\r\n")):
		n = 2
	case d.Delimiter == "":
		n, record, err = d.header(data, final)
	default:
		n, record, err = d.csvRecord(data, final)
	}
	if n > 0 {
		d.afterCR = data[n-1] == '\r'
	}
	return n, record, err
}

func (d *Decoder) csvRecord(data []byte, final bool) (int, []byte, error) {
	n, err := d.row(data, d.Delimiter[0], final)
	switch {
	case n == 0 || err != nil:
		return n, nil, err
	case blank(d.cells) && (!d.options.exact || len(d.cells) < len(d.Header)):
		return n, nil, nil
	case d.Header == nil:
		return n, nil, errHeader
	case len(d.cells) < len(d.Header) || !blank(d.cells[len(d.Header):]):
		return n, nil, fmt.Errorf("the row has %d fields, but the header has %d%s", len(d.cells), len(d.Header), titleHint)
	case !utf8.Valid(data[:n]):
		return n, nil, errNotUTF8
	}
	for i, name := range d.Header {
		if name == "" && !blank(d.cells[i:i+1]) {
			return n, nil, fmt.Errorf("column %d has a value, but no name in the header%s", i+1, titleHint)
		}
	}
	record, err := d.fields(d.Header, n)
	return n, record, err
}

func blank(cells [][]byte) bool {
	return !slices.ContainsFunc(cells, func(cell []byte) bool { return len(bytes.TrimSpace(cell)) > 0 })
}

// header reads the first row that is not blank, after the line "sep=;" that Excel knows.
func (d *Decoder) header(data []byte, final bool) (int, []byte, error) {
	if d.Skipped < d.options.Skip {
		_, n := cutLine(data, final)
		d.Skipped += min(n, 1)
		return n, nil, nil
	}
	delimiter, start := d.options.Delimiter, 0
	if len(data) > 5 && bytes.EqualFold(data[:4], []byte("sep=")) && data[4] < utf8.RuneSelf && !isEnd(data[4]) && isEnd(data[5]) {
		delimiter, start = cmp.Or(delimiter, string(data[4:5])), len(data)-len(bytes.TrimLeft(data[5:], "\r\n"))
	}
	var tie error
	if delimiter == "" {
		delimiter, tie = findDelimiter(data, final || len(data) == Window)
		if delimiter == "" {
			return 0, nil, nil
		}
	}
	first, _ := cutLine(data[start:], true)
	padded := bytes.Count(first, []byte(delimiter+" "))
	d.Padded = delimiter != " " && padded > 0 && padded == bytes.Count(first, []byte(delimiter))
	n, err := d.row(data[start:], delimiter[0], final)
	if n == 0 && !final {
		return 0, nil, nil
	}
	n += start
	if err == nil && blank(d.cells) {
		return n, nil, nil
	}
	d.Delimiter = delimiter
	err = cmp.Or(err, tie)
	switch {
	case err != nil:
		return n, nil, err
	case !utf8.Valid(data[:n]) || bytes.IndexByte(data[:n], 0) >= 0:
		return n, nil, errNotUTF8
	case len(d.cells) > maxColumns || n > arenaSize:
		return n, nil, fmt.Errorf("the header is past the limit of %d columns or %d KiB", maxColumns, arenaSize>>10)
	}
	d.Header = columnNames(d.cells)
	return n, nil, nil
}

// columnNames leaves "" for a column with no name, as spreadsheets write where there is no data.
// The first always gets one, since pandas and R put their row numbers there.
func columnNames(cells [][]byte) (names []string) {
	for blank(cells[len(cells)-1:]) {
		cells = cells[:len(cells)-1]
	}
	for _, cell := range cells {
		names = append(names, strings.TrimSpace(string(cell)))
	}
	for i := range Distinct(names) {
		if i > 0 && blank(cells[i:i+1]) {
			names[i] = ""
		}
	}
	return names
}

// findDelimiter returns the one that the header has most of, outside quotes, or "" if the header is unfinished.
func findDelimiter(data []byte, whole bool) (string, error) {
	const candidates = ",;\t|"
	var counts [len(candidates)]int
	quoted := false
	for at, c := range data {
		// One inside a name, as in 5" nails, opens nothing.
		if c == '"' && (quoted || at == 0 || strings.IndexByte(candidates+` "`, data[at-1]) >= 0) {
			quoted = !quoted
		}
		if quoted {
			continue
		}
		if isEnd(c) {
			whole = true
			break
		}
		if i := strings.IndexByte(candidates, c); i >= 0 {
			counts[i]++
		}
	}
	if !whole {
		return "", nil
	}
	most := slices.Max(counts[:])
	best := slices.Index(counts[:], most)
	if other := slices.Index(counts[best+1:], most); most > 0 && other >= 0 {
		return ",", fmt.Errorf("the header could be divided by %q or by %q; put its names in quotes", candidates[best], candidates[best+1+other])
	}
	return candidates[best : best+1], nil
}

func isEnd(c byte) bool { return c == '\n' || c == '\r' }

// row cuts one row into d.cells, where an empty cell with no quotes is nil. A row with a stray quote is given
// up at its first line's end, so that it does not take the next rows with it.
func (d *Decoder) row(data []byte, delimiter byte, final bool) (int, error) {
	d.cells = d.cells[:0]
	for i := 0; ; i++ {
		for d.Padded && i > 0 && i < len(data) && data[i] == ' ' {
			i++
		}
		start := i
		if i < len(data) && data[i] == '"' {
			cell, n := cutQuoted(data[i:])
			i += n
			if n == 0 && !final && len(data) < Window {
				return 0, nil
			}
			if n == 0 || i < len(data) && data[i] != delimiter && !isEnd(data[i]) {
				if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
					return end + 1, errQuote
				}
				_, n = cutLine(data, final)
				return n, errQuote
			}
			if !d.options.exact && bytes.IndexByte(cell, '\r') >= 0 {
				cell = bytes.ReplaceAll(cell, []byte("\r\n"), []byte("\n"))
			}
			d.cells = append(d.cells, cell)
		} else {
			for ; i < len(data) && data[i] != delimiter && !isEnd(data[i]); i++ {
			}
			d.cells = append(d.cells, nil)
			if i > start {
				d.cells[len(d.cells)-1] = data[start:i]
			}
		}
		switch {
		case i == len(data) && final:
			return i, nil
		case i == len(data):
			return 0, nil
		case isEnd(data[i]):
			return i + 1, nil
		}
	}
}

// cutQuoted returns the quoted cell that data starts with, and its length, which is zero if it is not closed.
func cutQuoted(data []byte) (cell []byte, n int) {
	doubled := false
	for n = 1; ; n, doubled = n+1, true {
		at := bytes.IndexByte(data[n:], '"')
		if at < 0 {
			return nil, 0
		}
		n += at + 1
		if n == len(data) || data[n] != '"' {
			break
		}
	}
	cell = data[1 : n-1]
	if doubled {
		cell = bytes.ReplaceAll(cell, []byte(`""`), []byte(`"`))
	}
	return cell, n
}
