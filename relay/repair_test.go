//go:build unix

package relay_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay"
)

func storedBlock(f *tf.Fleet, part string) string {
	return filepath.Join(f.Config.Data, "store", "jetstream", "$G", "streams", "edgectl_"+part, "msgs", "1.blk")
}

// rememberBlocks returns a function that takes some parts of a store back to what they hold now, as a cut would.
func rememberBlocks(f *tf.Fleet, parts ...string) (cut func()) {
	got(f.Audit(f.T.Context(), fleet.Filter{})) // which writes what waits
	sizes := map[string]int64{}
	for _, part := range parts {
		sizes[part] = got(os.Stat(storedBlock(f, part))).Size()
	}
	return func() {
		for part, size := range sizes {
			tf.Check(f.T, os.Truncate(storedBlock(f, part), size))
		}
	}
}

func TestARepairSaysWhoIsRevokedAgainForgottenOrInDoubt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		parts []string
		want  fleet.Rechecked
	}{
		"with the audit log": {[]string{"members", "bots"}, fleet.Rechecked{
			Revoked: []string{"leaver", "rotated", "bot:replaced", "bot:stolen"}, Forgotten: []string{"rotated", "bot:replaced"},
		}},
		"without it": {[]string{"members", "audit"}, fleet.Rechecked{Doubtful: []string{"admin", "leaver", "rotated"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, ctx := tf.Start(t), t.Context()
			for _, name := range []string{"leaver", "rotated"} {
				got(f.NewKey(ctx, fleet.Grant{Name: name, Role: fleet.RoleViewer}))
			}
			f.AddBot(tf.BotSpec{Name: "stolen"}).Stop()
			f.AddBot(tf.BotSpec{Name: "replaced"}).Stop()
			cut := rememberBlocks(f, c.parts...)
			got(f.RevokeAccess(ctx, "leaver"))
			got(f.RevokeAccess(ctx, "rotated"))
			got(f.NewKey(ctx, fleet.Grant{Name: "rotated", Role: fleet.RoleViewer}))
			got(f.RevokeBot(ctx, "stolen"))
			got(f.RemoveBot(ctx, "replaced"))
			f.AddBot(tf.BotSpec{Name: "replaced"}).Stop()
			f.StopRelay()
			cut()

			r := got(relay.Repair(ctx, f.Config))
			if !slices.Equal(r.Revoked, c.want.Revoked) || !slices.Equal(r.Forgotten, c.want.Forgotten) || !slices.Equal(r.Doubtful, c.want.Doubtful) {
				t.Errorf("it says %+v, and should say %+v", r.Rechecked, c.want)
			}
			if again := got(relay.Repair(ctx, f.Config)); len(again.Lost) > 0 || again.Aside != "" {
				t.Errorf("a second repair says %+v", again)
			}
		})
	}
}

func TestAStoreWithNoWitnessIsCheckedAgainstItsAuditLog(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	f.AddBot(tf.BotSpec{Name: "stolen"}).Stop()
	cut := rememberBlocks(f, "bots")
	got(f.RevokeBot(ctx, "stolen"))
	f.StopRelay()
	cut()
	for _, pattern := range []string{"witness", "jetstream/*/streams/edgectl_bots/msgs/index.db", "jetstream/*/streams/edgectl_revocations"} {
		for _, path := range got(filepath.Glob(filepath.Join(f.Config.Data, "store", pattern))) {
			tf.Check(t, os.RemoveAll(path))
		}
	}
	f.StartRelay()
	if status := got(f.Bot(ctx, "stolen")).Status; status != fleet.BotRevoked {
		t.Errorf("the bot is %s", status)
	}
}

func TestTheFoldersOwnFilesAreWrittenAgain(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	for _, c := range []struct{ file, old, harmed string }{
		{"relay.json", "{", "z"}, {"relay.json", `"ca"`, `"cb"`}, {"ca.pem", "BEGIN", "BEGIO"}, {"authority.json", `"checksum": `, `"checksum": 1`},
		{"relay.json", `"format": 1`, `"format": 3`},
	} {
		f.StopRelay()
		path := filepath.Join(f.Config.Data, c.file)
		whole := tf.Read(path)
		tf.Write(t, path, strings.Replace(whole, c.old, c.harmed, 1))
		if strings.Contains(c.old, "format") { // which could be a later version's, so only a repair says that it is not
			if _, err := relay.Open(t.Context(), f.Config); err == nil || !strings.Contains(fleet.AsProblem(err).Hint, "relay repair") {
				t.Fatalf("a start says %v", err)
			}
			got(relay.Repair(t.Context(), f.Config))
		}
		f.StartRelay()
		if now := tf.Read(path); now != whole {
			t.Errorf("with %s for %s, %s becomes %s", c.harmed, c.old, c.file, now)
		}
	}
}

func TestPublishingAReleaseAgainReplacesItsDamagedFile(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.AddSupervised(tf.BotSpec{Name: "shop"})
	f.PublishScript("1.1.0")
	f.StopRelay()
	tf.Check(t, os.Truncate(storedBlock(f, "content-blobs"), 10))
	f.StartRelay()
	if events := got(f.Events(t.Context(), fleet.Filter{})); !slices.ContainsFunc(events, func(e fleet.Event) bool {
		return e.Type == fleet.EventRelayDamaged && strings.Contains(e.Detail, "content-blobs")
	}) {
		t.Errorf("the events are %v", events)
	}
	f.PublishScript("1.1.0")
	f.Roll(fleet.RolloutRequest{Target: "shop", Version: "1.1.0"})
	f.AwaitVersion("shop", "1.1.0")
}
