package flow_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/flow"
)

const (
	over, step, period         = 60, 5, 40
	held, absent, rest, expire = 12, 25, 50, 90
)

func vehicles(merge bool) map[string]flow.Spec {
	stats := []string{"count", "sum", "min", "max", "mean", "stddev", "p50", "p95"}
	return map[string]flow.Spec{
		"/v/:id": {
			From: []string{"s"}, Merge: merge, Expire: expire * time.Second,
			Groups: map[string]map[string]string{"/g/:g": nil},
			State:  map[string]string{"n": "(state.n ?? 0) + 1", "trail": "(state.trail ?? '') + '.'"},
			Windows: map[string]flow.Window{
				"slide":  {Of: "x", Over: over * time.Second, Step: step * time.Second, Stats: stats},
				"tumble": {Of: "x", Over: period * time.Second, Tumbling: true, Stats: stats},
			},
			Patterns: map[string]flow.Pattern{
				"high":   {When: "x > 0", For: held * time.Second},
				"busy":   {When: "windows.slide.count >= 4", Cooldown: rest * time.Second},
				"silent": {Absent: absent * time.Second},
			},
		},
		"/g/:g": {Aggregates: map[string]flow.Aggregate{
			"high": {Stat: "count", Of: "x > 0"}, "sum": {Stat: "sum", Of: "x"}, "mean": {Stat: "mean", Of: "x"},
			"min": {Stat: "min", Of: "x"}, "max": {Stat: "max", Of: "x"},
		}},
	}
}

// reading is a record, with its time and when it came, in seconds from the start.
type reading struct {
	ID       int      `json:"id"`
	G        *int     `json:"g,omitempty"`
	X        *float64 `json:"x,omitempty"`
	at, came int
}

// plain is a vehicle worked out second by second from all of its readings, with nothing carried from the engine.
type plain struct {
	kept     []reading
	latest   reading
	clock    int
	active   map[string]bool
	episodes []string
}

func (p *plain) values(from, to int) (xs []float64) {
	for _, r := range p.kept {
		if r.X != nil && r.at >= from && r.at < to {
			xs = append(xs, *r.X)
		}
	}
	return xs
}

func (p *plain) sliding(at int) []float64 { return p.values(at/step*step+step-over, at+1) }

func recompute(all []reading, id, now int, merge bool) *plain {
	p := &plain{active: map[string]bool{}}
	since, started := map[string]int{}, map[string]int{}
	var newest, heard, xAt, gAt int
	set := func(name string, active bool, at int) {
		if p.active[name] != active {
			p.active[name], p.episodes = active, append(p.episodes, fmt.Sprint(name, " ", active, " ", at))
			if active {
				started[name] = at
			}
		}
	}
	look := func(at int) {
		if from, holds := since["high"]; holds && at >= from+held {
			set("high", true, at)
		}
		last, ever := started["busy"]
		if _, holds := since["busy"]; holds && (!ever || at >= last+rest) {
			set("busy", true, at)
		}
		if at >= newest+absent {
			set("silent", true, at)
		}
	}
	pass := func(to int) {
		for at := newest; at < to && p.kept != nil; at++ {
			if at < newest+expire {
				look(at)
				continue
			}
			for name := range p.active {
				set(name, false, at)
			}
			p.kept, p.latest, since, started, xAt, gAt = nil, reading{}, map[string]int{}, map[string]int{}, 0, 0
		}
	}
	for _, r := range all {
		if r.ID != id {
			continue
		}
		pass(max(r.at, newest+r.came-heard))
		late := p.kept != nil && r.at < newest
		changed := !late
		p.kept = append(p.kept, r)
		if !late {
			newest, heard = r.at, r.came
			set("silent", false, newest)
		}
		if !merge && !late {
			p.latest = r
		}
		if merge && r.X != nil && r.at >= xAt {
			p.latest.X, xAt, changed = r.X, r.at, true
		}
		if merge && r.G != nil && r.at >= gAt {
			p.latest.G, gAt, changed = r.G, r.at, true
		}
		for name, holds := range map[string]bool{"high": p.latest.X != nil && *p.latest.X > 0, "busy": len(p.sliding(newest)) >= 4} {
			if _, was := since[name]; changed && holds && !was {
				since[name] = newest
			} else if changed && !holds {
				delete(since, name)
				set(name, false, newest)
			}
		}
		look(newest)
	}
	p.clock = newest + now - heard
	pass(p.clock)
	return p
}

