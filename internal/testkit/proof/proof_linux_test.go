package proof_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

var (
	length = flag.Duration("proof.for", time.Minute, "how long the faults go on, at least")
	seed   = flag.Uint64("proof.seed", 1, "the seed of the faults and the work; 0 picks one")
	keep   = flag.Bool("proof.keep", false, "keep the history and the logs of a run that passes too")
)

// long runs have the lake on S3, outages that outlast the fleet's patience, and a last third in which leaks can add up.
func long() bool { return *length > 2*time.Minute }

// folderVariable is set inside the namespaces, and names the run's folder.
const folderVariable = "EDGECTL_PROOF_FOLDER"

func TestOneRelayKeepsItsGuaranteesUnderFaults(t *testing.T) { prove(t, 1) }

func TestAClusterKeepsItsGuaranteesUnderFaults(t *testing.T) { prove(t, 3) }

func prove(t *testing.T, relays int) {
	testnet.Need(t, "duckdb")
	programs := slices.Clone(fleetPrograms)
	if relays > 1 {
		programs = append(programs, "nats-server")
		if long() {
			testnet.Need(t, "weed")
		}
	}
	dir := isolate(t, programs...)
	if dir == "" {
		return
	}
	w := newWorld(t, dir, relays, transports)
	work := startWork(w)
	before := w.baseline(work)
	lanes := w.lanes(work)
	wanted := minimum(lanes, relays)

	work.resume()
	w.storm(lanes, work)
	// A starved machine does less in the time, so the work goes on until it is enough.
	w.await("enough work to be done", func() error {
		if lacks := wanted.Lacks(w.events(), w.botsNow()); len(lacks) > 0 {
			return fmt.Errorf("%s", strings.Join(lacks, "; "))
		}
		return nil
	})
	work.rest()
	work.inspectApps()
	// Some of everything is done once more, now that every clock is right.
	work.resume()
	work.rest()

	evidence := w.gather(work, before)
	evidence.Wanted = wanted
	summarise(t, evidence)
	violations := proof.Check(evidence)
	if w.ctx.Err() != nil {
		t.Error("The run gave up waiting, so what is called lost below may only have been out of reach.")
	}
	for _, guarantee := range proof.Guarantees {
		if found := violations[guarantee]; len(found) > 0 {
			slices.Sort(found)
			t.Errorf("BROKEN: %s (%d times)\n%s", guarantee, len(found), strings.Join(found[:min(len(found), 10)], "\n"))
		}
	}
	if !t.Failed() {
		t.Run("the checker sees", func(t *testing.T) { breakEach(t, w, evidence) })
	}
}

func minimum(lanes []lane, relays int) proof.Minimum {
	minutes := max(1, int(length.Minutes()))
	m := proof.Minimum{
		Events: map[proof.Kind]int{
			proof.Accepted: 200 * minutes, proof.Began: 100 * minutes, proof.Wrote: 200 * minutes,
			proof.Repeated: 5, proof.JobDone: 2, proof.Upgraded: 1, proof.Scheduled: 20 * minutes, proof.Activated: 15,
		},
		Statuses:   map[fleet.Status]int{fleet.OK: 100 * minutes, fleet.Failed: 1, fleet.Cancelled: 1, fleet.Timeout: 1},
		Transports: transports[:4],
	}
	if relays > 1 {
		m.Events[proof.Takeover] = 3
	}
	for _, l := range lanes {
		for _, f := range l.faults {
			m.Faults = append(m.Faults, f.name)
		}
	}
	slices.Sort(m.Faults)
	m.Faults = slices.Compact(m.Faults)
	return m
}

func summarise(t *testing.T, e *proof.Evidence) {
	events, statuses, faults := proof.Tally(e.History)
	t.Logf("faults: %v\nevents: %v\nresults: %v\nrecords: %d", faults, events, statuses, len(e.Stream))
	for _, g := range e.Usages {
		t.Logf("%-8s goroutines %d to %d, open files %d to %d, heap %d to %d MiB", g.Process,
			g.Before.Goroutines, g.After.Goroutines, g.Before.Files, g.After.Files, g.Before.Memory>>20, g.After.Memory>>20)
	}
}

// builders build each program that a test can ask for.
var builders = map[string]func(testing.TB) string{
	"edgectl":     testclock.Binary,
	"proofbot":    func(t testing.TB) string { return testclock.Build(t, "./internal/testkit/proofbot", "-ldflags=-s -w") },
	"powerdisk":   func(t testing.TB) string { return tf.Build(t, "./internal/testkit/proof/powerdisk") },
	"nats-server": testservers.NATSProgram,
}

var fleetPrograms = []string{"edgectl", "proofbot", "powerdisk"}

// isolate runs the test again with a network, mounts and process ids of its own. No fault can reach past them, and however the test
// ends, the kernel removes all that it made. There it returns the run's folder, which has the programs. Here it returns "" once that has passed.
func isolate(t *testing.T, programs ...string) (dir string) {
	if dir := os.Getenv(folderVariable); dir != "" {
		// What follows must never be done to a real machine's network or mounts.
		if os.Getpid() != 1 {
			t.Fatalf("%s is for the test's own use", folderVariable)
		}
		return dir
	}
	t.Parallel()
	unshare := testnet.NeedNamespaces(t)
	testnet.Need(t, "nsenter")
	testnet.NeedFile(t, "/dev/fuse")
	built := map[string]string{}
	for _, name := range programs {
		built[name] = builders[name](t)
	}
	dir, err := os.MkdirTemp("", "edgectl-proof")
	tf.Check(t, err)
	for name, path := range built {
		// They are copied, since another build may replace them during a long run.
		tf.WriteProgram(t, filepath.Join(dir, "programs", name), tf.Read(path))
	}
	self, err := os.Executable()
	tf.Check(t, err)
	chosen := *seed
	if chosen == 0 {
		chosen = rand.Uint64N(1_000_000) + 1
	}
	settings := []string{"-proof.for=" + length.String(), fmt.Sprint("-proof.seed=", chosen)}
	t.Logf("seed %d, for %s, in %s", chosen, length, dir)

	again := exec.Command(unshare, append([]string{
		"--net", "--mount", "--pid", "--mount-proc", "--kill-child", self, "-test.v", "-test.run=^" + t.Name() + "$",
	}, settings...)...)
	again.Env = slices.DeleteFunc(append(os.Environ(), folderVariable+"="+dir, "TMPDIR="+dir), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return strings.HasSuffix(name, "_PROXY") || strings.HasPrefix(name, "AWS_")
	})
	again.Stdout, again.SysProcAttr = t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	again.Stderr = again.Stdout
	err = again.Run()
	tf.Check(t, os.RemoveAll(filepath.Join(dir, "programs")))
	if err != nil {
		t.Fatalf("%v. The history and the logs are in %s. To run it again:\ngo test ./internal/testkit/proof -v -timeout 0 -run %s %s",
			err, dir, t.Name(), strings.Join(settings, " "))
	} else if !*keep {
		tf.Check(t, os.RemoveAll(dir))
	}
	return ""
}
