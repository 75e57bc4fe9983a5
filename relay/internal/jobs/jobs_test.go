package jobs_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/fleet/job/drivers"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

const gateDatasets = "t: {connection: db, table: t}, s: {stream: s}, out: {connection: dir, path: out.csv}"

// behindGate returns a world whose bot a reads the gate as db, and may write to dir.
func behindGate(t *testing.T, job string) (*world, *gate, *tf.Bot) {
	t.Parallel()
	w := start(t)
	g, d := newGate()
	bot := w.bot("a", gated+fmt.Sprintf("allow: {write: [%q]}", w.dir), d)
	w.define("db: {private: true}", gateDatasets, job)
	return w, g, bot
}

func (w *world) streamHolds(want string) {
	w.T.Helper()
	var got []string
	for _, record := range w.AwaitRecords("s", 0) {
		got = append(got, string(record.Data))
	}
	if strings.Join(got, "") != want {
		w.T.Errorf("the stream holds %v, not %s", got, want)
	}
}

func TestStepsRunSideBySideAndAJobNeverOverlapsItself(t *testing.T) {
	testnet.Slow(t)
	w, g, _ := behindGate(t, "steps: {last: {from: s, to: out, select: [n]}, x: {bot: a, from: t, to: s}, y: {bot: a, from: t, to: s}}")
	id := w.begin(false)
	<-g.reached
	<-g.reached
	tf.Await(t, "live progress", func() bool {
		run, _ := w.JobRun(t.Context(), "j")
		return run != nil && run.Steps[0].Status == fleet.Queued && run.Steps[1].Read == 1
	})
	if _, err := w.StartJob(t.Context(), "j", false); err == nil || fleet.AsProblem(err).Status != http.StatusConflict {
		t.Errorf("a second start gave %v", err)
	}
	g.pass <- nil
	g.pass <- nil
	w.ends(id, "ok ok ok")
	w.holds("out.csv", "n\n1\n2\n1\n2\n")
	tf.Await(t, "the relay to keep nothing", func() bool {
		left, _ := os.ReadDir(filepath.Join(w.Config.Data, "jobs"))
		return len(left) == 0
	})
}

func TestAFailedStepWritesNothingAndIsRetriedThenResumed(t *testing.T) {
	w, g, _ := behindGate(t, "retries: 1, backoff: 1ms, steps: {x: {bot: a, from: t, to: s}, y: {from: s, to: out, select: [n]}}")
	id := w.begin(false)
	g.pass <- errors.New("first")
	g.pass <- errors.New("second")
	if step := w.ends(id, "failed skipped").Steps[0]; step.Attempts != 2 || step.Rows != 0 || !strings.Contains(step.Error, "second") {
		t.Errorf("the step is %+v", step)
	}
	w.streamHolds("")

	tf.Check(t, os.Mkdir(w.path("out.csv"), 0o755))
	w.begin(true)
	g.pass <- nil
	w.ends(id, "ok failed")
	tf.Check(t, os.Remove(w.path("out.csv")))
	w.RestartRelay()
	w.ends(w.begin(true), "ok ok")
	w.streamHolds(`{"n":1}{"n":2}`)
	w.holds("out.csv", "n\n1\n2\n")
	if _, err := w.StartJob(t.Context(), "j", true); err == nil {
		t.Error("a run that succeeded was resumed")
	}
}

func TestARunOutlastsRestartsOfRelayAndBotWithNoRowTwice(t *testing.T) {
	testnet.Slow(t)
	for _, to := range []string{"s", "out"} {
		t.Run(to, func(t *testing.T) {
			w, g, bot := behindGate(t, "steps: {x: {bot: a, from: t, to: "+to+"}}")
			id := w.begin(false)
			<-g.reached
			bot.Stop()
			w.AwaitBot("a", "offline", func(b *fleet.Bot) bool { return b.Status == fleet.BotOffline })
			tf.Await(t, "the run to say that its bot is away", func() bool {
				run, err := w.JobRun(t.Context(), "j")
				return err == nil && strings.Contains(run.Steps[0].Error, "a, which is offline")
			})
			bot.Start()
			<-g.reached
			w.RestartRelay()
			close(g.pass)
			if step := w.ends(id, "ok").Steps[0]; step.Rows != 2 || step.Attempts != 1 {
				t.Errorf("the step is %+v", step)
			}
			if to == "s" {
				w.streamHolds(`{"n":1}{"n":2}`)
			} else {
				w.holds("out.csv", "n\n1\n2\n")
			}
		})
	}
}

