//go:build unix

package releases_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/release"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay"
)

func randomFile(seed byte, size int) client.UploadFile {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return client.DescribeBytes(fmt.Sprint("file ", seed), data)
}

func upload(t *testing.T, c *client.Client, files ...client.UploadFile) (client.Uploaded, error) {
	return c.Upload(t.Context(), client.Upload{Scope: release.Scope, Files: files})
}

func smallQuota(f *tf.Fleet) { f.Config.ContentQuota = 4 << 20 }

func TestAnUploadSendsOnlyWhatTheRelayLacksOnEachTransport(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		empty, small, large := randomFile(1, 0), randomFile(2, 100), randomFile(3, 1<<20+1)
		for _, c := range []struct {
			files []client.UploadFile
			want  client.Uploaded
		}{
			{[]client.UploadFile{empty, small, small}, client.Uploaded{Files: 2, Bytes: 100}},
			{[]client.UploadFile{small, large}, client.Uploaded{Files: 1, Bytes: large.Size}},
			{[]client.UploadFile{empty, small, large}, client.Uploaded{}},
		} {
			if got, err := upload(t, f.Client, c.files...); err != nil || got != c.want {
				t.Fatalf("got %+v, want %+v: %v", got, c.want, err)
			}
		}
		// The refusal comes while the body is still on its way.
		_, err := upload(t, f.Client, randomFile(4, 8<<20))
		refused(t, err, "over the relay's quota of 4.0 MiB")
	}, smallQuota)
}

func TestAnUploadGoesOnAfterTheRelayRestarts(t *testing.T) {
	f := start(t)
	first, second := randomFile(1, 2<<20), randomFile(2, 100)
	open, restart := second.Open, sync.OnceFunc(f.RestartRelay)
	second.Open = func() (io.ReadCloser, error) {
		restart()
		return open()
	}
	_, err := upload(t, f.Client, first, second)
	tf.Check(t, err)
	if missing, err := f.MissingContent(t.Context(), release.Scope, []fleet.Content{first.Content, second.Content}); err != nil || len(missing) > 0 {
		t.Fatalf("%v are missing: %v", missing, err)
	}
}

func TestAnUploadThatCannotBeTakenSaysWhy(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, smallQuota)
	ci := f.Login(fleet.Grant{Name: "ci", Role: fleet.RoleOperator})
	_, err := upload(t, ci, randomFile(2, 1<<20))
	tf.Check(t, err)
	_, err = upload(t, ci, randomFile(3, 1<<20+1))
	refused(t, err, "over half of the relay's quota")
	_, err = upload(t, f.Client, randomFile(3, 1<<20+1))
	tf.Check(t, err)

	_, err = upload(t, f.Login(fleet.Grant{Name: "pia", Role: fleet.RoleOperator, Actions: []string{"ping"}}), randomFile(4, 1))
	refused(t, err, "may neither publish")
	_, err = f.Upload(t.Context(), client.Upload{Scope: "nothing", Files: []client.UploadFile{randomFile(4, 1)}})
	refused(t, err, `files cannot be for "nothing"`)

	path := tf.Write(t, filepath.Join(t.TempDir(), "app"), "one")
	file, err := client.DescribeFile(path)
	tf.Check(t, err)
	tf.Write(t, path, "two")
	_, err = upload(t, f.Client, file)
	refused(t, err, "app: it changed while it was being uploaded")
	tf.Check(t, os.Remove(path))
	_, err = upload(t, f.Client, file)
	refused(t, err, "no such file")
}

func TestAReleaseIsRemovedOnlyOnceNoBotRunsItAndNoRolloutNeedsIt(t *testing.T) {
	f := start(t)
	b := f.AddBot(tf.BotSpec{Name: "till"})
	running := f.AwaitStatus("till", fleet.BotOnline).Version
	b.Stop()
	f.AwaitStatus("till", fleet.BotOffline)
	path := script(t, "bot", "true")
	for _, version := range []string{running, "9.0.0"} {
		_, err := f.PublishLauncher(t.Context(), version, path)
		tf.Check(t, err)
	}
	_, err := f.RemoveRelease(t.Context(), running)
	refused(t, err, "till runs "+running)
	_, err = f.RemoveRelease(t.Context(), "8.0.0")
	refused(t, err, "has not been published")
	_, err = f.Login(fleet.Grant{Name: "eu", Role: fleet.RoleOperator, Bots: "till"}).RemoveRelease(t.Context(), "9.0.0")
	refused(t, err, "narrowed role")

	id := f.Roll(fleet.RolloutRequest{Target: "till", Version: "9.0.0"})
	_, err = f.RemoveRelease(t.Context(), "v9.0.0")
	refused(t, err, "rollout "+id)
	_, err = f.RemoveBot(t.Context(), "till")
	tf.Check(t, err)
	f.AwaitUpgrade(id, "till", fleet.UpgradeSkipped, "")
	_, err = f.RemoveRelease(t.Context(), "v9.0.0")
	tf.Check(t, err)

	f.RestartRelay()
	if list, err := f.Releases(t.Context()); err != nil || len(list) != 1 || list[0].Version != running {
		t.Fatalf("%+v, %v", list, err)
	}
	audit, err := f.Audit(t.Context(), fleet.Filter{})
	if !slices.ContainsFunc(audit, func(e fleet.Event) bool { return e.Type == fleet.EventReleaseRemoved && e.Detail == "9.0.0" }) {
		t.Errorf("the audit has %+v: %v", audit, err)
	}
}

