package collect_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/collect"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/file"
	web "github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func connectors() tf.Option { return tf.Connectors(file.Kind(), metrics.Kind(), web.Kind()) }

// shop is a bot that collects one log of numbered lines into the stream app.
type shop struct {
	*tf.Bot
	f       *tf.Fleet
	t       *testing.T
	log     string
	written int
}

func newShop(t *testing.T, f *tf.Fleet, policy string) *shop {
	s := &shop{f: f, t: t, log: tf.Write(t, filepath.Join(t.TempDir(), "app.log"), "")}
	s.Bot = f.NewBot(tf.BotSpec{Name: "shop", Policy: fmt.Sprintf("allow: {read: [%q]}\n%s", filepath.Dir(s.log), policy), Parts: f.Collecting()})
	return s
}

func (s *shop) file(more string) string {
	return fmt.Sprintf("collectors: {log: {bots: shop, stream: app, file: {path: %q, format: json}%s}}", s.log, more)
}

func (s *shop) open() *shop {
	s.Start()
	s.f.MustApply(s.file(""))
	return s
}

func openShop(t *testing.T, policy string) *shop {
	t.Parallel()
	return newShop(t, tf.Start(t, connectors()), policy).open()
}

// write adds lines, each with so many words that do not compress.
func (s *shop) write(lines, words int) {
	var text []byte
	for range lines {
		text = fmt.Appendf(text, `{"n":%d,"name":"`, s.written)
		for range words {
			text = append(text, rand.Text()...)
		}
		text, s.written = append(text, "\"}\n"...), s.written+1
	}
	log, err := os.OpenFile(s.log, os.O_APPEND|os.O_WRONLY, 0)
	tf.Check(s.t, err)
	defer log.Close()
	_, err = log.Write(text)
	tf.Check(s.t, err)
}

func numbers(t *testing.T, records []fleet.Record) (all []int) {
	for _, record := range records {
		var line struct{ N int }
		tf.Check(t, json.Unmarshal(record.Data, &line))
		all = append(all, line.N)
	}
	return all
}

// awaitEachOnce writes a last line, behind which no repeat can still be on its way.
func (s *shop) awaitEachOnce() {
	s.t.Helper()
	s.write(1, 0)
	for i, n := range numbers(s.t, s.f.AwaitRecords("app", s.written)) {
		if n != i {
			s.t.Fatalf("record %d is line %d", i, n)
		}
	}
}

// awaitSpooled waits, with no relay to ask, until the spool has grown by so many bytes.
func (s *shop) awaitSpooled(bytes int64, write func()) {
	before := s.spoolSize()
	write()
	tf.Await(s.t, "the spool to grow", func() bool { return s.spoolSize() >= before+bytes })
}

func (s *shop) segments() []string {
	paths, _ := filepath.Glob(filepath.Join(s.Dir, spool.Folder, "*", "*.seg"))
	return paths
}

func (s *shop) spoolSize() (size int64) {
	for _, path := range s.segments() {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

func (s *shop) await(state fleet.CollectorState, says string) *fleet.Collector {
	s.t.Helper()
	return s.f.AwaitCollector("shop", "log", "to be "+string(state)+" "+says, func(c *fleet.Collector) bool { return c.State == state && strings.Contains(c.Error, says) })
}

func (s *shop) awaitEvent(kind string) {
	s.t.Helper()
	tf.Await(s.t, kind, func() bool {
		events, _ := s.f.Events(s.t.Context(), fleet.Filter{Limit: 1000})
		return slices.ContainsFunc(events, func(e fleet.Event) bool { return e.Type == kind && e.Bot == "shop" })
	})
}

func TestEachLineArrivesOnceThroughOutagesAndRestarts(t *testing.T) {
	testnet.Slow(t)
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		s := newShop(t, f, "").open()
		s.write(5000, 1)
		s.awaitEachOnce()

		// With no relay, the bot starts from the slice on its disk.
		f.StopRelay()
		s.Stop()
		s.Launch()
		s.awaitSpooled(10_000, func() { s.write(5000, 1) })
		s.Stop()
		s.write(10, 1)
		f.StartRelay()
		s.Start()
		s.awaitEachOnce()
		f.AwaitCollector("shop", "log", "to have no backlog", func(c *fleet.Collector) bool {
			return c.State == fleet.CollectorRunning && c.Backlog == 0 && c.Revision == 1 && c.Last != nil
		})
	}, connectors())
}

