package flow

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/expr-lang/expr/vm/runtime"

	"github.com/edgectl/edgectl/fleet"
)

// operator returns what joins two sides, or nil if that is left to expr's own machine.
// With a side that is nothing, a comparison of size is false and arithmetic gives nothing.
func operator(name string) func(left, right eval) eval {
	switch name {
	case "&&", "and":
		return func(left, right eval) eval {
			return func(s *scope) value { return ofBool(s.holds(left(s)) && s.holds(right(s))) }
		}
	case "||", "or":
		return func(left, right eval) eval {
			return func(s *scope) value { return ofBool(s.holds(left(s)) || s.holds(right(s))) }
		}
	case "??":
		return func(left, right eval) eval {
			return func(s *scope) value {
				if v := left(s); v.is != null {
					return v
				}
				return right(s)
			}
		}
	case "==", "!=":
		same := name == "=="
		return func(left, right eval) eval {
			return func(s *scope) value { return ofBool(equal(left(s), right(s)) == same) }
		}
	case "<":
		return comparison(name, [3]bool{true, false, false}, runtime.Less)
	case "<=":
		return comparison(name, [3]bool{true, true, false}, runtime.LessOrEqual)
	case ">":
		return comparison(name, [3]bool{false, false, true}, runtime.More)
	case ">=":
		return comparison(name, [3]bool{false, true, true}, runtime.MoreOrEqual)
	case "+":
		return arithmetic(name, add[int64], add[float64], runtime.Add)
	case "-":
		return arithmetic(name, subtract[int64], subtract[float64], runtime.Subtract)
	case "*":
		return arithmetic(name, multiply[int64], multiply[float64], runtime.Multiply)
	case "/":
		return arithmetic(name, nil, func(a, b float64) float64 { return a / b }, runtime.Divide)
	}
	return nil
}

func add[T int64 | float64](a, b T) T      { return a + b }
func subtract[T int64 | float64](a, b T) T { return a - b }
func multiply[T int64 | float64](a, b T) T { return a * b }

func equal(a, b value) bool {
	switch {
	case a.is == other || b.is == other:
		return runtime.Equal(a.any(), b.any())
	case a.is == float || b.is == float:
		return a.isNumber() && b.isNumber() && a.float() == b.float()
	}
	return a.is == b.is && a.n == b.n && bytes.Equal(a.bytes(), b.bytes())
}

// comparison holds as the left side is less, the same or more.
func comparison(name string, holds [3]bool, general func(a, b any) bool) func(left, right eval) eval {
	return func(left, right eval) eval {
		return func(s *scope) value {
			switch a, b := left(s), right(s); {
			case a.is == integer && b.is == integer:
				return ofBool(holds[cmp.Compare(a.n, b.n)+1])
			case a.isNumber() && b.isNumber():
				return ofBool(holds[cmp.Compare(a.float(), b.float())+1])
			case a.is == null || b.is == null:
				return ofBool(false)
			default:
				return try(s, name, a, b, general)
			}
		}
	}
}

func arithmetic[T any](name string, whole func(a, b int64) int64, fraction func(a, b float64) float64, general func(a, b any) T) func(left, right eval) eval {
	return func(left, right eval) eval {
		return func(s *scope) value {
			switch a, b := left(s), right(s); {
			case a.is == integer && b.is == integer && whole != nil:
				return value{is: integer, n: whole(a.n, b.n)}
			case a.isNumber() && b.isNumber():
				return ofFloat(fraction(a.float(), b.float()))
			case a.is == null || b.is == null:
				return value{}
			case len(a.bytes())+len(b.bytes()) > fleet.MaxRecord:
				return s.fail(errWork)
			default:
				return try(s, name, a, b, general)
			}
		}
	}
}

// try uses expr's own operator, which panics at types that do not suit it.
func try[T any](s *scope, name string, a, b value, general func(a, b any) T) (v value) {
	defer func() {
		if recover() != nil {
			v = s.fail(fmt.Errorf("%s %s %s cannot be worked out", a.is, name, b.is))
		}
	}()
	return ofAny(general(a.any(), b.any()))
}
