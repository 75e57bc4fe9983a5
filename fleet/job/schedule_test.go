package job_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/edgectl/edgectl/fleet/job"
)

func TestANightlyJobRunsOnceOnTheNightsThatClocksChange(t *testing.T) {
	j := job.Job{Schedule: "30 2 * * *", Timezone: "Europe/Berlin"}
	for _, first := range []time.Time{time.Date(2026, 3, 27, 12, 0, 0, 0, time.UTC), time.Date(2026, 10, 23, 12, 0, 0, 0, time.UTC)} {
		var days, want []string
		for i, at := 1, first; i <= 4; i++ {
			at, _ = j.Next(at)
			days, want = append(days, at.Format(time.DateOnly)), append(want, first.AddDate(0, 0, i).Format(time.DateOnly))
			if i != 2 && at.Format("15:04") != "02:30" {
				t.Errorf("it runs at %s", at)
			}
		}
		if strings.Join(days, " ") != strings.Join(want, " ") {
			t.Errorf("it runs on %v", days)
		}
	}
}

func TestSchedulesAreReadAsACrontabAndOtherDurationsAre(t *testing.T) {
	saturday := time.Date(2026, 3, 7, 12, 0, 0, 0, time.UTC)
	for schedule, want := range map[string]string{
		"0 2 * * 7": "Sun 02:00", "0 2 * * 5-7": "Sun 02:00", "0 2 * * 1,7": "Sun 02:00", "0 2 * * 1-5": "Mon 02:00", "@every 2d": "Mon 12:00",
		"0 2 * * MON-SUN": "Sun 02:00", "0 2 * * 7-7": "Sun 02:00", "@Daily": "Sun 00:00", "*/90 * * * *": "Sat 13:00",
		"@every -5m": "", "@every 0s": "", "@every 1ms": "", "0 2 * * 8": "", " ": "",
	} {
		next, err := (&job.Job{Schedule: schedule}).Next(saturday)
		if got := next.Format("Mon 15:04"); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q is next due on %s, %v", schedule, got, err)
		}
	}
}

func TestAJobWhoseTimeIsSkippedRunsOnceAsTheClocksChangeAndNeverEarly(t *testing.T) {
	for _, c := range []struct{ zone, schedule, after, want string }{
		{"America/New_York", "0 2 * * *", "2027-03-13T12:00:00Z", "03-14 03:00, 03-15 02:00"},
		{"America/New_York", "0,30 2,3 * * *", "2027-03-13T12:00:00Z", "03-14 03:00, 03-14 03:30"},
		{"America/New_York", "30 1 * * *", "2027-11-06T12:00:00Z", "11-07 01:30, 11-08 01:30"},
		{"Europe/Berlin", "30 2 * * *", "2027-03-27T12:00:00Z", "03-28 03:00, 03-29 02:30"},
		{"America/Havana", "@daily", "2027-03-13T12:00:00Z", "03-14 01:00, 03-15 00:00"},
		{"Australia/Lord_Howe", "15 2 * * *", "2027-10-02T00:00:00Z", "10-03 02:30, 10-04 02:15"},
	} {
		j := job.Job{Schedule: c.schedule, Timezone: c.zone}
		after, _ := time.Parse(time.RFC3339, c.after)
		first, _ := j.Next(after)
		second, err := j.Next(first)
		if got := first.Format("01-02 15:04") + ", " + second.Format("01-02 15:04"); err != nil || got != c.want {
			t.Errorf("%q in %s runs at %s, %v", c.schedule, c.zone, got, err)
		}
	}
}
