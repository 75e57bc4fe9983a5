package flow_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/expr-lang/expr"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/flow"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func encoded[T any](v T) string {
	data, _ := json.Marshal(v)
	return string(data)
}

func engine(t testing.TB, specs map[string]flow.Spec) *flow.Engine {
	t.Helper()
	g, err := flow.New(specs, nil)
	check(t, err)
	return g
}

func view(t testing.TB, g *flow.Engine, uri string) (got *fleet.Entity) {
	t.Helper()
	if e := g.Find(uri); e != nil {
		check(t, json.Unmarshal(e.AppendJSON(nil, g.Clock(e), true), &got))
	}
	return got
}

// feed returns why each record was not taken.
func feed(g *flow.Engine, lines ...string) (reasons []string) {
	for _, line := range lines {
		g.Apply("s", []fleet.Record{{Time: time.Unix(1000, 0), Data: []byte(line)}}, time.Now(), func(_ *fleet.Record, _ string, err error) {
			reasons = append(reasons, err.Error())
		})
	}
	return reasons
}

func work(source, record string) (string, error) {
	x, err := flow.Compile(nil, source)
	if err != nil {
		return "", err
	}
	x.Read(&fleet.Record{Bot: "b", Time: time.Unix(60, 0), Seq: 7, Data: []byte(record)})
	got := x.AppendJSON(nil, 0)
	return string(got), x.Err()
}

func TestExpressionsMeanWhatTheyDoInExprLang(t *testing.T) {
	const record = `{"i":7,"j":-2,"f":2.5,"big":9007199254740993,"s":"a\"b","t":true,"o":{"k":[1,2]},"count":3,"e":1e3}`
	random := rand.New(rand.NewPCG(1, 1))
	var grow func(depth int) string
	grow = func(depth int) string {
		leaves := []string{"i", "j", "f", "big", "s", "t", "e", "2", "0.5", `"a"`, "false", "o.k[1]", "len(o.k)", "abs(j)", "o.k"}
		if depth == 0 {
			return leaves[random.IntN(len(leaves))]
		}
		forms := []string{"(%s + %s)", "(%s - %s)", "(%s * %s)", "(%s / %s)", "(%s < %s)", "(%s >= %s)", "(%s == %s)", "(%s != %s)", "(%s ?? %s)", "(t ? -(%s) : %s)", "max(%s, %s)"}
		return fmt.Sprintf(forms[random.IntN(len(forms))], grow(random.IntN(depth)), grow(random.IntN(depth)))
	}
	compared := 0
	for range 3000 {
		source := grow(3)
		result, err := expr.Eval(source, format.Value([]byte(record)))
		want, infinite := json.Marshal(result)
		if err != nil || infinite != nil || strings.Count(source, "/") > 0 && source[1] != 'i' {
			continue // a division by zero gives nothing here
		}
		got, err := work(source, record)
		if err != nil && strings.Contains(err.Error(), "not valid") {
			continue // its types were found wrong sooner than Eval does
		}
		if compared++; err != nil || strings.TrimPrefix(got, "-0") != strings.TrimPrefix(string(want), "-0") && got+string(want) != "-00" {
			t.Errorf("%s gave %s, %v, and should give %s", source, got, err, want)
		}
	}
	if compared < 500 {
		t.Errorf("only %d were compared", compared)
	}
	for source, want := range map[string]string{
		"gone > 1": "false", "gone + 1": "null", "gone == nil": "true", "gone.deep.er": "null", "!gone || t": "true", "1 / (i - 7)": "null",
		"count + 1": "4", "count in [3]": "true", "count(o.k, # > 1)": "1", `$env["i"]`: "7", "big + 1": "9007199254740994",
		"_bot + string(_seq)": `"b7"`, `_time - date("1970-01-01") > duration("59s")`: "true", "let x = i; x * 2": "14", "upper(gone)": "null",
	} {
		if got, err := work(source, record); err != nil || got != want {
			t.Errorf("%s gave %s, %v, and should give %s", source, got, err, want)
		}
	}
}

func TestTheWorkOfOneExpressionIsLimitedAndNoErrorQuotesTheRecord(t *testing.T) {
	record := `{"xs":[` + strings.Repeat("1,", 2000) + `1],"s":"secret"}`
	for source, want := range map[string]string{
		"all(xs, all(xs, all(xs, # > 0)))": "limit", "repeat(s, 900000) + repeat(s, 900000)": "limit", "len(map(1..len(xs)*9000, 1))": "limit",
		"int(s)": "does not suit", "s > 1": "text > a number", "s && true": "true or false",
	} {
		if _, err := work(source, record); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %v", source, err)
		}
	}
}

