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

// delimiters are those that need not be given.
const delimiters = ",;\t|"

// header reads what comes before the rows of CSV: the lines to skip, the line "sep=;" that
// Excel knows, and the first row that is not blank, unless the options name the columns.
func (d *Decoder) header(data []byte, final bool) (int, []byte, error) {
	if d.Skipped < d.options.Skip {
		_, n := cutLine(data, final)
		d.Skipped += min(n, 1)
		return n, nil, nil
	}
	if _, n := cutLine(data, final); n == 0 {
		return 0, nil, nil
	}
	delimiter, start := d.options.Delimiter, 0
	if len(data) > 5 && bytes.EqualFold(data[:4], []byte("sep=")) && data[4] < utf8.RuneSelf && !isEnd(data[4]) && isEnd(data[5]) {
		delimiter, start = cmp.Or(delimiter, string(data[4:5])), len(data)-len(bytes.TrimLeft(data[5:], "\r\n"))
	}
	if len(d.options.Columns) > 0 {
		return d.firstRow(data, start, delimiter, final)
	}
	sure := true
	if delimiter == "" {
		counts, whole := countDelimiters(data)
		if !whole && !final && len(data) < Window {
			return 0, nil, nil
		}
		delimiter, sure = likeliest(counts)
	}
	n, err := d.headerRow(data[start:], delimiter[0], final)
	if n == 0 && !final {
		return 0, nil, nil
	}
	n += start
	if err == nil && blank(d.cells) {
		return n, nil, nil
	}
	switch {
	case bytes.IndexByte(data[:n], 0) >= 0:
		err = errZeros
	case !utf8.Valid(data[:n]):
		err = errNotUTF8
	case len(d.cells) > maxColumns || n > arenaSize:
		err = fmt.Errorf("the header is past the limit of %d columns or %d KiB", maxColumns, arenaSize>>10)
	case !sure:
		// The rows decide. Until then the likeliest stands, for a file that has none.
		d.Undivided = string(data[:n])
		if err == nil {
			d.Header = columnNames(d.cells)
		}
		return n, nil, nil
	}
	d.Delimiter = delimiter
	if err != nil {
		d.Fault = err.Error()
		return n, nil, err
	}
	d.Header = columnNames(d.cells)
	return n, nil, nil
}

// headerRow is row for a header, which also shows whether the file has a space after each delimiter.
func (d *Decoder) headerRow(data []byte, delimiter byte, final bool) (int, error) {
	first, _ := cutLine(data, true)
	d.Padded = padded(first, delimiter)
	return d.row(data, delimiter, final)
}

func padded(line []byte, delimiter byte) bool {
	spaced := bytes.Count(line, []byte{delimiter, ' '})
	return delimiter != ' ' && spaced > 0 && spaced == bytes.Count(line, []byte{delimiter})
}

// firstRow begins CSV whose columns the options name. start is the length of any "sep=" line.
func (d *Decoder) firstRow(data []byte, start int, delimiter string, final bool) (int, []byte, error) {
	d.Header = d.options.Columns
	if delimiter == "" {
		return d.divide(data, final)
	}
	d.Delimiter = delimiter
	if start > 0 {
		return start, nil, nil
	}
	return d.csvRecord(data, final)
}

// columnNames leaves "" for a column with no name, as spreadsheets write where there is no data.
// The first always gets one, since pandas and R put their row numbers there.
func columnNames(cells [][]byte) (names []string) {
	for len(cells) > 0 && blank(cells[len(cells)-1:]) {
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

// countDelimiters counts each outside the quotes of the first row, and reports whether that row has ended.
func countDelimiters(data []byte) (counts [len(delimiters)]int, whole bool) {
	quoted := false
	for at, c := range data {
		// One inside a name, as in 5" nails, opens nothing.
		if c == '"' && (quoted || at == 0 || strings.IndexByte(delimiters+` "`, data[at-1]) >= 0) {
			quoted = !quoted
		}
		if quoted {
			continue
		}
		if isEnd(c) {
			return counts, true
		}
		if i := strings.IndexByte(delimiters, c); i >= 0 {
			counts[i]++
		}
	}
	return counts, false
}

// likeliest returns the delimiter that a header has most of, and whether that settles it. Names and
// numbers often hold commas, so to have most of those proves nothing beside another delimiter.
func likeliest(counts [len(delimiters)]int) (delimiter string, sure bool) {
	best := slices.Index(counts[:], slices.Max(counts[:]))
	sure = true
	for i, count := range counts {
		if i != best && count > 0 && (count == counts[best] || delimiters[best] == ',') {
			sure = false
		}
	}
	return delimiters[best : best+1], sure
}

// division is a way to divide a header and a row into as many fields.
type division struct {
	delimiter byte
	names     []string
	padded    bool
}

// divide settles the delimiter by the row that data begins with, and reads that row. A row that
// leaves it open is bad, and the next is tried.
func (d *Decoder) divide(data []byte, final bool) (int, []byte, error) {
	line, lineSize := cutLine(data, final)
	isBlank := len(line) == 0 || !d.options.exact && len(bytes.Trim(line, delimiters+" ")) == 0
	if lineSize == 0 || isBlank {
		return lineSize, nil, nil
	}
	var fitting []division
	for _, delimiter := range []byte(delimiters) {
		way, possible := d.divisionBy(delimiter)
		if !possible {
			continue
		}
		n, err := d.row(data, delimiter, final)
		if n == 0 {
			return 0, nil, nil
		}
		if err == nil && fits(d.cells, way.names) {
			fitting = append(fitting, way)
		}
	}
	if len(d.options.Columns) == 1 {
		fitting = fitting[:min(len(fitting), 1)] // each gives the same
	}
	fitting = prefer(fitting, func(way division) bool { return string(way.delimiter) != d.options.Decimal })
	fitting = prefer(fitting, func(way division) bool { return !way.padded }) // as against the comma of "Name, first"
	switch {
	case len(fitting) == 0:
		return lineSize, nil, errors.New("no delimiter divides the row into as many fields as there are columns; set delimiter, or skip for a title")
	case len(fitting) > 1:
		return lineSize, nil, fmt.Errorf("the row could be divided by %q or by %q; set delimiter to one of them", fitting[0].delimiter, fitting[1].delimiter)
	}
	way := fitting[0]
	d.Delimiter, d.Header, d.Padded, d.Undivided = string(way.delimiter), way.names, way.padded, ""
	return d.csvRecord(data, final)
}

// divisionBy returns the columns that there are if this is the delimiter.
func (d *Decoder) divisionBy(delimiter byte) (way division, possible bool) {
	if len(d.options.Columns) > 0 {
		// A single column needs a delimiter that its numbers will not hold.
		return division{delimiter, d.options.Columns, false}, len(d.options.Columns) > 1 || string(delimiter) != d.options.Decimal
	}
	if _, err := d.headerRow([]byte(d.Undivided), delimiter, true); err != nil || len(d.cells) < 2 || len(d.cells) > maxColumns {
		return way, false
	}
	return division{delimiter, columnNames(d.cells), d.Padded}, true
}

// prefer keeps the divisions that are better, if any is.
func prefer(ways []division, better func(division) bool) []division {
	if !slices.ContainsFunc(ways, better) {
		return ways
	}
	return slices.DeleteFunc(ways, func(way division) bool { return !better(way) })
}
