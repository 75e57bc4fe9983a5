package files_test

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const accessACL, defaultACL = "system.posix_acl_access", "system.posix_acl_default"

// aclFor returns the list of a file with the mode 0640 that one more user may read, and its group may not.
func aclFor(user uint32) []byte {
	const nobody = 1<<32 - 1
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range [][3]uint32{{0x01, 6, nobody}, {0x02, 4, user}, {0x04, 0, nobody}, {0x10, 4, nobody}, {0x20, 0, nobody}} {
		acl = binary.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, entry[2])
	}
	return acl
}

// rights describes who may use a file.
func rights(t *testing.T, path string) string {
	t.Helper()
	info, err := os.Stat(path)
	testfleet.Check(t, err)
	stat := info.Sys().(*syscall.Stat_t)
	text := fmt.Sprintf("%v %d:%d", info.Mode(), stat.Uid, stat.Gid)
	for _, name := range []string{accessACL, "user.origin"} {
		value := make([]byte, 100)
		size, _ := unix.Getxattr(path, name, value)
		text += fmt.Sprintf(" %s=%x", name, value[:max(size, 0)])
	}
	return text
}

func TestAReplacedFileKeepsItsRightsUnlessAModeIsAskedFor(t *testing.T) {
	f, dir := testfleet.Start(t), t.TempDir()
	// The folder would let one more user read each new file.
	if err := unix.Setxattr(dir, defaultACL, aclFor(4321), 0); err != nil {
		t.Skipf("this test needs a file system with access control lists: %v", err)
	}
	f.AddBot(testfleet.BotSpec{Name: "a"}).SetPolicy(fmt.Sprintf("allow: {read: [%q], write: [%q]}", dir, dir))
	source := testfleet.Write(t, filepath.Join(dir, "source"), "new")
	testfleet.Check(t, os.Chmod(source, 0o666))
	copyWith := func(start copier, local, remote string, mode *fs.FileMode) {
		if got := copyOne(t, start, client.CopyRequest{Target: "a", Local: local, Remote: remote, Mode: mode}); got.Status != fleet.OK {
			t.Fatalf("%+v", got)
		}
	}
	for way, replace := range map[string]func(path string, mode *fs.FileMode){
		"cp to a bot":   func(path string, mode *fs.FileMode) { copyWith(f.CopyTo, source, path, mode) },
		"cp from a bot": func(path string, mode *fs.FileMode) { copyWith(f.CopyFrom, path, source, mode) },
		"file.write": func(path string, mode *fs.FileMode) {
			values := map[string]string{"path": path, "content": "new"}
			if mode != nil {
				values["mode"] = fmt.Sprintf("%o", *mode)
			}
			args, _ := fleet.NewArgs(values) // strings always encode
			f.Must(client.Request{Target: "a", Action: "file.write", Args: args})
		},
	} {
		for _, listed := range []bool{false, true} {
			for _, mode := range []*fs.FileMode{nil, new(fs.FileMode(0o604))} {
				path, twin := filepath.Join(dir, "file"), filepath.Join(dir, "twin")
				for _, each := range []string{path, twin} {
					testfleet.Check(t, os.RemoveAll(each))
					testfleet.Write(t, each, "old")
					testfleet.Check(t, unix.Removexattr(each, accessACL))
					testfleet.Check(t, os.Chmod(each, 0o640))
					_ = unix.Setxattr(each, "user.origin", []byte("till"), 0) // not every file system has these
					_ = os.Chown(each, 1234, 5678)                            // only root may
					if listed {
						testfleet.Check(t, unix.Setxattr(each, accessACL, aclFor(99), 0))
					}
				}
				if mode != nil {
					testfleet.Check(t, os.Chmod(twin, *mode))
				}
				replace(path, mode)
				if got, want := rights(t, path), rights(t, twin); got != want || testfleet.Read(path) != "new" {
					t.Errorf("after %s the file holds %q with\n%s, want\n%s", way, testfleet.Read(path), got, want)
				}
			}
		}
		fresh := filepath.Join(dir, way)
		replace(fresh, new(fs.FileMode(0o400)))
		if info, err := os.Stat(fresh); err != nil || info.Mode() != 0o400 {
			t.Errorf("%s made a new file with the wrong mode: %s", way, rights(t, fresh))
		}
	}
}
