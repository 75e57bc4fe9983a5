package step

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
)

// shape applies a step's where and select.
type shape struct {
	columns []table.Column
	where   *pipe.Where
	// Each column is a copy of one of the source's, or else has a selector.
	copies    []int
	selectors []*pipe.Selector
	// keys has the JSON key of each of the source's columns that an expression needs.
	keys   map[int][]byte
	needed []int
	record []byte
	out    *table.Batch
	// hint follows the failure of an expression.
	hint string
}

// mentions are the names in an expression. Those that it declares are false.
type mentions map[string]bool

func (m mentions) Visit(node *ast.Node) {
	switch node := (*node).(type) {
	case *ast.IdentifierNode:
		m[node.Value] = true
	case *ast.VariableDeclaratorNode:
		m[node.Name] = false
	}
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

func newShape(step *job.Step, source []table.Column) (s *shape, err error) {
	s = &shape{keys: map[int][]byte{}}
	has := names(source)
	if step.From.Format == format.CSV {
		s.hint = "; CSV is text unless its dataset has types, as in `types: {total: number}`"
	}
	// JSON need not have every field. Elsewhere a name that is no column is a mistake, which would silently match nothing.
	strict := step.From.Stream == "" && step.From.Format != format.JSON && len(source) > 0
	need := func(user, text string) error {
		tree, err := parser.Parse(text)
		if err != nil {
			return err
		}
		used := mentions{}
		ast.Walk(&tree.Node, used)
		for i, name := range has {
			if used[name] || used["$env"] {
				s.keys[i] = jsonKey(name)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(used)) {
			if strict && used[name] && name != "$env" && !slices.Contains(has, name) {
				return noColumn(user, name, has)
			}
		}
		return nil
	}
	if step.Where != "" {
		if s.where, err = pipe.CompileWhere(step.Where); err != nil {
			return nil, err
		} else if err := need("where", step.Where); err != nil {
			return nil, err
		}
	}
	fields := step.Select
	for i := 0; len(step.Select) == 0 && i < len(has); i++ {
		fields = append(fields, job.Field{Name: has[i], Value: has[i]})
	}
	for _, field := range fields {
		column, at := table.Column{}, slices.Index(has, field.Value)
		var selector *pipe.Selector
		if at >= 0 {
			column = source[at]
		} else if selector, err = pipe.CompileSelector(field.Value); err != nil {
			return nil, err
		} else if err := need("select", field.Value); err != nil {
			return nil, err
		} else {
			column.Type = typeOf(field.Value, source)
		}
		column.Name = field.Name
		s.columns, s.copies, s.selectors = append(s.columns, column), append(s.copies, at), append(s.selectors, selector)
	}
	for _, name := range step.Key {
		if len(s.columns) > 0 && !slices.Contains(names(s.columns), name) {
			return nil, noColumn("key", name, names(s.columns))
		}
	}
	if s.needed = slices.Sorted(maps.Keys(s.keys)); step.Where != "" || len(step.Select) > 0 {
		s.out = table.NewBatch(s.columns)
	}
	return s, nil
}

// typeOf returns the type of an expression's value, which is JSON if that depends on the row.
func typeOf(text string, columns []table.Column) table.Type {
	examples := map[string]any{}
	for _, c := range columns {
		switch c.Type {
		case table.Boolean:
			examples[c.Name] = false
		case table.Int:
			examples[c.Name] = 0
		case table.Float, table.Decimal:
			examples[c.Name] = 0.0
		case table.JSON:
		default:
			examples[c.Name] = ""
		}
	}
	program, err := expr.Compile(text, expr.Env(examples), expr.AllowUndefinedVariables())
	if err == nil && program.Node().Type() != nil {
		switch program.Node().Type().Kind() {
		case reflect.Bool:
			return table.Boolean
		case reflect.Int:
			return table.Int
		case reflect.Float64:
			return table.Float
		case reflect.String:
			return table.String
		}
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
	for _, i := range s.needed {
		s.record = b.Vectors[i].Type.AppendJSON(append(format.Separate(s.record), s.keys[i]...), row[i])
	}
	if s.record = append(s.record, '}'); s.where != nil {
		if holds, err := s.where.Match(s.record); !holds {
			return err
		}
	}
	for i, selector := range s.selectors {
		v := &s.out.Vectors[i]
		if selector == nil {
			v.Add(row[s.copies[i]])
			continue
		}
		value, err := selector.Value(s.record)
		if err == nil && !addJSON(v, value) {
			err = fmt.Errorf("its value is no %s", v.Type)
		}
		if err != nil {
			return fmt.Errorf("select failed for %s: %w", fleet.Clip(v.Name, 80), err)
		}
	}
	s.out.Rows++
	return nil
}
