package flow_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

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
	feed(g, `{"id":1,"skip":true}`)
	if encoded(view(t, g, "/v/1")) != before || g.Len() != 2 || g.Kinds[1].Status().Dead != 10 {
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
	feed(g, `{"id":1,"g":1,"x":0.1}`, `{"id":2,"g":1,"x":1e90}`)
	if !view(t, g, "/g/1").Patterns["heavy"] {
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
			count++
			if e.URI <= last || g.Find(e.URI) != e {
				t.Fatalf("%s came after %s", e.URI, last)
			}
			last = e.URI
		}
		if count != g.Len() {
			t.Fatalf("walked %d of %d", count, g.Len())
		}
	}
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
