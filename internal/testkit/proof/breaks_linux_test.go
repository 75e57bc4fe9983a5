package proof_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// forgery is a copy of the evidence of a run that passed, for one break to spoil.
type forgery struct {
	*proof.Evidence
	t *testing.T
	w *world
}

// breaks each break one guarantee: in the real fleet or its files where a user could, and otherwise in what was recorded.
var breaks = []struct {
	name      string
	guarantee proof.Guarantee
	message   string
	spoil     func(forgery)
}{
	{"a run that the relay forgot", proof.NoRunLost, "the relay does not know", func(f forgery) { delete(f.Runs, f.run(fleet.OK).ID) }},
	{"a bot left out of a report", proof.NoRunLost, "has 0 results", func(f forgery) {
		run := f.run(fleet.OK)
		run.Results = nil
		f.Runs[run.ID] = run
	}},
	{"a result that was lost", proof.NoRunLost, "is still unknown", func(f forgery) {
		run := f.run(fleet.OK)
		run.Results = []fleet.Result{{Bot: run.Results[0].Bot, Status: fleet.Unknown}}
		f.Runs[run.ID] = run
	}},
	{"an action that ran again", proof.NothingTwice, "began twice", func(f forgery) {
		i := f.find(proof.Began, f.tag(f.run(fleet.OK)))
		f.History = slices.Insert(f.History, i, f.History[i])
	}},
	{"a due time that ran again", proof.NothingTwice, "the schedule ran twice", repeatADueTime},
	{"offline for what ran", proof.NoStatusLies, "is offline, but the action ran", func(f forgery) { f.restate(fleet.OK, fleet.Offline) }},
	{"ok for what failed", proof.NoStatusLies, "is ok, but the action did not end so", func(f forgery) { f.restate(fleet.Failed, fleet.OK) }},
	{"timeout for what finished", proof.NoStatusLies, "is timeout, but the action ran to its end", func(f forgery) { f.restate(fleet.OK, fleet.Timeout) }},
	{"cancelled for what went on", proof.NoStatusLies, "was cancelled, and then it ended", func(f forgery) {
		run := f.run(fleet.Cancelled)
		f.History = append(f.History, proof.Event{Kind: proof.Ended, Tag: f.tag(run), Bot: run.Results[0].Bot, Status: fleet.OK})
	}},
	{"a result that changed", proof.NoStatusLies, "was ok, and later interrupted", func(f forgery) {
		run := f.run(fleet.OK)
		run.Results = []fleet.Result{{Bot: run.Results[0].Bot, Status: fleet.Interrupted}}
		f.Runs[run.ID] = run
	}},
	{"a lost record", proof.NoRecordLost, "is not in the stream", func(f forgery) {
		lost := f.Stream[0]
		for _, rows := range []*[]proof.Row{&f.Stream, &f.Followed, &f.Lake} {
			*rows = slices.DeleteFunc(slices.Clone(*rows), func(row proof.Row) bool { return row == lost })
		}
	}},
	{"a record that was read and then undone", proof.RecordOnce, "and the stream does not", func(f forgery) {
		f.Followed = append(slices.Clone(f.Followed), proof.Row{Source: "device-1", N: -1, Seq: 1})
	}},
	{"a lake file that is there twice", proof.LakeOnce, "twice", func(f forgery) {
		f.spoilLake(func(file string) { tf.Write(f.t, file+"-copy.parquet", tf.Read(file)) })
	}},
	{"a lake file that is gone", proof.LakeOnce, "the lake lacks", func(f forgery) {
		f.spoilLake(func(file string) { tf.Check(f.t, os.Remove(file)) })
	}},
	{"a record sent again without its key", proof.RecordOnce, "the stream has record 1 of device-1 twice", func(f forgery) {
		f.w.must("a record to be published", func(ctx context.Context) error {
			_, err := f.w.admin.Publish(ctx, streams[0], lines(proof.Event{Source: "device-1", First: 1, Count: 1}), "")
			return err
		})
		f.w.must("the streams", func(context.Context) error { return f.w.readRecords(f.Evidence) })
	}},
	{"an audit log that has lost its beginning", proof.AuditWhole, "lacks the enrolment", func(f forgery) { f.Audit = f.Audit[len(f.Audit)/2:] }},
	{"a run that was not audited", proof.AuditWhole, "lacks the run", func(f forgery) {
		id := f.run(fleet.OK).ID.String()
		f.Audit = slices.DeleteFunc(slices.Clone(f.Audit), func(line fleet.Event) bool { return line.Run == id })
	}},
	{"a revoked key that is served", proof.RestoreIsSafe, "was let in", func(f forgery) {
		f.History = append(f.History, proof.Event{Kind: proof.LetIn, Source: "leaver"})
	}},
	{"half an executable", proof.WholeVersion, "is none that was published", func(f forgery) {
		path := f.w.executable(f.Bots[0].Name)
		whole := tf.Read(path)
		tf.Check(f.t, os.Rename(tf.WriteProgram(f.t, path+".half", whole[:len(whole)/2]), path))
		f.Bots[0].Digest = release.DigestOf(path)
	}},
	{"an upgrade that was only reported", proof.WholeVersion, "the rollout to 9.0.0 has", func(f forgery) {
		f.Bots[0].Upgrade.State, f.Bots[0].Target = fleet.UpgradeDone, "9.0.0"
	}},
	{"half a deployment", proof.WholeDeployment, "had a mix", func(f forgery) {
		dir := f.w.bots[0].botDir()
		tf.Write(f.t, filepath.Join(proof.AppRoot(dir), proof.AppFiles[0]), "v0")
		f.History = append(f.History, proof.Event{Kind: proof.Found, Bot: f.w.bots[0].name, Detail: proof.ReadApp(dir)})
	}},
	{"files that were never activated", proof.WholeDeployment, "last activated", func(f forgery) {
		f.drop(func(e proof.Event) bool { return e.Kind == proof.Activated })
	}},
	{"leaked goroutines", proof.Flat, "goroutines", func(f forgery) { f.leak(1, proof.Usage{Goroutines: 200}) }},
	{"leaked files", proof.Flat, "open files", func(f forgery) { f.leak(2, proof.Usage{Goroutines: 1, Files: 60}) }},
	{"leaked memory", proof.Flat, "MiB of memory", func(f forgery) { f.leak(3, proof.Usage{Goroutines: 1, Memory: 100 << 20}) }},
	{"a bot that did not come back", proof.Recovers, "is offline", func(f forgery) { f.Bots[0].Status = fleet.BotOffline }},
	{"too few runs", proof.EnoughWasDone, `"accepted" events`, func(f forgery) {
		f.drop(func(e proof.Event) bool { return e.Kind == proof.Accepted })
	}},
	{"no takeover", proof.EnoughWasDone, `there are 0 "takeover" events`, func(f forgery) {
		f.Wanted.Events = map[proof.Kind]int{proof.Takeover: 1}
		f.drop(func(e proof.Event) bool { return e.Kind == proof.Takeover })
	}},
	{"a fault that was left out", proof.EnoughWasDone, `"pause a bot" was never applied`, func(f forgery) {
		f.drop(func(e proof.Event) bool { return e.Kind == proof.Fault && e.Detail == "pause a bot" })
	}},
}

