package step

import (
	"context"
	"fmt"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// shape applies a step's where and select.
type shape struct {
	columns []table.Column
	row     *expr.Row
	where   *expr.Expr
	// Each column is a copy of one of the source's, or else has an expression.
	copies []int
	values []*expr.Expr
	// needed are the source's columns that the expressions use.
	needed        []neededColumn
	record, value []byte
	out           *table.Batch
	// hint follows the failure of an expression.
	hint string
}

type neededColumn struct {
	index int
	key   []byte
}

func names(columns []table.Column) []string {
	all := make([]string, len(columns))
	for i, c := range columns {
		all[i] = c.Name
	}
	return all
}

func noColumn(user, name string, has []string) error {
	return fleet.Invalid("%s names %q, which is no column", user, fleet.Clip(name, 80)).Suggest(name, has)
}

func newShape(ctx context.Context, step *job.Step, source []table.Column) (s *shape, err error) {
	s = &shape{row: expr.NewRow(ctx)}
	has := names(source)
	if step.From.Format == format.CSV {
		s.hint = "; CSV is text unless its dataset has types, as in `types: {total: number}`"
	}
	// JSON need not have every field. Elsewhere a name that is no column is a mistake, which would silently match nothing.
	strict := step.From.Stream == "" && step.From.Format != format.JSON && len(source) > 0
	checkNames := func(user string) error {
		for _, name := range s.row.Names() {
			if strict && !slices.Contains(has, name) {
				return noColumn(user, name, has)
			}
		}
		return nil
	}
	if step.Where != "" {
		if s.where, err = s.row.Condition(step.Where); err != nil {
			return nil, err
		}
		if err := checkNames("where"); err != nil {
			return nil, err
		}
	}
	fields := step.Select
	for i := 0; len(step.Select) == 0 && i < len(has); i++ {
		fields = append(fields, job.Field{Name: has[i], Value: has[i]})
	}
	for _, field := range fields {
		column, at := table.Column{}, slices.Index(has, field.Value)
		var value *expr.Expr
		if at >= 0 {
			column = source[at]
		} else if value, err = s.row.Compile(field.Value); err != nil {
			return nil, err
		} else {
			column.Type = typeOf(field.Value, source)
		}
		column.Name = field.Name
		s.columns = append(s.columns, column)
		s.copies = append(s.copies, at)
		s.values = append(s.values, value)
	}
	if err := checkNames("select"); err != nil {
		return nil, err
	}
	for _, name := range step.Key {
		if len(s.columns) > 0 && !slices.Contains(names(s.columns), name) {
			return nil, noColumn("key", name, names(s.columns))
		}
	}
	for i, name := range has {
		if s.row.Uses(name) {
			s.needed = append(s.needed, neededColumn{i, jsonKey(name)})
		}
	}
	if step.Where != "" || len(step.Select) > 0 {
		s.out = table.NewBatch(s.columns)
	}
	return s, nil
}

// typeOf returns the type of an expression's value, which is JSON if that depends on the row.
func typeOf(text string, columns []table.Column) table.Type {
	kinds := map[string]expr.Kind{}
	for _, c := range columns {
		switch c.Type {
		case table.Boolean:
			kinds[c.Name] = expr.Bool
		case table.Int:
			kinds[c.Name] = expr.Int
		case table.Float, table.Decimal:
			kinds[c.Name] = expr.Float
		case table.JSON:
		default:
			kinds[c.Name] = expr.Text
		}
	}
	switch expr.KindOf(text, kinds) {
	case expr.Bool:
		return table.Boolean
	case expr.Int:
		return table.Int
	case expr.Float:
		return table.Float
	case expr.Text:
		return table.String
	}
	return table.JSON
}

// apply returns the rows to write of a batch that comes after so many others.
func (s *shape) apply(b *table.Batch, before int64) (*table.Batch, error) {
	if s.out == nil {
		return b, nil
	}
	s.out.Reset()
	for n, row := range b.All() {
		if err := s.add(b, row); err != nil {
			return nil, fmt.Errorf("row %d: %w%s", before+int64(n)+1, err, s.hint)
		}
	}
	return s.out, nil
}

func (s *shape) add(b *table.Batch, row []table.Value) error {
	s.record = append(s.record[:0], '{')
	for _, c := range s.needed {
		s.record = append(format.Separate(s.record), c.key...)
		s.record = b.Vectors[c.index].Type.AppendJSON(s.record, row[c.index])
	}
	s.record = append(s.record, '}')
	s.row.ReadFields(s.record)
	if s.where != nil && !s.row.Holds(s.where) {
		if err := s.row.Err(); err != nil {
			return fmt.Errorf("where failed: %w", err)
		}
		return nil
	}
	for i, e := range s.values {
		v := &s.out.Vectors[i]
		if e == nil {
			v.Add(row[s.copies[i]])
			continue
		}
		s.value = s.row.AppendJSON(s.value[:0], e)
		err := s.row.Err()
		if err == nil && !addJSON(v, s.value) {
			err = fmt.Errorf("its value is no %s", v.Type)
		}
		if err != nil {
			return fmt.Errorf("select failed for %s: %w", fleet.Clip(v.Name, 80), err)
		}
	}
	s.out.Rows++
	return nil
}