func TestFilesAreInABackupAndAHeldRelayFreesNone(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, func(f *tf.Fleet) { f.Config.ContentQuota = 3 << 20 })
	f.SecretKey()
	_, err := f.PublishLauncher(t.Context(), "1.0.0", script(t, "bot", "true"))
	tf.Check(t, err)
	unneeded, next := randomFile(1, 2<<20), randomFile(2, 2<<20)
	_, err = upload(t, f.Client, unneeded)
	tf.Check(t, err)
	var saved bytes.Buffer
	_, err = f.Backup(t.Context(), &saved)
	tf.Check(t, err)

	f.StopRelay()
	f.Config.Data, f.Config.ContentGrace = t.TempDir(), 100*time.Millisecond
	restored, err := relay.Restore(t.Context(), bytes.NewReader(saved.Bytes()), f.Config)
	tf.Check(t, err)
	f.StartRelay()
	admin, err := client.Open(client.Options{Config: string(f.Config.Operator), Context: restored.Context})
	tf.Check(t, err)
	defer admin.Close()
	_, err = upload(t, admin, next)
	refused(t, err, "quota")
	_, err = admin.RemoveRelease(t.Context(), "1.0.0")
	refused(t, err, "deletes nothing")

	_, err = admin.Resume(t.Context())
	tf.Check(t, err)
	tf.Await(t, "room to be freed", func() bool {
		_, err := upload(t, admin, next)
		return err == nil
	})
	list, err := admin.Releases(t.Context())
	tf.Check(t, err)
	missing, err := admin.MissingContent(t.Context(), release.Scope, []fleet.Content{list[0].Files[0].Content(), unneeded.Content})
	if err != nil || !slices.Equal(missing, []string{unneeded.SHA256}) {
		t.Fatalf("%v are missing: %v", missing, err)
	}
}

func TestAShellOfTheFirstVersionGetsAFileAndItsDeltaFromAnyOffset(t *testing.T) {
	f := start(t)
	b := f.AddBot(tf.BotSpec{Name: "a"})
	profile, err := identity.LoadProfile(filepath.Join(b.Dir, identity.BotFile))
	tf.Check(t, err)
	dialer, err := profile.Dialer("test")
	tf.Check(t, err)
	conn, err := profile.Dial(t.Context(), dialer)
	tf.Check(t, err)
	defer conn.Close()

	filler := make([]byte, 700<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(filler)
	old, next := script(t, "scan", string(filler)), script(t, "scan", "more"+string(filler))
	unsigned, err := client.DescribeFile(script(t, "scan", "other"+string(filler)))
	tf.Check(t, err)
	_, err = upload(t, f.Client, unsigned)
	tf.Check(t, err)
	_, err = f.PublishLauncher(t.Context(), "1.0.0", old)
	tf.Check(t, err)
	signed, _, err := f.SignPlugins(t.Context(), client.KeyFile{}, next)
	tf.Check(t, err)
	change(t, f.Client, fleet.PluginChange{Target: "a", Push: signed})

	request := func(from string, offset int) (io.ReadCloser, error) {
		path := fmt.Sprintf("%s%s?from=%s&offset=%d", release.FilesPath, release.DigestOf(next), from, offset)
		return release.Request(t.Context(), conn, http.MethodGet, path, nil)
	}
	resumed := func(from string) io.Reader {
		var parts []io.Reader
		for _, offset := range []int{0, 20} {
			body, err := request(from, offset)
			tf.Check(t, err)
			data, err := io.ReadAll(body)
			tf.Check(t, errors.Join(err, body.Close()))
			parts = append(parts, bytes.NewReader(data))
		}
		return io.MultiReader(io.LimitReader(parts[0], 20), parts[1])
	}
	if whole, err := io.ReadAll(release.Decompressor(resumed(""))); err != nil || string(whole) != tf.Read(next) {
		t.Errorf("the file is not whole: %v", err)
	}
	var patched bytes.Buffer
	if err := release.Patch(&patched, bytes.NewReader([]byte(tf.Read(old))), resumed(release.DigestOf(old))); err != nil || patched.String() != tf.Read(next) {
		t.Errorf("the delta does not make the file: %v", err)
	}
	// A delta from a file that is not signed code would tell the bot of that file.
	_, err = request(unsigned.SHA256, 0)
	refused(t, err, "no delta")
}
