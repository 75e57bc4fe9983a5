//go:build unix

package relay_test

import (
	"archive/zip"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/knowledge"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/supervision"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/relay"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Each archive in testdata holds what one version wrote, and every later version must read them all.
// stored_make_test.go adds one. None that a release wrote is ever replaced.

// storedFleet runs a relay on the folders under root, with a history that outlasts the archive.
func storedFleet(t *testing.T, root string) *tf.Fleet {
	return tf.Start(t, tf.Connectors(file.Kind()), func(f *tf.Fleet) {
		f.Config.Data, f.Config.Operator = filepath.Join(root, "relay"), contexts.Folder(filepath.Join(root, "operator"))
		f.Config.Lake, f.Config.History = filepath.Join(root, "lake"), century
	})
}

func storedParts(f *tf.Fleet) []host.Part {
	return append(f.Collecting(), knowledge.Part(func(string) {}))
}

// withAudit gives the audit log with no retention, which would otherwise empty it as the archive ages.
func withAudit(t *testing.T, root string, use func(*store.Log)) {
	s := got(store.Open(filepath.Join(root, "relay", "store"), slog.New(slog.DiscardHandler)))
	defer s.Close()
	use(got(s.Log(t.Context(), "audit", store.Retention{})))
}

func unpack(t *testing.T, archive string) (root string) {
	root = t.TempDir()
	packed := got(zip.OpenReader(archive))
	defer packed.Close()
	tf.Check(t, os.CopyFS(root, packed))
	return root
}

// storedBot returns the archive's bot, told where the relay now is.
func storedBot(f *tf.Fleet, root string) *tf.Bot {
	path := filepath.Join(root, "bot", identity.BotFile)
	profile := got(identity.LoadProfile(path))
	profile.Relay = f.Relay.Addresses()
	tf.Check(f.T, profile.Save(path))
	return f.BotIn(filepath.Dir(path), "shop")
}

func storedRun(f *tf.Fleet, says string) fleet.Result {
	for _, run := range got(f.Runs(f.T.Context(), fleet.Filter{})) {
		if strings.Contains(run.Args, says) {
			return got(f.Run(f.T.Context(), run.ID)).Results[0]
		}
	}
	return fleet.Result{}
}

// checkStored checks what both the relay's folder and its backup hold.
func checkStored(f *tf.Fleet, root string) {
	ctx := f.T.Context()
	is := func(what, got, want string) {
		if got != want {
			f.T.Errorf("%s: %s, want %s", what, got, want)
		}
	}
	bot := got(f.Bot(ctx, "shop"))
	is("the bot's labels", bot.Labels.String(), "region=eu")
	is("the revoked bot", string(got(f.Bot(ctx, "stolen")).Status), string(fleet.BotRevoked))
	member := f.Open(filepath.Join(root, "member"))
	is("the member's role", string(got(member.Whoami(ctx)).Role), string(fleet.RoleViewer))
	is("the tokens", fmt.Sprint(slices.ContainsFunc(got(f.Tokens(ctx)), func(t fleet.Token) bool { return t.Name == "expected" })), "true")
	is("the run's output", storedRun(f, "finished").Stdout, "finished\n")
	is("the release", got(f.Releases(ctx))[0].Version, storedVersion)
	is("the revisions", fmt.Sprint(len(got(f.ConfigHistory(ctx)))), "2")
	is("the fleet file", fmt.Sprint(strings.Contains(got(f.Client.Config(ctx, 0)).Text, "/till/:id")), "true")
	is("the stream and its lake", history(f), "1:1 2:2 3:9007199254740993")
	is("the lake's rows", fmt.Sprint(got(f.FlushLake(ctx, "app"))[0].Rows), "3")
	is("the job's rows", fmt.Sprint(len(f.AwaitRecords("copies", 2))), "2")
	job := got(f.JobRuns(ctx, "copy"))[0]
	is("the job", fmt.Sprint(job.Status, " ", job.Steps[0].Rows), "ok 2")
	first := got(f.OpenKnowledge(ctx, "limits", 1))
	defer first.Close()
	is("the knowledge", string(got(io.ReadAll(first)))+string(got(f.Knowledge(ctx, "limits")).Value), `{"most":1}{"most":2}`)
	tf.Await(f.T, "the entity to have counted each record once", func() bool {
		till, _ := f.Entity(ctx, "/till/a")
		return till != nil && string(till.State["sales"]) == "3"
	})
}

func eachArchive(t *testing.T, test func(t *testing.T, root string)) {
	t.Parallel()
	archives := got(filepath.Glob("testdata/stored-*.zip"))
	if len(archives) == 0 {
		t.Fatal("there is no archive")
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) { test(t, unpack(t, archive)) })
	}
}

