package flow

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

const (
	maxExpression = 16 << 10
	// wholeRecord is the name by which an expression reaches a field that is no identifier.
	wholeRecord = "$env"
)

// Function is one that expressions may call, with one name in quotes. It is given that name
// as the expression is compiled, and returns what is called for each record.
type Function func(name string) (call func(fleet.Record) any, err error)

// eval works out an expression. A failure is left in the scope.
type eval func(*scope) value

// scope is what expressions see.
type scope struct {
	record *fleet.Record
	// data is the record's own fields or the merged latest, and fields has those of them that are used.
	data    []byte
	fields  [][]byte
	state   []value
	windows []window
	group   *group
	at      int64
	err     error
}

func (s *scope) fail(err error) value {
	if s.err == nil {
		s.err = err
	}
	return value{}
}

// holds takes nothing as false.
func (s *scope) holds(v value) bool {
	if v.is > boolean {
		s.fail(fmt.Errorf("it needs true or false, and got %s", v.is))
		return false
	}
	return v.n != 0
}

// compiler makes closures of the expressions of one URI pattern. The common
// operators need no allocation. The rest of the language goes to expr's own machine.
type compiler struct {
	functions map[string]Function
	// fields are those that the expressions use. whole is set if one may use any.
	fields []string
	whole  bool
	// own finds state.NAME and the like. It returns nil for a path that is a field's.
	own func(path []string) (eval, error)
}

// read puts a checked record's fields within reach.
func (c *compiler) read(s *scope, data []byte) {
	s.data, s.fields = data, slices.Grow(s.fields[:0], len(c.fields))[:len(c.fields)]
	clear(s.fields)
	escapes := bytes.IndexByte(data, '\\') >= 0
	for key, raw := range format.Fields(data) {
		name := key[1 : len(key)-1]
		if escapes {
			name = format.Unquote(key)
		}
		for i, field := range c.fields {
			if len(field) == len(name) && field[0] == name[0] && field == string(name) {
				s.fields[i] = raw
				break
			}
		}
	}
}

func (c *compiler) compile(source string) (eval, error) {
	if len(source) > maxExpression {
		return nil, fleet.Invalid("the expression is longer than the limit of 16 KiB").WithHint("shorten it")
	}
	tree, err := parser.Parse(source)
	var e eval
	if err == nil {
		e, err = c.node(tree.Node)
	}
	if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		return nil, problem
	} else if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return nil, fleet.Invalid("the expression is not valid: %s", fleet.PrintableLine(fleet.Clip(cause, 300))).WithHint(`write it like speed > 80 && kind == "bus"`)
	}
	return e, nil
}

func constant(v value) eval { return func(*scope) value { return v } }

func (c *compiler) node(node ast.Node) (eval, error) {
	if e, err := c.reference(node); e != nil || err != nil {
		return e, err
	}
	switch n := node.(type) {
	case *ast.NilNode:
		return constant(value{}), nil
	case *ast.BoolNode:
		return constant(ofBool(n.Value)), nil
	case *ast.IntegerNode:
		return constant(ofAny(n.Value)), nil
	case *ast.FloatNode:
		return constant(ofFloat(n.Value)), nil
	case *ast.StringNode:
		return constant(ofAny(n.Value)), nil
	case *ast.IdentifierNode:
		if n.Value != wholeRecord {
			return c.field(n.Value), nil
		}
	case *ast.UnaryNode:
		inner, err := c.node(n.Node)
		switch n.Operator {
		case "!", "not":
			return func(s *scope) value { return ofBool(!s.holds(inner(s))) }, err
		case "-":
			return operator("*")(constant(ofAny(-1)), inner), err
		}
	case *ast.BinaryNode:
		if join := operator(n.Operator); join != nil {
			left, leftErr := c.node(n.Left)
			right, rightErr := c.node(n.Right)
			return join(left, right), errors.Join(leftErr, rightErr)
		}
	case *ast.ConditionalNode:
		test, testErr := c.node(n.Cond)
		yes, yesErr := c.node(n.Exp1)
		no, noErr := c.node(n.Exp2)
		return func(s *scope) value {
			if s.holds(test(s)) {
				return yes(s)
			}
			return no(s)
		}, errors.Join(testErr, yesErr, noErr)
	case *ast.CallNode:
		if call, err := c.call(n); call != nil || err != nil {
			return func(s *scope) value { return ofAny(call(s)) }, err
		}
	}
	return c.general(node)
}

// pathOf returns the names in a.b.c, or nil.
func pathOf(node ast.Node) []string {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		return []string{n.Value}
	case *ast.ChainNode:
		return pathOf(n.Node)
	case *ast.MemberNode:
		if name, ok := n.Property.(*ast.StringNode); ok && !n.Method {
			if path := pathOf(n.Node); path != nil {
				return append(path, name.Value)
			}
		}
	}
	return nil
}

// reference returns nil unless node is something of the entity's own.
func (c *compiler) reference(node ast.Node) (eval, error) {
	if path := pathOf(node); path != nil && c.own != nil {
		return c.own(path)
	}
	return nil, nil
}

func (c *compiler) field(name string) eval {
	switch name {
	case fleet.FieldBot:
		return func(s *scope) value { return ofBytes(text, []byte(s.record.Bot)) }
	case fleet.FieldTime:
		return func(s *scope) value { return value{is: moment, n: s.record.Time.UnixMicro()} }
	case fleet.FieldSeq:
		return func(s *scope) value { return value{is: integer, n: int64(s.record.Seq)} }
	}
	i := slices.Index(c.fields, name)
	if i < 0 {
		i, c.fields = len(c.fields), append(c.fields, name)
	}
	return func(s *scope) value { return ofJSON(s.fields[i]) }
}

// call returns nil unless n calls a function by a name, which must then be one of ours.
func (c *compiler) call(n *ast.CallNode) (func(*scope) any, error) {
	callee, named := n.Callee.(*ast.IdentifierNode)
	if !named {
		return nil, nil
	}
	function := c.functions[callee.Value]
	if function == nil {
		return nil, fleet.Invalid("there is no function %s here", fleet.Clip(callee.Value, 80)).
			WithHint("expr-lang's own functions work everywhere, and score, predict and knowledge in rules")
	}
	if len(n.Arguments) == 1 {
		if name, ok := n.Arguments[0].(*ast.StringNode); ok {
			call, err := function(name.Value)
			return func(s *scope) any {
				return call(fleet.Record{Bot: s.record.Bot, Time: s.record.Time, Seq: s.record.Seq, Data: s.data})
			}, err
		}
	}
	return nil, fleet.Invalid("%s takes one name, in quotes", callee.Value).WithHint("as in %s('pulse')", callee.Value)
}
