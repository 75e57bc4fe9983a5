package files_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

type copier func(context.Context, client.CopyRequest) ([]fleet.Copied, error)

func copyOne(t *testing.T, start copier, request client.CopyRequest) fleet.Copied {
	t.Helper()
	results, err := start(t.Context(), request)
	testfleet.Check(t, err)
	return results[0]
}

func mustCopy(t *testing.T, start copier, local, remote string) fleet.Copied {
	t.Helper()
	got := copyOne(t, start, client.CopyRequest{Target: "a", Local: local, Remote: remote})
	if got.Status != fleet.OK {
		t.Fatalf("%+v", got)
	}
	return got
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

// tree describes all that a folder holds.
func tree(t *testing.T, dir string) map[string]string {
	found := map[string]string{}
	testfleet.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		found[path] = "folder"
		if err == nil && !entry.IsDir() {
			info, _ := entry.Info()
			found[path] = fmt.Sprintf("%v %v %.4x", info.Mode(), info.ModTime().Unix(), sha256.Sum256([]byte(testfleet.Read(filepath.Join(dir, path)))))
		}
		return err
	}))
	return found
}

func sameTree(t *testing.T, got, want string) {
	t.Helper()
	if a, b := tree(t, got), tree(t, want); !maps.Equal(a, b) {
		t.Fatalf("%s holds %v, want %v", got, a, b)
	}
}

func TestAFolderGoesThereAndBackUnchanged(t *testing.T) {
	testfleet.OnEachTransport(t, func(t *testing.T, f *testfleet.Fleet) {
		_, dir := addBot(f, "a")
		source, back := filepath.Join(t.TempDir(), "app"), t.TempDir()
		for name, text := range map[string]string{
			"empty": "", "bin/run": "#!/bin/sh\n", "noise": noise(1<<20 + 17), "a b/ü/text": strings.Repeat("text\n", 1<<20), strings.Repeat("n", 255): "long",
		} {
			testfleet.Write(t, filepath.Join(source, name), text)
		}
		testfleet.Check(t, os.Chmod(filepath.Join(source, "bin/run"), 0o751))
		testfleet.Check(t, os.Mkdir(filepath.Join(source, "hollow"), 0o755))
		if got := mustCopy(t, f.CopyTo, source, dir); got.Files != 5 || got.Path != filepath.Join(dir, "app") {
			t.Errorf("%+v", got)
		}
		sameTree(t, filepath.Join(dir, "app"), source)
		mustCopy(t, f.CopyFrom, filepath.Join(back, "new"), filepath.Join(dir, "app"))
		sameTree(t, filepath.Join(back, "new"), source)
	})
}

func TestTheDestinationIsChosenAsCpChoosesIt(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	_, dir := addBot(f, "a")
	testfleet.Write(t, dir+"/src/f", "text")
	for i, c := range [][3]string{
		{"/src/f", "", "/f"}, {"/src/f", "/g", "/g"}, {"/src/f", "/new/", "/new/f"},
		{"/src", "", "/src/f"}, {"/src/", "", "/src/f"}, {"/src", "/new", "/new/f"}, {"/src", "/new/", "/new/src/f"}, {"/src/.", "", "/f"},
	} {
		pushed, pulled := fmt.Sprint(dir, "/pushed", i), t.TempDir()
		testfleet.Check(t, os.Mkdir(pushed, 0o755))
		mustCopy(t, f.CopyTo, dir+c[0], pushed+c[1])
		mustCopy(t, f.CopyFrom, pulled+c[1], dir+c[0])
		sameTree(t, pushed, pulled)
		if testfleet.Read(pushed+c[2]) != "text" || len(tree(t, pushed)) != strings.Count(c[2], "/")+1 {
			t.Errorf("%q gave %v", c, tree(t, pushed))
		}
	}
}