func breakEach(t *testing.T, w *world, passed *proof.Evidence) {
	unbroken := slices.Clone(proof.Guarantees)
	for _, b := range breaks {
		unbroken = slices.DeleteFunc(unbroken, func(g proof.Guarantee) bool { return g == b.guarantee })
		t.Run(b.name, func(t *testing.T) {
			e := *passed
			e.History, e.Runs, e.Bots = slices.Clone(e.History), maps.Clone(e.Runs), slices.Clone(e.Bots)
			b.spoil(forgery{&e, t, w})
			found := proof.Check(&e)
			i := slices.IndexFunc(found[b.guarantee], func(message string) bool { return strings.Contains(message, b.message) })
			if i < 0 {
				t.Fatalf("the checker does not say %q under %q, but %.1000q", b.message, b.guarantee, found)
			}
			t.Logf("%s: %s", b.guarantee, found[b.guarantee][i])
		})
	}
	if len(unbroken) > 0 {
		t.Errorf("nothing breaks %q", unbroken)
	}
}

// run returns a run of the action that never runs twice, on one bot, whose sender was told a status.
func (f forgery) run(status fleet.Status) fleet.Run {
	for _, e := range f.History {
		if e.Kind != proof.Told || e.Status != status {
			continue
		}
		if i := f.find(proof.Accepted, e.Tag); i >= 0 {
			if run := f.Runs[f.History[i].Run]; run.Action == proof.ActionOnce && len(run.Results) == 1 {
				return run
			}
		}
	}
	f.t.Fatalf("no run was %s", status)
	return fleet.Run{}
}

func (f forgery) tag(run fleet.Run) string {
	return f.History[slices.IndexFunc(f.History, func(e proof.Event) bool { return e.Run == run.ID })].Tag
}

func (f forgery) find(kind proof.Kind, tag string) int {
	return slices.IndexFunc(f.History, func(e proof.Event) bool { return e.Kind == kind && e.Tag == tag })
}

func (f forgery) drop(which func(proof.Event) bool) { f.History = slices.DeleteFunc(f.History, which) }

// restate has the relay say another status of a run, from first to last.
func (f forgery) restate(from, to fleet.Status) {
	run := f.run(from)
	tag := f.tag(run)
	f.drop(func(e proof.Event) bool { return e.Kind == proof.Told && e.Tag == tag })
	run.Results = []fleet.Result{{Bot: run.Results[0].Bot, Status: to}}
	f.Runs[run.ID] = run
}

// spoilLake has DuckDB read a copy of the lake, one of whose files has been changed.
func (f forgery) spoilLake(change func(file string)) {
	dir := f.t.TempDir()
	tf.Check(f.t, os.CopyFS(dir, os.DirFS(f.w.lake.folder())))
	files, _ := filepath.Glob(filepath.Join(dir, streams[0], "*", "*.parquet"))
	change(files[0])
	f.Lake = readLake(f.t, dir)
}

// leak has a bot leak in earnest, and measures it as the run does.
func (f forgery) leak(bot int, amount proof.Usage) {
	m := f.w.bots[bot]
	g := f.Usages[slices.IndexFunc(f.Usages, func(g proof.Growth) bool { return g.Process == m.name })]
	f.w.must("a bot to leak", func(ctx context.Context) error {
		run, err := f.w.admin.Send(ctx, client.Request{Target: m.name, Action: proof.ActionLeak, Args: args(f.w, amount)})
		if err != nil || !run.OK() {
			return unless(false, "%+v, %v", run, err)
		}
		g.After, err = f.w.botUsage(ctx, m)
		return err
	})
	f.Usages = []proof.Growth{g}
}
