package entities_test

import (
	"fmt"
	"testing"
	"time"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestAReadingThatIsAheadMutesNoPatternLiveOrInARebuild(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.MustApply(buses)
	var now time.Time
	reading := func(id int, at time.Duration, speed int) string {
		return fmt.Sprintf(`{"id":%d,"at":%q,"speed":%d}`, id, now.Add(at).Format(time.RFC3339Nano), speed)
	}
	const soon = time.Second
	// A busy machine may take so long that the reading is not ahead when it arrives. Then another bus tries.
	second := 1
	tf.Await(t, "a reading to arrive before its time", func() bool {
		now = time.Now()
		second++
		publish(t, f.Client, "buses", reading(second, -time.Minute, 0), reading(second, soon, 0))
		return time.Since(now) < soon/2
	})
	publish(t, f.Client, "buses", reading(1, -time.Minute, 0), reading(1, 50*time.Minute, 0))
	settle(t, f.Client)
	f.RestartRelay()
	publish(t, f.Client, "buses", reading(1, -30*time.Second, 90), reading(second, soon-time.Millisecond, 90))
	if !entity(t, f.Client, "/bus/1").Patterns["fast"] {
		t.Error("the pattern has not started")
	}

	// By now the second bus's wrong time has come, so only the time of its arrival gives it away.
	tf.Await(t, "the wrong time", func() bool { return time.Since(now) > soon })
	f.MustApply(buses + "    patterns: {busy: {when: total > 100}}")
	for _, uri := range []string{"/bus/1", fmt.Sprint("/bus/", second)} {
		if !entity(t, f.Client, uri).Patterns["fast"] {
			t.Errorf("in the rebuild, the pattern of %s has not started", uri)
		}
	}
}
