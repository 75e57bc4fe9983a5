package pipe

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// Selector works out one value from a record's fields. One goroutine uses it at a time.
type Selector struct {
	// path is set if the expression only names a field, which is then copied as it is written.
	path    []string
	program *vm.Program
	scope   Where
}

// CompileSelector checks an expr-lang expression.
func CompileSelector(text string) (*Selector, error) {
	if len(text) > maxExpression {
		return nil, fleet.Invalid("the expression is longer than the limit of 16 KiB").WithHint("shorten it")
	}
	s := &Selector{scope: Where{names: names{}, fields: map[string]any{}}}
	tree, err := parser.Parse(text)
	if err == nil {
		ast.Walk(&tree.Node, s.scope.names)
		var options []expr.Option
		for name := range s.scope.names {
			options = append(options, expr.DisableBuiltin(name)) // fields are often called as functions are
		}
		s.path = fieldPath(tree.Node)
		s.program, err = expr.Compile(text, options...)
	}
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return nil, fleet.Invalid("the expression is not valid: %s", fleet.PrintableLine(fleet.Clip(cause, 300))).
			WithHint(`write it like "bot + ' is offline'", with plain text in quotes of its own`)
	}
	return s, nil
}

func fieldPath(node ast.Node) []string {
	switch node := node.(type) {
	case *ast.IdentifierNode:
		if node.Value != wholeRecord {
			return []string{node.Value}
		}
	case *ast.MemberNode:
		if name, plain := node.Property.(*ast.StringNode); plain {
			if outer := fieldPath(node.Node); outer != nil {
				return append(outer, name.Value)
			}
		}
	}
	return nil
}

// Value returns the value for a checked record, as compact JSON. One that cannot be worked
// out for want of a field is null. Of two fields with one name, the later counts.
func (s *Selector) Value(record []byte) ([]byte, error) {
	if s.path != nil {
		return valueAt(record, s.path), nil
	}
	clear(s.scope.fields)
	for key, value := range format.Fields(record) {
		name := format.Unquote(key)
		if _, used := s.scope.names[string(name)]; used || s.scope.names[wholeRecord] {
			s.scope.fields[string(name)] = format.Value(value)
		}
	}
	result, err := s.scope.vm.Run(s.program, s.scope.fields)
	if err != nil {
		if err = s.scope.failure(err, s.scope.names); err != nil {
			return nil, errors.New(strings.TrimPrefix(err.Error(), "where failed: "))
		}
		result = nil
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(result) != nil {
		return nil, errors.New("its value is not one that JSON has, as after a division by zero")
	}
	return bytes.TrimSpace(out.Bytes()), nil
}

func valueAt(value []byte, path []string) []byte {
	for _, name := range path {
		object := value
		if value = []byte("null"); object[0] != '{' {
			break
		}
		for key, member := range format.Fields(object) {
			if string(format.Unquote(key)) == name {
				value = member
			}
		}
	}
	return value
}
