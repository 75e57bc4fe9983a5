package expr

import (
	"fmt"
	"math"
	"math/big"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/vm/runtime"
)

func (b *builder) unary(n *ast.UnaryNode) eval {
	inner := b.node(n.Node)
	switch n.Operator {
	case "!", "not":
		b.expect(n.Node, Expectation{Kind: Bool})
		return func(s *Scope) Value { return ofBool(!s.holds(inner(s))) }
	case "-":
		times := arithmetics["*"]
		return func(s *Scope) Value { return times.apply(s, OfInt(-1), inner(s)) }
	}
	return inner
}

func (b *builder) binary(n *ast.BinaryNode) eval {
	b.expectOperands(n)
	switch n.Operator {
	case "in":
		return b.in(n)
	case "matches":
		return b.matches(n)
	}
	left, right := b.node(n.Left), b.node(n.Right)
	if op, ok := arithmetics[n.Operator]; ok {
		return func(s *Scope) Value { return op.apply(s, left(s), right(s)) }
	}
	if holdsIf, ok := comparisons[n.Operator]; ok {
		return comparison(n.Operator, holdsIf, left, right)
	}
	if test, ok := textTests[n.Operator]; ok {
		return textTest(n.Operator, test, left, right)
	}
	switch n.Operator {
	case "&&", "and":
		return func(s *Scope) Value { return ofBool(s.holds(left(s)) && s.holds(right(s))) }
	case "||", "or":
		return func(s *Scope) Value { return ofBool(s.holds(left(s)) || s.holds(right(s))) }
	case "==":
		return func(s *Scope) Value { return ofBool(s.equal(left(s), right(s))) }
	case "!=":
		return func(s *Scope) Value { return ofBool(!s.equal(left(s), right(s))) }
	case "..":
		return func(s *Scope) Value { return s.rangeOf(left(s), right(s)) }
	case "??":
		return func(s *Scope) Value {
			if v := left(s); v.kind != Nil {
				return v
			}
			return right(s)
		}
	}
	return b.fail(fmt.Errorf("there is no operator %s", n.Operator))
}

func (s *Scope) mismatch(a Value, operator string, b Value) Value {
	return s.failf("%s %s %s cannot be worked out", a.describe(), operator, b.describe())
}

// arithmetic is an operator, with what it does to each type. What is nil does not apply.
type arithmetic struct {
	name string
	// ints returns false if the result is past int64.
	ints   func(a, b int64) (int64, bool)
	huge   func(result, a, b *big.Int) *big.Int
	floats func(a, b float64) float64
	// times is expr-lang's own operator, which panics at types that do not suit it.
	times func(a, b any) any
}

var arithmetics = map[string]*arithmetic{
	"+":  {"+", addInts, (*big.Int).Add, func(a, b float64) float64 { return a + b }, runtime.Add},
	"-":  {"-", subtractInts, (*big.Int).Sub, func(a, b float64) float64 { return a - b }, runtime.Subtract},
	"*":  {"*", multiplyInts, (*big.Int).Mul, func(a, b float64) float64 { return a * b }, runtime.Multiply},
	"%":  {name: "%", ints: func(a, b int64) (int64, bool) { return a % b, true }, huge: (*big.Int).Rem},
	"/":  {name: "/", floats: func(a, b float64) float64 { return a / b }},
	"**": {name: "**", floats: math.Pow},
	"^":  {name: "^", floats: math.Pow},
}

func addInts(a, b int64) (int64, bool) {
	sum := a + b
	return sum, (sum > a) == (b > 0)
}

func subtractInts(a, b int64) (int64, bool) {
	difference := a - b
	return difference, (difference < a) == (b > 0)
}

func multiplyInts(a, b int64) (int64, bool) {
	product := a * b
	if a == int64(int32(a)) && b == int64(int32(b)) || a == 0 {
		return product, true
	}
	return product, product/a == b && (a != -1 || b != math.MinInt64)
}

// apply gives nil if a side is nil, or for a division by zero.
func (op *arithmetic) apply(s *Scope, a, b Value) Value {
	switch {
	case a.kind == Nil || b.kind == Nil:
		return Value{}
	case op.floats == nil && b == OfInt(0):
		return Value{}
	case a.kind == Int && b.kind == Int && op.ints != nil:
		if n, fits := op.ints(a.n, b.n); fits {
			return OfInt(n)
		}
	case a.isNumber() && b.isNumber() && op.floats != nil:
		return OfFloat(op.floats(a.float(), b.float()))
	}
	return op.applyRare(s, a, b)
}

func (op *arithmetic) applyRare(s *Scope, a, b Value) Value {
	if a.kind == decimal || b.kind == decimal {
		if v, ok := op.applyDecimal(s, a, b); ok {
			return v
		}
	}
	if x, y := a.plain(), b.plain(); x != a || y != b {
		return op.apply(s, x, y)
	}
	if op.name == "+" && (a.kind == Text || b.kind == Text) {
		return s.concat(a, b)
	}
	if !s.spend(callSteps) {
		return Value{}
	}
	if a.IsHuge() || b.IsHuge() || a.kind == Int && b.kind == Int {
		x, y := a.bigInt(), b.bigInt()
		if x != nil && y != nil && op.huge != nil {
			return OfJSON(op.huge(x, x, y).Append(nil, 10))
		}
		return op.apply(s, a.rounded(), b.rounded())
	}
	if op.floats == nil && a.isNumber() && b.isNumber() {
		// 4.0 is 4, as it is once it has been through the lake.
		if a.isWhole() && b.isWhole() {
			return op.apply(s, OfInt(a.truncated()), OfInt(b.truncated()))
		}
		return s.failf("%s takes only whole numbers, which int() makes", op.name)
	}
	if op.times != nil {
		result, ok := attempt(func() (any, error) { return op.times(s.native(a), s.native(b)), nil })
		if ok {
			return ofNative(result)
		}
	}
	return s.mismatch(a, op.name, b)
}

// bigInt returns an integer of any size, or nil if v is none.
func (v Value) bigInt() *big.Int {
	if v.kind == Int {
		return big.NewInt(v.n)
	}
	if !v.IsHuge() {
		return nil
	}
	n, _ := new(big.Int).SetString(v.text(), 10)
	return n
}

// rounded returns a huge integer as the nearest float, and any other value as it is.
func (v Value) rounded() Value {
	if !v.IsHuge() {
		return v
	}
	f, _ := v.bigInt().Float64()
	return OfFloat(f)
}

// bounds returns the ends of first..last. It returns false if one is missing or no number.
func (s *Scope) bounds(first, last Value) (from, to int64, ok bool) {
	if first.kind == Nil || last.kind == Nil {
		return 0, 0, false
	}
	first, last = first.plain(), last.plain()
	if !first.isNumber() || !last.isNumber() {
		s.mismatch(first, "..", last)
		return 0, 0, false
	}
	return first.truncated(), last.truncated(), true
}

// truncated returns a number without its fraction.
func (v Value) truncated() int64 {
	if v.kind == Float {
		return int64(max(min(v.float(), 1<<62), -1<<62))
	}
	return v.n
}

func (s *Scope) rangeOf(first, last Value) Value {
	from, to, ok := s.bounds(first, last)
	if !ok {
		return Value{}
	}
	count := int64(0)
	if from <= to {
		count = int64(min(uint64(to-from), maxSteps)) + 1
	}
	if !s.spendEach(count+1, itemSteps) {
		return Value{}
	}
	items := make([]any, count)
	for i := range items {
		items[i] = s.native(OfInt(from + int64(i)))
	}
	return box(items)
}
