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
	"github.com/edgectl/edgectl/internal/data/trial"
)

// shape applies a step's where, select and mask.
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
	// masking is nil if there is no mask.
	masking *masking
	// hint follows the failure of an expression.
	hint string
	// unseen are the fields that the where of a replace names, and that no row has had so far.
	unseen  Unseen
	keptAny bool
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

// newShape is told of the source's columns that are empty, and so have only a nominal type.
func newShape(ctx context.Context, step *job.Step, source []table.Column, empty ...string) (s *shape, err error) {
	s = &shape{row: expr.NewRow(ctx)}
	s.row.IsDecimal = decimalsOf(&step.From, source)
	has := names(source)
	if step.From.Format == format.CSV {
		s.hint = "; CSV is text unless its dataset has types, as in `types: {total: number}`"
	}
	// JSON and logs need not have every field, and the relay has checked a stream's against its history.
	// Elsewhere a name that is no column is a mistake, which would silently match nothing.
	isLoose := step.From.Format == format.JSON || step.From.IsLog()
	strict := step.From.Stream == "" && !isLoose && len(source) > 0
	checkNames := func(user string) error {
		for _, name := range s.row.Names() {
			if strict && !slices.Contains(has, name) {
				return noColumn(user, name, has)
			}
		}
		return s.checkTypes(user, source, empty)
	}
	if step.Where != "" {
		if s.where, err = s.row.Condition(step.Where); err != nil {
			return nil, err
		}
		if err := checkNames("where"); err != nil {
			return nil, err
		}
		if step.Mode == job.Replace && step.From.Stream == "" {
			s.unseen = fieldsIn(step.Where, false)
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
			column = columnOf(field.Value, source)
		}
		if at < 0 && isLoose {
			if err := trial.CheckSpelling("select", expr.NamesIn(field.Value), has); err != nil {
				return nil, err
			}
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
	s.masking, err = newMasking(step, s.columns)
	return s, err
}

// checkTypes refuses a test that no row could meet, such as status == 500 where status is text.
func (s *shape) checkTypes(user string, source []table.Column, empty []string) error {
	for _, c := range source {
		has := kindOf(c.Type)
		wants, _ := s.row.Misfit(c.Name, has)
		if wants.Silent && has != expr.JSON && !slices.Contains(empty, c.Name) {
			problem := fleet.Invalid("%s compares %s with %s, but it holds %s, so they are never equal", user, c.Name, wants, has).
				WithHint("write the value as %s, or convert the column, as in float(%[2]s) or string(%[2]s)", has, c.Name)
			return &expr.RefusedError{Problem: problem}
		}
	}
	return nil
}

// checkKept refuses to empty a destination for want of a field, which is more often misspelt than missing from every row.
func (s *shape) checkKept(read int64, source []table.Column) error {
	if read == 0 || s.keptAny || len(s.unseen) == 0 {
		return nil
	}
	return s.unseen.Refusal("where has kept no row, and no row has", names(source))
}

// apply returns the rows to write of a batch that comes after so many others.
func (s *shape) apply(b *table.Batch, before int64) (*table.Batch, error) {
	b, err := s.pick(b, before)
	if err != nil || s.masking == nil {
		return b, err
	}
	return s.masking.apply(b)
}

// pick applies where and select.
func (s *shape) pick(b *table.Batch, before int64) (*table.Batch, error) {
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
	if !s.keptAny {
		s.unseen.See(s.record)
	}
	if s.where != nil && !s.row.Holds(s.where) {
		if err := s.row.Err(); err != nil {
			return fmt.Errorf("where failed: %w", err)
		}
		return nil
	}
	s.keptAny = true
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
