package rules

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/rule"
)

// firings returns the minutes at which a rule fires. It gets a record each minute, and the machine's clock is off by skew from the tenth to the fortieth.
func firings(t *testing.T, spec rule.Spec, skew time.Duration, recordTime func(truth, wall time.Time) time.Time) (minutes []int) {
	engine, err := flow.New(spec.Flow(), nil)
	if err != nil {
		t.Fatal(err)
	}
	s := &set{host: &host.Host{Log: slog.New(slog.DiscardHandler)}, store: &store{}, rules: map[string]*running{"r": {engine: engine}}}
	minute := 0
	engine.Observe = func(v flow.Event) {
		if v.Type == flow.Started {
			minutes = append(minutes, minute)
		}
	}
	for ; minute < 70; minute++ {
		truth := time.Date(2030, 1, 1, 0, minute, 0, 0, time.UTC)
		wall := truth
		if minute >= 10 && minute < 40 {
			wall = truth.Add(skew)
		}
		s.advance(time.Minute, wall)
		record := fleet.Record{Time: s.inPresent(recordTime(truth, wall)), Data: fmt.Appendf(nil, `{"n":%d}`, minute)}
		engine.Apply("in", []fleet.Record{record}, s.now, func(_ *fleet.Record, _ string, err error) { t.Errorf("at minute %d: %v", minute, err) })
		engine.Tick(0, tickSize)
	}
	return minutes
}

func TestRulesFireAsTheyWouldHaveWhenTheClockLeaps(t *testing.T) {
	const twoYears = 2 * 365 * 24 * time.Hour
	sources := map[string]func(truth, wall time.Time) time.Time{
		"the machine's": func(_, wall time.Time) time.Time { return wall },
		"a device's":    func(truth, _ time.Time) time.Time { return truth },
	}
	for _, text := range []string{
		`{"from": ["in"], "when": "n % 2 == 0", "cooldown": 1500000000000}`,
		`{"from": ["in"], "when": "n % 20 >= 5", "for": 600000000000}`,
		`{"from": ["in"], "windows": {"w": {"over": 1200000000000}}, "when": "windows.w.count >= 15"}`,
	} {
		spec, err := fleet.DecodeStrict[rule.Spec]([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		for clock, recordTime := range sources {
			want := firings(t, spec, 0, recordTime)
			for _, skew := range []time.Duration{twoYears, -twoYears} {
				if got := firings(t, spec, skew, recordTime); len(want) == 0 || fmt.Sprint(got) != fmt.Sprint(want) {
					t.Errorf("%s, on %s clock, with a leap of %v: it fired at %v, want %v", text, clock, skew, got, want)
				}
			}
		}
	}
}
