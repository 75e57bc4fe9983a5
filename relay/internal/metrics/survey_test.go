package metrics

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

func TestAScrapeDoesNotWaitForTheSurveyOfALargeFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slow = 2 * time.Second
		taken := 0
		s := &surveys{take: func() *survey {
			began := time.Now()
			time.Sleep(slow)
			taken++
			return &survey{began: began}
		}}
		for _, step := range []struct {
			what       string
			after      time.Duration
			waits, age time.Duration
		}{
			{"the first waits", 0, slow, slow},
			{"one during the rest starts none", 10 * time.Second, 0, 12 * time.Second},
			{"one after it gets the last", 10 * time.Second, surveyWait, 22*time.Second + surveyWait},
			{"the next gets the one that it started", 10 * time.Second, 0, 10*time.Second + surveyWait},
			{"none gets an old one", maxSurveyAge, slow, slow},
		} {
			time.Sleep(step.after)
			began := time.Now()
			got, _ := s.get(t.Context())
			if time.Since(began) != step.waits || time.Since(got.began) != step.age {
				t.Errorf("%s: it waited %s for one of %s ago", step.what, time.Since(began), time.Since(got.began))
			}
		}
		s.running.Wait()
		if taken != 3 {
			t.Errorf("%d surveys were taken", taken)
		}
	})
}

func TestBotsCannotAddSeriesWithoutEnd(t *testing.T) {
	rows := []fleet.Collector{{Name: "real", State: fleet.CollectorRunning, BacklogBytes: 5}, {Name: "real", State: "odd", BacklogBytes: 7}}
	for i := range maxCollectors + 9 {
		rows = append(rows, fleet.Collector{Name: fmt.Sprint("c", i), Backlog: 1})
	}
	sums := sumCollectors(rows)
	kept, other := sums[collectorKey{name: "real"}], sums[collectorKey{name: "_other"}]
	if len(sums) != maxCollectors+1 || other.records != 10 || kept.bytes != 12 || kept.largestBytes != 7 || kept.states["unknown"] != 1 {
		t.Errorf("there are %d sums, with %+v and %+v", len(sums), kept, other)
	}
}

func TestABotsWordStaysInItsLabel(t *testing.T) {
	if got := label("version", "1\"} 1\nup\\\xff"); got != `,version="1\"} 1\nup\\`+"\uFFFD\"" {
		t.Errorf("got %s", got)
	}
}
