package expr

import (
	"math"
	"slices"
	"strconv"

	"github.com/expr-lang/expr/ast"
)

// Expectation is a type that an expression takes a field to have: Bool, Text, or Float for any number.
type Expectation struct {
	Kind Kind
	// Silent is set for a test of equality, which a value of another type does not fail, but never meets.
	Silent bool
}

// String names the type for an error.
func (e Expectation) String() string { return e.Kind.String() }

// Misfit reports whether the expressions take a field of this kind only for other types, as
// status == 500 does if status is text. A field that is tested both ways, or through $env, fits.
func (c *Compiler) Misfit(field string, has Kind) (Expectation, bool) {
	if has == Int {
		has = Float
	}
	all := c.expectations[field]
	if len(all) == 0 || slices.ContainsFunc(all, func(e Expectation) bool { return e.Kind == has }) {
		return Expectation{}, false
	}
	silent := slices.IndexFunc(all, func(e Expectation) bool { return e.Silent })
	return all[max(silent, 0)], true
}

// Names returns the fields that the expressions name directly, rather than through $env.
func (c *Compiler) Names() (names []string) {
	for _, path := range c.paths {
		if len(path) == 1 {
			names = append(names, path[0])
		}
	}
	return names
}

// NamesIn is Names for one expression.
func NamesIn(source string) []string {
	c := Compiler{HashKey: "unused"}
	_, _ = c.Compile(source) // a refusal is reported where the expression is compiled for use
	return c.Names()
}

// Paths is Names, with the fields inside them too. Of a.b it has a and a.b, in that order.
func (c *Compiler) Paths() [][]string { return slices.Clone(c.paths) }

func (c *Compiler) notePath(path []string) {
	for end := range path {
		prefix := path[:end+1]
		if !slices.ContainsFunc(c.paths, func(had []string) bool { return slices.Equal(had, prefix) }) {
			c.paths = append(c.paths, prefix)
		}
	}
}

// Lookup returns the JSON at a path in a checked record, or nil if there is none.
func Lookup(record []byte, path []string) []byte {
	for _, name := range path {
		record = fieldOf(record, name)
	}
	return record
}

// expect notes the type that node must have, if it is a field, or a field with a default.
func (b *builder) expect(node ast.Node, e Expectation) {
	if n, ok := node.(*ast.BinaryNode); ok && n.Operator == "??" {
		node = n.Left
	}
	field, ok := node.(*ast.IdentifierNode)
	if !ok || e.Kind == Nil || b.isVariable(field.Value) || slices.Contains(b.expectations[field.Value], e) {
		return
	}
	if b.expectations == nil {
		b.expectations = map[string][]Expectation{}
	}
	b.expectations[field.Value] = append(b.expectations[field.Value], e)
}

func (b *builder) isVariable(name string) bool {
	return slices.ContainsFunc(b.variables, func(v variable) bool { return v.name == name })
}

// expectOperands notes what an operator needs of the fields beside it.
func (b *builder) expectOperands(n *ast.BinaryNode) {
	both := func(kind Kind) {
		b.expect(n.Left, Expectation{Kind: kind})
		b.expect(n.Right, Expectation{Kind: kind})
	}
	switch n.Operator {
	case "==", "!=", "<", "<=", ">", ">=", "+":
		silent := n.Operator == "==" || n.Operator == "!="
		b.expect(n.Left, Expectation{literalKind(n.Right), silent})
		b.expect(n.Right, Expectation{literalKind(n.Left), silent})
	case "in":
		b.expectItem(n.Left, n.Right)
	case "-", "*", "/", "%", "**", "^":
		both(Float)
	case "contains", "startsWith", "endsWith", "matches":
		both(Text)
	case "&&", "and", "||", "or":
		both(Bool)
	}
}

func (b *builder) expectItem(item, collection ast.Node) {
	switch n := collection.(type) {
	case *ast.ArrayNode:
		for _, member := range n.Nodes {
			b.expect(item, Expectation{literalKind(member), true})
		}
	case *ast.BinaryNode:
		if n.Operator == ".." {
			b.expect(item, Expectation{Float, true})
		}
	}
}

// literalKind returns the type that a literal stands for, and Nil if node says nothing of one.
func literalKind(node ast.Node) Kind {
	if n, ok := node.(*ast.UnaryNode); ok && n.Operator == "-" {
		node = n.Node
	}
	v, _ := literal(node)
	switch v.kind {
	case Int:
		return Float
	case Text:
		// A column of numbers gives NaN and the infinities as text.
		f, err := strconv.ParseFloat(v.text(), 64)
		if err == nil && (math.IsNaN(f) || math.IsInf(f, 0)) {
			return Nil
		}
	}
	return v.kind
}