func statistics(xs []float64) map[string]float64 {
	n := float64(len(xs))
	s := map[string]float64{"count": n, "sum": 0}
	slices.Sort(xs)
	if n == 0 {
		return s
	}
	for _, x := range xs {
		s["sum"] += x
	}
	s["min"], s["max"], s["mean"] = xs[0], xs[len(xs)-1], s["sum"]/n
	s["p50"], s["p95"] = xs[(50*len(xs)+99)/100-1], xs[(95*len(xs)+99)/100-1]
	var squares float64
	for _, x := range xs {
		squares += (x - s["mean"]) * (x - s["mean"])
	}
	if n > 1 {
		s["stddev"] = math.Sqrt(squares / (n - 1))
	}
	return s
}

func sameFigures(t *testing.T, what string, got map[string]*float64, want map[string]float64) {
	t.Helper()
	for name, x := range got {
		y, has := want[name]
		tolerance := 1e-9
		if name[0] == 'p' {
			tolerance = 0.004 * math.Abs(y)
		}
		if has != (x != nil) || has && math.Abs(*x-y) > tolerance {
			text, _ := json.Marshal(got)
			t.Fatalf("%s: %s is wrong in %s, and should be as in %v", what, name, text, want)
		}
	}
}

func readings(random *rand.Rand) (all []reading) {
	for now := 1000; len(all) < 150; {
		now += []int{0, 0, 1, 1, 2, 3, 7, 30}[random.IntN(8)]
		r := reading{ID: random.IntN(4), at: now, came: now}
		if random.IntN(5) == 0 {
			r.at -= random.IntN(100)
		}
		if random.IntN(6) > 0 {
			r.X = new(math.Round(random.NormFloat64()*1e5+3e4) / 100)
		}
		if random.IntN(6) > 0 {
			r.G = new(random.IntN(2))
		}
		all = append(all, r)
	}
	return all
}

// crashing is an engine that is saved at random, and at random goes back to what was saved and replays the rest.
type crashing struct {
	*flow.Engine
	specs    map[string]flow.Spec
	parts    [][]byte
	episodes map[string][]string
}

func (c *crashing) restart(t *testing.T) {
	c.Engine = engine(t, c.specs)
	check(t, c.Load(func(yield func([]byte, error) bool) {
		for _, part := range c.parts {
			yield(part, nil)
		}
	}))
	c.Observe = func(v flow.Event) {
		if v.Type == flow.Started || v.Type == flow.Cleared {
			c.episodes[v.Entity.URI] = append(c.episodes[v.Entity.URI], fmt.Sprint(v.Pattern(), " ", v.Type == flow.Started, " ", v.Time().Unix()))
		}
	}
}

