package expr

import (
	"errors"
	"reflect"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/checker"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/parser"
)

// checkTypes refuses what cannot work for any record, such as len(a, b) or lower(a) > 1. It changes the tree.
func checkTypes(tree *parser.Tree, isCondition bool) error {
	ast.Walk(&tree.Node, untyper{})
	t, err := typeOf(tree, conf.CreateNew())
	if err != nil {
		return err
	}
	if isCondition && t != reflect.Bool && t != reflect.Interface {
		return errors.New("it does not give true or false")
	}
	return nil
}

// untyper hides the types that expr-lang's checker would be too strict about. Here nil suits
// every operator, and the checker gives `c ? 1 : x` the type of its first branch alone.
// It has the places that it has already hidden, since `a ?: b` leads to one node twice.
type untyper map[*ast.Node]bool

func (hidden untyper) Visit(node *ast.Node) {
	unknown := &ast.IdentifierNode{Value: "$unknown"}
	switch (*node).(type) {
	case *ast.NilNode:
		*node = unknown
	case *ast.ConditionalNode:
		if !hidden[node] {
			wrapper := &ast.BinaryNode{Operator: "??", Left: unknown, Right: *node}
			hidden[&wrapper.Right] = true
			*node = wrapper
		}
	}
}

func typeOf(tree *parser.Tree, config *conf.Config) (reflect.Kind, error) {
	// Fields and variables are often called type, count or duration. A call is already known to be one by its brackets.
	clear(config.Builtins)
	config.Strict = false
	ast.Walk(&tree.Node, narrower{})
	t, err := checker.Check(tree, config)
	if err != nil || t == nil {
		return reflect.Interface, err
	}
	return t.Kind(), nil
}

// KindOf returns the kind that an expression gives, if its fields are of these kinds: Bool, Int,
// Float or Text. It returns JSON for any other, and if that depends on the record. The expression has been compiled.
func KindOf(source string, fields map[string]Kind) Kind {
	examples := map[string]any{}
	for name, kind := range fields {
		examples[name] = new(Scope).native(Value{kind: kind})
	}
	tree, err := parse(source)
	if err != nil {
		return JSON
	}
	switch t, _ := typeOf(tree, conf.New(examples)); t {
	case reflect.Bool:
		return Bool
	case reflect.Int:
		return Int
	case reflect.Float64:
		return Float
	case reflect.String:
		return Text
	}
	return JSON
}
