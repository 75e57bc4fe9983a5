package flow_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/flow"
)

func TestNoWrongClockFreezesOrDeletesAnEntity(t *testing.T) {
	const years = 2 * 365 * 24 * time.Hour
	// A reading's time and the machine's clock are given as how far each is off.
	type reading struct{ record, machine, behind time.Duration }
	for name, wrong := range map[string]reading{
		"a source that is ahead":                    {record: 50 * time.Minute},
		"a machine that is ahead, and gives times":  {record: years, machine: years},
		"a machine that is behind, and gives times": {record: -years, machine: -years, behind: years},
		"a machine that is behind its sources":      {record: -3 * time.Second, machine: -years, behind: years},
	} {
		t.Run(name, func(t *testing.T) {
			g := engine(t, map[string]flow.Spec{
				"/v/:id": {
					From: []string{"s"}, Expire: time.Hour, Groups: map[string]map[string]string{"/g/:id": nil},
					State:    map[string]string{"n": "(state.n ?? 0) + 1"},
					Windows:  map[string]flow.Window{"x": {Of: "x", Over: time.Minute, Stats: []string{"p50"}}},
					Patterns: map[string]flow.Pattern{"hot": {When: "x > 50"}},
				},
				"/g/:id": {Aggregates: map[string]flow.Aggregate{"sum": {Stat: "sum", Of: "x"}}},
			})
			start := time.Unix(1_800_000_000, 0)
			// The last is a second old when it comes, and so older than the time at which the wrong one came.
			for i, r := range []reading{{record: -5 * time.Second}, wrong, {record: -time.Second}} {
				day := flow.TimeOfDay{Now: start.Add(r.machine), Behind: r.behind, JumpBetween: func(a, b time.Time) bool { return a.Sub(b).Abs() > years/2 }}
				record := fleet.Record{Time: start.Add(r.record), Data: fmt.Appendf(nil, `{"id":1,"x":%d}`, 40*i)}
				g.ApplyAt("s", []fleet.Record{record}, day, func(_ *fleet.Record, _ string, err error) { t.Error(err) })
				if e := g.Find("/v/1"); e.Time().After(day.Now.Add(r.behind)) {
					t.Errorf("record %d has moved the clock to %s", i, e.Time())
				}
			}
			got := view(t, g, "/v/1")
			if text := encoded(got.Latest) + encoded(got.State); text != `{"id":1,"x":80}{"n":3}` || len(got.Patterns) != 1 || g.Find("/g/1").Time().After(start) {
				t.Errorf("it is %s, in %s", encoded(got), encoded(view(t, g, "/g/1")))
			}
		})
	}
}

func TestAReadingThatWasAheadWhenItWasCollectedDisturbsNoBacklog(t *testing.T) {
	start := time.Unix(1_800_000_000, 0)
	for _, wait := range []time.Duration{0, 20 * time.Minute, 3 * time.Hour} {
		g := engine(t, map[string]flow.Spec{"/v/:id": {
			From: []string{"s"}, Expire: 5 * time.Minute, Windows: map[string]flow.Window{"x": {Over: 2 * time.Minute}},
			Patterns: map[string]flow.Pattern{"hot": {When: "x > 50"}, "silent": {Absent: time.Minute}},
		}})
		var started []string
		g.Observe = func(v flow.Event) {
			if v.Type == flow.Started {
				started = append(started, v.Pattern())
			}
		}
		for i, off := range []time.Duration{0, 50 * time.Minute, time.Second} {
			record := fleet.Record{Time: start.Add(off), Data: fmt.Appendf(nil, `{"id":1,"x":%d}`, 40*i)}
			day := flow.TimeOfDay{Now: start.Add(2*time.Second + wait), Collected: start.Add(2 * time.Second)}
			g.ApplyAt("s", []fleet.Record{record}, day, func(_ *fleet.Record, _ string, err error) { t.Error(err) })
		}
		if got := fmt.Sprint(started, encoded(view(t, g, "/v/1").Windows)); got != `[hot]{"x":{"count":3}}` {
			t.Errorf("after %s it has %s", wait, got)
		}
	}
}
