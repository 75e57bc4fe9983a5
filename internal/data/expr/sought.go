package expr

import "github.com/expr-lang/expr/ast"

// Sought is a value that a condition looks for in a field: with ==, in, contains, startsWith or endsWith.
type Sought struct {
	// Path has the field's name, after those of the objects that it is inside.
	Path  []string
	Value Value
}

// SoughtIn returns the text and integers that a condition looks for. The condition has been compiled.
func SoughtIn(source string) []Sought {
	tree, err := parse(source)
	if err != nil {
		return nil
	}
	var finder soughtFinder
	ast.Walk(&tree.Node, &finder)
	return finder
}

type soughtFinder []Sought

func (f *soughtFinder) Visit(node *ast.Node) {
	test, ok := (*node).(*ast.BinaryNode)
	if !ok {
		return
	}
	switch test.Operator {
	case "==":
		f.add(test.Left, test.Right)
		f.add(test.Right, test.Left)
	case "contains", "startsWith", "endsWith":
		f.add(test.Left, test.Right)
	case "in":
		if list, ok := test.Right.(*ast.ArrayNode); ok {
			for _, item := range list.Nodes {
				f.add(test.Left, item)
			}
		}
	}
}

func (f *soughtFinder) add(field, value ast.Node) {
	path := pathOf(insideCalls(field))
	if len(path) > 0 && path[0] == wholeRecord {
		path = path[1:]
	}
	if v, _ := literal(value); len(path) > 0 && (v.kind == Text || v.kind == Int) {
		*f = append(*f, Sought{path, v})
	}
}

// insideCalls returns the email of lower(trim(email)).
func insideCalls(node ast.Node) ast.Node {
	if call, ok := node.(*ast.BuiltinNode); ok && len(call.Arguments) == 1 {
		return insideCalls(call.Arguments[0])
	}
	return node
}
