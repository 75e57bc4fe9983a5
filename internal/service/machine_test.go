//go:build linux

package service_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// machine is a throw-away root with its own processes and host name. It has the real
// system's programs, read-only, and its network, and nothing else of it.
type machine struct {
	t    *testing.T
	root string
	pid  int
	// cutPower kills every process of the machine.
	cutPower func()
}

const emptyDisk = `
mkdir -p usr dev proc sbin run opt root home/alice var/lib etc/init.d etc/default
mkdir -m 1777 tmp
for level in 0 1 2 3 4 5 6 S; do mkdir etc/rc$level.d; done
ln -s usr/bin usr/lib usr/lib64 . && ln -s /run var/run
printf 'root:x:0:0::/root:/bin/sh\nalice:x:1234:1234::/home/alice:/bin/sh\n' >etc/passwd
chown 1234:1234 home/alice && chmod 755 . && touch opt/edgectl`

const powerOn = `
mount --bind -o ro /usr usr && mount --rbind /dev dev && mount -t proc proc proc && mount --bind -o ro "$1" opt/edgectl
hostname till
exec chroot . sh -c 'echo on; sleep infinity & wait'`

// newMachine starts a machine with SysV's layout.
func newMachine(t *testing.T) *machine {
	testnet.NeedRoot(t)
	for _, program := range []string{"unshare", "nsenter", "update-rc.d", "setpriv"} {
		testnet.Need(t, program)
	}
	m := &machine{t: t, root: t.TempDir()}
	m.outside("sh", "-ec", "umask 022"+emptyDisk)
	m.boot()
	return m
}

// clone starts a machine from a copy of this one's disk.
func (m *machine) clone() *machine {
	twin := &machine{t: m.t, root: m.t.TempDir()}
	m.outside("cp", "-a", ".", twin.root)
	twin.boot()
	return twin
}

func (m *machine) outside(argv ...string) {
	m.t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = m.root
	if said, err := cmd.CombinedOutput(); err != nil {
		m.t.Fatalf("%s: %v\n%s", argv[0], err, said)
	}
}

// boot starts what run level 2 lists.
func (m *machine) boot() {
	m.t.Helper()
	cmd := exec.Command("unshare", "--mount", "--propagation=private", "--pid", "--uts", "--kill-child", "sh", "-ec", powerOn, "sh", testfleet.Binary(m.t))
	var said strings.Builder
	cmd.Dir, cmd.Stderr = m.root, &said
	out, err := cmd.StdoutPipe()
	testfleet.Check(m.t, err)
	testfleet.Check(m.t, cmd.Start())
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "on\n" {
		err := cmd.Wait()
		m.t.Fatalf("the machine did not start: %v\n%s", err, &said)
	}
	parent := strconv.Itoa(cmd.Process.Pid)
	m.pid, err = strconv.Atoi(strings.TrimSpace(testfleet.Read(filepath.Join("/proc", parent, "task", parent, "children"))))
	testfleet.Check(m.t, err)
	first, err := os.FindProcess(m.pid)
	testfleet.Check(m.t, err)
	m.cutPower = sync.OnceFunc(func() { _, _ = first.Kill(), cmd.Wait() })
	m.t.Cleanup(m.cutPower)
	m.must(`for script in /etc/rc2.d/S*; do [ ! -e "$script" ] || "$script" start; done`)
}

// sh runs a script on the machine, with args as $1 and so on.
func (m *machine) sh(script string, args ...string) (said string, code int) {
	m.t.Helper()
	cmd := exec.Command("nsenter", append([]string{"--target", strconv.Itoa(m.pid), "--mount", "--pid", "--uts", "--root", "--wd", "sh", "-ec", script, "sh"}, args...)...)
	cmd.Env = []string{"PATH=/opt:/usr/sbin:/usr/bin", "HOME=/root"}
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		m.t.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (m *machine) must(script string, args ...string) string {
	m.t.Helper()
	said, code := m.sh(script, args...)
	if code != 0 {
		m.t.Fatalf("%s: exit code %d\n%s", script, code, said)
	}
	return said
}

// expect checks a script's exit code, and that it says want.
func (m *machine) expect(wantCode int, want, script string, args ...string) {
	m.t.Helper()
	if said, code := m.sh(script, args...); code != wantCode || !strings.Contains(said, want) {
		m.t.Fatalf("%s: want exit code %d and %q, got %d:\n%s", script, wantCode, want, code, said)
	}
}

// running returns the ids of the machine's processes whose command has these words.
func (m *machine) running(words string) []string {
	return strings.Fields(m.must(`for p in /proc/[0-9]*; do
		case $(tr '\0' ' ' 2>/dev/null <$p/cmdline) in "sh -ec"*) ;; *"$1"*) echo ${p#/proc/} ;; esac
	done`, words))
}

// files lists the disk outside /tmp, with each file's checksum.
func (m *machine) files() string {
	return m.must(`find /etc /var/lib/edgectl /run /root -type l -print -o -type f -exec cksum {} + 2>/dev/null | sort`)
}
