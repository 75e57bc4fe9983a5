package sql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	rows "github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// table writes the collector's statements. Every name in them is quoted, and every value bound.
type table struct {
	*Dialect
	db   *sql.DB
	name string
	// columns are quoted.
	columns, types []string
	holding        []rows.Type
	// order has the indexes of those that rows are ordered by: the cursor, then the key.
	order []int
}

// describe finds the columns that the spec names. It is repeated at each poll, so new ones are noticed.
func (t *table) describe(ctx context.Context, s *spec) error {
	t.name = t.quoteTable(s.Table)
	r, err := t.header(ctx, t.db, s.Table)
	if err != nil {
		return err
	}
	t.columns, t.types, t.holding, t.order = nil, nil, nil, nil
	wanted := s.Columns
	if len(wanted) == 0 {
		wanted = r.names
	}
	for i, name := range slices.Concat(wanted, []string{s.Cursor}, s.Key) {
		found := r.find(name)
		if found < 0 {
			return fleet.Invalid("it has no column %q", fleet.Clip(name, 80)).Suggest(name, r.names)
		}
		column := t.Quote(r.names[found])
		at := slices.Index(t.columns, column)
		if at < 0 {
			at, t.columns, t.types = len(t.columns), append(t.columns, column), append(t.types, r.types[found])
			t.holding = append(t.holding, r.holds[found])
		}
		if i >= len(wanted) && !slices.Contains(t.order, at) {
			t.order = append(t.order, at)
		}
	}
	return nil
}

// statement collects the arguments of one SELECT.
type statement struct {
	*table
	arguments []any
	// placesOnly selects the cursor and the key alone.
	placesOnly  bool
	uncommitted Uncommitted
	// offset is how many rows to pass over. Only a dialect with OpenTransactions is asked to.
	offset int
}

// column names the ith ordering column by its table, since a bare name could mean the selected expression.
func (t *table) column(i int) string { return "t." + t.columns[t.order[i]] }

func (s *statement) bind(i int, value any) string {
	placeholder, argument := s.Bind(len(s.arguments)+1, s.types[s.order[i]], value)
	s.arguments = append(s.arguments, argument)
	return placeholder
}

// after is the condition for rows that are ordered after p.
func (s *statement) after(p place) string {
	if s.RowValues {
		var columns, values []string
		for i, value := range p {
			columns, values = append(columns, s.column(i)), append(values, s.bind(i, value))
		}
		return fmt.Sprintf("(%s) > (%s)", strings.Join(columns, ", "), strings.Join(values, ", "))
	}
	var cases []string
	for i := range p {
		var terms []string
		for j := range i {
			terms = append(terms, s.column(j)+" = "+s.bind(j, p[j]))
		}
		cases = append(cases, strings.Join(append(terms, s.column(i)+" > "+s.bind(i, p[i])), " AND "))
	}
	return "(" + strings.Join(cases, " OR ") + ")"
}

// cursor is the condition that compares the cursor to a value, or with none tests it.
func (s *statement) cursor(comparison string, values ...any) string {
	condition := s.column(0) + " " + comparison
	for _, value := range values {
		condition += " " + s.bind(0, value)
	}
	return condition
}

func (s *statement) query(ctx context.Context, where, direction string, limit int) (*reader, error) {
	var selected, order []string
	for i, at := range s.order {
		selected = append(selected, s.columns[at])
		order = append(order, s.column(i)+" "+direction)
	}
	if !s.placesOnly {
		selected = s.columns
	}
	text := fmt.Sprintf("SELECT %s FROM %s t %s WHERE %s ORDER BY %s ",
		Each(selected, s.Verbatim+"t.%[1]s AS %[1]s", ", "), s.name, s.uncommitted.Hint, where, strings.Join(order, ", "))
	text += fmt.Sprintf(s.Limit, limit)
	if s.offset > 0 {
		text += fmt.Sprint(" OFFSET ", s.offset)
	}
	options := s.readOnly()
	options.Isolation = s.uncommitted.Isolation
	r, err := s.read(ctx, s.db, options, text, s.arguments...)
	if err == nil && !s.placesOnly {
		r.holds = s.holding // Verbatim hides them from the driver
	}
	return r, err
}

// page returns up to limit rows after from, whose cursor is at most top.
func (s *statement) page(ctx context.Context, from place, top any, limit int) (*reader, error) {
	where := s.cursor("<=", top)
	if from != nil {
		where += " AND " + s.after(from)
	}
	return s.query(ctx, where, "ASC", limit)
}

// last returns the place of the last row whose cursor meets a comparison, or nil.
func (t *table) last(ctx context.Context, comparison string, values ...any) (place, error) {
	return t.beforeLast(ctx, 0, comparison, values...)
}

// beforeLast is last for the row that has so many after it.
func (t *table) beforeLast(ctx context.Context, count int, comparison string, values ...any) (place, error) {
	q := statement{table: t, placesOnly: true, offset: count}
	r, err := q.query(ctx, q.cursor(comparison, values...), "DESC", 1)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if !r.Next() {
		return nil, r.Err()
	}
	err = r.scan()
	return r.values, err
}

func (t *table) countNulls(ctx context.Context) (count int64, err error) {
	r, err := t.read(ctx, t.db, t.readOnly(), fmt.Sprintf("SELECT count(*) FROM %s t WHERE %s IS NULL", t.name, t.column(0)))
	if err != nil {
		return 0, err
	}
	defer r.Close()
	if !r.Next() {
		return 0, r.Err()
	}
	err = r.Scan(&count)
	return count, err
}

func (t *table) place(r *reader) place {
	p := make(place, len(t.order))
	for i, at := range t.order {
		p[i] = r.values[at]
	}
	return p
}
