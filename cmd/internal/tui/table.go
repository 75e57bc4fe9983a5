package tui

// table draws the rows of a list that are in sight, and keeps a cursor among them.
type table struct {
	columns     []column
	cursor, top int
	rowsPerPage int
}

// column grows to fit what it has shown, up to limit. The last takes what is left.
type column struct {
	title string
	limit int
	right bool
	width int
}

// keys returns the keys that move through n rows.
func (t *table) keys(n int) []binding {
	return moveKeys(t.rowsPerPage, n, func(by int) { t.cursor = max(min(t.cursor+by, n-1), 0) })
}

func moveKeys(page, all int, move func(by int)) []binding {
	by := func(n int) func() { return func() { move(n) } }
	return []binding{
		{"j down", "", "move down", by(1)},
		{"k up", "", "move up", by(-1)},
		{"pgdown ctrl+f", "", "move a page down", by(page)},
		{"pgup ctrl+b", "", "move a page up", by(-page)},
		{"g home", "", "go to the top", by(-all)},
		{"G end", "", "go to the end", by(all)},
	}
}

// draw returns the titles and the rows in sight, of n. A cursor below zero is not shown.
func (t *table) draw(n, width, height int, row func(i int) []line) []line {
	t.rowsPerPage = max(height-1, 1)
	t.cursor = min(t.cursor, max(n-1, 0))
	t.top = max(min(t.top, t.cursor, n-t.rowsPerPage), t.cursor-t.rowsPerPage+1, 0)
	rows := [][]line{make([]line, len(t.columns))}
	for i, c := range t.columns {
		rows[0][i] = faint.of(c.title)
	}
	for i := t.top; i < min(n, t.top+t.rowsPerPage); i++ {
		rows = append(rows, row(i))
	}
	for _, cells := range rows {
		for i := range len(cells) - 1 {
			c := &t.columns[i]
			c.width = min(max(c.width, cells[i].width()), c.limit)
		}
	}
	lines := make([]line, len(rows))
	for i, cells := range rows {
		lines[i] = t.set(cells)
		if i > 0 && t.top+i-1 == t.cursor {
			lines[i] = selected.of(lines[i].fit(width).bare())
		}
	}
	return lines
}

func (t *table) set(cells []line) line {
	l := line(" ")
	for i, cell := range cells[:len(cells)-1] {
		c := t.columns[i]
		if c.right {
			cell = spaces(c.width-cell.width()) + cell
		}
		l += cell.fit(c.width) + "  "
	}
	return l + cells[len(cells)-1]
}
