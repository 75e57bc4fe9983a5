package expr

import (
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/vm/runtime"
)

// A price pays for a call of a function, and reports whether it may be made. It
// runs inside attempt, so it may panic at arguments that do not suit the function.
type price func(s *Scope, args []any) bool

// prices has the functions that cost less, or more, than priceOfArguments.
var prices = map[string]price{
	"len": priceOfText, "type": priceOfText, "first": priceOfText, "last": priceOfText, "get": priceOfText, "take": priceOfText,
	"split": priceOfSplit, "splitAfter": priceOfSplit, "repeat": priceOfRepeat, "replace": priceOfReplace, "join": priceOfJoin,
	"trim": priceOfTrim, "uniq": priceOfUniq, "toJSON": priceOfParsing, "fromJSON": priceOfParsing, "duration": priceOfParsing,
	"date": priceOfDate, "timezone": priceOfZone,
}

// weigh pays for going through the arguments once, and returns what that cost.
func weigh(s *Scope, args []any) int64 {
	before := s.spent
	for _, arg := range args {
		s.spendOn(arg, 0)
	}
	return s.spent - before
}

// priceOfArguments pays for reading the arguments, and for a result that is up to twice as large.
func priceOfArguments(s *Scope, args []any) bool { return s.spendEach(weigh(s, args), 2) }

// priceOfText is for a function that does not look inside lists and objects.
func priceOfText(s *Scope, args []any) bool {
	size := 0
	for _, arg := range args {
		text, _ := arg.(string)
		size += len(text)
	}
	return s.spendBytes(size)
}

// priceOfParsing is for a function that takes a step, or makes several bytes, for each byte.
func priceOfParsing(s *Scope, args []any) bool { return s.spendEach(weigh(s, args), bytesPerStep) }

func priceOfSplit(s *Scope, args []any) bool {
	if !priceOfText(s, args) {
		return false
	}
	parts := strings.Count(args[0].(string), args[1].(string)) + 1
	return s.spendEach(int64(atMost(parts, args, 2)), itemSteps)
}

// atMost lowers a count to the optional argument at index, as split and replace do.
func atMost(count int, args []any, index int) int {
	if index >= len(args) || runtime.ToInt(args[index]) < 0 {
		return count
	}
	return min(count, runtime.ToInt(args[index]))
}

// spendCopies pays for making count copies of a text.
func (s *Scope) spendCopies(count int, text string) bool {
	return s.spend(int64(min(max(count, 0), 1<<30)) * int64(len(text)) / bytesPerStep)
}

func priceOfRepeat(s *Scope, args []any) bool {
	return s.spendCopies(runtime.ToInt(args[1]), args[0].(string))
}

func priceOfReplace(s *Scope, args []any) bool {
	if !priceOfArguments(s, args) {
		return false
	}
	count := atMost(strings.Count(args[0].(string), args[1].(string)), args, 3)
	return s.spend(int64(count)) && s.spendCopies(count, args[2].(string))
}

func priceOfJoin(s *Scope, args []any) bool {
	if !priceOfArguments(s, args) {
		return false
	}
	return len(args) < 2 || s.spendCopies(reflect.ValueOf(args[0]).Len(), args[1].(string))
}

// priceOfTrim pays for looking each letter up in the set to cut, which is quick only if that is ASCII.
func priceOfTrim(s *Scope, args []any) bool {
	if !priceOfArguments(s, args) {
		return false
	}
	if len(args) < 2 {
		return true
	}
	set := args[1].(string)
	return utf8.RuneCountInString(set) == len(set) && utf8.ValidString(set) || s.spendCopies(len(args[0].(string)), set)
}

// priceOfUniq pays for comparing each item with all the others. Text is looked up in a set instead.
func priceOfUniq(s *Scope, args []any) bool {
	size := weigh(s, args)
	items, _ := s.items(ofNative(args[0]))
	compared := int64(0)
	for _, item := range items {
		if _, isText := item.(string); !isText {
			compared++
		}
	}
	return s.spendEach(int64(len(items)), entrySteps) && s.spendEach(compared/4+1, size)
}

func priceOfDate(s *Scope, args []any) bool {
	if len(args) > 2 {
		return priceOfZone(s, args)
	}
	return priceOfParsing(s, args)
}

func priceOfZone(s *Scope, args []any) bool { return s.spend(zoneSteps) && priceOfParsing(s, args) }