func TestWhereAndDropActBeforeTheSpool(t *testing.T) {
	t.Parallel()
	s := newShop(t, tf.Start(t, connectors()), "")
	s.Start()
	s.write(10, 1)
	s.f.MustApply(s.file(`, where: "n >= 7", drop: [name]`))
	if records := s.f.AwaitRecords("app", 3); string(records[0].Data) != `{"n":7}` || records[0].Bot != "shop" {
		t.Errorf("got %s from %s", records[0].Data, records[0].Bot)
	}
	s.f.AwaitCollector("shop", "log", "to count", func(c *fleet.Collector) bool { return c.Records == 3 && c.Dropped == 7 })
}

func TestAFullSpoolPausesSaysSoAndLosesNothing(t *testing.T) {
	testnet.Slow(t)
	s := openShop(t, "spool: {max: 1MiB}")
	s.f.StopRelay()
	s.write(10_000, 20)
	tf.Await(t, "the bot to say so", func() bool { return strings.Contains(s.Logged(), "spool.max (1.0 MiB)") })
	if size := s.spoolSize(); size > 2<<20 {
		t.Errorf("the spool takes %d bytes", size)
	}
	s.f.StartRelay()
	s.awaitEachOnce()
	s.awaitEvent(fleet.EventSpoolFull)
	s.awaitEvent(fleet.EventSpoolResumed)
	tf.Await(t, "the spool to shrink", func() bool { return len(s.segments()) == 1 })
}

func TestAFullStreamPushesBackOnItsCollector(t *testing.T) {
	testnet.Slow(t)
	s := openShop(t, "spool: {max: 1MiB}")
	s.f.MustApply(s.file("") + "\nstreams: {app: {quota: 1MiB}}")
	holder, err := s.f.Relay.Streams().Reader("app", "group:slow")
	tf.Check(t, err)
	s.write(12_000, 20)
	if c := s.await(fleet.CollectorPaused, "the relay does not take its records"); c.Backlog == 0 {
		t.Errorf("it is %+v", c)
	}
	s.f.MustApply(s.file(""))
	s.awaitEachOnce()
	tf.Check(t, holder.Delete())
}

func TestASpoolCutShortIsReportedAndReadAgainFromTheSource(t *testing.T) {
	s := openShop(t, "")
	s.awaitEachOnce()
	s.f.StopRelay()
	s.awaitSpooled(1000, func() { s.write(100, 1) })
	s.Stop()
	tf.Check(t, os.Truncate(s.segments()[0], s.spoolSize()-500))
	s.f.StartRelay()
	s.Start()
	s.awaitEachOnce()
	s.await(fleet.CollectorRunning, "100 records were lost from the end")
	s.awaitEvent(fleet.EventSpoolDamaged)
}

func TestAMachineRevertedToASnapshotKeepsItsNewRecords(t *testing.T) {
	for name, lose := range map[string]string{"the whole folder": ".", "the spool alone": spool.Folder} {
		t.Run(name, func(t *testing.T) {
			s := openShop(t, "")
			s.awaitEachOnce()
			s.Stop()
			folder, snapshot, log := filepath.Join(s.Dir, lose), t.TempDir(), tf.Read(s.log)
			tf.Check(t, os.CopyFS(snapshot, os.DirFS(folder)))
			s.Start()
			for range 3 {
				s.awaitEachOnce()
			}
			s.Stop()

			tf.Check(t, os.RemoveAll(folder))
			tf.Check(t, os.Rename(snapshot, folder))
			tf.Write(t, s.log, log)
			s.Start()
			s.write(1, 0)
			tf.Await(t, "the new line", func() bool { return slices.Contains(numbers(t, s.f.AwaitRecords("app", 5)), 4) })
		})
	}
}

func TestARemovedCollectorStillDeliversWhatItHadCollected(t *testing.T) {
	testnet.Slow(t)
	s := openShop(t, "")
	s.f.StopRelay()
	s.awaitSpooled(1000, func() { s.write(100, 1) })
	s.Stop()
	s.f.StartRelay()
	s.f.MustApply("collectors: {}")
	s.Start()
	s.f.AwaitRecords("app", 100)
	_, err := s.f.Apply(t.Context(), fleet.ApplyRequest{Rollback: new(0)})
	tf.Check(t, err)
	s.awaitEachOnce()
}

