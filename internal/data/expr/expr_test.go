package expr_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // a container often has no zones

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

const sample = `{"i":7,"j":-2,"f":2.5,"price":1.10,"big":9007199254740993,"huge":18446744073709551615,"s":"a\"b","t":true,"none":null,` +
	`"o":{"k":[1,2],"name":"Ada"},"items":[{"n":1},{},{"n":3}],"count":3,"type":"bus","content-type":"json","":0,"at":"2026-03-01T10:00:00.5+02:00"}`

func recordOf(data string) *fleet.Record {
	return &fleet.Record{Bot: "b", Time: time.Unix(60, 0), Seq: 7, Data: []byte(data)}
}

// work returns an expression's value as JSON.
func work(ctx context.Context, source, data string) (string, error) {
	row := expr.NewRow(ctx)
	e, err := row.Compile(source)
	if err != nil {
		return "", err
	}
	row.Read(recordOf(data))
	value := row.AppendJSON(nil, e)
	return string(value), row.Err()
}

func TestWhatExpressionsMean(t *testing.T) {
	for want, sources := range map[string][]string{
		"true": {
			// A missing value equals only nil, so its negated tests hold.
			"gone == nil", "none == nil", "gone != 'debug'", "lower(gone) != 'debug'", "gone.deep != 1", "gone + 1 == nil", "!gone", "!(gone > 1)",
			"gone not in ['a']", "gone not contains 'a'", "gone in [nil]", "gone > 1 || t", "(gone ?? 0) < 1", "any(items, .n > 2)",
			// Numbers.
			"big % 10 == 3", "big != big - 1", "huge > big", "huge > 0", "huge != -1", "i == 7.0", "0 < f < 3", "i in 1..2000000000", "7.0 in 1..7",
			// Fields may have the names of functions, or names that are no identifiers.
			"count(o.k, # > 0) + 1 == count", "type == 'bus' && type(type) == 'string'", "(gone ? 1 : type) == 'bus'", "let len = 2; len == len(o.k)", "$env['content-type'] == 'json'",
			"'type' in $env", "$env[''] == 0", "$env['_b' + 'ot'] == _bot",
			// Text, lists and objects.
			`s matches '^a.b$'`, "type matches '^' + type", "type startsWith 'b' && type endsWith 's'", "type in ['car', 'bus']", "'k' in o", "2 in o.k", "o.k == [1, 2]",
			"'a' < type", "i != '7'", "all([], false)", "one(o.k, # == 2)", "none(o.k, # > 2)",
			// _time is a time, and also its text.
			"_time - date('1970-01-01') > duration('59s')", "_time < now()", "_time > '1970-01-01'", "_time == '1970-01-01T01:01:00+01:00'", "_time startsWith '1970-'",
			"_time < '1970-01-01 00:02'", "_time == '1970-01-01 00:01:00'", "_time >= '1970-01'", "(gone ?? '2026-03-01 10:00:00') > date('2026-03-01T09:59:00Z')", "(gone ?? 4.0) % 2 == 0",
			"date(_time) == _time", "_time.Minute() == 1", "_time.Weekday() == 4",
		},
		"false": {
			"gone > 1", "gone <= 1", "nil > 1", "gone == 'debug'", "gone == false", "gone in ['a']", "i in gone", "gone in o", "gone contains ''", "gone matches ''",
			"gone && t", "i / 0 > 1", "f in 1..7", "all(items, .n > 0)", "s.name == 'Ada'",
		},
		"null": {
			"gone", "gone.deep.er", "o.gone", "s.name", "gone[0]", "gone[1:]", "gone + 1", "-gone", "'a' + gone", "i / 0", "i % 0", "10 ** 999", "upper(gone)", "len(gone)",
			"gone.Hour()", "all(gone, true)", "max(i, gone)", "max([i, gone])", "sum(items, .n)", "sortBy(items, .n)", "find(o.k, # > 5)", "1..gone",
		},
		"3.5":                                 {"i / 2", "f + 1", "mean(3, 4)"},
		"1":                                   {"i % 2", "o.k[0]", "o?.k?.[-2]", "findIndex(o.k, # == 2)", "gone ? 0 : 1", "if t { 1 } else { 0 }", "huge - (huge - 1)", "huge % 2"},
		"14":                                  {"let x = i; x * 2", "reduce(o.k, #acc + #, 11)", "sum(map(o.k, # * 4 + #index)) + 1", "2 ** 3 + 6"},
		"1.10":                                {"price", "$env.price"},
		"1.1":                                 {"price + 0"},
		"90":                                  {"duration('90s')", "duration('30s') * 3"},
		"9007199254740994":                    {"big + 1"},
		"18446744073709551614":                {"huge - 1"},
		"[2,1]":                               {"sort(o.k, 'desc')", "sortBy(o.k, -#)", "reverse(1..2)", "map(o.k, 3 - #)", "uniq([2, 1, 2])"},
		`[{"n":3}]`:                           {"filter(items, .n > 1)", "items[2:]"},
		`{"a":null,"b":"<"}`:                  {"{b: '<', a: gone}"},
		`{"0":[2],"1":[1]}`:                   {"groupBy(o.k, # % 2)"},
		`"b7"`:                                {"_bot + string(_seq)"},
		`"<nil>"`:                             {"string(gone)"},
		`"ADA"`:                               {"o.name | upper()", "join(map(split(o.name, ''), upper(#)))"},
		`"1970-01-01T00:01:00.000000Z"`:       {"_time", "string(_time)", "_time + ''", "$env._time", "first([_time])"},
		`"1970-01-01"`:                        {"_time[:10]", "_time.Format('2006-01-02')"},
		`"2026-03-01T10:00:00.5+02:00"`:       {"date(at)"},
		`"2026-03-01T17:00:00.5+09:00 (Sun)"`: {"let t9 = date(at).In(timezone('Asia/Tokyo')); string(t9) + ' (' + t9.Weekday().String()[:3] + ')'"},
	} {
		for _, source := range sources {
			if got, err := work(t.Context(), source, sample); err != nil || got != want {
				t.Errorf("%s gave %s, %v, and should give %s", source, got, err, want)
			}
		}
	}
}

