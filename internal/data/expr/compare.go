package expr

import (
	"bytes"
	"cmp"
	"reflect"
	"time"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/vm/runtime"
)

// comparisons say whether each holds if the left side is less, the same or more.
var comparisons = map[string][3]bool{
	"<":  {true, false, false},
	"<=": {true, true, false},
	">":  {false, false, true},
	">=": {false, true, true},
}

// comparison is false if a side is nil.
func comparison(name string, holdsIf [3]bool, left, right eval) eval {
	return func(s *Scope) Value {
		a, b := left(s), right(s)
		switch {
		case a.kind == Int && b.kind == Int:
			return ofBool(holdsIf[cmp.Compare(a.n, b.n)+1])
		case a.kind == Nil || b.kind == Nil:
			return ofBool(false)
		}
		order, ok := s.order(a, b)
		if !ok {
			return s.mismatch(a, name, b)
		}
		return ofBool(holdsIf[order+1])
	}
}

// order returns -1, 0 or 1 as a is less than b, the same or more. It returns false if they have no order.
func (s *Scope) order(a, b Value) (int, bool) {
	switch {
	case a.kind == Int && b.kind == Int:
		return cmp.Compare(a.n, b.n), true
	case a.isNumber() && b.isNumber():
		return cmp.Compare(a.float(), b.float()), true
	case a.kind == Text && b.kind == Text:
		if !s.spend(min(a.n, b.n) / bytesPerStep) {
			return 0, false
		}
		return bytes.Compare(a.Bytes(), b.Bytes()), true
	case !s.spend(callSteps):
		return 0, false
	case a.kind == decimal || b.kind == decimal:
		return s.orderDecimal(a, b)
	}
	if x, y := a.plain(), b.plain(); x != a || y != b {
		return s.order(x, y)
	}
	if a.IsHuge() || b.IsHuge() {
		if x, y := a.bigInt(), b.bigInt(); x != nil && y != nil {
			return x.Cmp(y), true
		}
		return s.order(a.rounded(), b.rounded())
	}
	return s.orderInTime(a, b)
}

// orderInTime orders two durations, two times, or a time and text. Text that is no time has no order beside one.
func (s *Scope) orderInTime(a, b Value) (int, bool) {
	x, aIsTime := timeOrText(a).time()
	y, bIsTime := timeOrText(b).time()
	if aIsTime && bIsTime {
		return x.Compare(y), true
	}
	if a.kind == JSON || b.kind == JSON {
		return 0, false
	}
	c, aIsDuration := s.native(a).(time.Duration)
	d, bIsDuration := s.native(b).(time.Duration)
	return cmp.Compare(c, d), aIsDuration && bIsDuration
}

// equal never fails for a type: values of different types are not equal, and nil equals only nil.
func (s *Scope) equal(a, b Value) bool {
	switch {
	case a.kind == b.kind && a.kind < Float:
		return a.n == b.n
	case a.kind == Text && b.kind == Text:
		return a.n == b.n && s.spend(a.n/bytesPerStep) && a.text() == b.text()
	case a.isNumber() && b.isNumber():
		return a.float() == b.float()
	case a.kind == Nil || b.kind == Nil || a.kind <= Text && b.kind <= Text:
		return false
	}
	if order, ok := s.order(a, b); ok {
		return order == 0
	}
	if a.kind < JSON || b.kind < JSON {
		return false
	}
	x, y := s.native(a), s.native(b)
	return s.spendOn(x, 0) && s.spendOn(y, 0) && s.sameContent(x, y)
}

func (b *builder) in(n *ast.BinaryNode) eval {
	left := b.node(n.Left)
	if span, ok := n.Right.(*ast.BinaryNode); ok && span.Operator == ".." {
		return inRange(left, b.node(span.Left), b.node(span.Right))
	}
	right, texts := b.node(n.Right), textSet(n.Right)
	return func(s *Scope) Value {
		v := left(s)
		if texts != nil && v.kind == Text {
			return ofBool(s.spendBytes(len(v.text())) && texts[v.text()])
		}
		return s.in(v, right(s))
	}
}

// textSet returns the text in a list of literals, or nil if node is anything else.
func textSet(node ast.Node) map[string]bool {
	list, ok := node.(*ast.ArrayNode)
	if !ok {
		return nil
	}
	values, ok := literals(list)
	if !ok {
		return nil
	}
	texts := map[string]bool{}
	for _, v := range values {
		if v.kind == Text {
			texts[v.text()] = true
		}
	}
	return texts
}

// inRange works out `x in first..last` without making the range.
func inRange(x, first, last eval) eval {
	return func(s *Scope) Value {
		v := x(s).plain()
		from, to, ok := s.bounds(first(s), last(s))
		return ofBool(ok && v.isWhole() && from <= v.truncated() && v.truncated() <= to)
	}
}

// in reports whether v is an item of a list, or a key of an object.
func (s *Scope) in(v, collection Value) Value {
	if collection.kind == Nil {
		return ofBool(false)
	}
	v, collection = s.decoded(v), s.decoded(collection)
	if items, ok := s.items(collection); ok {
		for _, item := range items {
			if !s.spend(1) {
				break
			}
			if s.equal(v, ofNative(item)) {
				return ofBool(true)
			}
		}
		return ofBool(false)
	}
	if reflect.ValueOf(collection.unbox()).Kind() != reflect.Map {
		return s.mismatch(v, "in", collection)
	}
	if v.kind == Nil || !s.spend(callSteps+v.size()) {
		return ofBool(false)
	}
	found, ok := attempt(func() (any, error) { return runtime.In(s.native(v), collection.unbox()), nil })
	if !ok {
		return s.mismatch(v, "in", collection)
	}
	return ofNative(found)
}

// size returns the steps that it takes to go through a value's Bytes.
func (v Value) size() int64 { return int64(len(v.Bytes()) / bytesPerStep) }
