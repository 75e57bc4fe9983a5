package fleetfile_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/data/connector/mqtt"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func start(t *testing.T) *tf.Fleet {
	return tf.Start(t, tf.Connectors(file.Kind(), metrics.Kind(), mqtt.Kind()))
}

func health(every string) string {
	return "collectors: {health: {bots: all, stream: host, metrics: {every: " + every + "}}}"
}

func refused(t *testing.T, err error, status int, says string) {
	t.Helper()
	if err == nil || fleet.AsProblem(err).Status != status || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want %d and %q", err, status, says)
	}
}

func TestOnlyAGoodFileThatDiffersMakesARevision(t *testing.T) {
	t.Parallel()
	f := start(t)
	apply := func(request fleet.ApplyRequest) (*fleet.Applied, error) { return f.Apply(t.Context(), request) }
	_, err := apply(fleet.ApplyRequest{Rollback: new(0)})
	refused(t, err, http.StatusConflict, "no earlier revision")
	if applied := f.MustApply(health("10s")); applied.Revision != 1 || len(applied.Warnings) != 1 {
		t.Errorf("the first file, which picks no bot, gives %+v", applied)
	}
	f.MustApply(health("20s"))

	_, err = apply(fleet.ApplyRequest{Name: "prod.yaml", Text: "streams: {new: }\n" + health("soon")})
	refused(t, err, http.StatusBadRequest, "prod.yaml:2: ")
	_, err = apply(fleet.ApplyRequest{Text: health("30s"), Base: new(1)})
	refused(t, err, http.StatusConflict, "admin has applied revision 2")
	_, err = apply(fleet.ApplyRequest{Rollback: new(9)})
	refused(t, err, http.StatusNotFound, "no revision 9")
	for changes, request := range []fleet.ApplyRequest{{Text: "# again\n" + health("20s")}, {Text: health("30s"), DryRun: true}} {
		if applied, err := apply(request); err != nil || applied.Revision != 2 || len(applied.Changes) != changes {
			t.Errorf("%+v gives %+v, %v", request, applied, err)
		}
	}
	if names, _ := f.Relay.Streams().Names(); fmt.Sprint(names) != "[host]" {
		t.Errorf("the streams are %v", names)
	}

	f.RestartRelay()
	_, err = apply(fleet.ApplyRequest{Rollback: new(0)})
	tf.Check(t, err)
	config, err := f.Client.Config(t.Context(), 0)
	tf.Check(t, err)
	history, err := f.ConfigHistory(t.Context())
	tf.Check(t, err)
	if !strings.Contains(config.Text, "10s") || len(history) != 3 || history[2].Summary != "back to revision 1: changed collector health" {
		t.Errorf("after a rollback: %+v, with %+v", config, history)
	}
}

func TestHistoryKeepsTheLastHundredRevisions(t *testing.T) {
	t.Parallel()
	f := start(t)
	for i := range 102 {
		f.MustApply(fmt.Sprintf("connections: {c%d: {private: true}}", i))
	}
	f.RestartRelay()
	if history, err := f.ConfigHistory(t.Context()); err != nil || len(history) != 100 || history[0].Revision != 3 {
		t.Fatalf("%d revisions, %v", len(history), err)
	}
}

func TestApplySaysWhichBotsDoNotRunWhat(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := start(t)
	logs := t.TempDir()
	f.AddBot(tf.BotSpec{Name: "open", Policy: fmt.Sprintf("allow: {read: [%q]}", logs), Parts: f.Collecting()})
	f.AddBot(tf.BotSpec{Name: "strict", Parts: f.Collecting()})
	f.AddBot(tf.BotSpec{Name: "small"})
	away := f.AddBot(tf.BotSpec{Name: "away", Parts: f.Collecting()})
	away.Stop()
	f.AwaitStatus("away", fleet.BotOffline)

	text := fmt.Sprintf("collectors: {log: {bots: all, stream: app, file: {path: %q}}}", tf.Write(t, filepath.Join(logs, "a.log"), ""))
	if applied := f.MustApply(text); applied.Bots != 4 {
		t.Errorf("it concerns %d bots", applied.Bots)
	}
	// On a slow machine the first answer may come too early, and the same file can be applied again.
	tf.Await(t, "apply to name each trouble", func() bool {
		applied, said := f.MustApply(text), ""
		for _, c := range applied.Troubles {
			said += fmt.Sprint(c.Bot, " ", c.State, " ", c.Error != "", ", ")
		}
		return applied.Running == 1 && said == "away offline false, small pending true, strict refused true, "
	})
	away.Start()
	f.AwaitCollector("away", "log", "to take the file", func(c *fleet.Collector) bool { return c.Revision == 1 })
}

