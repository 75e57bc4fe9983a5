package collect_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/collect"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/collecting"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// alarm is a bot whose tap writes numbered records to a lane of its own, as rules do.
type alarm struct {
	*tf.Bot
	f       *tf.Fleet
	lanes   chan *spool.Lane
	lane    *spool.Lane
	written int
}

func (a *alarm) Start(_ context.Context, open func(spool.Name) (*spool.Lane, error)) func() {
	lane, _ := open(spool.Name{Collector: "alarm", Stream: "app"})
	a.lanes <- lane
	return func() {}
}

func (*alarm) See(context.Context, spool.Name, collect.Place, *pipe.Batch) error { return nil }

func startAlarm(f *tf.Fleet, policy string) *alarm {
	a := &alarm{f: f, lanes: make(chan *spool.Lane, 1)}
	// The bot refuses this collector, which only lets it write to the stream.
	f.MustApply("collectors: {log: {bots: all, stream: app, file: {path: /nowhere}}}")
	a.Bot = f.AddBot(tf.BotSpec{Name: "shop", Policy: policy, Parts: []host.Part{collect.Tapped(a, metrics.Kind(), file.Kind())}})
	a.lane = <-a.lanes
	return a
}

func (a *alarm) write() {
	record := fmt.Appendf(nil, `{"n":%d,"level":"info","message":"the till has printed a receipt, and its drawer is shut"}`, a.written)
	tf.Check(a.f.T, a.lane.Append(a.f.T.Context(), collecting.Pack(&pipe.Batch{Records: [][]byte{record}}), nil))
	a.written++
}

// drip writes records, each once the one before has arrived.
func (a *alarm) drip(count int) {
	for range count {
		a.write()
		a.f.AwaitRecords("app", a.written)
	}
}

func (a *alarm) awaitEachOnce(t *testing.T) {
	t.Helper()
	a.write()
	for i, n := range numbers(t, a.f.AwaitRecords("app", a.written)) {
		if n != i {
			t.Fatalf("record %d is number %d", i, n)
		}
	}
}

func TestATrickleSharesARequestAndArrivesOnceThroughARestart(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		a := startAlarm(f, "")
		tf.Await(t, "records to be stored while their request is open", func() bool {
			a.drip(1)
			return a.lane.State().Records >= 5
		})
		f.RestartRelay()
		a.awaitEachOnce(t)
	}, connectors())
}

func TestARevokedBotsTrickleIsCutOff(t *testing.T) {
	t.Parallel()
	a := startAlarm(tf.Start(t, connectors()), "")
	a.drip(5)
	_, err := a.f.RevokeBot(t.Context(), "shop")
	tf.Check(t, err)
	a.write()
	a.Stop()
	if got := len(a.f.AwaitRecords("app", 0)); got != 5 {
		t.Errorf("the stream has %d records", got)
	}
}

func TestARecordOfATrickleCostsFewerBytesThanItHas(t *testing.T) {
	t.Parallel()
	var path *testnet.Forwarder
	f := tf.Start(t, connectors(), func(f *tf.Fleet) {
		path = testnet.Forward(t, f.Config.Listen)
		f.Config.Advertise, f.Transport = []string{path.Addr()}, "h2"
	})
	a := startAlarm(f, "")
	end, err := f.Relay.Streams().Reader("app", "test")
	tf.Check(t, err)
	// The link's own frames fall into some rounds. The records are not read, since that too would cross the path.
	tf.Await(t, "a round of cheap records", func() bool {
		before := path.Sent.Load() + path.Received.Load()
		for range 10 {
			a.write()
			tf.Await(t, "the record", func() bool {
				last, _ := end.End()
				return last == uint64(a.written)
			})
		}
		return path.Sent.Load()+path.Received.Load()-before < 10*85
	})
}

func TestABacklogOfSmallBatchesArrivesOnce(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	a := startAlarm(tf.Start(t, connectors()), "")
	a.f.StopRelay()
	for range 1100 {
		a.write()
	}
	a.f.StartRelay()
	a.awaitEachOnce(t)
}

func TestAMeteredLineGathersRecordsUntilAStopOrAChangeOfCollectors(t *testing.T) {
	testnet.Slow(t)
	for name, flush := range map[string]func(*shop){
		"a stop": func(s *shop) { s.Stop() },
		"a change": func(s *shop) {
			s.f.MustApply("collectors: {other: {bots: shop, stream: host, file: {path: /nowhere}}}")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t, tf.Start(t, connectors()), "network: {metered: true}")
			s.f.MustApply("collectors: {health: {bots: shop, stream: host, metrics: {every: 1s}}}")
			began := time.Now()
			s.Start()
			s.f.AwaitRecords("host", 1)
			s.awaitSpooled(1, func() {})
			// A busy machine may take so long that the next upload is due anyway.
			isEarly := func() bool { return time.Since(began) < 40*time.Second }
			before := len(s.f.AwaitRecords("host", 0))
			s.awaitSpooled(1, func() {})
			if got := len(s.f.AwaitRecords("host", 0)); got != before && isEarly() {
				t.Errorf("%d records left without waiting", got-before)
			}
			flush(s)
			s.f.AwaitRecords("host", before+1)
		})
	}
}

func TestAMeteredLineDoesNotHoldBackAlerts(t *testing.T) {
	t.Parallel()
	// To gather each of these in turn would take longer than a test's patience.
	a := startAlarm(tf.Start(t, connectors()), "network: {metered: true}")
	tf.Await(t, "the alerts", func() bool {
		a.drip(1)
		return a.written == 6
	})
}

func TestAnAlertPassesBacklogsUnderTheLeastRate(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	dir := t.TempDir()
	a := startAlarm(tf.Start(t, connectors()), fmt.Sprintf("{allow: {read: [%q]}, network: {rate: 8KB/s}}", dir))
	names, text := strings.Fields("a b c d e"), "collectors:\n  log: {bots: all, stream: app, file: {path: /nowhere}}\n"
	for _, name := range names {
		var lines strings.Builder
		for range 30_000 {
			lines.WriteString(rand.Text() + "\n")
		}
		path := tf.Write(t, filepath.Join(dir, name+".log"), lines.String())
		text += fmt.Sprintf("  %s: {bots: all, stream: bulk, file: {path: %q}}\n", name, path)
	}
	a.f.MustApply(text)
	for _, name := range names {
		a.f.AwaitCollector("shop", name, "a backlog", func(c *fleet.Collector) bool { return c.Backlog > 0 })
	}
	a.drip(1)
}