func TestACopyResumesAfterARelayRestartOrAStop(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	for _, way := range []string{"to", "from"} {
		for _, fault := range []string{"restart", "stop"} {
			t.Run(way+" "+fault, func(t *testing.T) {
				t.Parallel()
				f := testfleet.Start(t)
				_, dir := addBot(f, "a")
				source, copied := filepath.Join(dir, "source"), filepath.Join(dir, "copy")
				testfleet.Write(t, source+"/a/first", "first")
				testfleet.Write(t, source+"/b", noise(64<<20))
				testfleet.Write(t, source+"/c", "last")
				start, request := copier(f.CopyTo), client.CopyRequest{Target: "a", Local: source, Remote: copied}
				if way == "from" {
					start, request.Local, request.Remote = f.CopyFrom, copied, source
				}
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				done := make(chan []fleet.Copied, 1)
				go func() {
					results, _ := start(ctx, request)
					done <- results
				}()
				for ; ; time.Sleep(time.Millisecond) {
					if info, err := os.Stat(copied + "/.b.edgectl-part"); err == nil && info.Size() > 0 {
						break
					} else if len(done) > 0 {
						t.Fatalf("the copy was never seen under way: %+v", <-done)
					}
				}
				var got fleet.Copied
				if fault == "restart" {
					f.RestartRelay()
					got = (<-done)[0]
				} else {
					stop()
					<-done
					if _, err := os.Stat(copied + "/b"); err == nil {
						t.Error("half a file is in place")
					}
					got = copyOne(t, start, request)
				}
				if got.Status != fleet.OK || got.Resumed == 0 || got.Files != 3 {
					t.Errorf("%+v", got)
				}
				sameTree(t, copied, source)
			})
		}
	}
}

func TestAPartialFileIsUsedOnlyIfItIsRightAndOurs(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	_, dir := addBot(f, "a")
	content, part := noise(2<<20), dir+"/.f.edgectl-part"
	source, other := testfleet.Write(t, t.TempDir()+"/f", content), testfleet.Write(t, dir+"/other", content[:100])
	for name, leave := range map[string]func() error{
		"wrong":     func() error { return os.WriteFile(part, []byte("something else"), 0o600) },
		"link":      func() error { return os.Symlink("other", part) },
		"hard link": func() error { return os.Link(other, part) },
	} {
		testfleet.Check(t, leave())
		got := mustCopy(t, f.CopyTo, source, dir)
		if got.Resumed != 0 || got.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(content))) || testfleet.Read(dir+"/f") != content || testfleet.Read(other) != content[:100] {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestACopyWithManyBotsAsksFirstAndLeavesNoneOut(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	_, dir := addBot(f, "a")
	f.AddBot(testfleet.BotSpec{Name: "b", Policy: allow(dir)})
	f.AddBot(testfleet.BotSpec{Name: "c"})
	f.NewBot(testfleet.BotSpec{Name: "unused"})
	away, _ := addBot(f, "d")
	away.Stop()
	f.AwaitStatus("d", fleet.BotOffline)
	request := client.CopyRequest{Target: "all", Local: testfleet.Write(t, t.TempDir()+"/f", noise(2<<20)), Remote: dir, MaxChanged: 1}
	if _, err := f.CopyTo(t.Context(), request); fleet.AsProblem(err).Status != http.StatusPreconditionRequired || len(tree(t, dir)) > 1 {
		t.Fatalf("got %v", err)
	}
	check := func(results []fleet.Copied, err error) {
		t.Helper()
		testfleet.Check(t, err)
		var got string
		for _, r := range results {
			got += fmt.Sprint(r.Bot, "=", r.Status, " ")
		}
		if got != "a=ok b=ok c=refused d=offline " {
			t.Fatalf("%+v", results)
		}
	}
	request.MaxChanged = 4
	check(f.CopyTo(t.Context(), request)) // a and b write to the one file, and so take turns
	local := t.TempDir() + "/new"
	check(f.CopyFrom(t.Context(), client.CopyRequest{Target: "all", Local: local, Remote: dir + "/f"}))
	sameTree(t, local+"/a", filepath.Dir(request.Local))
	sameTree(t, local+"/b", filepath.Dir(request.Local))
	if len(tree(t, local)) != 5 {
		t.Errorf("%v", tree(t, local))
	}
}

func TestLinksInAFolderAreNamedAndNotFollowed(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	_, dir := addBot(f, "a")
	local, outside := t.TempDir(), testfleet.Write(t, t.TempDir()+"/outside", "outside")
	testfleet.Write(t, dir+"/f", "text")
	testfleet.Check(t, os.Symlink(outside, dir+"/link"))
	testfleet.Check(t, os.Symlink(outside, local+"/f"))
	got := mustCopy(t, f.CopyFrom, local, dir+"/.")
	if got.Skipped != 1 || got.Notes[0] != "link: it is a link" || testfleet.Read(local+"/f") != "text" || testfleet.Read(outside) != "outside" {
		t.Errorf("%+v", got)
	}
}
