package rules_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

func TestAReadingThatIsAheadMutesNoRule(t *testing.T) {
	w := open(t)
	w.rule(alarm + `when: "bpm > 150", for: 10s`)
	now := time.Now()
	reading := func(patient string, at time.Duration, bpm int) string {
		return fmt.Sprintf(`{"p":%q,"at":%q,"bpm":%d}`, patient, now.Add(at).Format(time.RFC3339Nano), bpm)
	}
	// b's pulse is high for a moment only, which the wrong time must not stretch.
	w.read(reading("b", -5*time.Minute, 160), reading("b", 50*time.Minute, 160), reading("b", -5*time.Minute+time.Second, 60),
		reading("a", -time.Minute, 60), reading("a", 50*time.Minute, 60), reading("a", -40*time.Second, 160), reading("a", -20*time.Second, 160))
	w.rang("a")

	w.read(reading("a", -30*time.Second, 60))
	w.await("to count the one late reading", func(r fleet.Rule) bool { return r.Late == 1 })
}
