package rollouts

import (
	"testing"
	"time"
)

func TestASoakLastsAsLongWhateverTheClockDidWhileTheRelayWasDown(t *testing.T) {
	const twoYears = 2 * 365 * 24 * time.Hour
	for _, jump := range []time.Duration{0, twoYears, -twoYears} {
		now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		r := &rollout{header: header{SoakTime: time.Hour}}
		r.soaking(now)
		r.soaking(now.Add(20 * time.Minute))

		now = now.Add(20*time.Minute + jump)
		r = &rollout{header: r.header}
		r.resumeSoak(now)
		if !r.soaking(now.Add(39*time.Minute)) || !r.SoakUntil.Equal(now.Add(40*time.Minute)) || r.soaking(now.Add(40*time.Minute)) {
			t.Errorf("after a jump of %v it ends at %v, and it is %v", jump, r.SoakUntil, now)
		}
	}
}
