package expr

import (
	"context"
	"errors"
	"slices"

	"github.com/expr-lang/expr/ast"
)

// Filter is a condition taken apart at its &&, || and not, so that records that are kept by column can be ruled out a field
// at a time. It rules out none for which the condition holds, and the condition itself must judge those that are left.
// One of its members is set. A nil Filter rules out nothing. One goroutine uses it at a time.
type Filter struct {
	// A record must pass every one of All, or one of Any.
	All, Any []*Filter
	Test     *FieldTest
}

// FieldTest is a part of a condition that depends on one field alone.
type FieldTest struct {
	Field string
	// Passes works the part out for a value of the field. A value for which that fails passes, so that the condition can say why.
	Passes func(Value) bool
	// Steps is nil unless the part only compares the field with literals.
	Steps *Steps
}

// Steps says where a test's answer can change. Between two neighbouring Limits it is the same for all numbers, and for all times.
type Steps struct {
	// Limits are of the kinds Int, Float and Time, in no order.
	Limits []Value
	// OnlyWhole is set if that does not hold for fractions, which `x in 1..9` tells from whole numbers.
	OnlyWhole bool
}

// NewFilter returns the filter of a condition that NewRow's compiler has accepted. Once the context has ended, everything passes.
func NewFilter(ctx context.Context, source string) *Filter {
	tree, err := parse(source)
	if err != nil {
		return nil
	}
	return filterOf(ctx, tree.Node, true)
}

// filterOf returns the filter of the records for which a node may give the wanted answer.
func filterOf(ctx context.Context, node ast.Node, wanted bool) *Filter {
	switch n := node.(type) {
	case *ast.UnaryNode:
		if n.Operator == "!" || n.Operator == "not" {
			return filterOf(ctx, n.Node, !wanted)
		}
	case *ast.BinaryNode:
		isAnd := n.Operator == "&&" || n.Operator == "and"
		if isAnd || n.Operator == "||" || n.Operator == "or" {
			return join(filterOf(ctx, n.Left, wanted), filterOf(ctx, n.Right, wanted), isAnd == wanted)
		}
	}
	if test := newFieldTest(ctx, node, wanted); test != nil {
		return &Filter{Test: test}
	}
	return nil
}

// join returns the filter that needs both, or either. Tests of the same field become one, so that a range is a single test.
func join(left, right *Filter, needsBoth bool) *Filter {
	if left == nil || right == nil {
		if !needsBoth {
			return nil
		}
		if left == nil {
			return right
		}
		return left
	}
	parts := left.parts(needsBoth)
	for _, part := range right.parts(needsBoth) {
		same := slices.IndexFunc(parts, func(had *Filter) bool { return had.Test.canMerge(part.Test) })
		if same < 0 {
			parts = append(parts, part)
		} else {
			parts[same].Test.merge(part.Test, needsBoth)
		}
	}
	switch {
	case len(parts) == 1:
		return parts[0]
	case needsBoth:
		return &Filter{All: parts}
	}
	return &Filter{Any: parts}
}

func (f *Filter) parts(needsBoth bool) []*Filter {
	switch {
	case needsBoth && f.All != nil:
		return f.All
	case !needsBoth && f.Any != nil:
		return f.Any
	}
	return []*Filter{f}
}

// canMerge is false where a test would lose its Steps by it.
func (t *FieldTest) canMerge(other *FieldTest) bool {
	return t != nil && other != nil && t.Field == other.Field && (t.Steps == nil) == (other.Steps == nil)
}

func (t *FieldTest) merge(other *FieldTest, needsBoth bool) {
	first, second := t.Passes, other.Passes
	if needsBoth {
		t.Passes = func(v Value) bool { return first(v) && second(v) }
	} else {
		t.Passes = func(v Value) bool { return first(v) || second(v) }
	}
	if t.Steps != nil {
		t.Steps.Limits = append(t.Steps.Limits, other.Steps.Limits...)
		t.Steps.OnlyWhole = t.Steps.OnlyWhole || other.Steps.OnlyWhole
	}
}

// newFieldTest compiles a node as any other is, but to take its field's value from the caller. It returns nil unless one field decides it.
func newFieldTest(ctx context.Context, node ast.Node, wanted bool) *FieldTest {
	var value Value
	var fields []string
	c := &Compiler{Resolve: func(path []string) (get func() Value, err error) {
		if field, ok := fieldAt(path); ok {
			fields = append(fields, field)
			get = func() Value { return value }
		}
		return get, nil
	}}
	b := &builder{Compiler: c}
	e := &Expr{eval: b.root(node)}
	fields = slices.Compact(fields)
	if b.err != nil || len(fields) != 1 || c.usesAny || len(c.fields) > 0 || ast.Find(node, readsClock) != nil {
		return nil
	}
	scope, gaveUp := &Scope{Context: ctx}, false
	passes := func(v Value) bool {
		if gaveUp {
			return true
		}
		value, scope.Err = v, nil
		holds := e.Holds(scope)
		if scope.Err == nil {
			return holds == wanted
		}
		// It might spend the whole limit of work again on each value.
		gaveUp = errors.Is(scope.Err, ErrLimit) || ctx.Err() != nil
		return true
	}
	return &FieldTest{Field: fields[0], Passes: passes, Steps: stepsOf(node)}
}

// fieldAt returns the field that a path is, as a or $env["a"] are. a.b is none.
func fieldAt(path []string) (string, bool) {
	if len(path) > 0 && path[0] == wholeRecord {
		path = path[1:]
	}
	if len(path) != 1 {
		return "", false
	}
	return path[0], true
}

func isField(node ast.Node) bool {
	_, ok := fieldAt(pathOf(node))
	return ok
}

func readsClock(node ast.Node) bool {
	call, ok := node.(*ast.BuiltinNode)
	return ok && call.Name == "now"
}

// stepsOf returns nil unless a node compares a field with literals.
func stepsOf(node ast.Node) *Steps {
	n, ok := node.(*ast.BinaryNode)
	if !ok {
		return nil
	}
	_, isOrder := comparisons[n.Operator]
	compares := isOrder || n.Operator == "==" || n.Operator == "!="
	switch {
	case compares && isField(n.Left):
		return stepsAt(false, n.Right)
	case compares && isField(n.Right):
		return stepsAt(false, n.Left)
	case n.Operator != "in" || !isField(n.Left):
		return nil
	}
	if list, ok := n.Right.(*ast.ArrayNode); ok {
		return stepsAt(false, list.Nodes...)
	}
	if span, ok := n.Right.(*ast.BinaryNode); ok && span.Operator == ".." {
		return stepsAt(true, span.Left, span.Right)
	}
	return nil
}

// stepsAt returns nil unless all of the nodes are literals, with or without a minus.
func stepsAt(onlyWhole bool, nodes ...ast.Node) *Steps {
	steps := &Steps{OnlyWhole: onlyWhole}
	for _, node := range nodes {
		unsigned := node
		if n, ok := node.(*ast.UnaryNode); ok && n.Operator == "-" {
			unsigned = n.Node
		}
		if _, ok := literal(unsigned); !ok {
			return nil
		}
		b := &builder{Compiler: &Compiler{}}
		limit := (&Expr{eval: b.node(node)}).run(&Scope{})
		if t, isTime := timeOrText(limit).time(); isTime {
			steps.Limits = append(steps.Limits, OfTime(t.UnixMicro()))
		} else if limit.isNumber() {
			steps.Limits = append(steps.Limits, limit)
		}
	}
	return steps
}
