package expr_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	exprlang "github.com/expr-lang/expr"
	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

// A form spells one meaning twice: as people write it, and in a way that no shortcut recognises.
type form struct{ fast, general string }

func same(spellings ...string) (forms []form) {
	for _, spelling := range spellings {
		forms = append(forms, form{spelling, spelling})
	}
	return forms
}

// grow draws an expression. Each of the joins has two operands.
func grow(rt *rapid.T, leaves, joins []form, depth int) form {
	if depth == 0 {
		return rapid.SampledFrom(leaves).Draw(rt, "leaf")
	}
	join := rapid.SampledFrom(joins).Draw(rt, "join")
	a := grow(rt, leaves, joins, rapid.IntRange(0, depth-1).Draw(rt, "left"))
	b := grow(rt, leaves, joins, rapid.IntRange(0, depth-1).Draw(rt, "right"))
	return form{fmt.Sprintf(join.fast, a.fast, b.fast), fmt.Sprintf(join.general, a.general, b.general)}
}

// sameJSON takes 1.10 for 1.1, and ignores the order of fields.
func sameJSON(a, b string) bool {
	var x, y any
	return json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*expr.RefusedError](err)
	return refused
}

func TestEachShortcutAgreesWithTheGeneralWay(t *testing.T) {
	leaves := same("2", "'bus'", "nil", "0.5")
	for _, path := range []string{"i", "j", "f", "price", "huge", "s", "t", "type", "gone", "none", "o", "o.k", "o.name", "o.gone.deep", "s.name", "items", "_time", "_seq"} {
		leaves = append(leaves, form{path, "first([$env])." + path})
	}
	joins := append(same("(%s + %s)", "(%s == %s)", "(%s < %s)", "(%s ?? %s)", "[%s, %s]"),
		form{"(%s in ['bus', 7, nil, '1970-01-01T00:01:00Z'] ? %s : 0)", "(%s in concat(['bus', 7, nil], ['1970-01-01T00:01:00Z']) ? %s : 0)"},
		form{"(%s in j..i ? %s : 0)", "(%s in concat(j..i) ? %s : 0)"},
		form{"(%s matches '^b' ? %s : 0)", "(%s matches '^' + 'b' ? %s : 0)"},
		form{"map(1..2, [%s, %s])[1]", "[%s, %s]"},
	)
	property.Check(t, func(rt *rapid.T) {
		for range 20 {
			f := grow(rt, leaves, joins, rapid.IntRange(0, 3).Draw(rt, "depth"))
			fast, fastErr := work(t.Context(), f.fast, sample)
			general, generalErr := work(t.Context(), f.general, sample)
			if isRefusal(fastErr) || isRefusal(generalErr) {
				continue // the checker knows more types in one spelling
			}
			if fmt.Sprint(fastErr) != fmt.Sprint(generalErr) || fastErr == nil && !sameJSON(fast, general) {
				rt.Fatalf("%s gave %s, %v\n%s gave %s, %v", f.fast, fast, fastErr, f.general, general, generalErr)
			}
		}
	})
}

func TestWithNoValueMissingExpressionsMeanWhatTheyDoInExprLang(t *testing.T) {
	leaves := same("i", "j", "f", "s", "t", "2", "0.5", "'a'", "false", "o.k", "o.k[1]", "o.name", "len(o.k)", "abs(j)", "(1..3)", "[3, 1, 2]")
	joins := same(
		"(%s + %s)", "(%s - %s)", "(%s * %s)", "(%s / (abs(%s) + 1))", "(%s %% (abs(%s) + 1))", "(%s < %s)", "(%s >= %s)", "(%s == %s)", "(%s != %s)", "(%s ?? %s)",
		"(%s in %s)", "(%s contains %s)", "(t ? -(%s) : %s)", "max(%s, %s)", "[%s, %s]", "{a: %s, b: %s}", "(%s)[:%s]", "concat(%s, %s)", "(string(%s) + string(%s))",
		"map(%s, [#, #index, %s])", "filter(%s, # > %s)", "count(%s, # != %s)", "all(%s, # <= %s)", "sum(%s, # * %s)", "sortBy(%s, # * %s, 'desc')", "reduce(%s, #acc + #, %s)",
	)
	compared := 0
	property.Check(t, func(rt *rapid.T) {
		for range 40 {
			source := grow(rt, leaves, joins, rapid.IntRange(1, 3).Draw(rt, "depth")).fast
			result, err := exprlang.Eval(source, format.Value([]byte(sample)))
			got, ourErr := work(t.Context(), source, sample)
			// expr-lang also loops over the bytes of text.
			if err != nil || isRefusal(ourErr) || ourErr != nil && strings.Contains(ourErr.Error(), "needs a list") {
				continue
			}
			compared++
			if want, _ := json.Marshal(result); ourErr != nil || !sameJSON(got, string(want)) {
				rt.Fatalf("%s gave %s, %v, and should give %s", source, got, ourErr, want)
			}
		}
	})
	if compared < 100 {
		t.Errorf("only %d were compared", compared)
	}
}

func FuzzAnExpressionGivesJSONOrAnError(f *testing.F) {
	for _, source := range []string{
		"i > 1 && lower(s) != 'a'", "sortBy(items, .n ?? 0, 'desc')[0]", "{a: _time, b: [huge + 1, duration('1s')]}", "let x = o.k; reduce(x, #acc / #)",
		"fromPairs(toPairs($env))", "s matches type", "date(at).In(timezone('UTC')).Month()", "s[1:] + fromBase64('/w==')", "b'ab'[0] in 1..f",
	} {
		f.Add(source, sample)
	}
	f.Fuzz(func(t *testing.T, source, data string) {
		record, err := format.Check([]byte(data))
		if err != nil {
			return
		}
		got, err := work(t.Context(), source, string(record))
		if err == nil && !json.Valid([]byte(got)) {
			t.Errorf("%s gave %s", source, got)
		}
	})
}

func FuzzANumberIsReadAsTheStandardLibraryReadsIt(f *testing.F) {
	for _, seed := range []string{"0", "-12", "0.1", "123456789012.34", "1e3", "18446744073709551615", "0.30000000000000004"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var want, got float64
		if !format.IsNumber([]byte(text)) || json.Unmarshal([]byte(text), &want) != nil {
			return
		}
		spelled, err := work(t.Context(), "+x", `{"x":`+text+`}`)
		if err != nil || json.Unmarshal([]byte(spelled), &got) != nil || got != want {
			t.Errorf("%s became %s, %v", text, spelled, err)
		}
	})
}
