package proof_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// disk is a powerdisk over a tmpfs, which takes only as much memory as it holds.
type disk struct {
	t *testing.T
	// path is where programs use it, and tmpfs where its files really are.
	path, tmpfs string
	program     string

	// mu keeps it from being filled while its power is cut.
	mu       sync.Mutex
	server   *exec.Cmd
	commands io.Writer
	answers  *bufio.Scanner
}

const diskSize = "size=4g"

func newDisk(t *testing.T, dir, name string) *disk {
	d := &disk{t: t, path: filepath.Join(dir, "disks", name), tmpfs: filepath.Join(dir, "tmpfs", name), program: filepath.Join(dir, "programs", "powerdisk")}
	tf.Check(t, os.MkdirAll(d.path, 0o700))
	tf.Check(t, os.MkdirAll(d.tmpfs, 0o700))
	tf.Check(t, syscall.Mount("tmpfs", d.tmpfs, "tmpfs", 0, diskSize))
	tf.Check(t, os.Mkdir(d.files(), 0o700))
	d.mountLocked()
	return d
}

func (d *disk) files() string { return filepath.Join(d.tmpfs, "files") }

func (d *disk) mountLocked() {
	d.server = exec.Command(d.program, d.files(), d.path)
	d.server.Stderr = os.Stderr
	commands, err := d.server.StdinPipe()
	tf.Check(d.t, err)
	answers, err := d.server.StdoutPipe()
	tf.Check(d.t, err)
	d.commands, d.answers = commands, bufio.NewScanner(answers)
	tf.Check(d.t, d.server.Start())
	d.awaitAnswerLocked()
}

func (d *disk) awaitAnswerLocked() {
	if !d.answers.Scan() {
		d.t.Fatalf("the disk at %s has ended: %v", d.path, d.server.Wait())
	}
}

// tell gives the powerdisk a command.
func (d *disk) tell(command string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fmt.Fprintln(d.commands, command)
	d.awaitAnswerLocked()
}

// cut loses what has not been synced: all of it with the seed 0, and otherwise some. Files that are open stop working.
func (d *disk) cut(seed uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free()
	next := filepath.Join(d.tmpfs, "next")
	fmt.Fprintln(d.commands, "cut", seed, next)
	d.awaitAnswerLocked()
	tf.Check(d.t, d.server.Wait())
	tf.Check(d.t, syscall.Unmount(d.path, syscall.MNT_DETACH))
	tf.Check(d.t, os.RemoveAll(d.files()))
	tf.Check(d.t, os.Rename(next, d.files()))
	d.mountLocked()
}

// fill shrinks the disk to what it holds, so that the next write that needs room gets ENOSPC. It fails if more is written meanwhile.
func (d *disk) fill() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var fs syscall.Statfs_t
	tf.Check(d.t, syscall.Statfs(d.tmpfs, &fs))
	return syscall.Mount("", d.tmpfs, "", syscall.MS_REMOUNT, fmt.Sprint("nr_blocks=", max(fs.Blocks-fs.Bfree, 1)))
}

func (d *disk) free() { tf.Check(d.t, syscall.Mount("", d.tmpfs, "", syscall.MS_REMOUNT, diskSize)) }

func (w *world) fill(d *disk) (free func()) {
	w.await(d.path+" to be full", d.fill)
	return d.free
}

func syncFile(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	tf.Check(t, err)
	defer file.Close()
	tf.Check(t, file.Sync())
}
