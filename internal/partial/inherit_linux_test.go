package partial

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folderWith returns a folder that all may write to, with one file.
func folderWith(t *testing.T, name string, mode fs.FileMode) *os.Root {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o777))
	must(t, os.WriteFile(filepath.Join(dir, name), []byte("old"), 0))
	must(t, os.Chmod(filepath.Join(dir, name), mode))
	root, err := os.OpenRoot(dir)
	must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	return root
}

func TestAPartialFileThatWasLeftOpenIsPrivateAgain(t *testing.T) {
	f, err := Open(folderWith(t, NameFor("f"), 0o666), "f")
	must(t, err)
	defer f.Close()
	if info, _ := f.Stat(); info.Mode() != 0o600 {
		t.Errorf("it is written with the mode %v", info.Mode())
	}
}

func TestAGroupThatCannotBeKeptGainsNothing(t *testing.T) {
	testnet.NeedRoot(t)
	for before, after := range map[fs.FileMode]fs.FileMode{0o664: 0o644, 0o606: 0o600, 0o755: 0o755} {
		root := folderWith(t, "f", before)
		must(t, root.Chown("f", 0, 5678))
		done := make(chan error)
		go func() {
			runtime.LockOSThread() // the thread ends with the goroutine, and its other user with it
			_ = unix.Setfsuid(1234)
			f, err := Open(root, "f")
			if err == nil {
				defer f.Close()
				err = f.Finish(Rights{}, 0o666, time.Now())
			}
			if err == nil {
				_, err = new(Syncer).Commit([]*File{f}, nil)
			}
			done <- err
		}()
		must(t, <-done)
		if info, _ := root.Stat("f"); info.Mode() != after {
			t.Errorf("%v became %v, want %v", before, info.Mode(), after)
		}
	}
}