func TestAFailureNamesTypesAndNeverQuotesTheRecord(t *testing.T) {
	for source, want := range map[string]string{
		"s > 1": "text > a number", "s && true": "true or false, and got text", "s * 2": "text * a number", "1 in s": "a number in text", "n % 2": "only whole numbers",
		"_time > 'yesterday'": "a time > text",
		"int(s)":              "does not suit int", "date(s)": "does not suit date", "timezone(s)": "does not suit timezone", "fromJSON(s)": "does not suit fromJSON",
		"s.Hour()": "does not suit Hour", "'a' matches s": "no regular expression", "xs[5]": "no item", "any(s, true)": "needs a list", "n contains 'a'": "a number contains text",
		"sort([s, n])": "cannot be worked out", "sort(xs, s)": `"asc" or "desc"`, "groupBy([xs], #)": "by a list", "{(n): 1}": "must be text", "int(s) > gone": "does not suit int",
	} {
		_, err := work(t.Context(), source, `{"s":"(secret","n":1.25,"xs":["secret"]}`)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "1.25") {
			t.Errorf("%s gave %v, and should say %q", source, err, want)
		}
	}
}

func TestAConditionThatCannotWorkIsRefusedWithAHint(t *testing.T) {
	for source, want := range map[string]string{
		"lowercase(level) != 'debug'": "no function lowercase here; did you mean lower?", "uper(a) == 'A'": "did you mean upper?", "any(a, length(#) > 1)": "did you mean len?",
		"level.toLowerCase() == 'a'": "did you mean the function lower?", "_time.hour() == 1": "did you mean Hour?", "score('m') > 1": "only a rule",
		`now() - duration("1d") < a`: `"24h"`, `a > date("01/02/2026")`: "2026-03-01", `date(a).In(timezone("Oslo")).Hour() > 1`: "Europe/Oslo",
		`a LIKE "%x%"`: `msg contains "timeout"`, `a.includes("x")`: `msg contains "timeout"`, "a IS NULL": "== nil", `a in ("x", "y")`: "square brackets",
		"round(a * 1.19, 2)": "round(net * 100) / 100",
		`a matches "\d+"`:    "written twice", "a > now() - 1h": `duration("1h")`, "a == 18446744073709551615": "below 2^63",
		"frobnicate(a)": "docs/expressions.md", "a ==": "not valid", "a = 1": "not valid", "1 + 1": "true or false", "lower(a) > 1": "mismatched types", "len(a, b) > 1": "arguments",
		"a matches '('": "not valid", "any(a, #nothing)": "not valid", "a == '" + strings.Repeat("x", 16<<10) + "'": "16 KiB",
		"let r=1..1000; any(r, any(r, any(r, any(r, #==0))))": "even on an empty record", "len(1..2000000000) > 0": "even on an empty record",
		"a matches '" + strings.Repeat("x{1000}", 2000) + "'":           "too large",
		`a matches '(?i)` + strings.Repeat(`[B-\\x{1e942}]`, 900) + "'": "too large",
		strings.Repeat("(", 100) + "a" + strings.Repeat(" ?: b)", 100):  "nested too deeply",
	} {
		_, err := new(expr.Compiler).Condition(source)
		if _, refused := errors.AsType[*expr.RefusedError](err); !refused || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s gave %v, and should say %q", source, err, want)
		}
	}
}