func TestRowsThatAreHalfInAFullStreamAreFinishedAfterARestart(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	w := start(t)
	const count = 60_000
	var rows strings.Builder
	for n := range uint64(count) {
		fmt.Fprintf(&rows, `{"n":%d,"noise":"%x"}`+"\n", n, n*n*n*0x9e3779b97f4a7c15)
	}
	tf.Write(t, w.path("in.jsonl"), rows.String())
	w.MustApply(fmt.Sprintf(`{streams: {s: {quota: 1MiB}}, connections: {dir: {url: "file://%s"}},
datasets: {in: {connection: dir, path: in.jsonl}, s: {stream: s}}, jobs: {j: {steps: {x: {from: in, to: s}}}}}`, filepath.ToSlash(w.dir)))
	idle, err := w.Relay.Streams().Reader("s", "group:idle")
	tf.Check(t, err)
	w.run("ok")
	id := w.begin(false)
	tf.Await(t, "the stream to fill", func() bool {
		run, _ := w.JobRun(t.Context(), "j")
		return run != nil && strings.Contains(run.Steps[0].Error, "waits for room")
	})
	if last, _ := idle.End(); last <= count || last >= 2*count {
		t.Fatalf("it is full at %d records, which shows nothing", last)
	}
	w.RestartRelay()
	_, err = w.DeleteGroup(t.Context(), "s", "idle")
	tf.Check(t, err)
	w.ends(id, "ok")
	if list, err := w.FlushLake(t.Context(), "s"); err != nil || list[0].Rows != 2*count {
		t.Errorf("the lake is %+v, %v", list, err)
	}
}

func TestACancelledOrSlowStepLeavesTheOldOutput(t *testing.T) {
	w, g, _ := behindGate(t, "steps: {x: {bot: a, from: t, to: out, mode: replace}}")
	tf.Write(t, w.path("out.csv"), "old\n")
	id := w.begin(false)
	<-g.reached
	_, err := w.CancelJob(t.Context(), "j")
	tf.Check(t, err)
	if run := w.ends(id, "cancelled"); run.Status != fleet.Cancelled {
		t.Errorf("the run is %s", run.Status)
	}
	w.define("db: {private: true}", gateDatasets, "steps: {x: {bot: a, from: t, to: out, mode: replace, timeout: 200ms}}")
	w.fails("timeout of 200ms")
	tf.Await(t, "the bot to remove its draft", func() bool {
		left, _ := os.ReadDir(w.dir)
		return len(left) == 1
	})
	w.holds("out.csv", "old\n")
}

func TestAScheduleStartsRunsAndSkipsWhileOneIsUnderWay(t *testing.T) {
	testnet.Slow(t)
	w, g, _ := behindGate(t, "schedule: '@every 1s', steps: {x: {bot: a, from: t, to: out}}")
	<-g.reached
	tf.Await(t, "a time to be skipped", func() bool {
		for range w.Search(t.Context(), fleet.EventsStream, client.SearchOptions{Where: "type == 'job.skipped'"}) {
			return true
		}
		return false
	})
	g.pass <- nil
	<-g.reached
	if runs, err := w.JobRuns(t.Context(), "j"); err != nil || len(runs) != 2 || runs[0].Status != fleet.OK || runs[1].By != "relay:schedule" {
		t.Errorf("the runs are %+v, %v", runs, err)
	}
}

