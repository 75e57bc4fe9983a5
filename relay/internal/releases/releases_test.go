//go:build unix

package releases_test

import (
	"bytes"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"aead.dev/minisign"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/release"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func start(t *testing.T) *tf.Fleet {
	t.Helper()
	t.Parallel()
	f := tf.Start(t)
	f.SecretKey()
	return f
}

func refused(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want %q, got %v", text, err)
	}
}

func script(t *testing.T, name, text string) string {
	return tf.Write(t, filepath.Join(t.TempDir(), name), "#!/bin/sh\n"+text+"\n")
}

func TestAPublishedVersionNeverChanges(t *testing.T) {
	f := start(t)
	path := script(t, "bot", "true")
	for range 2 {
		_, err := f.PublishLauncher(t.Context(), "1.0.0", path)
		tf.Check(t, err)
	}
	f.RestartRelay()
	for _, version := range []string{"1.0.0", "v1.0.0"} {
		_, err := f.PublishLauncher(t.Context(), version, script(t, "bot", "false"))
		refused(t, err, "never changes")
	}
	if list, err := f.Releases(t.Context()); err != nil || len(list) != 1 || list[0].Files[0].SHA256 != release.DigestOf(path) {
		t.Fatalf("%+v, %v", list, err)
	}
}

func TestTheRelayTakesOnlyWhatTheFleetsKeySignedAndWasUploadedWhole(t *testing.T) {
	f := start(t)
	key, err := f.NewKey(t.Context(), fleet.Grant{Name: "ci", Role: fleet.RoleOperator})
	tf.Check(t, err)
	expect := func(method, path string, body []byte, want string) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), method, f.URL(path), bytes.NewReader(body))
		tf.Check(t, err)
		request.Header.Set("Authorization", "Bearer "+key.Key)
		request.Header.Set("Content-Type", "application/json")
		response, err := f.HTTP().Do(request)
		tf.Check(t, err)
		defer response.Body.Close()
		if text, _ := io.ReadAll(response.Body); response.StatusCode < 400 || !strings.Contains(string(text), want) {
			t.Errorf("want %q, got %d %s", want, response.StatusCode, text)
		}
	}
	digest := strings.Repeat("a", 64)
	expect(http.MethodPut, release.FilesPath+digest, []byte("no zstd"), "not zstd of a file with that digest")
	_, stranger, err := minisign.GenerateKey(nil)
	tf.Check(t, err)
	m := release.Manifest{Kind: release.KindRelease, Version: "1.0.0", Files: []fleet.ReleaseFile{{Platform: "linux/arm", Size: 7, SHA256: digest}}}
	for want, signed := range map[string]fleet.Signed{
		"not by the release key": m.Sign(stranger), "has not been uploaded": m.Sign(f.SecretKey()), "is not signed": {Text: "{}"},
	} {
		body, _ := json.Marshal(signed)
		expect(http.MethodPost, "/v1/releases", body, want)
	}
}

func TestABotGetsNoFileThatItWasNotToldToHave(t *testing.T) {
	f := start(t)
	b := f.AddBot(tf.BotSpec{Name: "a"})
	f.AddBot(tf.BotSpec{Name: "b"})
	profile, err := identity.LoadProfile(filepath.Join(b.Dir, identity.BotFile))
	tf.Check(t, err)
	dialer, err := profile.Dialer("test")
	tf.Check(t, err)
	conn, err := profile.Dial(t.Context(), dialer)
	tf.Check(t, err)
	defer conn.Close()
	path := script(t, "secret", "true")
	signed, _, err := f.SignPlugins(t.Context(), client.KeyFile{}, path)
	tf.Check(t, err)
	for _, target := range []string{"b", "a"} {
		_, err = f.ChangePlugins(t.Context(), fleet.PluginChange{Target: target, Push: signed})
		tf.Check(t, err)
		body, err := release.Request(t.Context(), conn, http.MethodGet, release.FilesPath+release.DigestOf(path), nil)
		if target == "b" {
			refused(t, err, "no such file")
		} else {
			tf.Check(t, err)
			_ = body.Close()
		}
	}
}

func TestTheSecretKeyStaysWithItsMaker(t *testing.T) {
	f := start(t)
	first, err := f.ReleaseKey(t.Context())
	tf.Check(t, err)
	if info, err := os.Stat(first.File); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the key's file is %v, %v", info, err)
	}
	_, err = f.PublishLauncher(t.Context(), "1.0.0", script(t, "bot", "true"))
	tf.Check(t, err)
	words := strings.Fields(tf.Read(first.File))
	tf.Check(t, filepath.WalkDir(f.Config.Data, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() && strings.Contains(tf.Read(path), words[len(words)-1]) {
			t.Errorf("%s holds it", path)
		}
		return nil
	}))

	other := f.Login(fleet.Grant{Name: "other", Role: fleet.RoleAdmin})
	plugin := script(t, "scan", "true")
	_, _, err = other.SignPlugins(t.Context(), client.KeyFile{}, plugin)
	refused(t, err, "is not on this machine")
	_, _, err = other.SignPlugins(t.Context(), client.KeyFile{Path: first.File}, plugin)
	tf.Check(t, err)

	// Another machine follows a rotation, but not a key that the old one never vouched for.
	second, err := f.RotateReleaseKey(t.Context(), client.KeyFile{}, client.KeyFile{})
	tf.Check(t, err)
	if seen, err := other.ReleaseKey(t.Context()); err != nil || seen.ID != second.ID || second.ID == first.ID {
		t.Fatalf("%+v, %v", seen, err)
	}
	_, _, err = other.SignPlugins(t.Context(), client.KeyFile{Path: first.File}, plugin)
	refused(t, err, "trust only "+second.ID)
	_, err = f.MakeReleaseKey(t.Context(), client.KeyFile{}, true)
	tf.Check(t, err)
	_, err = other.Enroll(t.Context(), fleet.TokenRequest{})
	refused(t, err, "never handed over")
}

func TestANarrowedRolePublishesNothingAndPushesOnlyToItsOwn(t *testing.T) {
	f := start(t)
	f.AddBot(tf.BotSpec{Name: "a", Labels: fleet.Labels{"region": "eu"}})
	f.AddBot(tf.BotSpec{Name: "b"})
	signed, _, err := f.SignPlugins(t.Context(), client.KeyFile{}, script(t, "scan", "true"))
	tf.Check(t, err)
	_, err = f.ChangePlugins(t.Context(), fleet.PluginChange{Target: "b", Push: signed})
	tf.Check(t, err)

	eu := f.Login(fleet.Grant{Name: "eu", Role: fleet.RoleOperator, Bots: "region=eu"})
	for range 2 {
		list, err := eu.ChangePlugins(t.Context(), fleet.PluginChange{Target: "all", Push: signed})
		if err != nil || len(list) != 1 || list[0].Bot != "a" {
			t.Fatalf("%+v, %v", list, err)
		}
	}
	if list, err := eu.Plugins(t.Context(), ""); err != nil || len(list) != 1 {
		t.Fatalf("%+v, %v", list, err)
	}
	key, err := f.ReleaseKey(t.Context())
	tf.Check(t, err)
	_, err = eu.PublishRelease(t.Context(), client.Publication{Files: []string{"/bin/sh"}, Version: "1.0.0", Key: client.KeyFile{Path: key.File}})
	refused(t, err, "narrowed role")
	_, err = f.Login(fleet.Grant{Name: "pia", Role: fleet.RoleOperator, Actions: []string{"ping"}}).ChangePlugins(t.Context(), fleet.PluginChange{Target: "b", Remove: "scan"})
	refused(t, err, "may not change plugins")
}
