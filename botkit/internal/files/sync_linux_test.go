package files_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
)

func statOf(t *testing.T, path string) *syscall.Stat_t {
	t.Helper()
	info, err := os.Lstat(path)
	testfleet.Check(t, err)
	return info.Sys().(*syscall.Stat_t)
}

func TestOnlyContentDecidesWhetherAFileIsSent(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	_, dir := addBot(f, "a")
	for way, start := range map[string]copier{"to": f.CopyTo, "from": f.CopyFrom} {
		source, copied := filepath.Join(dir, way, "source"), filepath.Join(dir, way, "copy")
		local, remote := source+"/.", copied
		if way == "from" {
			local, remote = copied, source+"/."
		}
		for _, name := range []string{"same", "touched", "edited"} {
			testfleet.Check(t, os.Chtimes(testfleet.Write(t, filepath.Join(source, name), "old"), time.Time{}, time.Unix(1e9, 0)))
		}
		mustCopy(t, start, local, remote)
		inode := statOf(t, copied+"/touched").Ino
		testfleet.Check(t, os.Chtimes(source+"/touched", time.Time{}, time.Unix(15e8, 0)))
		testfleet.Check(t, os.Chtimes(testfleet.Write(t, source+"/edited", "new"), time.Time{}, time.Unix(1e9, 0)))
		if got := mustCopy(t, start, local, remote); got.Files != 3 || got.Unchanged != 2 || got.Sent != 3 || statOf(t, copied+"/touched").Ino != inode {
			t.Errorf("%s: %+v", way, got)
		}
		sameTree(t, copied, source)
	}
}

func TestWritingNeverBecomesReading(t *testing.T) {
	t.Parallel()
	f, dir, local := testfleet.Start(t), t.TempDir(), t.TempDir()
	f.AddBot(testfleet.BotSpec{Name: "open", Policy: allow(dir)})
	f.AddBot(testfleet.BotSpec{Name: "closed", Policy: fmt.Sprintf("allow: {write: [%q]}\n", dir)})
	writer := f.Login(fleet.Grant{Name: "writer", Role: fleet.RoleOperator, Actions: []string{"file.write"}})
	old := noise(1 << 20)
	testfleet.Write(t, local+"/large", old+"more")
	testfleet.Write(t, local+"/same", "same")
	for _, c := range []struct {
		bot      string
		start    copier
		mayLearn bool
	}{{"closed", f.CopyTo, false}, {"open", writer.CopyTo, false}, {"open", f.CopyTo, true}} {
		for name, text := range map[string]string{"large": old, "same": "same", "secret-name": ""} {
			testfleet.Write(t, filepath.Join(dir, name), text)
		}
		for _, dryRun := range []bool{true, false} {
			got := copyOne(t, c.start, client.CopyRequest{Target: c.bot, Local: local + "/.", Remote: dir, Delete: true, DryRun: dryRun})
			if !c.mayLearn && (got.Status != fleet.Refused || got.Files > 0 || strings.Contains(fmt.Sprint(got), "secret-name")) || c.mayLearn && got.Removed != 1 {
				t.Errorf("--delete on %s: %+v", c.bot, got)
			}
		}
		testfleet.Write(t, dir+"/large", old)
		got := copyOne(t, c.start, client.CopyRequest{Target: c.bot, Local: local + "/.", Remote: dir})
		if got.Unchanged != 1 || (got.Sent < int64(len(old))) != c.mayLearn || testfleet.Read(dir+"/large") != old+"more" {
			t.Errorf("on %s: %+v", c.bot, got)
		}
	}
}

