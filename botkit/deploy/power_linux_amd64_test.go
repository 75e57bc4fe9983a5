package deploy_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/internal/deployment"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// programVariable gives powerdisk's path to the process in which a test runs again.
const programVariable = "DEPLOY_TEST_POWERDISK"

// isolate runs the test again with mounts and processes of its own, which end with it. Only there it returns powerdisk's path.
func isolate(t *testing.T) (program string) {
	if program := os.Getenv(programVariable); program != "" && os.Getpid() == 1 {
		return program
	}
	t.Parallel()
	unshare := testnet.NeedNamespaces(t)
	testnet.NeedFile(t, "/dev/fuse")
	self, err := os.Executable()
	tf.Check(t, err)
	again := exec.Command(unshare, "--mount", "--pid", "--mount-proc", "--kill-child", self, "-test.run=^"+t.Name()+"$", "-test.timeout=10m")
	again.Env = append(os.Environ(), programVariable+"="+tf.Build(t, "./internal/testkit/proof/powerdisk"), "TMPDIR="+t.TempDir())
	if output, err := again.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return ""
}

// powerDisk is a folder that loses what was not synced when its power is cut.
type powerDisk struct {
	t                    *testing.T
	program, files, path string
	server               *exec.Cmd
	commands             io.Writer
}

func (d *powerDisk) mount() {
	d.server = exec.Command(d.program, d.files, d.path)
	d.server.Stderr = os.Stderr
	commands, err := d.server.StdinPipe()
	tf.Check(d.t, err)
	answers, err := d.server.StdoutPipe()
	tf.Check(d.t, err)
	d.commands = commands
	tf.Check(d.t, d.server.Start())
	_, err = bufio.NewReader(answers).ReadString('\n')
	tf.Check(d.t, err)
}

// cut leaves the disk unmounted. With the seed 0 all that was not synced is lost, and otherwise some of it.
func (d *powerDisk) cut(seed int) {
	d.files += "+"
	fmt.Fprintln(d.commands, "cut", seed, d.files)
	tf.Check(d.t, d.server.Wait())
	tf.Check(d.t, syscall.Unmount(d.path, syscall.MNT_DETACH))
}

func TestAfterAPowerCutAtAnyPointOneWholeSetComesBackActivatedWithNoRelay(t *testing.T) {
	program := isolate(t)
	if program == "" {
		return
	}
	for name, c := range map[string]struct {
		ordered, want tree
		state         deployment.State
	}{
		"a good revision": {second, second, deployment.Current},
		"a bad revision":  {with(second, "opt/app/run", broken), first, deployment.RolledBack},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for point, died := 1, true; died; point++ {
				d := &powerDisk{t: t, program: program, files: filepath.Join(t.TempDir(), "files"), path: t.TempDir()}
				// The disk takes what it finds as synced.
				for _, dir := range []string{"bot", "machine/opt", "machine/etc"} {
					tf.Check(t, os.MkdirAll(filepath.Join(d.files, dir), 0o755))
				}
				d.mount()
				r := newRigIn(t, d.path)
				r.start()
				r.deploy(r.order(first), deployment.Current)
				r.start() // so that no point of that revision counts

				o := r.order(c.ordered)
				died = r.dieWithin(point, func() { r.give(o) }, func(report deployment.Report) bool { return hasEnded(o, report) })
				d.cut(point % 2 * point)
				d.mount()
				r.offline.Store(true)
				r.start()
				r.awaitEnd(o, c.state)
				r.stop()
				r.wantRunning(c.want)
				d.cut(0)
			}
		})
	}
}
