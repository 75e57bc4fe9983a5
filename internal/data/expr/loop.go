package expr

import (
	"fmt"
	"iter"
	"slices"

	"github.com/expr-lang/expr/ast"
)

// loopState is what #, #index and #acc stand for.
type loopState struct{ item, index, acc Value }

// loop is a call of a function that works out a body for each item of a list.
type loop struct {
	loopState
	name string
	body eval
	// turnSteps is the price of one turn: a step for each node of the body.
	turnSteps int64
	// third is the order of sortBy or the start of reduce, or nil.
	third eval
}

// loops are the functions that take a body.
var loops = map[string]func(l *loop, s *Scope, items []any) Value{
	"all":  func(l *loop, s *Scope, items []any) Value { return ofBool(l.search(s, slices.All(items), false) < 0) },
	"any":  func(l *loop, s *Scope, items []any) Value { return ofBool(l.search(s, slices.All(items), true) >= 0) },
	"none": func(l *loop, s *Scope, items []any) Value { return ofBool(l.search(s, slices.All(items), true) < 0) },
	"one":  func(l *loop, s *Scope, items []any) Value { return ofBool(l.count(s, items).n == 1) },
	"find": func(l *loop, s *Scope, items []any) Value { return itemAt(items, l.search(s, slices.All(items), true)) },
	"findLast": func(l *loop, s *Scope, items []any) Value {
		return itemAt(items, l.search(s, slices.Backward(items), true))
	},
	"findIndex": func(l *loop, s *Scope, items []any) Value { return indexOrNil(l.search(s, slices.All(items), true)) },
	"findLastIndex": func(l *loop, s *Scope, items []any) Value {
		return indexOrNil(l.search(s, slices.Backward(items), true))
	},
	"count":   (*loop).count,
	"filter":  (*loop).filter,
	"map":     (*loop).mapped,
	"sum":     (*loop).sum,
	"reduce":  (*loop).reduce,
	"groupBy": (*loop).groupBy,
	"sortBy":  (*loop).sortBy,
}

// loop gives nil for a missing list.
func (b *builder) loop(n *ast.BuiltinNode) eval {
	list, run := b.node(n.Arguments[0]), loops[n.Name]
	l := &loop{name: n.Name}
	if len(n.Arguments) > 2 {
		l.third = b.node(n.Arguments[2])
	}
	var body ast.Node = &ast.PointerNode{}
	if len(n.Arguments) > 1 {
		body = n.Arguments[1].(*ast.PredicateNode).Node
	}
	before := b.nodes
	b.loops = append(b.loops, &l.loopState)
	l.body = b.node(body)
	b.loops = b.loops[:len(b.loops)-1]
	l.turnSteps = b.nodes - before
	return func(s *Scope) Value {
		v := list(s)
		if v.kind == Nil || !s.spend(callSteps) {
			return Value{}
		}
		items, ok := s.items(v)
		if !ok {
			return s.failf("%s needs a list, and got %s", l.name, v.describe())
		}
		result := run(l, s, items)
		l.loopState = loopState{} // it may be large
		return result
	}
}

func (b *builder) pointer(n *ast.PointerNode) eval {
	if len(b.loops) == 0 {
		return b.fail(fmt.Errorf("#%s is outside any loop", n.Name))
	}
	l := b.loops[len(b.loops)-1]
	switch n.Name {
	case "index":
		return func(*Scope) Value { return l.index }
	case "acc":
		return func(*Scope) Value { return l.acc }
	}
	return func(*Scope) Value { return l.item }
}

// turn works out the body for one item. It returns false if the loop must end.
func (l *loop) turn(s *Scope, index int, item any) (Value, bool) {
	if !s.spend(l.turnSteps) {
		return Value{}, false
	}
	l.item, l.index = ofNative(item), OfInt(int64(index))
	return l.body(s), s.Err == nil
}

