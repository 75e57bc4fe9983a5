package format

import (
	"testing"
	"time"
	_ "time/tzdata"
)

func TestATimeWithNoYearOrZoneIsTheLatestOnThisMachinesClock(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2026, 12, 31, 23, 59, 0, 0, berlin)
	var d Decoder
	for _, line := range [][2]string{
		{"Jan  1 00:00:30", "2026-12-31T23:00:30Z"}, // a clock that is ahead
		{"Jan  9 12:00:00", "2026-01-09T11:00:00Z"},
		{"Feb 29 12:00:00", "2024-02-29T11:00:00Z"},
		// The clocks go back, and the hour after two comes twice.
		{"Oct 25 01:59:00", "2026-10-24T23:59:00Z"},
		{"Oct 25 02:20:00", "2026-10-25T00:20:00Z"},
		{"Oct 25 02:45:00", "2026-10-25T00:45:00Z"},
		{"Oct 25 02:01:00", "2026-10-25T01:01:00Z"},
	} {
		wall, _, _ := cutYearlessTime([]byte(line[0]))
		if got := d.localTime(wall, now).UTC().Format(time.RFC3339); got != line[1] {
			t.Errorf("%s is %s, want %s", line[0], got, line[1])
		}
	}
}