func TestACollectorOnTheRelayResumesWhereItWas(t *testing.T) {
	t.Parallel()
	f := start(t)
	log := tf.Write(t, filepath.Join(t.TempDir(), "a.log"), "{\"n\":1}\n")
	f.MustApply(fmt.Sprintf("collectors: {log: {stream: app, file: {path: %q, format: json}}}", log))
	f.AwaitRecords("app", 1)
	f.StopRelay()
	tf.Write(t, log, "{\"n\":1}\n{\"n\":2}\n")
	f.StartRelay()
	if records := f.AwaitRecords("app", 2); string(records[1].Data) != `{"n":2}` || records[1].Bot != "relay:log" {
		t.Errorf("got %s from %s", records[1].Data, records[1].Bot)
	}
}

func TestACollectorOnTheRelayCannotReadItsFolder(t *testing.T) {
	t.Parallel()
	f := start(t)
	link := filepath.Join(t.TempDir(), "link.log")
	tf.Check(t, os.Symlink(f.Relay.CAFile(), link))
	f.MustApply(fmt.Sprintf("collectors: {direct: {stream: app, file: {path: %q}}, linked: {stream: app, file: {path: %q}}}", f.Relay.CAFile(), link))
	for _, name := range []string{"direct", "linked"} {
		f.AwaitCollector("", name, "to be refused", func(c *fleet.Collector) bool { return strings.Contains(c.Error, "the fleet's secrets") })
	}
	if records := f.AwaitRecords("app", 0); len(records) > 0 {
		t.Errorf("it read %s", records[0].Data)
	}
}

func TestARelayThatHasLostAVariableStartsAndSaysWhatSuffers(t *testing.T) {
	t.Setenv("COLLECTORS_TEST_PASSWORD", "hunter2")
	f := start(t)
	f.AddBot(tf.BotSpec{Name: "shop", Parts: f.Collecting()}) // its policy lets it connect nowhere
	f.MustApply(`connections: {b: {url: "mqtt://u:${COLLECTORS_TEST_PASSWORD}@127.0.0.1"}}
collectors: {tills: {bots: all, stream: s, mqtt: {connection: b, topics: t}}, health: {bots: all, stream: s, metrics: }}`)
	tf.Check(t, os.Unsetenv("COLLECTORS_TEST_PASSWORD"))
	f.RestartRelay()
	f.AwaitCollector("shop", "tills", "to name the variable", func(c *fleet.Collector) bool { return strings.Contains(c.Error, "COLLECTORS_TEST_PASSWORD is not set") })
	f.AwaitCollector("shop", "health", "to run", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRunning })
}

func TestANarrowedIdentitySeesOnlyItsOwnCollectors(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.AddBot(tf.BotSpec{Name: "a", Parts: f.Collecting()})
	f.AddBot(tf.BotSpec{Name: "b", Parts: f.Collecting()})
	f.MustApply("collectors: {one: {bots: all, stream: s, metrics: }, two: {bots: all, stream: t, metrics: }, own: {stream: t, metrics: }}")
	for want, grant := range map[string]fleet.Grant{
		"a/one a/two ": {Name: "by-bot", Role: fleet.RoleAdmin, Bots: "a"},
		"a/one b/one ": {Name: "by-stream", Role: fleet.RoleAdmin, Streams: []string{"s"}},
	} {
		c, got := f.Login(grant), ""
		rows, err := c.Collectors(t.Context(), "")
		for _, row := range rows {
			got += row.Bot + "/" + row.Name + " "
		}
		if got != want {
			t.Errorf("%s sees %s (%v)", grant.Name, got, err)
		}
		_, err = c.Config(t.Context(), 0)
		refused(t, err, http.StatusForbidden, "")
		_, err = c.ConfigHistory(t.Context())
		refused(t, err, http.StatusForbidden, "")
		_, err = c.Apply(t.Context(), fleet.ApplyRequest{Text: health("10s"), DryRun: true})
		refused(t, err, http.StatusForbidden, "")
	}
}
