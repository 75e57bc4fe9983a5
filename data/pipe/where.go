package pipe

import (
	"errors"
	"maps"
	"reflect"
	"regexp"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

const (
	maxExpression = 16 << 10
	// wholeRecord is the name by which an expression reaches a field that is no identifier.
	wholeRecord = "$env"
)

var (
	// mismatch finds the errors that name only types. Others can quote a record's values.
	mismatch = regexp.MustCompile(`^invalid operation: [\w<>\[\]{} ]+ \S+ [\w<>\[\]{} ]+$`)
	// metNil finds the errors of a value inside a field that is missing or null.
	metNil = regexp.MustCompile(`^(cannot fetch \S+ from <nil>|interface conversion: interface \{\} is nil, .*|invalid argument for \w+ \(type <nil>\)|invalid operation: \w+\(<nil>\))$`)
)

// Where is a condition on a record's fields. One goroutine uses it at a time.
type Where struct {
	holds condition
	// names are the only fields worth decoding.
	names  names
	fields map[string]any
	vm     vm.VM
}

type condition func() (bool, error)

// names are the identifiers in an expression.
type names map[string]bool

func (n names) Visit(node *ast.Node) {
	switch node := (*node).(type) {
	case *ast.IdentifierNode:
		n[node.Value] = true
	case *ast.VariableDeclaratorNode:
		n[node.Name] = false
	}
}

// CompileWhere checks an expr-lang condition.
func CompileWhere(text string) (*Where, error) {
	if len(text) > maxExpression {
		return nil, fleet.Invalid("the expression is longer than the limit of 16 KiB").WithHint("shorten it")
	}
	w := &Where{names: names{}, fields: map[string]any{}}
	tree, err := parser.Parse(text)
	if err == nil {
		w.holds, err = w.compile(tree.Node)
	}
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return nil, fleet.Invalid("the expression is not valid: %s", fleet.PrintableLine(fleet.Clip(cause, 300))).WithHint(`write it like level == "error" && status >= 500`)
	}
	return w, nil
}

// compile works out each side of and, or and not by itself, so that a field
// that is missing on one side does not decide the whole.
func (w *Where) compile(node ast.Node) (condition, error) {
	switch node := node.(type) {
	case *ast.UnaryNode:
		if node.Operator == "!" || node.Operator == "not" {
			inner, err := w.compile(node.Node)
			return func() (bool, error) {
				holds, err := inner()
				return !holds, err
			}, err
		}
	case *ast.BinaryNode:
		if or := node.Operator == "||" || node.Operator == "or"; or || node.Operator == "&&" || node.Operator == "and" {
			left, leftErr := w.compile(node.Left)
			right, rightErr := w.compile(node.Right)
			return func() (bool, error) {
				if holds, err := left(); err != nil || holds == or {
					return holds, err
				}
				return right()
			}, errors.Join(leftErr, rightErr)
		}
	}
	return w.compileTest(node)
}

func (w *Where) compileTest(node ast.Node) (condition, error) {
	used := names{}
	ast.Walk(&node, used)
	maps.Copy(w.names, used)
	var options []expr.Option
	for name := range used {
		// Fields are often called type, count or duration, as functions are.
		if _, shadowed := builtin.Index[name]; shadowed {
			options = append(options, expr.DisableBuiltin(name))
		}
	}
	program, err := expr.Compile(node.String(), options...)
	if err != nil {
		return nil, err
	}
	if t := program.Node().Type(); t != nil && t.Kind() != reflect.Bool && t.Kind() != reflect.Interface {
		return nil, errors.New(node.String() + " is not true or false")
	}
	return func() (bool, error) {
		result, err := w.vm.Run(program, w.fields)
		if err != nil {
			return false, w.failure(err, used)
		}
		holds, ok := result.(bool)
		if !ok && result != nil {
			return false, errors.New("where gave something other than true or false")
		}
		return holds, nil
	}, nil
}

// failure returns nil if a test failed for want of a value, and else an error that quotes none.
func (w *Where) failure(err error, used names) error {
	var message string
	if e, ok := errors.AsType[*file.Error](err); ok {
		message = e.Message
	}
	if mismatch.MatchString(message) {
		if strings.Contains(message, "<nil>") {
			return nil
		}
		return errors.New("where failed: " + message)
	}
	for name, isField := range used {
		if isField && name != wholeRecord && w.fields[name] == nil {
			return nil
		}
	}
	if metNil.MatchString(message) {
		return nil
	}
	return errors.New("where failed: a field's value does not suit what the expression does with it")
}

// Match reports whether the condition holds for a checked record. A missing field is nil, and
// a test that cannot be worked out for want of one is false. No error quotes the record.
func (w *Where) Match(record []byte) (bool, error) {
	clear(w.fields)
	all := w.names[wholeRecord]
	for key, value := range format.Fields(record) {
		name := format.Unquote(key)
		if _, used := w.names[string(name)]; used || all {
			w.fields[string(name)] = format.Value(value)
		}
	}
	holds, err := w.holds()
	return holds && err == nil, err
}
