package expr

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"

	"github.com/edgectl/edgectl/fleet"
)

// attempt calls code of expr-lang's, and reports whether it worked. That code panics
// at a value that does not suit it. Its errors are dropped, since they quote the value.
func attempt(do func() (any, error)) (result any, ok bool) {
	defer func() {
		if recover() != nil {
			result, ok = nil, false
		}
	}()
	result, err := do()
	return result, err == nil
}

// builtin compiles a call of one of expr-lang's functions.
func (b *builder) builtin(n *ast.BuiltinNode) eval {
	if loops[n.Name] != nil {
		return b.loop(n)
	}
	if n.Name == "sort" && len(n.Arguments) > 0 {
		// As a loop, it pays for each comparison, and orders values as < does.
		arguments := slices.Insert(slices.Clone(n.Arguments), 1, ast.Node(&ast.PredicateNode{Node: &ast.PointerNode{}}))
		return b.loop(&ast.BuiltinNode{Name: "sortBy", Arguments: arguments})
	}
	if exact := decimalFunctions[n.Name]; exact != nil && b.IsDecimal != nil {
		return decimalCall(exact, b.each(n.Arguments), func(arguments []eval) eval { return builtinCall(n.Name, arguments) })
	}
	call := builtinCall(n.Name, b.each(n.Arguments))
	if hint := argumentHints[n.Name]; hint != "" && failsOnItsLiterals(n, call) {
		return b.fail(fleet.Invalid("%s can never be worked out", fleet.PrintableLine(fleet.Clip(n.String(), 100))).WithHint("%s", hint))
	}
	return call
}

func builtinCall(name string, arguments []eval) eval {
	function := builtin.Builtins[builtin.Index[name]]
	takesNil := slices.Contains([]string{"string", "type", "toJSON"}, name)
	takesTimes := slices.Contains([]string{"type", "get", "min", "max"}, name)
	wide, price := wideFunctions[name], prices[name]
	if price == nil {
		price = priceOfArguments
	}
	return callOf(name, arguments, takesNil, func(s *Scope, args []any) (any, error) {
		for i, arg := range args {
			if t, ok := arg.(time.Time); ok && !takesTimes {
				args[i] = timeText(t)
			}
		}
		if !price(s, args) {
			return nil, s.Err
		}
		if wide != nil {
			if result, ok := wide(s, args); ok {
				return result, nil
			}
		}
		switch {
		case function.Fast != nil:
			return function.Fast(args[0]), nil
		case function.Safe != nil:
			result, _, err := function.Safe(maxSteps*bytesPerStep, args...)
			return result, err
		}
		return function.Func(args...)
	})
}

// failsOnItsLiterals reports whether a call depends on no record, and fails, as duration("1d") does.
func failsOnItsLiterals(n *ast.BuiltinNode, call eval) bool {
	if _, allLiteral := literals(&ast.ArrayNode{Nodes: n.Arguments}); !allLiteral {
		return false
	}
	trial := &Scope{isTrial: true}
	(&Expr{eval: call}).run(trial)
	return trial.Err != nil
}

// callOf works out the arguments, and gives them to do. A call gives nil if an
// argument is missing, unless it takes nil, and also if it fails on a list with nil in it.
func callOf(name string, arguments []eval, takesNil bool, do func(*Scope, []any) (any, error)) eval {
	args := make([]any, len(arguments))
	return func(s *Scope) Value {
		defer clear(args) // they may be large
		for i, argument := range arguments {
			args[i] = s.native(argument(s))
		}
		if !takesNil && slices.Contains(args, nil) || !s.spend(callSteps) {
			return Value{}
		}
		result, ok := attempt(func() (any, error) { return do(s, args) })
		if ok {
			return ofNative(result)
		}
		var kinds []string
		for _, arg := range args {
			if items, isList := arg.([]any); isList && s.spend(int64(len(items))) && slices.Contains(items, nil) {
				return Value{}
			}
			kinds = append(kinds, ofNative(arg).describe())
		}
		return s.failf("a value does not suit %s, which got %s", name, fleet.Clip(strings.Join(kinds, ", "), 100))
	}
}

// call compiles a call of a method, or of one of the compiler's Functions.
func (b *builder) call(n *ast.CallNode) eval {
	if callee, ok := n.Callee.(*ast.MemberNode); ok {
		return b.method(callee, n.Arguments)
	}
	name := n.Callee.String()
	if own := b.ownCall(name, n.Arguments); own != nil {
		return own
	}
	function := b.Functions[name]
	if function == nil {
		known := slices.Concat(builtin.Names, ownFunctions, slices.Sorted(maps.Keys(b.Functions)))
		return b.fail(unknownFunction(name, known))
	}
	var argument Value
	if len(n.Arguments) == 1 {
		argument, _ = literal(n.Arguments[0])
	}
	if argument.kind != Text {
		return b.fail(fleet.Invalid("%s takes one name, in quotes", name).WithHint("as in %s('pulse')", name))
	}
	call, err := function(argument.text())
	if err != nil {
		return b.fail(err)
	}
	return b.input(func(s *Scope) Value {
		if s.isTrial {
			return Value{}
		}
		record := fleet.Record{}
		if s.Record != nil {
			record = *s.Record
		}
		record.Data = s.Data
		return ofNative(call(record))
	})
}

func unknownFunction(name string, known []string) error {
	problem := fleet.Invalid("there is no function %s here", fleet.Clip(name, 80))
	if slices.Contains([]string{"score", "predict", "knowledge"}, name) {
		return problem.WithHint("only a rule can call it")
	}
	if near := nearestFunction(name, known); near != "" {
		return problem.WithHint("did you mean %s?", near)
	}
	return problem.WithHint("docs/expressions.md lists the functions")
}

// nearestFunction finds a slip of the keys, or else the longest name inside a longer one, as lower is in toLowerCase.
func nearestFunction(name string, known []string) (near string) {
	if near := fleet.Nearest(name, known); near != "" {
		return near
	}
	for _, candidate := range known {
		if len(candidate) > len(near) && strings.Contains(strings.ToLower(name), strings.ToLower(candidate)) {
			near = candidate
		}
	}
	return near
}

// methodNames returns those of the only values that have methods.
func methodNames() (names []string) {
	for _, t := range []reflect.Type{reflect.TypeFor[time.Time](), reflect.TypeFor[time.Duration]()} {
		for method := range t.Methods() {
			names = append(names, method.Name)
		}
	}
	return names
}

func (b *builder) method(callee *ast.MemberNode, arguments []ast.Node) eval {
	property, _ := literal(callee.Property)
	name := property.text()
	if known := methodNames(); !slices.Contains(known, name) {
		problem := fleet.Invalid("there is no method %s", fleet.Clip(name, 80)).WithHint("%s", hintFor(name+"(", "only times and durations have methods"))
		if near := fleet.Nearest(name, known); near != "" {
			return b.fail(problem.WithHint("did you mean %s?", near))
		}
		if near := nearestFunction(name, builtin.Names); near != "" {
			return b.fail(problem.WithHint("did you mean the function %s?", near))
		}
		return b.fail(problem)
	}
	receiverFirst := b.each(append([]ast.Node{callee.Node}, arguments...))
	return callOf(name, receiverFirst, false, func(s *Scope, args []any) (any, error) {
		if !s.spend(8*callSteps) || !priceOfParsing(s, args) {
			return nil, s.Err
		}
		in := make([]reflect.Value, len(args)-1)
		for i, arg := range args[1:] {
			in[i] = reflect.ValueOf(arg)
		}
		return reflect.ValueOf(args[0]).MethodByName(name).Call(in)[0].Interface(), nil
	})
}
