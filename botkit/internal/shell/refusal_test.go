//go:build linux

package shell_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"aead.dev/minisign"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/release"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
)

// editor changes the body of the relay's answer to a request.
type editor func(request *http.Request, body []byte) []byte

type edited struct {
	relay http.RoundTripper
	edit  editor
}

func (e edited) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := e.relay.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	body = e.edit(request, body)
	return &http.Response{StatusCode: http.StatusOK, ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body))}, nil
}

// through gives a shell a relay that has gone wrong, since a sound one refuses a bad release itself.
func through(s *supervised, edit editor) {
	s.Supervise = func(ctx context.Context) error {
		return shell.RunThrough(ctx, s.Config, func(relay http.RoundTripper) http.RoundTripper { return edited{relay, edit} })
	}
}

func orders(edit func(*release.Desired)) editor {
	return func(request *http.Request, body []byte) []byte {
		var desired release.Desired
		if request.URL.Path == release.SyncPath && json.Unmarshal(body, &desired) == nil && desired.Order != nil {
			edit(&desired)
			body, _ = json.Marshal(desired)
		}
		return body
	}
}

func files(edit func([]byte) []byte) editor {
	return func(request *http.Request, body []byte) []byte {
		if request.URL.Path == release.SyncPath {
			return body
		}
		return edit(body)
	}
}

// resigned changes an order's manifest, and signs it with a key.
func resigned(key minisign.PrivateKey, edit func(*release.Manifest)) editor {
	return orders(func(d *release.Desired) {
		m, _ := release.Parse(d.Order.Release.Text)
		edit(m)
		d.Order.Release = m.Sign(key)
	})
}

func packed(text string) []byte {
	block, _ := transfer.BlocksOf([]byte(text)).Block(0)
	return wire.Append(nil, &wire.PackedBlock{Data: block})
}

func TestABadReleaseIsRefusedAndTheBotRunsOn(t *testing.T) {
	f, s := start(t)
	var present atomic.Pointer[editor]
	honest := editor(func(_ *http.Request, body []byte) []byte { return body })
	present.Store(&honest)
	through(s, func(request *http.Request, body []byte) []byte { return (*present.Load())(request, body) })
	s.Start()
	pid := s.AwaitState(botkit.StateLinked).PID
	for _, label := range []string{"1.1.0", "1.2.0 stillborn", "1.3.0 old-store"} {
		f.PublishScript(label)
	}
	for version, text := range map[string]string{"1.4.0": tf.Launcher(t, "0.4.0"), "1.5.0": "#!/bin/sh\necho hello\n", "1.6.0": "no program"} {
		_, err := f.PublishLauncher(t.Context(), version, tf.Write(t, filepath.Join(t.TempDir(), "bot"), text))
		tf.Check(t, err)
	}
	key := f.SecretKey()
	_, stranger, err := minisign.GenerateKey(nil)
	tf.Check(t, err)

	for _, c := range []struct {
		version, reason string
		edit            editor
	}{
		{"1.1.0", "is not signed", orders(func(d *release.Desired) { d.Order.Release.Signature = "" })},
		{"1.1.0", "not by the release key", resigned(stranger, func(*release.Manifest) {})},
		{"1.1.0", "altered after it was signed", orders(func(d *release.Desired) {
			d.Order.Release.Text = strings.Replace(d.Order.Release.Text, "1.1.0", "1.1.1", 1)
		})},
		{"1.1.0", "is a key, not a release", resigned(key, func(m *release.Manifest) { m.Kind = release.KindKey })},
		{"1.1.0", "only for plan9/386", resigned(key, func(m *release.Manifest) { m.Files[0].Platform = "plan9/386" })},
		{"1.1.0", "altered or cut short", files(func([]byte) []byte { return packed(tf.Launcher(t, "6.6.6")) })},
		{"1.1.0", "altered or cut short", files(func([]byte) []byte { return packed(tf.Launcher(t, "1.1.0") + "more") })},
		{"1.1.0", "altered or cut short", files(func([]byte) []byte { return make([]byte, 1<<20) })},
		{"1.2.0", "does not start on this machine (exit status 2): panic: broken on purpose", honest},
		{"1.3.0", "reads the bot's store up to format 0", honest},
		{"1.4.0", `says that it is "0.4.0"`, honest},
		{"1.5.0", "is not a bot", honest},
		{"1.6.0", "does not start on this machine", honest},
	} {
		present.Store(&c.edit)
		f.AwaitUpgrade(f.Roll(to(c.version)), name, fleet.UpgradeRefused, c.reason)
		f.AwaitVersion(name, tf.FirstVersion)
		if s.AwaitState(botkit.StateLinked).PID != pid {
			t.Fatalf("the bot was stopped for a release that %s", c.reason)
		}
	}
	present.Store(&honest)
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
}

func TestABotNeverGoesBelowTheSignedLowestVersion(t *testing.T) {
	f, s := start(t)
	s.Start()
	f.PublishScript("1.0.0")
	f.PublishScript("1.1.0")
	_, err := f.PublishRelease(t.Context(), client.Publication{Files: []string{tf.Executable(t, "1.2.0")}, Version: "1.2.0", MinVersion: "1.1.0"})
	tf.Check(t, err)
	f.AwaitUpgrade(f.Roll(to("1.2.0")), name, fleet.UpgradeDone, "")
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "") // which names no lowest version itself
	s.Stop()
	s.Start()
	f.AwaitUpgrade(f.Roll(to("1.0.0")), name, fleet.UpgradeRefused, "1.0.0 is below 1.1.0")
	f.AwaitVersion(name, "1.1.0")
}

func TestABotFollowsRotationsThatItMissedAndThenRefusesTheOldKey(t *testing.T) {
	f, s := start(t)
	f.PublishScript("1.1.0")
	f.PublishScript("1.2.0")
	old := f.SecretKey()
	for range 2 {
		_, err := f.RotateReleaseKey(t.Context(), client.KeyFile{}, client.KeyFile{})
		tf.Check(t, err)
	}
	s.Start()
	f.AwaitUpgrade(f.Roll(to("1.1.0")), name, fleet.UpgradeDone, "")
	s.Stop()
	through(s, orders(func(d *release.Desired) {
		d.Rotations, d.Order.Release = nil, release.SignText(d.Order.Release.Text, old)
	}))
	s.Start()
	f.AwaitUpgrade(f.Roll(to("1.2.0")), name, fleet.UpgradeRefused, "not by the release key")
}