// pointMember tells the member's context where the relay now is. The relay does that for its admin's.
func pointMember(f *tf.Fleet, root string) {
	path := contexts.Folder(filepath.Join(root, "member")).Path("default")
	profile := got(identity.LoadProfile(path))
	profile.Relay = f.Relay.Addresses()
	tf.Check(f.T, profile.Save(path))
}

func TestFoldersThatEarlierVersionsWroteAreRead(t *testing.T) {
	eachArchive(t, func(t *testing.T, root string) {
		withAudit(t, root, func(audit *store.Log) {
			var lines []byte
			for entry, err := range audit.All(t.Context()) {
				lines = append(lines, got(entry, err).Data...)
			}
			if !strings.Contains(string(lines), fleet.EventBotRevoked) {
				t.Errorf("the audit log is %q", lines)
			}
		})
		f := storedFleet(t, root)
		pointMember(f, root)
		checkStored(f, root)
		if r := got(f.Rollouts(t.Context()))[0]; r.State != fleet.RolloutDone || r.Counts.String() != "1 upgraded" {
			t.Errorf("the rollout is %+v", r)
		}

		bot := storedBot(f, root)
		if held := got(knowledge.Read(bot.Dir, "limits")); string(held) != `{"most":2}` {
			t.Errorf("the bot's knowledge is %s", held)
		}
		bot.Parts = storedParts(f)
		bot.Start()
		tf.Await(t, "the result in the bot's journal", func() bool { return storedRun(f, "journalled").Stdout == "journalled\n" })
		if records := f.AwaitRecords("logs", 2); len(records) != 2 || string(records[1].Data) != `{"line":"spooled"}` {
			t.Errorf("with the bot's spool, the records are %v", records)
		}
		if epoch := got(f.Bot(t.Context(), "shop")).Epoch; epoch != 1 {
			t.Errorf("the bot's store was taken for another, and its epoch is %d", epoch)
		}
	})
}

func TestBackupsThatEarlierVersionsWroteAreRestored(t *testing.T) {
	testnet.Slow(t) // the relay waits for the archive's bots before it resumes
	eachArchive(t, func(t *testing.T, root string) {
		data, saved := filepath.Join(root, "relay"), got(os.Open(filepath.Join(root, "fleet.backup")))
		defer saved.Close()
		tf.Check(t, os.RemoveAll(data))
		restored := got(relay.Restore(t.Context(), saved, relay.Config{Data: data}))
		f := storedFleet(t, root)
		admin := got(client.Login(t.Context(), got(relay.AdminInvite(data, "")), client.Options{Config: t.TempDir()}))
		defer admin.Close()
		got(admin.Resume(t.Context()))
		pointMember(f, root)
		checkStored(f, root)
		if !slices.ContainsFunc(got(f.Audit(t.Context(), fleet.Filter{Limit: 1000})), func(e fleet.Event) bool { return e.Type == fleet.EventBotRevoked }) {
			t.Error("the audit log has lost a revocation")
		}

		// The upgrade came after the backup, so only the shell's state can tell of it.
		bot := storedBot(f, root)
		tf.WriteProgram(t, supervision.Executable(bot.Dir), tf.Launcher(t, storedVersion)+"# and so is not the release\n")
		supervised := bot.UnderShell()
		supervised.Start()
		got(f.ResumeRollout(t.Context(), restored.Rollouts[0]))
		f.AwaitUpgrade(restored.Rollouts[0], "shop", fleet.UpgradeDone, "")
		if strings.Contains(supervised.ShellLog(), "downloading") {
			t.Error("the shell did not know that it had upgraded")
		}
	})
}
