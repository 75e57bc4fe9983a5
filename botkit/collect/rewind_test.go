package collect_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func (s *shop) rewind(want fleet.RewindState, says string) {
	s.t.Helper()
	rewind, err := s.f.Rewind(s.t.Context(), "log", fleet.RewindRequest{})
	tf.Check(s.t, err)
	// On a busy machine the answer may come before the bot's.
	m := rewind.Machines[0]
	if late := m.State == fleet.RewindPending && strings.Contains(m.Detail, "yet to answer"); !late && (m.State != want || !strings.Contains(m.Detail, says)) {
		s.t.Fatalf("the rewind is %+v", m)
	}
}

func (s *shop) awaitRewound(machine string) {
	s.t.Helper()
	s.f.AwaitCollector(machine, "log", "to have rewound", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning && !c.RewindDue })
}

// awaitLines writes a last line, behind which no repeat can still be on its way, and wants these before it.
func (s *shop) awaitLines(want ...int) {
	s.t.Helper()
	want = append(want, s.written)
	s.write(1, 0)
	if got := numbers(s.t, s.f.AwaitRecords("app", len(want))); !slices.Equal(got, want) {
		s.t.Fatalf("the stream has the lines %v, not %v", got, want)
	}
}

// rotate moves the log's lines to a file that was last written so long ago, and compresses it if its name says so.
func (s *shop) rotate(suffix string, age time.Duration) {
	text := tf.Read(s.log)
	if strings.HasSuffix(suffix, ".gz") {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write([]byte(text))
		tf.Check(s.t, w.Close())
		text = packed.String()
	}
	then := time.Now().Add(-age)
	tf.Check(s.t, os.Chtimes(tf.Write(s.t, s.log+suffix, text), then, then))
	tf.Write(s.t, s.log, "")
}

func TestARewindReadsTheRotationsAndWhatCameBeforeTheStart(t *testing.T) {
	t.Parallel()
	s := newShop(t, tf.Start(t, connectors()), "")
	s.write(2, 0)
	s.rotate(".2.gz", 2*time.Hour)
	s.write(2, 0)
	s.rotate(".1", time.Hour)
	s.write(1, 0)
	s.Start()
	s.f.MustApply(strings.Replace(s.file(""), "json", "json, start: end", 1))
	s.await(fleet.CollectorRunning, "")
	s.awaitLines()

	s.rewind(fleet.RewindDone, "")
	s.awaitRewound("shop")
	s.awaitLines(5, 0, 1, 2, 3, 4, 5)

	s.Stop()
	s.f.RestartRelay()
	s.Start()
	s.awaitLines(5, 0, 1, 2, 3, 4, 5, 6)
	if c := s.await(fleet.CollectorRunning, ""); c.RewindDue || c.Gaps > 0 {
		t.Errorf("the collector is %+v", c)
	}
}

func TestABotThatWasAwayRewindsOnceWithTheMendedCollectorAndKeepsItsSpool(t *testing.T) {
	t.Parallel()
	s := newShop(t, tf.Start(t, connectors()), "")
	s.Start()
	s.f.MustApply(s.file(`, where: "n != 1"`))
	s.await(fleet.CollectorRunning, "")
	s.awaitLines()
	s.f.StopRelay()
	s.awaitSpooled(8000, func() { s.write(2, 1000) })
	s.Stop()
	tf.Write(t, s.log, `{"n":1}`+"\n") // only the spool has line 2 now

	s.f.StartRelay()
	s.f.MustApply(s.file(""))
	s.rewind(fleet.RewindPending, "offline")
	s.rewind(fleet.RewindPending, "offline")
	s.f.RestartRelay()
	s.f.AwaitCollector("shop", "log", "to owe a rewind", func(c *fleet.Collector) bool { return c.RewindDue })
	s.Start()
	s.awaitRewound("shop")
	s.awaitLines(0, 2, 1)
}

func TestARewindWaitsForThePolicyAndGoesWithItsCollector(t *testing.T) {
	s := openShop(t, "")
	s.awaitLines()
	allowed := fmt.Sprintf("allow: {read: [%q]}", filepath.Dir(s.log))
	s.SetPolicy("allow: {}")
	s.await(fleet.CollectorRefused, "")
	s.rewind(fleet.RewindPending, "refused")
	s.await(fleet.CollectorRefused, "")

	s.f.MustApply("collectors: {}")
	s.SetPolicy(allowed)
	s.f.MustApply(s.file(""))
	s.await(fleet.CollectorRunning, "")
	s.awaitLines(0)
}

func TestTheRelayRewindsItsOwnCollectorOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t, tf.Start(t, connectors()), "")
	s.f.MustApply(strings.Replace(s.file(""), "bots: shop, ", "", 1))
	s.awaitLines()
	s.rewind(fleet.RewindDone, "")
	s.awaitRewound("")
	s.f.RestartRelay()
	s.awaitLines(0, 0)
}
