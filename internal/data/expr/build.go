package expr

import (
	"fmt"
	"slices"

	"github.com/expr-lang/expr/ast"

	"github.com/edgectl/edgectl/fleet"
)

// maxNodes is above what 16 KiB can spell out. It stops `a ?: b` and `a < b < c`, which
// use one node twice, from doubling the tree each time they are nested.
const maxNodes = 40_000

// builder makes the closures of one expression, and keeps the first fault.
type builder struct {
	*Compiler
	err   error
	nodes int64
	// variables and loops are those that enclose the node in hand, innermost last.
	variables []variable
	loops     []*loopState
	inputs    []*loopInput
	// work pays for the regular expressions that are compiled with the expression.
	work Scope
}

// variable is one that `let` declares.
type variable struct {
	name  string
	value *Value
}

// loopInput is a value from outside that a loop uses, so that it is fetched and decoded only once.
type loopInput struct {
	value Value
	known bool
}

func constant(v Value) eval { return func(*Scope) Value { return v } }

func (b *builder) fail(err error) eval {
	if b.err == nil {
		b.err = err
	}
	return constant(Value{})
}

// literal returns the value of a node that is nil, true, false, a number or text.
func literal(node ast.Node) (Value, bool) {
	switch n := node.(type) {
	case *ast.NilNode:
		return Value{}, true
	case *ast.BoolNode:
		return ofBool(n.Value), true
	case *ast.IntegerNode:
		return OfInt(int64(n.Value)), true
	case *ast.ConstantNode:
		return ofNative(n.Value), true
	case *ast.FloatNode:
		return OfFloat(n.Value), true
	case *ast.StringNode:
		return ofText(n.Value), true
	}
	return Value{}, false
}

// root builds a whole expression, whose loops forget their inputs after each evaluation.
func (b *builder) root(node ast.Node) eval {
	e := b.node(node)
	inputs := b.inputs
	if len(inputs) == 0 {
		return e
	}
	return func(s *Scope) Value {
		v := e(s)
		for _, input := range inputs {
			*input = loopInput{}
		}
		return v
	}
}

func (b *builder) node(node ast.Node) eval {
	b.nodes++
	if b.nodes > maxNodes || b.err != nil {
		return b.fail(fleet.Invalid("the expression is nested too deeply").WithHint("name its parts with let"))
	}
	if n, ok := node.(*ast.FloatNode); ok && b.IsDecimal != nil {
		return constant(ofDecimalJSON(fractionDigits(n.Value)))
	}
	if v, ok := literal(node); ok {
		return constant(v)
	}
	if e := b.reference(node); e != nil {
		return e
	}
	switch n := node.(type) {
	case *ast.BytesNode:
		return constant(box(n.Value))
	case *ast.ChainNode:
		return b.node(n.Node) // `?.` is no different from `.`
	case *ast.MemberNode:
		return b.member(n)
	case *ast.SliceNode:
		return b.slice(n)
	case *ast.UnaryNode:
		return b.unary(n)
	case *ast.BinaryNode:
		return b.binary(n)
	case *ast.ConditionalNode:
		return b.conditional(n)
	case *ast.VariableDeclaratorNode:
		return b.let(n)
	case *ast.SequenceNode:
		return b.sequence(n)
	case *ast.ArrayNode:
		return b.list(n)
	case *ast.MapNode:
		return b.object(n)
	case *ast.PointerNode:
		return b.pointer(n)
	case *ast.BuiltinNode:
		return b.builtin(n)
	case *ast.CallNode:
		return b.call(n)
	}
	return b.fail(fmt.Errorf("%s cannot be used here", node))
}

func (b *builder) each(nodes []ast.Node) []eval {
	evals := make([]eval, len(nodes))
	for i, node := range nodes {
		evals[i] = b.node(node)
	}
	return evals
}