// doubled declares v0 as start, and then 60 variables, each of which is made of the one before it twice over.
func doubled(start, form, result string) string {
	source := "let v0 = " + start + "; "
	for i := range 60 {
		source += fmt.Sprintf("let v%d = "+form+"; ", i+1, fmt.Sprint("v", i))
	}
	return source + result
}

// heavy are over the limit only for heavyRecord, so they pass the trial that Compile makes.
var heavy = []string{
	"let r = 1..n; any(r, any(r, any(r, any(r, # == 0))))", "all(xs, all(xs, all(xs, # > 0)))", "1..n*n*n", "-n*n*n*n*n*n*9..n*n*n*n*n*n*9",
	"repeat(long, n)", "map(xs, repeat(s, 99999))", "replace(long, 'a', long)", "join(map(xs, ''), long)", "map(xs, split(long, ''))", "map(xs, upper(long))",
	doubled("s", "%[2]s + %[2]s", "v60"), "reduce(xs, #acc + #acc, s)", "reduce(xs, concat(#acc, #acc), xs)", "reduce(1..n*200, [#acc], 0)",
	doubled("s", "[%[2]s, %[2]s]", "n > 0 ? v60 : 0"), doubled("s", "[%[2]s, %[2]s]", "n > 0 && v60 == v60"), doubled("s", "{a: %[2]s, b: %[2]s}", "n > 0 && toJSON(v60) != ''"),
	doubled("s", "[%[2]s, %[2]s]", "n > 0 && len(flatten(v60)) > 0"), doubled("s", "[%[2]s, %[2]s]", "n > 0 && string(v60) != ''"),
	"long matches '(a{1,30}b?){1,30}c'", "s matches repeat('x{1000}', n)", "any(xs, s matches string(#) + repeat('(a|b)', n))", "any(xs, long contains 'ab')",
	`map(xs, s matches '^\\pL{900}$' + s)`,
	"sort(map(1..n*300, -# * 7919 % 100003))", "sort(map(xs, long))", "uniq(1..n*100)", "count(xs, -# in xs || -# in xs || -# in xs)", "map(xs, toPairs(groupBy(xs, #)))",
	"map(xs, fromJSON(toJSON(xs)))", "trim(repeat('é', n*100), repeat('ü', n*100) + 'é')", "map(xs, map(xs, timezone('Asia/Tokyo')))", "map(xs, _time.Format(long))",
}

func heavyRecord() string {
	var xs []string
	for i := range 2000 {
		xs = append(xs, fmt.Sprint(i+1))
	}
	return `{"n":1000,"s":"secret","long":"` + strings.Repeat("a", 500_000) + `","xs":[` + strings.Join(xs, ",") + `]}`
}

