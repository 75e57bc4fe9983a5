package rules

import (
	"time"

	"github.com/edgectl/edgectl/botkit/internal/spool"
)

// maxLeaps is how many earlier settings of the clock are remembered.
const maxLeaps = 4

// pass moves the clocks on.
func (s *set) pass() {
	d := time.Since(s.passed).Truncate(time.Microsecond)
	s.passed = s.passed.Add(d)
	s.advance(d, time.Now().Round(0))
}

// advance lets d pass, after which the machine's clock shows wall.
func (s *set) advance(d time.Duration, wall time.Time) {
	if !s.now.IsZero() {
		s.now = s.now.Add(d)
	}
	if step := wall.Sub(s.now); !s.now.IsZero() && step.Abs() >= spool.Leap {
		s.followLeap(step)
	} else if step > 0 {
		s.now = wall
	}
	for _, r := range s.rules {
		if r.engine != nil {
			r.engine.Pass(d)
		}
	}
}

// followLeap takes the rules' state along with the clock, so that no cooldown ends, no window empties and no wait begins anew.
func (s *set) followLeap(step time.Duration) {
	s.host.Log.Warn("the clock has leapt, and the rules go on as if no time had passed", "by", step.Round(time.Second))
	s.now = s.now.Add(step)
	for _, r := range s.rules {
		if r.engine != nil {
			r.engine.Shift(step)
			r.logged = stale
		}
	}
	leaps := []time.Duration{step}
	for _, earlier := range s.store.Leaps[:min(len(s.store.Leaps), maxLeaps-1)] {
		leaps = append(leaps, earlier+step)
	}
	s.store.Leaps = leaps
}

// inPresent returns a record's own time by the clock as it is now set. A device's
// clock does not leap with the machine's, and nor do the lines that were already in a log.
func (s *set) inPresent(own time.Time) time.Time {
	near := func(t time.Time) bool { return t.Sub(s.now).Abs() < spool.Leap/6 }
	if len(s.store.Leaps) == 0 || near(own) {
		return own
	}
	for _, since := range s.store.Leaps {
		if moved := own.Add(since); near(moved) {
			return moved
		}
	}
	return own
}
