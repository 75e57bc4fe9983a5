package expr

import (
	"math"
	"slices"
	"strconv"
)

// wideFunctions take over from expr-lang's functions where those work on an int, which has
// 32 bits on some bots. Each returns false to leave its arguments to expr-lang's own.
var wideFunctions = map[string]func(s *Scope, args []any) (any, bool){
	"int":     toInteger,
	"min":     func(s *Scope, args []any) (any, bool) { return s.extreme(args, -1) },
	"max":     func(s *Scope, args []any) (any, bool) { return s.extreme(args, 1) },
	"bitnot":  func(s *Scope, args []any) (any, bool) { return bitXor(s, []any{args[0], -1}) },
	"bitxor":  bitXor,
	"bitand":  onBits(func(a, b int64) int64 { return a & b }),
	"bitor":   onBits(func(a, b int64) int64 { return a | b }),
	"bitnand": onBits(func(a, b int64) int64 { return a &^ b }),
	// A negative count panics, which fails the call.
	"bitshl":  onBits(func(a, b int64) int64 { return a << b }),
	"bitshr":  onBits(func(a, b int64) int64 { return a >> b }),
	"bitushr": onBits(func(a, b int64) int64 { return int64(uint64(a) >> b) }),
}

var bitXor = onBits(func(a, b int64) int64 { return a ^ b })

func onBits(op func(a, b int64) int64) func(*Scope, []any) (any, bool) {
	return func(_ *Scope, args []any) (any, bool) {
		a, b := ofNative(args[0]), ofNative(args[1])
		if a.kind != Int || b.kind != Int {
			return nil, false
		}
		return op(a.n, b.n), true
	}
}

func toInteger(_ *Scope, args []any) (any, bool) {
	switch x := args[0].(type) {
	case int64:
		return x, true
	case float64:
		return int64(x), true
	case string:
		n, err := strconv.ParseInt(x, 10, 64)
		return n, err == nil
	}
	return nil, false
}

// extreme returns the greatest of some numbers or of one list of them, or with a sign of -1 the least.
func (s *Scope) extreme(items []any, sign int) (any, bool) {
	if list, isList := items[0].([]any); isList && len(items) == 1 {
		items = list
	}
	if len(items) == 0 || slices.ContainsFunc(items, func(item any) bool { return !ofNative(item).isNumber() }) {
		return nil, false
	}
	return slices.MaxFunc(items, func(a, b any) int {
		order, _ := s.order(ofNative(a), ofNative(b)) // numbers always have one
		return sign * order
	}), true
}

// position is native for an index or the end of a slice. One that an int cannot hold stays beyond every list.
func (s *Scope) position(v Value) any {
	if v.kind == Int {
		return int(max(min(v.n, math.MaxInt), math.MinInt))
	}
	return s.native(v)
}