func TestTheLimitBoundsTheWorkAndTheMemoryOfOneRecord(t *testing.T) {
	record := heavyRecord()
	for _, source := range heavy {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := work(t.Context(), source, record)
		runtime.ReadMemStats(&after)
		if mib := (after.TotalAlloc - before.TotalAlloc) >> 20; !errors.Is(err, expr.ErrLimit) || mib > 128 {
			t.Errorf("%.40s...%s gave %v, after allocating %d MiB", source, source[max(len(source)-30, 0):], err, mib)
		}
	}
	if _, err := work(t.Context(), "repeat(long, 5)", record); err == nil || !strings.Contains(err.Error(), "larger than the record") {
		t.Errorf("a large result gave %v", err)
	}
}

func TestTheLimitLeavesRoomForLargeRecordsAndStartsAfreshForEach(t *testing.T) {
	row := expr.NewRow(t.Context())
	e, err := row.Condition(`count(1..n*100, # % 2 == 0 && # > xs[0]) == 50000 && lower(long) not matches '(error|fatal|panic): \\d+' && len(sort(xs)) == 2000`)
	if err != nil {
		t.Fatal(err)
	}
	record := recordOf(heavyRecord())
	for range 4 {
		row.Read(record)
		if !row.Holds(e) {
			t.Fatalf("it does not hold: %v", row.Err())
		}
	}
}

func TestTheLongestExpressionsCanBeNestedAllTheWay(t *testing.T) {
	for _, source := range []string{
		strings.Repeat("(", 8000) + "t" + strings.Repeat(")", 8000), strings.Repeat("!", 8000) + "t", strings.Repeat("i == 1 || ", 1500) + "t",
		"o" + strings.Repeat(".a", 4000) + " == nil", strings.Repeat("[", 1000) + strings.Repeat("]", 1000) + " != nil",
		strings.Repeat("(", 13) + "t" + strings.Repeat(" ?: t)", 13),
	} {
		if got, err := work(t.Context(), source, sample); got != "true" {
			t.Errorf("%.20s gave %s, %v", source, got, err)
		}
	}
}

func TestAContextEndsAnEvaluationThatIsUnderWay(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	row := expr.NewRow(ctx)
	row.Functions = map[string]expr.Function{"leave": func(string) (func(fleet.Record) any, error) {
		return func(fleet.Record) any {
			cancel()
			return true
		}, nil
	}}
	e, err := row.Condition("all(1..n, all(1..n, # < 500 || leave('now')))")
	if err != nil {
		t.Fatal(err)
	}
	row.Read(recordOf(`{"n":600}`))
	if row.Holds(e) || !errors.Is(row.Err(), context.Canceled) {
		t.Errorf("it ended with %v", row.Err())
	}
}

func TestACompilerKnowsWhichFieldsItNeeds(t *testing.T) {
	var c expr.Compiler
	if _, err := c.Compile("let x = a.b; x + $env['c d'] + count(count, # > e) + (let y = 1; y) + y"); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(c.Fields(), []string{"a", "c d", "count", "e", "y"}) || !slices.Equal(c.Names(), []string{"a", "count", "e", "y"}) || c.Uses("x") {
		t.Errorf("it has the fields %q and the names %q", c.Fields(), c.Names())
	}
	if _, err := c.Compile("keys($env)"); err != nil || c.Fields() != nil || !c.Uses("x") {
		t.Errorf("with $env it has the fields %q, %v", c.Fields(), err)
	}
}

// BenchmarkCondition is the cost of a collector's where for one line of a web server's log.
func BenchmarkCondition(b *testing.B) {
	record := []byte(`{"time":"2026-01-02T03:04:05.678Z","level":"info","user":{"name":"Ada"},"tags":["web","eu"],"path":"/api/orders/1234","status":200}`)
	for _, c := range [][2]string{
		{"compare", `status >= 200 && level == "info"`}, {"in", `level in ["info", "warn"]`}, {"member", `user.name == "Ada"`},
		{"function", `lower(level) != "debug"`}, {"matches", `path matches "^/api/.*[0-9]$"`}, {"loop", `any(tags, # == "eu")`},
	} {
		b.Run(c[0], func(b *testing.B) {
			row := expr.NewRow(b.Context())
			e, err := row.Condition(c[1])
			if err != nil {
				b.Fatal(err)
			}
			b.ReportAllocs()
			for b.Loop() {
				row.ReadFields(record)
				if !row.Holds(e) {
					b.Fatal(row.Err())
				}
			}
		})
	}
}
