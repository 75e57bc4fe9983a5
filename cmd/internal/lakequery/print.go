package lakequery

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"os"
	"regexp"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
)

// Format is how a result is printed.
type Format string

// The formats.
const (
	Text      Format = "text"
	JSON      Format = "json"
	JSONLines Format = "jsonl"
	CSV       Format = "csv"
	Sheet     Format = "sheet"
	Parquet   Format = "parquet"
)

// copyStatements have DuckDB write the file that each format is printed from. They take the query and the file.
var copyStatements = map[Format]string{
	// Go's reader of CSV would pass over a row that is one empty value without quotes, and drop the CR of a CRLF.
	Text:      `COPY (SELECT replace(COLUMNS(*)::VARCHAR, chr(13), '\r') FROM query(%s)) TO %s (FORMAT csv, HEADER, NULLSTR 'NULL', FORCE_QUOTE *);`,
	JSON:      "COPY (FROM query(%s)) TO %s (FORMAT json);",
	JSONLines: "COPY (FROM query(%s)) TO %s (FORMAT json);",
	CSV:       "COPY (FROM query(%s)) TO %s (FORMAT csv, HEADER);",
	Sheet:     "COPY (SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM query(%s)) TO %s (FORMAT csv, HEADER, FORCE_QUOTE *);",
	Parquet:   "COPY (FROM query(%s)) TO %s (FORMAT parquet, COMPRESSION zstd);",
}

const (
	// sizingRows is how many of a table's rows decide the widths of its columns. The rest are not held in memory.
	sizingRows = 1000
	// maxPadding keeps one long value from pushing the next column out of sight in every row.
	maxPadding = 60
)

// Print shows the result, with no value cut short.
func (q *Query) Print(ctx context.Context, out *screen.Stream) error {
	result, err := os.Open(q.resultPath())
	if err != nil {
		return err
	}
	defer result.Close()
	defer context.AfterFunc(ctx, func() { _ = result.Close() })() // which ends a long result at Ctrl-C
	switch q.Format {
	case Text:
		err = printTable(out, result)
	case JSON, JSONLines:
		err = printJSON(out, result, q.Format == JSON)
	case CSV, Sheet, Parquet:
		shown := out.Remote()
		err = q.printFile(shown, result)
		err = cmp.Or(err, shown.Close())
	}
	return cmp.Or(ctx.Err(), err)
}

func (q *Query) printFile(out io.Writer, result io.Reader) (err error) {
	switch q.Format {
	case Sheet:
		q.Formulas, err = printSheet(out, result)
	case CSV:
		q.Formulas, err = countFormulas(io.TeeReader(result, out))
	default:
		_, err = io.Copy(out, result)
	}
	return err
}

func printTable(out *screen.Stream, result io.Reader) error {
	rows := csv.NewReader(result)
	titles, err := rows.Read()
	if err != nil {
		return err
	}
	columns := make([]screen.Column, len(titles))
	for i, title := range titles {
		title = fleet.PrintableLine(title)
		columns[i] = screen.Column{Title: title, Width: screen.Width(title)}
	}
	var first [][]string
	for len(first) < sizingRows {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		for i, cell := range row {
			columns[i].Width = max(columns[i].Width, min(screen.Width(fleet.PrintableLine(cell)), maxPadding))
		}
		first = append(first, row)
	}
	out.Titles(columns)
	for _, row := range first {
		out.Row(columns, row...)
	}
	for out.Failure() == nil {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		out.Row(columns, row...)
	}
	return out.Failure()
}

// printJSON prints an object to a line, in an array or not.
func printJSON(out *screen.Stream, result io.Reader, asArray bool) error {
	lines, printed := bufio.NewReaderSize(result, 64<<10), bufio.NewWriterSize(out, 64<<10)
	before, between, after, ifEmpty := "", "\n", "\n", ""
	if asArray {
		before, between, after, ifEmpty = "[\n  ", ",\n  ", "\n]\n", "[]\n"
	}
	separator, ending := before, ifEmpty
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			_, _ = printed.WriteString(ending) // Flush has the failure
			return printed.Flush()
		} else if err != nil {
			return err
		}
		line = quoteNonFinite(bytes.TrimSpace(line))
		if out.Terminal() {
			line = []byte(screen.EscapeJSON(string(line)))
		}
		_, _ = printed.WriteString(separator) // the next write has the failure
		if _, err := printed.Write(line); err != nil {
			return err
		}
		separator, ending = between, after
	}
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// quoteNonFinite makes strings of NaN and the infinities, which DuckDB writes bare though JSON has no such numbers.
func quoteNonFinite(text []byte) []byte {
	if json.Valid(text) {
		return text
	}
	return stringOrNonFinite.ReplaceAllFunc(text, func(found []byte) []byte {
		if found[0] == '"' {
			return found
		}
		return []byte(`"` + string(found) + `"`)
	})
}
