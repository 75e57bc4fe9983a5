package store

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

const day = 24 * time.Hour

// machine is a relay's clock, with the true time beside it.
type machine struct {
	steadyClock
	truth  time.Time
	offset time.Duration
}

func newMachine() *machine {
	start := time.Unix(1_800_000_000, 0).UTC()
	return &machine{steadyClock: steadyClock{Now: start}, truth: start}
}

func (m *machine) wall() time.Time { return m.truth.Add(m.offset) }

// run looks at the clock at once, as a relay does each second, and then every hour.
func (m *machine) run(d time.Duration) {
	m.advance(m.wall(), 0)
	for ; d > 0; d -= time.Hour {
		m.truth = m.truth.Add(min(d, time.Hour))
		m.advance(m.wall(), min(d, time.Hour))
	}
}

func (m *machine) age(written time.Time) time.Duration {
	return m.Now.Sub(m.trueTime(written, m.wall()))
}

func TestNothingSeemsOlderThanItIsWhileTheClockJumps(t *testing.T) {
	offsets := []time.Duration{0, time.Hour, -time.Hour, 40 * day, -40 * day, 730 * day, -57 * 365 * day}
	property.Check(t, func(t *rapid.T) {
		m := newMachine()
		trueTimes := map[time.Time]time.Time{}
		for range rapid.IntRange(1, 6).Draw(t, "jumps") {
			m.offset = rapid.SampledFrom(offsets).Draw(t, "offset")
			m.run(time.Duration(rapid.IntRange(1, int(day/time.Second)).Draw(t, "seconds")) * time.Second)
			trueTimes[m.wall()] = m.truth
			for written, truly := range trueTimes {
				if seems, is := m.age(written), m.truth.Sub(truly); seems > is+clockTolerance {
					t.Fatalf("what is %s old seems %s old", is, seems)
				}
			}
		}
	})
}

func TestWhatWasWrittenUnderAWrongClockStillExpires(t *testing.T) {
	for _, offset := range []time.Duration{730 * day, -730 * day} {
		m := newMachine()
		m.offset = offset
		m.run(8 * time.Second)
		written := m.wall()
		m.offset = 0
		m.run(3 * day)
		if age := m.age(written); age != 3*day {
			t.Errorf("three days after a jump of %s it seems %s old", offset, age)
		}
	}
}

func TestEachStopIsBelievedAfterItsOwnProbation(t *testing.T) {
	m := newMachine()
	m.truth = m.truth.Add(2 * day)
	m.run(ClockProbation - time.Hour)
	if lag := m.truth.Sub(m.Now); lag != 2*day {
		t.Errorf("before the probation is over it lags by %s", lag)
	}
	m.offset = 730 * day
	m.run(2 * time.Hour)
	if !m.Now.Equal(m.truth) {
		t.Errorf("it is %s, and the clock says %s", m.truth, m.Now)
	}
}
