package expr

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/expr-lang/expr/vm/runtime"
)

// wideFunctions take over from expr-lang's functions where those work on an int, which has
// 32 bits on some bots, on a double, which drops digits, or on bytes, of which a letter may take several.
// Each returns false to leave its arguments to expr-lang's own.
var wideFunctions = map[string]func(s *Scope, args []any) (any, bool){
	"int":   toInteger,
	"abs":   absolute,
	"round": keepLongInteger,
	"floor": keepLongInteger,
	"ceil":  keepLongInteger,
	"min":   func(s *Scope, args []any) (any, bool) { return s.extreme(args, -1) },
	"max":   func(s *Scope, args []any) (any, bool) { return s.extreme(args, 1) },
	"uniq":  unique,

	"indexOf":     inLetters(strings.Index),
	"lastIndexOf": inLetters(strings.LastIndex),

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

// inLetters makes a search give the position that a slice takes.
func inLetters(search func(text, part string) int) func(*Scope, []any) (any, bool) {
	return func(_ *Scope, args []any) (any, bool) {
		text, isText := args[0].(string)
		part, isPart := args[1].(string)
		at := search(text, part)
		if at > 0 {
			at = utf8.RuneCountInString(text[:at])
		}
		return at, isText && isPart
	}
}

func absolute(_ *Scope, args []any) (any, bool) {
	v := ofNative(args[0])
	if v.kind == Int && v.n < 0 {
		return uint64(-v.n), true // unsigned, so that the least int64 has one too
	}
	return nil, false
}

// keepLongInteger returns an integer that a double could not hold, which needs no rounding.
func keepLongInteger(_ *Scope, args []any) (any, bool) {
	const exactInDouble = 1 << 53
	v := ofNative(args[0])
	return args[0], v.IsHuge() || v.kind == Int && (v.n > exactInDouble || v.n < -exactInDouble)
}

func toInteger(s *Scope, args []any) (any, bool) {
	switch x := args[0].(type) {
	case int64, uint64:
		return x, true
	case time.Duration:
		return int64(x), true
	case float64:
		// Each kind of processor converts a number that is out of range in its own way.
		if x < math.MinInt64 || x >= math.MaxInt64 {
			s.failf("int got a number that 64 bits cannot hold")
			return nil, true
		}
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

// sameContent compares two Go values at any depth. The caller has paid for going through them.
func (s *Scope) sameContent(x, y any) bool {
	a, b := ofNative(x), ofNative(y)
	if a.kind == Int && b.kind == Int {
		return a.n == b.n
	}
	if a.kind != boxed || b.kind != boxed {
		return runtime.Equal(x, y)
	}
	xItems, xIsList := s.items(a)
	yItems, yIsList := s.items(b)
	if xIsList && yIsList {
		return slices.EqualFunc(xItems, yItems, s.sameContent)
	}
	xFields, xIsObject := x.(map[string]any)
	yFields, yIsObject := y.(map[string]any)
	if xIsObject && yIsObject {
		return maps.EqualFunc(xFields, yFields, s.sameContent)
	}
	return runtime.Equal(x, y)
}

// unique returns the first of each set of equal items in a list.
func unique(s *Scope, args []any) (any, bool) {
	items, isList := s.items(ofNative(args[0]))
	kept := []any{}
	texts := map[string]bool{}
	var others []any
	for _, item := range items {
		if text, isText := item.(string); isText {
			if texts[text] {
				continue
			}
			texts[text] = true
		} else {
			if slices.ContainsFunc(others, func(other any) bool { return s.sameContent(item, other) }) {
				continue
			}
			others = append(others, item)
		}
		kept = append(kept, item)
	}
	return kept, isList
}

// position is native for an index or the end of a slice. One that an int cannot hold stays beyond every list.
func (s *Scope) position(v Value) any {
	if v.kind == Int {
		return int(max(min(v.n, math.MaxInt), math.MinInt))
	}
	return s.native(v)
}
