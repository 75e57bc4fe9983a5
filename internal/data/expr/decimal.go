package expr

import (
	"bytes"
	"math"
	"math/big"
	"slices"
	"strconv"
)

// maxDecimal is the length of the longest decimal that is exact. A longer one is a double.
const maxDecimal = 1000

// ofDecimalJSON is OfJSON for a field whose fraction is kept as it is written.
func ofDecimalJSON(raw []byte) Value {
	isNumber := len(raw) > 0 && (raw[0] == '-' || raw[0]-'0' < 10)
	if !isNumber || len(raw) > maxDecimal || bytes.ContainsAny(raw, "eE") {
		return OfJSON(raw)
	}
	return ofBytes(decimal, raw)
}

// fractionDigits spells a number that an expression has with a point.
func fractionDigits(f float64) []byte {
	digits := strconv.AppendFloat(nil, f, 'f', -1, 64)
	if f == math.Trunc(f) {
		return append(digits, ".0"...)
	}
	return digits
}

// exact returns an integer or a decimal as a fraction, with its digits after the point. For any other value it returns nil.
func (s *Scope) exact(v Value) (x *big.Rat, scale int) {
	if v.kind == Int {
		return new(big.Rat).SetInt64(v.n), 0
	}
	digits := v.Bytes()
	if v.kind != decimal && !v.IsHuge() || !s.spend(callSteps+int64(len(digits))*itemSteps) {
		return nil, 0
	}
	_, fraction, _ := bytes.Cut(digits, []byte("."))
	x, _ = new(big.Rat).SetString(string(digits))
	return x, len(fraction)
}

func ofDecimal(x *big.Rat, scale int) Value {
	return ofDecimalJSON([]byte(x.FloatString(scale)))
}

// applyDecimal works an operator out exactly, with the scale that SQL gives. It returns false to leave that to doubles.
func (op *arithmetic) applyDecimal(s *Scope, a, b Value) (Value, bool) {
	if a.kind == Float || b.kind == Float {
		return Value{}, false
	}
	x, xScale := s.exact(a)
	y, yScale := s.exact(b)
	if x == nil || y == nil {
		return Value{}, false
	}
	switch op.name {
	case "+":
		return ofDecimal(x.Add(x, y), max(xScale, yScale)), true
	case "-":
		return ofDecimal(x.Sub(x, y), max(xScale, yScale)), true
	case "*":
		return ofDecimal(x.Mul(x, y), xScale+yScale), true
	case "/":
		if y.Sign() == 0 {
			return Value{}, true
		}
		scale, ends := x.Quo(x, y).FloatPrec()
		if ends {
			return ofDecimal(x, scale), true
		}
		nearest, _ := x.Float64()
		return OfFloat(nearest), true
	}
	return Value{}, false
}

// orderDecimal orders two numbers of which one is a decimal. It returns false if the other is no number.
func (s *Scope) orderDecimal(a, b Value) (int, bool) {
	// Rounding keeps an order, so only numbers that are the same as doubles need all of their digits.
	order, ok := s.order(a.plain(), b.plain())
	if !ok || order != 0 {
		return order, ok
	}
	x, _ := s.exact(a)
	y, _ := s.exact(b)
	if x == nil || y == nil {
		return 0, true // one is a double
	}
	return x.Cmp(y), true
}

// decimalFunctions take over from expr-lang's, which work on doubles, if an argument is a decimal.
var decimalFunctions = map[string]func(s *Scope, args []Value) Value{
	"string": func(_ *Scope, args []Value) Value { return ofBytes(Text, args[0].Bytes()) },
	"abs": func(_ *Scope, args []Value) Value {
		return ofBytes(decimal, bytes.TrimPrefix(args[0].Bytes(), []byte("-")))
	},
	"floor": rounding(floor),
	"ceil":  rounding(func(x *big.Rat) *big.Rat { return x.Neg(floor(x.Neg(x))) }),
	"round": rounding(func(x *big.Rat) *big.Rat {
		whole, _ := x.SetString(x.FloatString(0)) // a half goes away from zero
		return whole
	}),
	"min": extremeOf(-1),
	"max": extremeOf(1),
}

func floor(x *big.Rat) *big.Rat { return x.SetInt(new(big.Int).Div(x.Num(), x.Denom())) }

func rounding(toWhole func(*big.Rat) *big.Rat) func(*Scope, []Value) Value {
	return func(s *Scope, args []Value) Value {
		x, _ := s.exact(args[0])
		if x == nil {
			return Value{}
		}
		return ofDecimal(toWhole(x), 0)
	}
}

func extremeOf(sign int) func(*Scope, []Value) Value {
	return func(s *Scope, args []Value) Value {
		return slices.MaxFunc(args, func(a, b Value) int {
			order, _ := s.order(a, b) // numbers always have one
			return sign * order
		})
	}
}

// decimalCall compiles a call that is exact if its arguments are numbers and one is a decimal. general compiles it for any others.
func decimalCall(exact func(*Scope, []Value) Value, arguments []eval, general func([]eval) eval) eval {
	values, known := make([]Value, len(arguments)), make([]eval, len(arguments))
	for i := range known {
		known[i] = func(*Scope) Value { return values[i] }
	}
	call := general(known)
	return func(s *Scope) Value {
		defer clear(values) // they may be large
		numbers, decimals := true, false
		for i, argument := range arguments {
			values[i] = argument(s)
			numbers = numbers && values[i].plain().isNumber()
			decimals = decimals || values[i].kind == decimal
		}
		if numbers && decimals {
			return exact(s, values)
		}
		return call(s)
	}
}
