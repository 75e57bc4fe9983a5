package content

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func contentOf(data []byte) fleet.Content {
	digest, size, _ := release.Digest(bytes.NewReader(data))
	return fleet.Content{SHA256: digest, Size: size}
}

// fixture is the service on a real store, with one user.
type fixture struct {
	*Service
	t      *testing.T
	dir    string
	needed map[string][]string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, dir: t.TempDir(), needed: map[string][]string{}}
	f.open()
	t.Cleanup(f.close)
	return f
}

func (f *fixture) open() {
	log := slog.New(slog.DiscardHandler)
	s, err := store.Open(f.dir, log)
	must(f.t, err)
	f.Service, err = Open(f.t.Context(), Config{Store: s, Log: log, IsDiskLow: func() bool { return false }})
	must(f.t, err)
	f.Register("deploy", User{Needed: func() map[string][]string { return f.needed }})
}

func (f *fixture) close() {
	f.Close()
	f.Store.Close()
}

func (f *fixture) restart() {
	f.close()
	f.open()
}

// upload takes the files, less the last bytes of the body.
func (f *fixture) upload(scope string, cut int, files ...[]byte) error {
	var body bytes.Buffer
	for _, data := range files {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		must(f.t, transfer.WriteUpload(&body, []transfer.UploadFile{{Content: contentOf(data), Open: open}}, func(int64) {}))
	}
	body.Truncate(body.Len() - cut)
	intake := &Intake{service: f.Service, scope: scope, allowance: f.Quota}
	defer intake.release()
	err := intake.takeAll(f.t.Context(), transfer.NewUploadReader(&body))
	must(f.t, intake.flush(f.t.Context()))
	return err
}

// age makes it seem that the grace period of every file and claim is over.
func (f *fixture) age() {
	for _, file := range f.files {
		file.touched = time.Now().Add(-2 * f.Grace)
		for i := range file.claims {
			file.claims[i].at = file.touched
		}
	}
}

func (f *fixture) need(name string, files ...[]byte) {
	f.needed[name] = nil
	for _, data := range files {
		f.needed[name] = append(f.needed[name], contentOf(data).SHA256)
	}
}

// holds fails unless these are all the files, each is whole, and no others count for the quota.
func (f *fixture) holds(files ...[]byte) {
	f.t.Helper()
	var cost int64
	for _, data := range files {
		got, err := f.ReadAll(f.t.Context(), contentOf(data).SHA256, int64(len(data)))
		if err != nil || !bytes.Equal(got, data) {
			f.t.Fatalf("a file of %d bytes is not whole: %v", len(data), err)
		}
		cost += costOf(int64(len(data)))
	}
	if len(f.files) != len(files) || f.used != cost {
		f.t.Fatalf("%d files count for %d bytes, want %d for %d", len(f.files), f.used, len(files), cost)
	}
}

func TestSmallFilesSharePacksAndOutlastARestart(t *testing.T) {
	f := newFixture(t)
	files := [][]byte{nil, noise(1, sharedSize+1)}
	for i := range 2 * packFiles {
		files = append(files, fmt.Append(nil, i))
	}
	must(t, f.upload("deploy:a", 0, files...))
	must(t, f.upload("deploy:b", 0, files...))
	f.restart()
	f.holds(files...)
	if len(f.packs) != 4 {
		t.Errorf("they are in %d packs", len(f.packs))
	}
}

func TestABrokenUploadKeepsOnlyTheFilesThatCameWhole(t *testing.T) {
	f := newFixture(t)
	first := []byte("first")
	for _, size := range []int{600 << 10, 2 * sharedSize} {
		if f.upload("deploy:a", 9, first, noise(1, size)) == nil {
			t.Fatal("the break was not noticed")
		}
		f.holds(first)
	}
	f.restart()
	f.holds(first)
}

