// Package expr owns the one expression language, which docs/expressions.md describes. Collectors,
// search, sinks, jobs, entities, rules and models all use it.
//
// The syntax, the static check and the functions are those of expr-lang. Its virtual machine is not
// used, since it cannot be stopped, does not count its work, and fails as a whole on a missing value.
// Instead each node of the syntax tree becomes a closure.
//
// An error of an evaluation names types, and never quotes a record.
package expr

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"

	"github.com/edgectl/edgectl/fleet"
)

const (
	maxSource = 16 << 10
	// maxNumber keeps sums and their squares finite.
	maxNumber = 1e100
	// maxPath is how many names of a.b.c are taken together. Any further ones are looked up one by one.
	maxPath = 32
	// wholeRecord is the name by which an expression reaches a field that is no identifier.
	wholeRecord = "$env"
)

// Function is one that expressions may call, with one name in quotes. It is given that name
// as the expression is compiled, and returns what is called for each record.
type Function func(name string) (call func(fleet.Record) any, err error)

// Compiler compiles expressions that read the same records. The zero Compiler is ready for use.
// One goroutine at a time uses it and its expressions.
type Compiler struct {
	// Functions are offered beside expr-lang's own.
	Functions map[string]Function
	// Resolve, if set, gives a meaning to a path such as state.NAME. It returns nil for a field's.
	Resolve func(path []string) (func() Value, error)
	// IsDecimal, if set, picks the fields whose numbers are worked with exactly, as SQL's
	// decimals are. So then are the fractions that are written in an expression.
	IsDecimal func(field string) bool
	// Labels, if set, gives _labels.
	Labels func() fleet.Labels
	// HashKey is that of the function hash, which is refused without one.
	HashKey string

	// fields are those that the expressions use. paths has those that are written without $env, and the names inside them.
	fields []string
	paths  [][]string
	// expectations are the types that the expressions take each field to have.
	expectations map[string][]Expectation
	// usesAny is set if an expression may use any field.
	usesAny    bool
	usesLabels bool
}

// Expr is a compiled expression.
type Expr struct {
	eval eval
	// written is set if the expression only names a field, or a field inside one. It returns that field's JSON.
	written func(*Scope) []byte
}

// eval works out one node. It leaves a failure in the scope, and then returns nil.
type eval func(*Scope) Value

// RefusedError says why an expression cannot be compiled.
type RefusedError struct{ Problem *fleet.Problem }

func (e *RefusedError) Error() string { return e.Problem.Error() }
func (e *RefusedError) Unwrap() error { return e.Problem }

// Compile checks an expression. An error is a *RefusedError.
func (c *Compiler) Compile(source string) (*Expr, error) {
	e, err := c.compile(source, false)
	return e, refused(err, source, `write it like "bot + ' is offline'", with plain text in quotes of its own`)
}

// Condition is Compile for an expression that must give true or false.
func (c *Compiler) Condition(source string) (*Expr, error) {
	e, err := c.compile(source, true)
	return e, refused(err, source, `write it like level == "error" && status >= 500`)
}

// Field returns the expression that gives a field, whatever its name.
func (c *Compiler) Field(name string) *Expr { return &Expr{eval: c.field(name)} }

func (c *Compiler) compile(source string, isCondition bool) (*Expr, error) {
	if len(source) > maxSource {
		return nil, fleet.Invalid("the expression is longer than the limit of %d KiB", maxSource>>10).WithHint("shorten it")
	}
	tree, err := parse(source)
	if err != nil {
		return nil, err
	}
	b := &builder{Compiler: c}
	e := &Expr{eval: b.root(tree.Node), written: b.written(tree.Node)}
	if b.err != nil {
		return nil, b.err
	}
	if isCondition {
		b.expect(tree.Node, Expectation{Kind: Bool})
	}
	if err := checkTypes(tree, isCondition); err != nil {
		return nil, err
	}
	// What is over the limit with no record at all would fail on each record, and slowly.
	trial := &Scope{Data: []byte("{}"), isTrial: true}
	c.Load(trial, trial.Data)
	e.Eval(trial)
	if errors.Is(trial.Err, ErrLimit) {
		return nil, fleet.Invalid("the expression takes more than the limit of %s, even on an empty record", limitText).
			WithHint("use smaller ranges, and fewer loops inside loops")
	}
	return e, nil
}

// refused words an error for the user. example is the hint for one of expr-lang's own.
func refused(err error, source, example string) error {
	if err == nil {
		return nil
	}
	if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		return &RefusedError{problem}
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	cause = fleet.PrintableLine(fleet.Clip(cause, 300))
	return &RefusedError{fleet.Invalid("the expression is not valid: %s", cause).WithHint("%s", hintFor(source, example))}
}

// Fields returns the fields that the expressions use, or nil if they may use any.
func (c *Compiler) Fields() []string {
	if c.usesAny {
		return nil
	}
	return append([]string{}, c.fields...)
}

// Uses reports whether the expressions may use a field.
func (c *Compiler) Uses(field string) bool { return c.usesAny || slices.Contains(c.fields, field) }

// run works the expression out with a fresh allowance of work.
func (e *Expr) run(s *Scope) Value {
	s.spent, s.nextCheck = 0, checkEvery
	return e.eval(s)
}

// Eval works the expression out. The value's bytes may be part of the record.
func (e *Expr) Eval(s *Scope) Value {
	v := e.run(s)
	if v.kind < Text {
		return v
	}
	return s.result(v)
}

// Holds reports whether the expression is true. A missing value counts as false.
func (e *Expr) Holds(s *Scope) bool { return s.holds(e.run(s)) && s.Err == nil }

// Number works out a number, with true as 1, false as 0 and a duration in seconds. It returns NaN for a missing value.
func (e *Expr) Number(s *Scope) float64 {
	v := e.run(s)
	if v.kind >= Text {
		v = s.result(v)
	}
	switch x := v.float(); {
	case v.kind == Nil:
	case v.kind == Duration:
		return x / 1e6
	case v.kind > Float:
		s.failf("it needs a number, and got %s", v.describe())
	case math.Abs(x) > maxNumber:
		s.failf("the number is beyond the limit of %g", maxNumber)
	default:
		return x
	}
	return math.NaN()
}

// pathOf returns the names in a.b.c, or nil if node is anything else.
func pathOf(node ast.Node) []string {
	var path []string
	for len(path) < maxPath {
		switch n := node.(type) {
		case *ast.IdentifierNode:
			path = append(path, n.Value)
			slices.Reverse(path)
			return path
		case *ast.ChainNode:
			node = n.Node
		case *ast.MemberNode:
			name, isName := n.Property.(*ast.StringNode)
			if !isName {
				return nil
			}
			path = append(path, name.Value)
			node = n.Node
		default:
			return nil
		}
	}
	return nil
}