func TestARecordThatIsNotTakenLeavesNoTrace(t *testing.T) {
	g := engine(t, map[string]flow.Spec{"/v/:id": {
		From: []string{"s"}, Limit: 2, Where: "skip != true",
		Groups:   map[string]map[string]string{"/g/:g": nil},
		State:    map[string]string{"n": "(state.n ?? 0) + 1", "note": "note"},
		Windows:  map[string]flow.Window{"x": {Of: "x", Over: time.Minute}},
		Patterns: map[string]flow.Pattern{"odd": {When: "y > windows.x.max"}},
	}})
	feed(g, `{"id":1,"x":1}`, `{"id":"a/b c","x":1}`)
	before := encoded(view(t, g, "/v/1"))
	for line, want := range map[string]string{
		`{"x":1}`: "no key", `{"id":""}`: "no key", `{"id":[1]}`: "text or a number", `{"id":3}`: "its limit",
		`{"id":1,"x":"fast"}`: "the window x failed", `{"id":1,"x":1e200}`: "beyond the limit", `{"id":1,"x":5,"g":1,"y":"no"}`: "the pattern odd failed",
		`{"id":"` + strings.Repeat("x", 600) + `"}`: "longer than", `{"id":1,"note":"` + strings.Repeat("x", 70000) + `"}`: "larger than",
	} {
		if got := feed(g, line); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%.40s gave %q", line, got)
		}
	}
	g.Apply("s", []fleet.Record{{Time: time.Now().Add(2 * time.Hour), Data: []byte(`{"id":1}`)}}, time.Now(), func(*fleet.Record, string, error) {})
	if feed(g, `{"id":1,"skip":true}`); encoded(view(t, g, "/v/1")) != before || g.Len() != 2 || g.Kinds[1].Status().Dead != 10 {
		t.Errorf("it is %s, among %d", encoded(view(t, g, "/v/1")), g.Len())
	}
	if e := view(t, g, fleet.CleanURI("v/a%2fb c")); e == nil || e.Key["id"] != "a/b c" {
		t.Errorf("got %v", e)
	}
}

func TestAGroupForgetsAMemberExactlyAndHasPatternsOfItsOwn(t *testing.T) {
	g := engine(t, map[string]flow.Spec{
		"/v/:id": {From: []string{"s"}, Groups: map[string]map[string]string{"/g/:g": nil}},
		"/g/:g": {
			Expire: time.Minute, Aggregates: map[string]flow.Aggregate{"sum": {Stat: "sum", Of: "x"}},
			Patterns: map[string]flow.Pattern{"heavy": {When: "aggregates.sum > 1 && member_count > 1"}},
		},
	})
	if feed(g, `{"id":1,"g":1,"x":0.1}`, `{"id":2,"g":1,"x":1e90}`); !view(t, g, "/g/1").Patterns["heavy"] {
		t.Error("the group is not heavy")
	}
	feed(g, `{"id":2,"g":2,"x":5}`, `{"id":2}`)
	g.Pass(2 * time.Minute)
	g.Tick(0, 100)
	if e := view(t, g, "/g/1"); *e.Aggregates["sum"] != 0.1 || e.Patterns["heavy"] || g.Find("/g/2") != nil {
		t.Errorf("got %s", encoded(e))
	}
}

func TestEntitiesAreWalkedInOrderAsTheyComeAndGo(t *testing.T) {
	g, random := engine(t, map[string]flow.Spec{"/v/:id": {From: []string{"s"}, Expire: 3 * time.Second}}), rand.New(rand.NewPCG(1, 1))
	for range 40 {
		for range random.IntN(300) {
			feed(g, fmt.Sprintf(`{"id":%d}`, random.IntN(2000)))
		}
		g.Pass(time.Second)
		g.Tick(0, 1e6)
		last, count := "", 0
		for e := range g.From("") {
			if count++; e.URI <= last || g.Find(e.URI) != e {
				t.Fatalf("%s came after %s", e.URI, last)
			}
			last = e.URI
		}
		if count != g.Len() {
			t.Fatalf("walked %d of %d", count, g.Len())
		}
	}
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
		spelled, err := work("x", `{"x":`+text+`}`)
		if err != nil || json.Unmarshal([]byte(spelled), &got) != nil || got != want {
			t.Errorf("%s became %s, %v", text, spelled, err)
		}
	})
}

// BenchmarkUpdate shows the cost of a record among 100,000 entities, in groups of each size.
func BenchmarkUpdate(b *testing.B) {
	const entities = 100_000
	for _, size := range []int{10, 1000, entities} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			g := engine(b, map[string]flow.Spec{
				"/v/:id": {
					From: []string{"s"}, Groups: map[string]map[string]string{"/g/:g": nil},
					Windows:  map[string]flow.Window{"speed": {Of: "speed", Over: 5 * time.Minute, Stats: []string{"mean", "p95"}}},
					Patterns: map[string]flow.Pattern{"stalled": {When: "active && speed == 0", For: time.Minute}},
				},
				"/g/:g": {Aggregates: map[string]flow.Aggregate{"mean": {Stat: "mean", Of: "speed"}, "max": {Stat: "max", Of: "speed"}}},
			})
			records, random, now := make([]fleet.Record, 10*entities), rand.New(rand.NewPCG(1, 1)), time.Now()
			for i := range records {
				id := random.IntN(entities)
				records[i] = fleet.Record{Time: now, Data: fmt.Appendf(nil, `{"id":%d,"g":%d,"active":true,"speed":%d,"lat":52.%06d,"lon":4.%06d}`, id, id/size, random.IntN(120), i, i)}
			}
			g.Apply("s", records, now, nil)
			b.ReportAllocs()
			b.ResetTimer()
			for n := 0; n < b.N; n += 250 {
				g.Apply("s", records[n%len(records):][:250], now, nil)
			}
		})
	}
}
