package sql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

// table writes the collector's statements. Every name in them is quoted, and every value bound.
type table struct {
	*Dialect
	db   *sql.DB
	name string
	// columns are quoted.
	columns, types []string
	// order has the indexes of those that rows are ordered by: the cursor, then the key.
	order []int
}

// describe finds the columns that the spec names. It is repeated at each poll, so new ones are noticed.
func (t *table) describe(ctx context.Context, s *spec) error {
	parts := strings.Split(s.Table, ".")
	for i := range parts {
		parts[i] = t.Quote(parts[i])
	}
	t.name = strings.Join(parts, ".")
	r, err := t.reader(t.db.QueryContext(ctx, "SELECT * FROM "+t.name+" WHERE 1 = 0"))
	if err != nil {
		return err
	}
	if err := r.Close(); err != nil {
		return err
	}
	t.columns, t.types, t.order = nil, nil, nil
	wanted := s.Columns
	if len(wanted) == 0 {
		wanted = r.names
	}
	for i, name := range slices.Concat(wanted, []string{s.Cursor}, s.Key) {
		found := slices.Index(r.names, name)
		if found < 0 {
			found = slices.IndexFunc(r.names, func(column string) bool { return strings.EqualFold(column, name) })
		}
		if found < 0 {
			return fleet.Invalid("it has no column %q", fleet.Clip(name, 80)).Suggest(name, r.names)
		}
		column := t.Quote(r.names[found])
		at := slices.Index(t.columns, column)
		if at < 0 {
			at, t.columns, t.types = len(t.columns), append(t.columns, column), append(t.types, r.types[found])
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

func (s *statement) query(ctx context.Context, where, direction string, limit int) (*reader, error) {
	var columns, order []string
	for _, column := range s.columns {
		columns = append(columns, s.Verbatim+"t."+column+" AS "+column)
	}
	for i := range s.order {
		order = append(order, s.column(i)+" "+direction)
	}
	text := fmt.Sprintf("SELECT %s FROM %s t WHERE %s ORDER BY %s ", strings.Join(columns, ", "), s.name, where, strings.Join(order, ", "))
	return s.reader(s.db.QueryContext(ctx, text+fmt.Sprintf(s.Limit, limit), s.arguments...))
}

// page returns up to limit rows after from, whose cursor is at most top.
func (t *table) page(ctx context.Context, from place, top any, limit int) (*reader, error) {
	s := statement{table: t}
	where := t.column(0) + " <= " + s.bind(0, top)
	if from != nil {
		where += " AND " + s.after(from)
	}
	return s.query(ctx, where, "ASC", limit)
}

// last returns the place of the last row whose cursor meets a condition, or nil.
func (t *table) last(ctx context.Context, condition string) (place, error) {
	r, err := (&statement{table: t}).query(ctx, t.column(0)+" "+condition, "DESC", 1)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	if !r.Next() {
		return nil, r.Err()
	}
	err = r.scan()
	return t.place(r), err
}

func (t *table) place(r *reader) place {
	p := make(place, len(t.order))
	for i, at := range t.order {
		p[i] = r.values[at]
	}
	return p
}