// reference returns nil unless node names a variable, something that Resolve knows, a field or the whole record.
func (b *builder) reference(node ast.Node) eval {
	path := pathOf(node)
	if path == nil {
		return nil
	}
	for _, v := range slices.Backward(b.variables) {
		if v.name == path[0] && len(path) == 1 {
			return func(*Scope) Value { return *v.value }
		} else if v.name == path[0] {
			return nil
		}
	}
	if path[0] == LabelsName && b.Labels != nil {
		return b.labels(path)
	}
	if e := b.resolve(path); e != nil {
		return b.input(e)
	}
	switch {
	case path[0] == wholeRecord && len(path) == 1:
		b.usesAny = true
		return b.input((*Scope).wholeRecord)
	case path[0] == wholeRecord && len(path) == 2:
		return b.input(b.field(path[1]))
	case path[0] == wholeRecord:
		return nil
	}
	b.notePath(path)
	if len(path) > 1 {
		return nil
	}
	return b.input(b.field(path[0]))
}

func (b *builder) resolve(path []string) eval {
	if b.Resolve == nil {
		return nil
	}
	get, err := b.Resolve(path)
	if err != nil {
		return b.fail(err)
	}
	if get == nil {
		return nil
	}
	return func(s *Scope) Value {
		if s.isTrial {
			return Value{}
		}
		return get()
	}
}

// input returns fetch, which inside a loop is called only once for each evaluation.
func (b *builder) input(fetch eval) eval {
	if len(b.loops) == 0 {
		return fetch
	}
	input := &loopInput{}
	b.inputs = append(b.inputs, input)
	return func(s *Scope) Value {
		if !input.known {
			*input = loopInput{s.decoded(fetch(s)), true}
		}
		return input.value
	}
}

func (b *builder) conditional(n *ast.ConditionalNode) eval {
	b.expect(n.Cond, Expectation{Kind: Bool})
	test, yes, no := b.node(n.Cond), b.node(n.Exp1), b.node(n.Exp2)
	return func(s *Scope) Value {
		if s.holds(test(s)) {
			return yes(s)
		}
		return no(s)
	}
}

func (b *builder) let(n *ast.VariableDeclaratorNode) eval {
	definition, value := b.node(n.Value), new(Value)
	b.variables = append(b.variables, variable{n.Name, value})
	body := b.node(n.Expr)
	b.variables = b.variables[:len(b.variables)-1]
	return func(s *Scope) Value {
		*value = s.decoded(definition(s))
		result := body(s)
		*value = Value{} // it may be large
		return result
	}
}

func (b *builder) sequence(n *ast.SequenceNode) eval {
	parts := b.each(n.Nodes)
	return func(s *Scope) (last Value) {
		for _, part := range parts {
			last = part(s)
		}
		return last
	}
}

func (b *builder) list(n *ast.ArrayNode) eval {
	if values, ok := literals(n); ok {
		items := make([]any, len(values))
		for i, v := range values {
			items[i] = b.work.native(v)
		}
		return constant(box(items))
	}
	parts := b.each(n.Nodes)
	return func(s *Scope) Value {
		if !s.spendEach(int64(len(parts)+1), itemSteps) {
			return Value{}
		}
		items := make([]any, len(parts))
		for i, part := range parts {
			items[i] = s.native(part(s))
		}
		return box(items)
	}
}

// literals returns the items of a list, if all of them are literals.
func literals(n *ast.ArrayNode) ([]Value, bool) {
	values := make([]Value, len(n.Nodes))
	for i, node := range n.Nodes {
		v, ok := literal(node)
		if !ok {
			return nil, false
		}
		values[i] = v
	}
	return values, true
}

func (b *builder) object(n *ast.MapNode) eval {
	var keys, values []eval
	for _, node := range n.Pairs {
		pair := node.(*ast.PairNode)
		keys = append(keys, b.node(pair.Key))
		values = append(values, b.node(pair.Value))
	}
	return func(s *Scope) Value {
		if !s.spendEach(int64(len(keys)+2), entrySteps) {
			return Value{}
		}
		object := make(map[string]any, len(keys))
		for i := range keys {
			key := keys[i](s).asText()
			if key.kind != Nil && key.kind != Text {
				return s.failf("an object's key must be text, and got %s", key.describe())
			}
			if key.kind == Nil || !s.spendBytes(len(key.text())) {
				return Value{}
			}
			object[key.text()] = s.native(values[i](s))
		}
		return box(object)
	}
}