func TestABotThatLosesItsLabelMayNoLongerWriteAndKeepsItsRecords(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	s := newShop(t, tf.Start(t, connectors()), "")
	label := func(value string) {
		_, err := s.f.Label(t.Context(), fleet.LabelChange{Target: "shop", Set: fleet.Labels{"role": value}})
		tf.Check(t, err)
	}
	s.Start()
	s.f.MustApply(strings.Replace(s.file(""), "bots: shop", "bots: role=till", 1))
	label("till")
	s.await(fleet.CollectorRunning, "")
	s.f.StopRelay()
	s.awaitSpooled(1000, func() { s.write(100, 1) })
	s.Stop()
	s.f.StartRelay()
	label("spare")
	s.Start()
	if c := s.await(fleet.CollectorRemoved, "no collector of shop names"); c.Backlog != 100 || len(s.f.AwaitRecords("app", 0)) > 0 {
		t.Errorf("it is %+v", c)
	}
	label("till")
	s.awaitEachOnce()
}

func TestTheOwnersPolicyRefusesACollectorAndCanChangeItsMind(t *testing.T) {
	t.Parallel()
	s := newShop(t, tf.Start(t, connectors()), "")
	allowed := tf.Read(filepath.Join(s.Dir, "bot.yaml"))
	s.SetPolicy("")
	s.open().await(fleet.CollectorRefused, "read: [")
	s.SetPolicy(allowed)
	s.awaitEachOnce()
	s.SetPolicy("")
	s.await(fleet.CollectorRefused, "read: [")
}

func TestABotRefusesWhatItDoesNotFullyUnderstandAndRunsTheRest(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t, connectors())
	older := file.Kind()
	older.New = func() connector.Spec { return metrics.Kind().New() } // a file source that knows no path
	f.AddBot(tf.BotSpec{Name: "old", Parts: []host.Part{collect.Part(metrics.Kind(), older)}})
	f.MustApply(`collectors:
  health: {bots: all, stream: host, metrics: {every: 1s}}
  log: {bots: all, stream: app, file: {path: /var/log/app.log}}
  ward: {bots: all, stream: app, http: {listen: "127.0.0.1:8125"}}`)
	for name, says := range map[string]string{"log": `no key "path"`, "ward": `no "http" connector`} {
		f.AwaitCollector("old", name, "to be refused", func(c *fleet.Collector) bool {
			return c.State == fleet.CollectorRefused && strings.Contains(c.Error, says)
		})
	}
	f.AwaitRecords("host", 1)
}

func TestAConnectionsSecretReachesOnlyTheBotsThatUseIt(t *testing.T) {
	const secret = "a-token-of-some-length"
	t.Setenv("COLLECT_TEST_TOKEN", secret)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "signed in: ", r.Header.Get("Authorization") == "Bearer "+secret)
	}))
	defer server.Close()
	f := tf.Start(t, connectors())
	policy := fmt.Sprintf("allow: {connect: [%q]}", server.Listener.Addr())
	user := f.AddBot(tf.BotSpec{Name: "user", Labels: fleet.Labels{"role": "api"}, Policy: policy, Parts: f.Collecting()})
	other := f.AddBot(tf.BotSpec{Name: "other", Policy: policy, Parts: f.Collecting()})
	applied := f.MustApply(fmt.Sprintf(`connections: {api: {url: %q, headers: {Authorization: "Bearer ${COLLECT_TEST_TOKEN}"}, bots: role=api}}
collectors: {health: {bots: all, stream: host, metrics: }}`, server.URL))
	ask := func(bot string) fleet.Result {
		return f.Must(client.Request{Target: bot, Action: "http.request", Args: fleet.Args{{Name: "connection", Value: []byte(`"api"`)}}}).Results[0]
	}
	tf.Await(t, "the connection to arrive", func() bool { return strings.Contains(string(ask("user").Output), "signed in: true") })
	f.AwaitCollector("other", "health", "to run", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning })
	if result := ask("other"); result.Status != fleet.Refused {
		t.Errorf("the other bot answered %+v", result)
	}

	config, err := f.Client.Config(t.Context(), 0)
	tf.Check(t, err)
	audit, err := f.Audit(t.Context(), fleet.Filter{})
	tf.Check(t, err)
	if said := fmt.Sprint(applied, config, audit, user.Logged(), other.Logged()); strings.Contains(said, secret) || !strings.Contains(said, "added connection api") {
		t.Errorf("what is listed and logged: %s", said)
	}

	_, err = f.Label(t.Context(), fleet.LabelChange{Target: "user", Remove: []string{"role"}})
	tf.Check(t, err)
	tf.Await(t, "the connection to be taken back", func() bool { return ask("user").Status == fleet.Refused })
}
