package flow

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/vm"

	"github.com/edgectl/edgectl/data/format"
)

// MaxTurns is how often the loops of one expression may turn for one record. It may also make
// about a million values, or a few MiB of text, which is expr's own budget.
const MaxTurns = 100_000

const turn = "$turn"

var (
	errWork   = fmt.Errorf("it takes more than the limit of %d turns of its loops, or makes too much data", MaxTurns)
	errUnsuit = errors.New("a value does not suit what the expression does with it")
	// metNil finds the errors of a value inside a field that is missing or null.
	metNil = regexp.MustCompile(`^(cannot fetch \S+ from <nil>|interface conversion: interface \{\} is nil|invalid (argument|operation)[^\n]*<nil>)`)
)

// rewriter turns what is ours in an expression into plain variables, and has each loop count its turns.
type rewriter struct {
	*compiler
	inputs map[string]func(*scope) any
	names  map[string]bool
	err    error
}

func (r *rewriter) Visit(node *ast.Node) {
	var input func(*scope) any
	var err error
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		if _, seen := r.names[n.Value]; !seen {
			r.names[n.Value] = true
		}
	case *ast.VariableDeclaratorNode:
		r.names[n.Name] = false
	case *ast.PredicateNode:
		n.Node = &ast.CallNode{Callee: &ast.IdentifierNode{Value: turn}, Arguments: []ast.Node{n.Node}}
	case *ast.MemberNode:
		var e eval
		if e, err = r.reference(n); e != nil {
			r.names[pathOf(n)[0]] = false
			input = func(s *scope) any { return e(s).any() }
		}
	case *ast.CallNode:
		if input, err = r.call(n); input != nil {
			r.names[n.Callee.String()] = false
		}
	}
	if r.err = errors.Join(r.err, err); input != nil {
		name := fmt.Sprintf("$%d", len(r.inputs))
		r.inputs[name], *node = input, &ast.IdentifierNode{Value: name}
	}
}

// general compiles any part of the language. What cannot be worked out for want of a value is nothing.
func (c *compiler) general(node ast.Node) (eval, error) {
	r := &rewriter{compiler: c, inputs: map[string]func(*scope) any{}, names: map[string]bool{}}
	if ast.Walk(&node, r); r.err != nil {
		return nil, r.err
	}
	var turns int
	options := []expr.Option{expr.Function(turn, func(args ...any) (any, error) {
		if turns++; turns > MaxTurns {
			return nil, errWork
		}
		return args[0], nil
	})}
	for name, isInput := range r.names {
		// Fields are often called type, count or duration, as functions are.
		if _, shadowed := builtin.Index[name]; shadowed && !strings.Contains(node.String(), name+"(") {
			options = append(options, expr.DisableBuiltin(name))
		}
		if isInput && name != wholeRecord {
			e, err := c.node(&ast.IdentifierNode{Value: name})
			if err != nil {
				return nil, err
			}
			r.inputs[name] = func(s *scope) any { return e(s).any() }
		}
	}
	program, err := expr.Compile(node.String(), options...)
	if err != nil {
		return nil, err
	}
	var machine vm.VM
	env, whole := map[string]any{}, r.names[wholeRecord]
	c.whole = c.whole || whole
	return func(s *scope) value {
		if whole && s.data != nil {
			env = format.Value(s.data).(map[string]any)
		}
		wanting := false
		for name, input := range r.inputs {
			env[name] = input(s)
			wanting = wanting || env[name] == nil
		}
		turns = 0
		result, err := machine.Run(program, env)
		switch {
		case err == nil:
			return ofAny(result)
		case turns > MaxTurns || strings.HasPrefix(err.Error(), "memory budget exceeded"):
			return s.fail(errWork)
		case wanting || metNil.MatchString(err.Error()):
			return value{}
		}
		return s.fail(errUnsuit) // expr's own error can quote the record
	}, nil
}
