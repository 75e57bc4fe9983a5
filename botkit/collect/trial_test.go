package collect_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// awaitRunning waits until a collector has opened its source under a revision. An apply waits only a few seconds for that.
func awaitRunning(f *tf.Fleet, bot, name string, revision int) {
	f.T.Helper()
	f.AwaitCollector(bot, name, "to run", func(c *fleet.Collector) bool { return c.Revision == revision && c.State == fleet.CollectorRunning })
}

func TestAWhereThatFailsOnEveryRecordStopsTheCollectorBeforeThem(t *testing.T) {
	s := openShop(t, "")
	await := func(state fleet.CollectorState, says string) {
		t.Helper()
		s.f.AwaitCollector("shop", "log", "to say "+says, func(c *fleet.Collector) bool {
			return c.State == state && strings.Contains(c.Error, says) && c.Dead == 0
		})
	}
	s.write(5, 1)
	s.f.AwaitRecords("app", 5)
	s.f.MustApply(s.file(`, where: "name > 1"`))
	awaitRunning(s.f, "shop", "log", 2)
	s.write(30, 1)
	await(fleet.CollectorRunning, "(30) wait")
	s.write(90, 1)
	await(fleet.CollectorFailing, "text > a number")
	s.Stop()
	s.Start()
	await(fleet.CollectorFailing, "text > a number")

	s.f.MustApply(s.file(`, where: "n < 125 || name > 1"`))
	if got := len(s.f.AwaitRecords("app", 125)); got != 125 {
		t.Errorf("%d records arrived", got)
	}

	// It has worked, so records that it fails on are now at fault, also after a restart.
	s.Stop()
	s.write(150, 1)
	s.Start()
	s.f.AwaitCollector("shop", "log", "to go on", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning && c.Dead == 150 })
}

func TestACollectorThatStartsAtTheEndKeepsThatPlaceWhenItStops(t *testing.T) {
	t.Parallel()
	s := newShop(t, tf.Start(t, connectors()), "")
	s.write(5, 1)
	s.Start()
	apply := func(where string) {
		s.f.MustApply(strings.Replace(s.file(", where: "+where), "format: json", "format: json, start: end", 1))
	}
	apply("name > 1")
	awaitRunning(s.f, "shop", "log", 1)
	s.write(100, 1)
	s.f.AwaitCollector("shop", "log", "to stop", func(c *fleet.Collector) bool { return c.State == fleet.CollectorFailing })
	apply("n > 1")
	if first := s.f.AwaitRecords("app", 100)[0]; !strings.HasPrefix(string(first.Data), `{"n":5,`) {
		t.Errorf("the first record is %s", first.Data)
	}
}

func TestASenderIsNotToldThatRecordsOnTrialAreStored(t *testing.T) {
	t.Parallel()
	f, address := tf.Start(t, connectors()), tf.FreeAddress(t)
	f.MustApply(fmt.Sprintf(`collectors: {door: {stream: in, http: {listen: %q}, where: "n > 0"}}`, address))
	awaitRunning(f, "", "door", 1)
	post := func(body string) int {
		response, err := http.Post("http://"+address, "application/json", strings.NewReader(body))
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	if status := post(strings.Repeat(`{"n":"1"}`, 100)); status != http.StatusServiceUnavailable {
		t.Errorf("100 records that fail were answered with %d", status)
	}
	f.AwaitCollector("", "door", "to fail", func(c *fleet.Collector) bool { return c.State == fleet.CollectorFailing })

	// One bad record is let go by the good one that follows it.
	f.AwaitCollector("", "door", "to listen again", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning })
	answer := make(chan int, 1)
	go func() { answer <- post(`{"n":"1"}`) }()
	f.AwaitCollector("", "door", "to hold a record", func(c *fleet.Collector) bool { return strings.Contains(c.Error, "(1) wait") })
	if good, bad := post(`{"n":1}`), <-answer; good != http.StatusOK || bad != http.StatusOK {
		t.Errorf("the answers are %d and %d", good, bad)
	}
	f.AwaitRecords("in", 1)
}
