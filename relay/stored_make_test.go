//go:build unix

package relay_test

import (
	"archive/zip"
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/knowledge"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/supervision"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

var storedName = flag.String("stored", "", "write testdata/stored-`NAME`.zip")

const (
	century       = 100 * 365 * 24 * time.Hour
	storedVersion = "1.1.0"
	storedFile    = `
streams: {app: {time: at, retain: 36500d}, logs: {retain: 36500d}, copies: {retain: 36500d}}
collectors: {logs: {bots: all, stream: logs, file: {path: %q, format: json}}}
entities: {"/till/:id": {from: app, key: "'a'", state: {sales: "(state.sales ?? 0) + 1"}}}
datasets: {sales: {stream: app}, copies: {stream: copies}}
jobs: {copy: {steps: {all: {from: sales, to: copies}}}}
`
)

// TestMakeStored writes an archive of a fleet that has something in every store. Its keys guard nothing.
//
//	go test ./relay -run MakeStored -stored NAME
func TestMakeStored(t *testing.T) {
	if *storedName == "" {
		t.Skip("it needs -stored")
	}
	root, work, ctx := t.TempDir(), t.TempDir(), t.Context()
	f, log := storedFleet(t, root), tf.Write(t, filepath.Join(work, "app.log"), `{"line":"sent"}`+"\n")
	bot := f.BotIn(filepath.Join(root, "bot"), "shop")
	f.SecretKey()
	bot.Token, bot.Parts = got(f.Enroll(ctx, fleet.TokenRequest{Labels: fleet.Labels{"region": "eu"}})).Token, storedParts(f)
	bot.SetPolicy(fmt.Sprintf("allow: {exec: true, read: [%q]}", work))
	bot.Start()
	got(f.NewBot(tf.BotSpec{Name: "stolen"}).Enroll(ctx))
	got(f.RevokeBot(ctx, "stolen"))
	got(f.Enroll(ctx, fleet.TokenRequest{Name: "expected"}))
	invite := got(f.Invite(ctx, fleet.InviteRequest{Grant: fleet.Grant{Name: "ann", Role: fleet.RoleViewer}}))
	tf.Check(t, got(client.Login(ctx, invite.Token, client.Options{Config: filepath.Join(root, "member")})).Close())
	f.Must(tf.Shell("shop", "echo finished"))

	f.MustApply("streams: {app: {time: at}}")
	f.MustApply(fmt.Sprintf(storedFile, log))
	publishNumbers(f, 1, 2)
	got(f.WaitJob(ctx, got(f.StartJob(ctx, "copy", false)).ID, nil))
	got(f.FlushLake(ctx, ""))
	publishNumbers(f, 9007199254740993)
	for _, value := range []string{`{"most":1}`, `{"most":2}`} {
		got(f.PutKnowledge(ctx, "limits", strings.NewReader(value), "all"))
	}
	tf.Await(t, "the bot's knowledge", func() bool {
		held, _ := knowledge.Read(bot.Dir, "limits")
		return string(held) == `{"most":2}`
	})
	f.AwaitRecords("logs", 1)
	bot.Stop()

	f.PublishScript(storedVersion)
	rollout := f.Roll(fleet.RolloutRequest{Target: "shop", Version: storedVersion})
	tf.Write(t, filepath.Join(root, "fleet.backup"), string(backUp(f)))
	tf.WriteProgram(t, supervision.Executable(bot.Dir), tf.Launcher(t, tf.FirstVersion))
	supervised := f.BotIn(bot.Dir, "shop").UnderShell()
	supervised.Start()
	f.AwaitUpgrade(rollout, "shop", fleet.UpgradeDone, "")
	f.AwaitRollout(rollout, "to be done", func(r *fleet.Rollout) bool { return r.State == fleet.RolloutDone })
	supervised.Stop()

	// The relay stops before it has one result and one record.
	bot.Start()
	run := got(f.Start(ctx, tf.Shell("shop", `touch "$1"/begun; until [ -e "$1"/go ]; do sleep 0.05; done; echo journalled`, work)))
	tf.Await(t, "the run to begin", func() bool { return os.Remove(filepath.Join(work, "begun")) == nil })
	f.StopRelay()
	tf.Write(t, filepath.Join(work, "go"), "")
	tf.Await(t, "the run to end", func() bool { return strings.Contains(bot.Logged(), `"run ended" run=`+run.ID.String()) })
	spool := filepath.Join(bot.Dir, "spool")
	before := pack(t, spool)
	tf.Write(t, log, tf.Read(log)+`{"line":"spooled"}`+"\n")
	tf.Await(t, "the line to be spooled", func() bool { return !bytes.Equal(pack(t, spool), before) })
	bot.Stop()

	withAudit(t, root, func(*store.Log) {})
	for _, unwanted := range []string{"operator/release-keys", "bot/bin", "bot/bot.log", "bot/" + supervision.LogFile} {
		tf.Check(t, os.RemoveAll(filepath.Join(root, unwanted)))
	}
	tf.Check(t, os.MkdirAll("testdata", 0o755))
	tf.Check(t, os.WriteFile("testdata/stored-"+*storedName+".zip", pack(t, root), 0o644))
}

func pack(t *testing.T, dir string) []byte {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	tf.Check(t, archive.AddFS(os.DirFS(dir)))
	tf.Check(t, archive.Close())
	return packed.Bytes()
}
