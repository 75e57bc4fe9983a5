package expr

import (
	"bytes"
	"maps"

	"github.com/expr-lang/expr/ast"
)

// Digits is how many digits a number may have before and after its point.
type Digits struct {
	Whole, Scale int
	// Decimal is unset for an integer, or a number that is written in the expression.
	Decimal bool
}

// DigitsOf returns the size of what an expression gives, if that is always exact. fields has the
// sizes of those that are integers or decimals. The expression has been compiled.
func DigitsOf(source string, fields map[string]Digits) (Digits, bool) {
	tree, err := parse(source)
	if err != nil {
		return Digits{}, false
	}
	return digitsOf(tree.Node, fields)
}

func digitsOf(node ast.Node, fields map[string]Digits) (Digits, bool) {
	if v, ok := literal(node); ok {
		return literalDigits(v)
	}
	switch n := node.(type) {
	case *ast.IdentifierNode:
		d, exact := fields[n.Value]
		return d, exact
	case *ast.UnaryNode:
		return digitsOf(n.Node, fields)
	case *ast.ConditionalNode:
		return widest(fields, n.Exp1, n.Exp2)
	case *ast.VariableDeclaratorNode:
		return digitsOfLet(n, fields)
	case *ast.BinaryNode:
		return digitsOfOperator(n, fields)
	case *ast.BuiltinNode:
		d, exact := widest(fields, n.Arguments...)
		switch n.Name {
		case "abs", "min", "max":
			return d, exact
		case "round", "floor", "ceil":
			return Digits{Whole: d.Whole + 1, Decimal: d.Decimal}, exact
		}
	}
	return Digits{}, false
}

func literalDigits(v Value) (Digits, bool) {
	if !v.isNumber() {
		return Digits{}, v.kind == Nil
	}
	digits := v.AppendJSON(nil)
	if v.kind == Float {
		digits = fractionDigits(v.float())
	}
	whole, fraction, _ := bytes.Cut(digits, []byte("."))
	return Digits{Whole: len(whole), Scale: len(fraction)}, true
}

func digitsOfLet(n *ast.VariableDeclaratorNode, fields map[string]Digits) (Digits, bool) {
	inner := maps.Clone(fields)
	delete(inner, n.Name)
	if d, exact := digitsOf(n.Value, fields); exact {
		inner[n.Name] = d
	}
	return digitsOf(n.Expr, inner)
}

func digitsOfOperator(n *ast.BinaryNode, fields map[string]Digits) (Digits, bool) {
	a, aExact := digitsOf(n.Left, fields)
	b, bExact := digitsOf(n.Right, fields)
	d := a.or(b)
	switch n.Operator {
	case "??":
		return d, aExact && bExact
	case "+", "-":
		d.Whole++
	case "*":
		d.Whole, d.Scale = a.Whole+b.Whole, a.Scale+b.Scale
	default:
		return d, false
	}
	d.Whole, d.Scale = min(d.Whole, maxDecimal), min(d.Scale, maxDecimal)
	return d, aExact && bExact
}

// or returns the size that holds both.
func (d Digits) or(other Digits) Digits {
	return Digits{max(d.Whole, other.Whole), max(d.Scale, other.Scale), d.Decimal || other.Decimal}
}

func widest(fields map[string]Digits, nodes ...ast.Node) (all Digits, exact bool) {
	for _, node := range nodes {
		d, exact := digitsOf(node, fields)
		if !exact {
			return all, false
		}
		all = all.or(d)
	}
	return all, true
}
