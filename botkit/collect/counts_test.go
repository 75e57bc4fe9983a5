package collect

import (
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
)

func TestOnlyAReportOfAFewMoreRecordsWaits(t *testing.T) {
	var pace reportPace
	now, collector := time.Now(), fleet.Collector{Name: "log", State: fleet.CollectorRunning}
	// reports returns how many are sent in a span of time, when each look finds so many more records.
	reports := func(span time.Duration, records int64, isMetered bool) (sent int) {
		for range span / lookEvery {
			now = now.Add(lookEvery)
			collector.Records += records
			if pace.due(config.Report{Collectors: []fleet.Collector{collector}}, isMetered, now) != nil {
				sent++
			}
		}
		return sent
	}
	expect := func(what string, got, least, most int) {
		t.Helper()
		if got < least || got > most {
			t.Errorf("%s: %d reports", what, got)
		}
	}
	expect("the first records", reports(3*lookEvery, 2, false), 3, 3)
	expect("an hour of a trickle", reports(time.Hour+5*lookEvery, 2, false), 119, 121)
	expect("counts that have come to rest", reports(lookEvery, 0, false), 1, 1)
	expect("an idle minute", reports(time.Minute, 0, false), 0, 0)
	expect("a flood", reports(time.Minute, manyRecords, false), 30, 30)
	expect("a metered hour", reports(time.Hour, 2, true), 11, 14)
	collector.Error = "it cannot be read"
	expect("an error", reports(lookEvery, 2, true), 1, 1)
	collector.Dead++
	expect("the first dead letter", reports(lookEvery, 2, true), 1, 1)
}