func TestOnlyWhatNothingNeedsIsFreedAndOnlyAfterItsGrace(t *testing.T) {
	f := newFixture(t)
	kept, checked, dropped, large := noise(1, 300<<10), []byte("checked"), []byte("dropped"), noise(2, sharedSize+1)
	must(t, f.upload("deploy:a", 0, dropped, kept, checked, large))
	f.age()
	f.Sweep() // its users may not all have registered
	f.holds(kept, checked, dropped, large)

	f.Start()
	f.need("a", kept)
	reading, err := f.Open(t.Context(), contentOf(kept).SHA256)
	must(t, err)
	must(t, f.Check(t.Context(), nil, "deploy:a", []fleet.Content{contentOf(checked)}))
	fresh := []byte("fresh")
	must(t, f.upload("deploy:a", 0, fresh))
	f.Sweep()
	f.holds(kept, checked, fresh)
	f.pieces.empty()
	if got, err := io.ReadAll(reading); err != nil || !bytes.Equal(got, kept) {
		t.Errorf("a file that was moved while it was open is not whole: %v", err)
	}
	f.restart()
	f.holds(kept, checked, fresh)
}

func TestKnowingADigestGivesNobodyAFile(t *testing.T) {
	f := newFixture(t)
	secret := []byte("the other team's secret")
	expect := func(grant fleet.Grant, scope string, want bool) {
		t.Helper()
		caller, err := gateway.NewCaller(grant, identity.Fingerprint{})
		must(t, err)
		if err := f.Check(t.Context(), caller, scope, []fleet.Content{contentOf(secret)}); (err == nil) != want {
			t.Fatalf("%s, for %s: %v", grant.Role, scope, err)
		}
	}
	admin, operator := fleet.Grant{Role: fleet.RoleAdmin}, fleet.Grant{Role: fleet.RoleOperator}
	must(t, f.upload("deploy:theirs", 0, secret))
	f.restart()
	expect(operator, "deploy:theirs", true)
	expect(admin, "deploy:mine", true)
	expect(operator, "deploy:mine", false)
	expect(fleet.Grant{Role: fleet.RoleAdmin, Bots: "shop-*"}, "deploy:mine", false)

	f.age()
	expect(operator, "deploy:theirs", false)
	f.need("theirs", secret)
	expect(operator, "deploy:theirs", true)

	// To have begun an upload of it shows nothing.
	if f.upload("deploy:mine", 1, secret) == nil {
		t.Fatal("the break was not noticed")
	}
	expect(operator, "deploy:mine", false)
	must(t, f.upload("deploy:mine", 0, secret))
	expect(operator, "deploy:mine", true)
	f.holds(secret)
}

func TestAFullQuotaFreesWhatItCanAndThenRefuses(t *testing.T) {
	f := newFixture(t)
	f.Quota = 1 << 20
	f.Start()
	first, second := noise(1, 600<<10), noise(2, 600<<10)
	must(t, f.upload("deploy:a", 0, first))
	if err := f.upload("deploy:a", 0, second); err == nil || !strings.Contains(err.Error(), "quota of 1.0 MiB") {
		t.Fatal(err)
	}
	f.holds(first)
	f.age()
	must(t, f.upload("deploy:a", 0, second))
	f.holds(second)
}

func TestAFileThatTheStoreHasLostIsAskedForAgain(t *testing.T) {
	f := newFixture(t)
	data := []byte("lost")
	files := []fleet.Content{contentOf(data)}
	must(t, f.upload("deploy:a", 0, data))
	must(t, f.blobs.Delete(f.files[files[0].SHA256].pack.Blob))
	f.restart()
	if f.Check(t.Context(), nil, "deploy:a", files) == nil {
		t.Fatal("it still counts as here")
	}
	must(t, f.upload("deploy:a", 0, data))
	f.restart()
	f.holds(data)
	f.Start()
	f.Sweep()
	if len(f.packs) != 1 {
		t.Errorf("there are %d packs", len(f.packs))
	}
}

func TestARenderedFileIsServedOnlyAsWhatTheBotWasToldOf(t *testing.T) {
	f := newFixture(t)
	text := noise(1, 300<<10)
	lookup := func(string) (Source, error) { return Rendered(text), nil }
	blocks, err := f.find(t.Context(), lookup, contentOf(text))
	must(t, err)
	if got, err := io.ReadAll(transfer.Unpacked(blocks)); err != nil || !bytes.Equal(got, text) {
		t.Errorf("it is not whole: %v", err)
	}
	if _, err := f.find(t.Context(), lookup, contentOf(noise(2, len(text)))); err == nil {
		t.Error("it passed for another")
	}
	f.holds()
}