func TestDeleteFollowsNoLinkAndSparesWhatWasNotCopiedAndTheBotsOwnFolder(t *testing.T) {
	t.Parallel()
	f, dir, local := testfleet.Start(t), t.TempDir(), t.TempDir()
	bot := f.NewBot(testfleet.BotSpec{Name: "a"})
	bot.Dir = dir + "/app/bot"
	testfleet.Check(t, os.MkdirAll(bot.Dir, 0o700))
	bot.SetPolicy(allow(dir))
	bot.Start()
	beside := testfleet.Write(t, dir+"/beside/kept", "kept")
	testfleet.Write(t, dir+"/app/skipped", "kept")
	testfleet.Write(t, dir+"/app/gone/deep/file", "")
	testfleet.Write(t, local+"/current/file", "new")
	testfleet.Check(t, os.Symlink("nowhere", local+"/skipped"))
	for _, name := range []string{"current", "extra", "gone/link"} {
		testfleet.Check(t, os.Symlink(filepath.Dir(beside), filepath.Join(dir, "app", name)))
	}
	got := copyOne(t, f.CopyTo, client.CopyRequest{Target: "a", Local: local + "/.", Remote: dir + "/app", Delete: true})
	const removed = "[{remove current} {remove extra} {remove gone/deep/file} {remove gone/deep} {remove gone/link} {remove gone}]"
	if got.Status != fleet.OK || fmt.Sprint(got.Changes) != removed || len(tree(t, dir+"/beside")) != 2 || !strings.Contains(bot.Logged(), "gone/deep/file") {
		t.Errorf("%+v", got)
	}
	for path, want := range map[string]string{beside: "kept", dir + "/app/skipped": "kept", dir + "/app/current/file": "new", bot.Dir + "/bot.yaml": allow(dir)} {
		if testfleet.Read(path) != want {
			t.Errorf("%s holds %q", path, testfleet.Read(path))
		}
	}
}

func TestFilesAndNewFoldersGetTheOwnerThatIsAskedFor(t *testing.T) {
	testnet.NeedRoot(t)
	t.Parallel()
	f, local := testfleet.Start(t), t.TempDir()
	_, dir := addBot(f, "a")
	for _, path := range []string{local + "/new/file", local + "/same", dir + "/same"} {
		testfleet.Write(t, path, "text")
	}
	for _, c := range []struct {
		owner, want string
		unchanged   int
	}{{"1234:5678", "1234:5678", 0}, {"1234", "1234:5678", 2}, {":99", "1234:99", 0}, {"root", "0:99", 0}} {
		got := copyOne(t, f.CopyTo, client.CopyRequest{Target: "a", Local: local + "/.", Remote: dir, Owner: c.owner})
		if got.Status != fleet.OK || got.Unchanged != c.unchanged {
			t.Fatalf("%s: %+v", c.owner, got)
		}
		for name, want := range map[string]string{"same": c.want, "new/file": c.want, "new": "1234:5678", ".": "0:0"} {
			if stat := statOf(t, filepath.Join(dir, name)); fmt.Sprint(stat.Uid, ":", stat.Gid) != want {
				t.Errorf("after --owner %s, %s belongs to %d:%d", c.owner, name, stat.Uid, stat.Gid)
			}
		}
	}
}

func TestHolesAreKeptAndZerosAreNotMadeHoles(t *testing.T) {
	t.Parallel()
	f, local, back := testfleet.Start(t), t.TempDir(), t.TempDir()
	_, dir := addBot(f, "a")
	const size = 8 << 20
	testfleet.Write(t, local+"/zeros", string(make([]byte, size)))
	sparse, err := os.Create(local + "/sparse")
	testfleet.Check(t, err)
	defer sparse.Close()
	testfleet.Check(t, sparse.Truncate(size))
	for _, text := range []string{noise(100 << 10), "changed"} {
		_, err = sparse.WriteAt([]byte(text), size/2)
		testfleet.Check(t, err)
		mustCopy(t, f.CopyTo, local+"/.", dir)
		mustCopy(t, f.CopyFrom, back, dir+"/.")
		sameTree(t, back, local)
		for _, name := range []string{"/sparse", "/zeros"} {
			const mostly = size / 512 / 2
			if got, want := statOf(t, back+name).Blocks, statOf(t, local+name).Blocks; (got < mostly) != (want < mostly) {
				t.Errorf("%s takes %d blocks, and its source %d", name, got, want)
			}
		}
	}
}

// openRooms counts the files that the relay in this process holds for copies.
func openRooms(f *testfleet.Fleet) (count int) {
	open, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range open {
		if path, _ := os.Readlink(link); strings.HasPrefix(path, f.Config.Data+"/.copy-room-") {
			count++
		}
	}
	return count
}

func TestARoomWorksAndIsFreedOnEachTransport(t *testing.T) {
	testfleet.OnEachTransport(t, func(t *testing.T, f *testfleet.Fleet) {
		_, dir := addBot(f, "a")
		f.AddBot(testfleet.BotSpec{Name: "b"})
		source := testfleet.Write(t, t.TempDir()+"/f", noise(2<<20))
		if got := copyOne(t, f.CopyTo, client.CopyRequest{Target: "a,b", Local: source, Remote: dir}); got.Status != fleet.OK {
			t.Fatalf("%+v", got)
		}
		sameTree(t, dir, filepath.Dir(source))
		testfleet.Await(t, "the relay to free the room", func() bool { return openRooms(f) == 0 })
	})
}

