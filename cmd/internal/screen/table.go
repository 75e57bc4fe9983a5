package screen

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/olekukonko/tablewriter/pkg/twwidth"

	"github.com/edgectl/edgectl/fleet"
)

const (
	gap = 2
	// minFlexible is the least width that fitting leaves to a column.
	minFlexible = 10
)

// Column is a table's column.
type Column struct {
	Title string
	// Flexible columns are narrowed so that the table fits a terminal. Their cells
	// are then cut short, or with Wrap go on in the lines below.
	Flexible, Wrap bool
	// Optional columns are left out if no row has anything in them.
	Optional bool
	// Status columns are coloured.
	Status bool
	// Width is the least width. It lines up the rows that Stream.Row writes one by one.
	Width int
}

func (c Column) hidden() bool { return c.Optional && c.Width == 0 }

// Table writes rows under the columns' titles.
func (s *Stream) Table(columns []Column, rows [][]string) {
	columns = slices.Clone(columns)
	for _, row := range rows {
		for i, cell := range row {
			columns[i].Width = max(columns[i].Width, Width(fleet.PrintableLine(cell)))
		}
	}
	for i := range columns {
		if c := &columns[i]; !c.hidden() {
			c.Width = max(c.Width, len(c.Title))
		}
	}
	shrink(columns, s.Width())

	lines := [][]string{titles(columns)}
	for _, row := range rows {
		lines = appendLines(lines, s.cells(columns, row))
	}
	// What was cut or wrapped may need less than its column's width.
	shown := make([]Column, len(lines[0]))
	for _, line := range lines {
		for i, cell := range line {
			shown[i].Width = max(shown[i].Width, Width(cell))
		}
	}
	out := bufio.NewWriter(s)
	fmt.Fprintln(out, s.Bold(pad(shown, lines[0])))
	for _, line := range lines[1:] {
		fmt.Fprintln(out, pad(shown, line))
	}
	_ = out.Flush() // Failure has it
}

// appendLines appends a row as one line, or as many as its most wrapped cell has.
func appendLines(lines [][]string, cells []string) [][]string {
	for more := true; more; {
		more = false
		line := make([]string, len(cells))
		for i, cell := range cells {
			line[i], cells[i], _ = strings.Cut(cell, "\n")
			line[i] = strings.TrimSpace(line[i])
			more = more || cells[i] != ""
		}
		lines = append(lines, line)
	}
	return lines
}

// shrink narrows the widest flexible column until the columns fit in width.
func shrink(columns []Column, width int) {
	excess := -gap - width
	for _, c := range columns {
		if !c.hidden() {
			excess += c.Width + gap
		}
	}
	for ; excess > 0; excess-- {
		widest := &Column{Width: minFlexible}
		for i := range columns {
			if columns[i].Flexible && columns[i].Width > widest.Width {
				widest = &columns[i]
			}
		}
		if !widest.Flexible {
			return
		}
		widest.Width--
	}
}

// Titles starts a table whose rows are not known yet.
func (s *Stream) Titles(columns []Column) { fmt.Fprintln(s, s.Bold(pad(columns, titles(columns)))) }

// Row writes one row of the table that Titles started.
func (s *Stream) Row(columns []Column, cells ...string) {
	fmt.Fprintln(s, pad(columns, s.cells(columns, cells)))
}

func pad(columns []Column, cells []string) string {
	var line strings.Builder
	for i, cell := range cells {
		line.WriteString(cell)
		line.WriteString(strings.Repeat(" ", max(columns[i].Width-Width(cell), 0)+gap))
	}
	return strings.TrimRight(line.String(), " ")
}

func titles(columns []Column) (shown []string) {
	for _, c := range columns {
		if !c.hidden() {
			shown = append(shown, c.Title)
		}
	}
	return shown
}

// cells returns a row as it is shown: safe, cut to fit, and coloured.
func (s *Stream) cells(columns []Column, row []string) []string {
	cells := make([]string, 0, len(row))
	for i, c := range columns {
		if c.hidden() {
			continue
		}
		cell := fleet.PrintableLine(row[i])
		if c.Wrap && Width(cell) > c.Width {
			cell = wrap(cell, c.Width)
		} else if c.Flexible {
			cell = Fit(cell, c.Width)
		}
		if c.Status {
			cell = s.Status(cell)
		}
		cells = append(cells, cell)
	}
	return cells
}

// Field is one line of a description.
type Field struct{ Name, Value string }

// Fields describes one thing, a field to a line. Those with no value are left out.
func (s *Stream) Fields(fields ...Field) {
	columns := []Column{{}, {Status: true}}
	for _, f := range fields {
		if f.Value != "" {
			columns[0].Width = max(columns[0].Width, Width(fleet.PrintableLine(f.Name)))
		}
	}
	for _, f := range fields {
		if f.Value != "" {
			s.Row(columns, f.Name, f.Value)
		}
	}
}

// Width returns the columns that printable text takes on a terminal.
func Width(text string) int {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return len(text)
	}
	return twwidth.WidthNoCache(text)
}

// Fit cuts printable text to width, with an ellipsis if it was cut.
func Fit(text string, width int) string {
	if Width(text) <= width {
		return text
	}
	return twwidth.Truncate(text, width, "…")
}

// wrap breaks printable text into lines of at most width, at spaces where it can.
func wrap(text string, width int) string {
	var lines strings.Builder
	start, space, used := 0, -1, 0
	for i, r := range text {
		if r == ' ' {
			space = i
		}
		used += twwidth.WidthNoCache(string(r))
		if used > width && i > start {
			end, next := i, i
			if space > start {
				end, next = space, space+1
			}
			lines.WriteString(text[start:end] + "\n")
			start, used = next, Width(text[next:i+utf8.RuneLen(r)])
		}
	}
	return lines.String() + text[start:]
}