func TestWhatTheOwnerHasNotAllowedFailsWithTheLineToAdd(t *testing.T) {
	t.Parallel()
	w := start(t)
	tf.Write(t, w.path("in/a.csv"), "n\n1\n")
	own := t.TempDir()
	tf.Check(t, os.Symlink(w.path("in"), filepath.Join(own, "link")))
	bot := w.bot("a", "", drivers.All())
	bot.SetPolicy(fmt.Sprintf("allow: {read: [%q, %q]}\nconnections: {own: {url: 'file://%s'}}", w.path("in"), filepath.Dir(bot.Dir), own))
	tf.Write(t, filepath.Join(bot.Dir, "secret.csv"), "key\n1\n")
	closed := tf.FreeAddress(t)
	connections := fmt.Sprintf(`own: {private: true}, erp: {private: true}, db: {url: "postgres://u:hunter22@%s/d"}, bots: {url: "file://%s"}, relay: {url: "file://%s"},
		bucket: {url: "s3://staging", endpoint: "http://%[1]s", access_key: AKEXAMPLE, secret_key: hunter22}`, closed, filepath.Dir(bot.Dir), w.Config.Data)
	for _, c := range []struct{ bot, from, to, want string }{
		{"bot: a,", "connection: erp, table: t", "stream: s", "`erp: {url: URL}`"},
		{"bot: a,", "connection: db, table: t", "stream: s", `connect: ["` + closed},
		{"bot: a,", "connection: dir, path: in/a.csv", "connection: bucket, path: b.csv", `connect: ["` + closed},
		{"bot: a,", "connection: dir, path: in/a.csv", "connection: dir, path: out/b.csv", "write: ["},
		{"bot: a,", "connection: dir, path: in/a.csv", "connection: own, path: b.csv", "`write: true`"},
		{"bot: a,", "connection: own, path: link/a.csv", "stream: s", "escapes"},
		{"bot: a,", "connection: bots, path: " + filepath.Base(bot.Dir) + "/secret.csv", "stream: s", "private to edgectl"},
		{"", "connection: relay, path: ., format: json", "stream: s", "private to edgectl"},
		{"bot: b,", "connection: dir, path: in/a.csv", "stream: s", "send it to b"},
	} {
		w.define(connections, "from: {"+c.from+"}, to: {"+c.to+"}", "steps: {x: {"+c.bot+" from: from, to: to}}")
		w.fails(c.want, "hunter22")
	}
	if _, err := os.Stat(w.path("out")); err == nil {
		t.Error("a folder was made where nothing may be written")
	}
	args, _ := fleet.NewArgs(map[string]string{"job": "j", "step": "x"})
	if result := w.Must(client.Request{Target: "a", Action: fleet.StepAction, Args: args}).Results[0]; !strings.Contains(result.Error, "no job waits") {
		t.Errorf("a step that was sent by hand is %+v", result)
	}
}

func TestANarrowedRoleRunsOnlyJobsWithinIt(t *testing.T) {
	w, g, _ := behindGate(t, "steps: {x: {bot: a, from: t, to: out}}")
	close(g.pass)
	for i, c := range []struct {
		grant   fleet.Grant
		allowed bool
	}{{fleet.Grant{Bots: "a"}, true}, {fleet.Grant{Bots: "b"}, false}, {fleet.Grant{Actions: []string{"ping"}}, false}} {
		c.grant.Name, c.grant.Role = fmt.Sprint("user", i), fleet.RoleOperator
		user := w.Login(c.grant)
		run, err := user.StartJob(t.Context(), "j", false)
		if (err == nil) != c.allowed {
			t.Fatalf("%+v: %v", c.grant, err)
		} else if c.allowed {
			w.ends(run.ID, "ok")
		} else if _, err := user.JobRun(t.Context(), "j"); (err == nil) == (c.grant.Bots != "") {
			t.Errorf("%+v is shown the run with %v", c.grant, err)
		}
	}
}
