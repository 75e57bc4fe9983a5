//go:build unix

package upgrade_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"aead.dev/minisign"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/actions"
	"github.com/edgectl/edgectl/botkit/internal/upgrade"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/release"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
)

func push(f *tf.Fleet, word string) {
	f.T.Helper()
	signed, _, err := f.SignPlugins(f.T.Context(), client.KeyFile{}, tf.Write(f.T, filepath.Join(f.T.TempDir(), "say.sh"), "#!/bin/sh\necho "+word+"\n"))
	tf.Check(f.T, err)
	_, err = f.ChangePlugins(f.T.Context(), fleet.PluginChange{Target: "till", Push: signed})
	tf.Check(f.T, err)
}

// awaitPlugin waits until the bot's one plugin is in a state, or for "" until it has none.
func awaitPlugin(f *tf.Fleet, state fleet.PluginState) {
	f.T.Helper()
	tf.Await(f.T, "the plugin to be "+string(state), func() bool {
		list, err := f.Plugins(f.T.Context(), "till")
		return err == nil && (len(list) == 0 && state == "" || len(list) == 1 && list[0].State == state)
	})
}

func says(f *tf.Fleet, want string) {
	f.T.Helper()
	if r := f.Must(client.Request{Target: "till", Action: "say"}).Results[0]; !strings.Contains(r.Stdout+string(r.Output)+r.Error, want) {
		f.T.Fatalf("want %q, got %+v", want, r)
	}
}

func TestAPushedPluginIsAnActionUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	b := f.AddBot(tf.BotSpec{Name: "till"})
	push(f, "one")
	awaitPlugin(f, fleet.PluginInstalled)
	says(f, "one")

	// A hold keeps new code out, but not the repair of what the owner has let in.
	b.Stop()
	b.SetPolicy("upgrades: {hold: true}")
	script := tf.Write(t, filepath.Join(b.Dir, actions.PushedDir, "say.sh"), "#!/bin/sh\necho onf\n")
	b.Start()
	tf.Await(t, "the plugin to be mended", func() bool { return strings.Contains(tf.Read(script), "one") })
	push(f, "two")
	awaitPlugin(f, fleet.PluginWaiting)
	says(f, "one")

	b.Stop()
	b.SetPolicy("")
	_, err := f.RotateReleaseKey(t.Context(), client.KeyFile{}, client.KeyFile{})
	tf.Check(t, err)
	f.RestartRelay()
	b.Start()
	awaitPlugin(f, fleet.PluginInstalled)
	says(f, "two")

	_, err = f.ChangePlugins(t.Context(), fleet.PluginChange{Target: "till", Remove: "say"})
	tf.Check(t, err)
	awaitPlugin(f, "")
	// The relay refuses it if it has heard already, and otherwise the bot does.
	run, err := f.Send(t.Context(), client.Request{Target: "till", Action: "say"})
	if err == nil {
		err = errors.New(run.Results[0].Error)
	}
	if !strings.Contains(err.Error(), "there is no action") {
		t.Fatalf("a removed plugin gave %q", err)
	}
}

func TestABotDoesNotInheritThePluginsOfARemovedOneOfItsName(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	old := f.AddBot(tf.BotSpec{Name: "till"})
	push(f, "one")
	awaitPlugin(f, fleet.PluginInstalled)
	old.Stop()
	_, err := f.RemoveBot(t.Context(), "till")
	tf.Check(t, err)

	f.AddBot(tf.BotSpec{Name: "till"})
	if list, err := f.Plugins(t.Context(), "till"); err != nil || len(list) > 0 {
		t.Fatalf("the new bot has %+v: %v", list, err)
	}
	if run, err := f.Send(t.Context(), client.Request{Target: "till", Action: "say"}); err == nil {
		t.Fatalf("the new bot was sent the old one's plugin: %+v", run)
	}
	push(f, "two")
	awaitPlugin(f, fleet.PluginInstalled)
	says(f, "two")
}

// serves is a relay that answers every request with one file.
type serves string

func (s serves) RoundTrip(*http.Request) (*http.Response, error) {
	block, err := transfer.BlocksOf([]byte(s)).Block(0)
	body := wire.Append(nil, &wire.PackedBlock{Data: block})
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, err
}

func TestABadPluginIsRefusedAndTheGoodOneStays(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	b := f.NewBot(tf.BotSpec{Name: "till"})
	_, err := b.Enroll(t.Context())
	tf.Check(t, err)
	source, err := policy.Open(b.Dir)
	tf.Check(t, err)
	h := &host.Host{Dir: b.Dir, Policy: source, Log: slog.New(slog.DiscardHandler)}
	key := f.SecretKey()
	_, stranger, err := minisign.GenerateKey(nil)
	tf.Check(t, err)
	manifest := func(text, platform string) release.Manifest {
		digest, size, _ := release.Digest(strings.NewReader(text))
		return release.Manifest{Kind: release.KindPlugin, Plugin: "say", Files: []fleet.ReleaseFile{{Name: "say", Platform: platform, Size: size, SHA256: digest}}}
	}
	const good, next = "#!/bin/sh\necho good\n", "#!/bin/sh\necho next\n"
	sound := manifest(next, "").Sign(key)
	for _, c := range []struct {
		signed fleet.Signed
		file   serves
		reason string
	}{
		{manifest(good, "").Sign(key), good, ""},
		{fleet.Signed{Text: sound.Text}, next, "is not signed"},
		{manifest(next, "").Sign(stranger), next, "not by the release key"},
		{fleet.Signed{Text: sound.Text + " ", Signature: sound.Signature}, next, "altered after it was signed"},
		{manifest(next, "plan9/386").Sign(key), next, "only for plan9/386"},
		{sound, "#!/bin/sh\necho evil\n", "altered or cut short"},
		{sound, next + "more", "altered or cut short"},
	} {
		document, _ := json.Marshal(release.Plugins{Plugins: []fleet.Signed{c.signed}})
		statuses := upgrade.SyncPlugins(t.Context(), h, c.file, document)
		if len(statuses) != 1 || (statuses[0].State == fleet.PluginRefused) != (c.reason != "") || !strings.Contains(statuses[0].Detail, c.reason) {
			t.Errorf("want %q, got %+v", c.reason, statuses)
		}
		if got := tf.Read(filepath.Join(b.Dir, actions.PushedDir, "say")); got != good {
			t.Fatalf("after one that %s, the plugin is %q", c.reason, got)
		}
	}
}

func TestAPluginIsInstalledOnlyOnceItsActionCanBeUsed(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, tf.Connectors(file.Kind()))
	f.AddBot(tf.BotSpec{Name: "till", Parts: []host.Part{rules.Part(file.Kind())}})
	push(f, "one")
	awaitPlugin(f, fleet.PluginInstalled)
	_, err := f.Apply(t.Context(), fleet.ApplyRequest{Text: `
streams: {sales: {}}
collectors: {in: {bots: all, stream: sales, file: {path: /nowhere/sales.log, format: json}}}
rules: {r: {bots: all, from: sales, when: "total > 1", do: say}}`})
	tf.Check(t, err)

	notes := tf.Write(t, filepath.Join(t.TempDir(), "say.yaml"), "no such key: 1\n")
	signed, _, err := f.SignPlugins(t.Context(), client.KeyFile{}, notes, tf.Write(t, filepath.Join(t.TempDir(), "say.sh"), "#!/bin/sh\n"))
	tf.Check(t, err)
	_, err = f.ChangePlugins(t.Context(), fleet.PluginChange{Target: "till", Push: signed})
	tf.Check(t, err)
	awaitPlugin(f, fleet.PluginRefused)
}
