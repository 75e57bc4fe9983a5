package lakequery

import (
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"strings"
)

var signedNumber = regexp.MustCompile(`^[+-](inf|[0-9]*\.?[0-9]*|[0-9]+\.?[0-9]*[eE][+-]?[0-9]+)$`)

// isFormula reports whether a spreadsheet would work a cell out. Whoever can write to a stream could then have it fetch or run things.
func isFormula(cell string) bool {
	cell = strings.TrimSpace(cell)
	return cell != "" && strings.IndexByte("=+-@", cell[0]) >= 0 && !signedNumber.MatchString(cell)
}

// countFormulas reads CSV to its end.
func countFormulas(result io.Reader) (int, error) {
	return quoteFormulas(result, func([]string) error { return nil })
}

// printSheet prints CSV for a spreadsheet, with the mark by which that knows UTF-8. It returns how many cells it has made text.
func printSheet(out io.Writer, result io.Reader) (int, error) {
	if _, err := io.WriteString(out, "\ufeff"); err != nil {
		return 0, err
	}
	rows := csv.NewWriter(out)
	count, err := quoteFormulas(result, rows.Write)
	rows.Flush()
	return count, cmp.Or(err, rows.Error())
}

// quoteFormulas calls each with the rows of CSV, once an apostrophe stands before each formula, and counts those.
func quoteFormulas(result io.Reader, each func([]string) error) (count int, err error) {
	rows := csv.NewReader(result)
	rows.ReuseRecord = true
	for {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return count, nil
		} else if err != nil {
			return count, err
		}
		for i, cell := range row {
			if isFormula(cell) {
				row[i] = "'" + cell
				count++
			}
		}
		if err := each(row); err != nil {
			return count, err
		}
	}
}