func TestForManyBotsTheOperatorSendsTheBytesOnce(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, func(f *testfleet.Fleet) { f.Transport = "h2" }) // on which no byte is counted twice
	// Each bot is a process in a folder of its own, so that one path is another place on each.
	var dirs []string
	for _, name := range []string{"a", "b", "c"} {
		dir, own := t.TempDir(), t.TempDir()
		token, err := f.Enroll(t.Context(), fleet.TokenRequest{Name: name})
		testfleet.Check(t, err)
		f.BotIn(own, name).SetPolicy(allow(dir))
		testfleet.Check(t, os.Chmod(own, 0o700))
		testfleet.Spawn(t, []string{"EDGECTL_TOKEN=" + token.Token}, "sh", "-c", `cd "$0" && exec "$1" bot run --dir "$2"`, dir, testfleet.Binary(t), own)
		testfleet.Await(t, name+" to be online", func() bool {
			_, err := f.Bots(t.Context(), name+",status=online")
			return err == nil
		})
		dirs = append(dirs, dir)
	}
	path := testnet.Forward(t, f.Relay.Addr())
	invite, err := f.Invite(t.Context(), fleet.InviteRequest{Grant: fleet.Grant{Name: "ann", Role: fleet.RoleOperator}})
	testfleet.Check(t, err)
	token, err := identity.ParseToken(invite.Token)
	testfleet.Check(t, err)
	token.Relay = transport.Addresses{Direct: []string{path.Addr()}}
	ann, err := client.Login(t.Context(), token.Encode(), client.Options{Config: t.TempDir(), Transport: "h2"})
	testfleet.Check(t, err)
	defer ann.Close()

	const size = 6 << 20
	local := t.TempDir()
	copyToAll := func() {
		t.Helper()
		results, err := ann.CopyTo(t.Context(), client.CopyRequest{Target: "all", Local: local + "/.", Remote: "/proc/self/cwd"})
		testfleet.Check(t, err)
		for i, dir := range dirs {
			if results[i].Status != fleet.OK {
				t.Fatalf("%+v", results[i])
			}
			sameTree(t, dir, local)
		}
		testfleet.Await(t, "the relay to free the room", func() bool { return openRooms(f) == 0 })
	}
	testfleet.Write(t, local+"/large", noise(size/2))
	for i := range 8 {
		testfleet.Write(t, fmt.Sprint(local, "/small/", i), noise(size/16))
	}
	copyToAll()
	if sent := path.Sent.Load(); sent < size || sent > size+size/10 {
		t.Errorf("the operator sent %d bytes for %d", sent, size)
	}

	t.Log("a break ends the room, and the copy goes on in another")
	testfleet.Write(t, local+"/large", noise(size))
	path.SetDelay(20 * time.Millisecond)
	before, cut := path.Sent.Load(), make(chan struct{})
	go func() {
		defer close(cut)
		for path.Sent.Load() < before+size/4 && t.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		path.Cut()
	}()
	copyToAll()
	<-cut
}

func TestDeleteRemovesAbandonedPartialFilesAndSparesThoseInUse(t *testing.T) {
	t.Parallel()
	f, local := testfleet.Start(t), t.TempDir()
	_, dir := addBot(f, "a")
	testfleet.Write(t, local+"/sub/new", "new")
	abandoned := testfleet.Write(t, dir+"/sub/.renamed.edgectl-part", "half")
	root, err := os.OpenRoot(dir)
	testfleet.Check(t, err)
	defer root.Close()
	inUse, err := partial.Open(root, "other")
	testfleet.Check(t, err)
	defer inUse.Close()
	for _, dryRun := range []bool{true, false} {
		got := copyOne(t, f.CopyTo, client.CopyRequest{Target: "a", Local: local + "/.", Remote: dir, Delete: true, DryRun: dryRun})
		if _, err := os.Stat(abandoned); got.Status != fleet.OK || got.Removed != 0 || (err == nil) != dryRun {
			t.Errorf("with dry run %v: %+v, and of the abandoned file: %v", dryRun, got, err)
		}
	}
	statOf(t, filepath.Join(dir, partial.NameFor("other")))
}