func TestEntitiesAgreeWithAPlainRecomputationThroughRandomRestarts(t *testing.T) {
	for seed := range uint64(200) {
		random, merge := rand.New(rand.NewPCG(seed, 7)), seed%2 == 0
		all := readings(random)
		if seed%3 == 0 {
			for i := range all {
				all[i].came = 1000 // a backlog, which comes all at once
			}
		}
		c := &crashing{specs: vehicles(merge), episodes: map[string][]string{}}
		c.restart(t)
		saved, told := 0, map[string]int{}
		for i := 0; i < len(all); {
			c.Pass(time.Duration(all[i].came-all[max(i-1, 0)].came) * time.Second)
			c.Tick(0, math.MaxInt)
			data, _ := json.Marshal(all[i])
			c.Apply("s", []fleet.Record{{Time: time.Unix(int64(all[i].at), 0), Seq: uint64(i), Data: data}}, time.Now(), func(_ *fleet.Record, _ string, err error) { t.Fatal(err) })
			i++
			switch random.IntN(20) {
			case 0:
				c.parts = nil
				fallthrough
			case 1, 2, 3:
				c.parts, saved = append(c.parts, c.Save(c.parts == nil)...), i
				for uri, list := range c.episodes {
					told[uri] = len(list)
				}
			case 4:
				for uri, list := range c.episodes {
					c.episodes[uri] = list[:told[uri]]
				}
				c.restart(t)
				i = saved
			case 5:
				c.compare(t, seed, all[:i], all[i-1].came, merge)
			}
		}
		wait := random.IntN(expire + 20)
		c.Pass(time.Duration(wait) * time.Second)
		c.Tick(0, math.MaxInt)
		c.compare(t, seed, all, all[len(all)-1].came+wait, merge)
	}
}

func (c *crashing) compare(t *testing.T, seed uint64, all []reading, now int, merge bool) {
	t.Helper()
	c.Tick(0, math.MaxInt)
	members := map[int][]reading{}
	for id := range 4 {
		uri := fmt.Sprint("/v/", id)
		what, want, got := fmt.Sprint("seed ", seed, ", ", uri), recompute(all, id, now, merge), view(t, c.Engine, uri)
		if a, b := slices.Sorted(slices.Values(c.episodes[uri])), slices.Sorted(slices.Values(want.episodes)); !slices.Equal(a, b) {
			t.Fatalf("%s: the episodes were\n%q, and should be\n%q", what, a, b)
		} else if (got == nil) != (want.kept == nil) {
			t.Fatalf("%s: it is %v, with %d readings", what, got, len(want.kept))
		} else if got == nil {
			continue
		}
		var latest reading
		check(t, json.Unmarshal(got.Latest, &latest))
		want.latest.ID = id
		if a, b := encoded(latest), encoded(want.latest); a != b || string(got.State["n"]) != fmt.Sprint(len(want.kept)) || len(got.State["trail"]) != len(want.kept)+2 {
			t.Fatalf("%s: it is %s after %s, and should be %s after %d", what, a, got.State["n"], b, len(want.kept))
		}
		begun := want.clock / period * period
		sameFigures(t, what+" sliding", got.Windows["slide"], statistics(want.sliding(want.clock)))
		sameFigures(t, what+" tumbling", got.Windows["tumble"], statistics(want.values(begun, begun+period)))
		sameFigures(t, what+" previous", got.Windows["tumble_previous"], statistics(want.values(begun-period, begun)))
		for name, active := range got.Patterns {
			if active != want.active[name] {
				t.Fatalf("%s: %s is %v", what, name, active)
			}
		}
		if want.latest.G != nil {
			members[*want.latest.G] = append(members[*want.latest.G], want.latest)
		}
	}
	for g := range 2 {
		got := view(t, c.Engine, fmt.Sprint("/g/", g))
		if got == nil && len(members[g]) == 0 {
			continue
		}
		var xs []float64
		var high float64
		for _, m := range members[g] {
			if got.Members[fmt.Sprint("/v/", m.ID)] == nil {
				t.Fatalf("seed %d: %d is not in %s", seed, m.ID, got.URI)
			} else if m.X != nil {
				xs = append(xs, *m.X)
				if *m.X > 0 {
					high++
				}
			}
		}
		want := statistics(xs)
		want["high"] = high
		sameFigures(t, fmt.Sprint("seed ", seed, ", ", got.URI), got.Aggregates, want)
		if got.MemberCount != len(members[g]) {
			t.Fatalf("seed %d: %s has %d members, and should have %d", seed, got.URI, got.MemberCount, len(members[g]))
		}
	}
}
