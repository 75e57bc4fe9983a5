package proof_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/proof"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// The test's own namespace is the router between the machines, and where operators and devices are.
const (
	routerAddress = "10.9.0.1"
	everyone      = "10.9.0.0/16"
)

// machine is a network namespace, a disk, a clock, and one service that is started again when it exits.
type machine struct {
	w             *world
	name, address string
	disk          *disk
	clock         *testclock.Clock
	// enter begins the command line of a program that is to run on it.
	enter     []string
	argv, env []string

	mu sync.Mutex
	// pid leads the service's process group. It is 0 while the service is meant to be down.
	pid    int
	exited chan struct{}
	// offset is how far ahead its clock is.
	offset time.Duration
}

func (w *world) run(argv ...string) {
	w.t.Helper()
	if said, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		w.t.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, said)
	}
}

func (w *world) startRouter() {
	w.ip, w.nft = testnet.Need(w.t, "ip"), testnet.Need(w.t, "nft")
	w.run(w.ip, "link", "set", "lo", "up")
	w.run(w.ip, "address", "add", routerAddress, "dev", "lo")
	tf.Check(w.t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
}

func (w *world) newMachine(name string) *machine {
	holder := exec.Command("sleep", "infinity")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	tf.Check(w.t, holder.Start())
	pid, subnet := strconv.Itoa(holder.Process.Pid), fmt.Sprintf("10.9.%d.", len(w.machines)+1)
	m := &machine{
		w: w, name: name, address: subnet + "2", disk: newDisk(w.t, w.dir, name), clock: testclock.New(w.t),
		enter: []string{"nsenter", "--net", "--target", pid},
	}
	w.machines = append(w.machines, m)
	w.run(w.ip, "link", "add", "name", name, "up", "type", "veth", "peer", "name", "eth0", "netns", pid)
	w.run(w.ip, "address", "add", subnet+"1/24", "dev", name)
	for _, command := range []string{"link set lo up", "link set eth0 up", "address add " + m.address + "/24 dev eth0", "route add default via " + subnet + "1"} {
		w.run(m.inside(append([]string{w.ip}, strings.Fields(command)...)...)...)
	}
	return m
}

func (m *machine) inside(argv ...string) []string {
	return append(m.enter[:len(m.enter):len(m.enter)], argv...)
}

func (m *machine) logFile() string { return filepath.Join(m.w.dir, m.name+".log") }

// botDir is a bot's own folder.
func (m *machine) botDir() string { return filepath.Join(m.disk.path, "bot") }

func (m *machine) start() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.launch()
}

func (m *machine) launch() {
	log, err := os.OpenFile(m.logFile(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	tf.Check(m.w.t, err)
	defer log.Close()
	argv := m.inside(m.argv...)
	cmd, exited := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = slices.Concat(os.Environ(), m.env, []string{m.clock.Env()}), log, log, &syscall.SysProcAttr{Setpgid: true}
	tf.Check(m.w.t, cmd.Start())
	m.pid, m.exited = cmd.Process.Pid, exited
	go func() {
		err := cmd.Wait()
		close(exited)
		time.Sleep(time.Second) // as a service manager would
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.pid == cmd.Process.Pid {
			m.w.history.Add(proof.Event{Kind: proof.Exited, Source: m.name, Detail: fmt.Sprint(err)})
			m.launch()
		}
	}()
}

// signal reaches the service and all that it has started.
func (m *machine) signal(s syscall.Signal) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pid != 0 {
		_ = syscall.Kill(-m.pid, s) // it may have just exited
	}
}

// stop returns once a signal has ended the service, which stays down until start.
func (m *machine) stop(s syscall.Signal) { m.end(s)() }

// end is stop in two steps.
func (m *machine) end(s syscall.Signal) (wait func()) {
	m.mu.Lock()
	pid, exited := m.pid, m.exited
	m.pid = 0
	m.mu.Unlock()
	if pid == 0 {
		return func() {}
	}
	_ = syscall.Kill(-pid, s)
	return func() {
		select {
		case <-exited:
		case <-time.After(patience):
			m.w.stall(fmt.Sprintf("%s to end on %q", m.name, s))
			_ = syscall.Kill(-pid, syscall.SIGQUIT) // its stacks go to its log
			<-exited
		}
	}
}

// killChildren kills what the service has started, and reports whether there was any.
func (m *machine) killChildren() (killed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		if pid, _ := strconv.Atoi(filepath.Base(dir)); strings.Contains(tf.Read(dir+"/status"), fmt.Sprintf("\nPPid:\t%d\n", m.pid)) {
			killed = syscall.Kill(pid, syscall.SIGKILL) == nil || killed
		}
	}
	return killed
}

// cut loses every packet between the machine and some addresses. Each is dropped where it arrives, so no sender is told.
func (m *machine) cut(addresses ...string) (mend func()) {
	w, table := m.w, "table ip cut"+strconv.FormatInt(m.w.cuts.Add(1), 10)
	drop := func(match string) string {
		return fmt.Sprintf("%s { chain in { type filter hook prerouting priority 0; %s { %s } drop; }; }", table, match, strings.Join(addresses, ", "))
	}
	w.run(w.nft, drop("ip saddr "+m.address+" ip daddr"))
	w.run(m.inside(w.nft, drop("iifname eth0 ip saddr"))...)
	return func() {
		w.run(w.nft, "delete "+table)
		w.run(m.inside(w.nft, "delete "+table)...)
	}
}
