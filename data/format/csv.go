package format

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"
)

const titleHint = "; if a title comes before the header, give skip its number of lines"

func (d *Decoder) csv(data []byte, final bool) (n int, record []byte, err error) {
	// A row ends at a CR without waiting, so the rest of its line's end comes here, and is no empty line.
	switch {
	case d.afterCR && len(data) == 1 && data[0] == '\r' && !final && d.options.exact:
	case d.afterCR && data[0] == '\n':
		n = 1
	case d.afterCR && bytes.HasPrefix(data, []byte("\r\n")):
		n = 2
	case d.Undivided != "":
		n, record, err = d.divide(data, final)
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
		return n, nil, fmt.Errorf("the CSV header could not be read, so neither can its rows: %s", cmp.Or(d.Fault, "set delimiter or encoding"))
	case !fits(d.cells, d.Header) && len(d.options.Columns) > 0:
		return n, nil, fmt.Errorf("the row has %d fields, but columns names %d", len(d.cells), len(d.Header))
	case !fits(d.cells, d.Header):
		return n, nil, fmt.Errorf("the row has %d fields, but the header has %d%s", len(d.cells), len(d.Header), titleHint)
	case !utf8.Valid(data[:n]):
		return n, nil, errNotUTF8
	case len(d.options.Columns) > 0 && zeroLaced(data[:n]):
		return n, nil, errZeros
	case d.repeatsNames():
		return n, nil, nil
	}
	for i, name := range d.Header {
		if name == "" && !blank(d.cells[i:i+1]) {
			return n, nil, fmt.Errorf("column %d has a value, but no name in the header%s", i+1, titleHint)
		}
	}
	record, err := d.fields(d.Header, n)
	return n, record, err
}

// fits reports whether a row has a cell for each name, and nothing in any further cell.
func fits(cells [][]byte, names []string) bool {
	return len(cells) >= len(names) && blank(cells[len(names):])
}

// repeatsNames reports whether the row is a header: one that columns says again, or that of an export which was
// added to the file. With a single column, or in a table that has had its header, it could be data.
func (d *Decoder) repeatsNames() bool {
	if len(d.Header) < 2 || d.options.exact && len(d.options.Columns) == 0 {
		return false
	}
	return slices.EqualFunc(d.cells[:len(d.Header)], d.Header, func(cell []byte, name string) bool { return string(cell) == name })
}

func blank(cells [][]byte) bool {
	return !slices.ContainsFunc(cells, func(cell []byte) bool { return len(bytes.TrimSpace(cell)) > 0 })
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