// search returns the index of the first item for which the body is as wanted, or -1.
func (l *loop) search(s *Scope, items iter.Seq2[int, any], want bool) int {
	for i, item := range items {
		v, ok := l.turn(s, i, item)
		if !ok {
			break
		}
		if s.holds(v) == want {
			return i
		}
	}
	return -1
}

func itemAt(items []any, index int) Value {
	if index < 0 {
		return Value{}
	}
	return ofNative(items[index])
}

func indexOrNil(index int) Value {
	if index < 0 {
		return Value{}
	}
	return OfInt(int64(index))
}

// results yields each item with what the body gives for it, until there is a failure.
func (l *loop) results(s *Scope, items []any) iter.Seq2[any, Value] {
	return func(yield func(any, Value) bool) {
		for i, item := range items {
			v, ok := l.turn(s, i, item)
			if !ok || !yield(item, v) {
				return
			}
		}
	}
}

func (l *loop) count(s *Scope, items []any) Value {
	var count int64
	for _, v := range l.results(s, items) {
		if s.holds(v) {
			count++
		}
	}
	return OfInt(count)
}

func (l *loop) filter(s *Scope, items []any) Value {
	kept := []any{}
	for item, v := range l.results(s, items) {
		if s.holds(v) && s.spend(itemSteps) {
			kept = append(kept, item)
		}
	}
	return box(kept)
}

func (l *loop) mapped(s *Scope, items []any) Value {
	if !s.spendEach(int64(len(items)), itemSteps) {
		return Value{}
	}
	results := make([]any, 0, len(items))
	for _, v := range l.results(s, items) {
		results = append(results, s.native(v))
	}
	return box(results)
}

func (l *loop) sum(s *Scope, items []any) Value {
	total, plus := OfInt(0), arithmetics["+"]
	for _, v := range l.results(s, items) {
		total = plus.apply(s, total, v)
	}
	return total
}

func (l *loop) reduce(s *Scope, items []any) Value {
	first := 0
	switch {
	case l.third != nil:
		l.acc = s.decoded(l.third(s))
	case len(items) == 0:
		return s.failf("reduce of an empty list needs a value to start from")
	default:
		l.acc, first = ofNative(items[0]), 1
	}
	for i := first; i < len(items) && s.Err == nil; i++ {
		l.acc, _ = l.turn(s, i, items[i])
	}
	return l.acc
}

func (l *loop) groupBy(s *Scope, items []any) Value {
	groups := map[any][]any{}
	for item, v := range l.results(s, items) {
		if kind := v.describe(); kind == aList || kind == anObject {
			return s.failf("groupBy cannot group by %s", kind)
		}
		if s.spend(entrySteps + v.size()) {
			key := s.native(v)
			groups[key] = append(groups[key], item)
		}
	}
	return box(groups)
}

// sortBy gives nil if the key of an item is missing.
func (l *loop) sortBy(s *Scope, items []any) Value {
	direction := 1
	if l.third != nil {
		switch order := l.third(s); {
		case order.kind == Nil:
			return Value{}
		case s.equal(order, ofText("desc")):
			direction = -1
		case !s.equal(order, ofText("asc")):
			return s.failf(`the order of %s is "asc" or "desc"`, l.name)
		}
	}
	if !s.spendEach(int64(len(items)), 2*itemSteps) {
		return Value{}
	}
	type keyed struct {
		key  Value
		item any
	}
	all := make([]keyed, 0, len(items))
	for item, key := range l.results(s, items) {
		if key.kind == Nil {
			return Value{}
		}
		all = append(all, keyed{key, item})
	}
	slices.SortFunc(all, func(a, b keyed) int {
		if !s.spend(2) {
			return 0
		}
		order, ok := s.order(a.key, b.key)
		if !ok {
			s.mismatch(a.key, "<", b.key)
		}
		return order * direction
	})
	sorted := make([]any, len(all))
	for i, k := range all {
		sorted[i] = k.item
	}
	return box(sorted)
}
