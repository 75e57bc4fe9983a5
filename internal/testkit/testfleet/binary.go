package testfleet

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// built has the folders whose executable this process knows to be current. Even to ask costs a second.
var built sync.Map

// startDir is the folder of the package under test. It is read before any test can change folder.
var startDir, _ = os.Getwd()

// Root returns the folder of this module. It does not go by this file's path, which -trimpath takes out.
func Root() string {
	dir := startDir
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// LockCache returns a folder that outlives the test, and keeps other tests out of it until unlock is called.
// The same key always names the same folder.
func LockCache(t testing.TB, key ...string) (dir string, unlock func()) {
	t.Helper()
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	sum := sha256.Sum256([]byte(strings.Join(key, "\x00")))
	dir = filepath.Join(cache, "edgectl-tests", hex.EncodeToString(sum[:8]))
	Check(t, os.MkdirAll(dir, 0o755))
	lock := flock.New(filepath.Join(dir, "lock"))
	Check(t, lock.Lock())
	return dir, func() { _ = lock.Close() }
}

// Program is a main package, and how to build it.
type Program struct {
	// Module is the folder of the package's module. It is this module's unless set.
	Module  string
	Package string
	// Flags are passed to go build.
	Flags []string
	// Env is added to the environment of go build, as in "GOARCH=arm".
	Env []string
}

// Build returns the program's executable. Test packages share one for each Program, since linking is slow.
func (p Program) Build(t testing.TB) string {
	t.Helper()
	testnet.Slow(t)
	module := cmp.Or(p.Module, Root())
	dir, unlock := LockCache(t, slices.Concat([]string{module, p.Package}, p.Flags, p.Env)...)
	defer unlock()

	path := filepath.Join(dir, filepath.Base(p.Package))
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	if _, current := built.Load(dir); current {
		return path
	}
	// go build does nothing if the file is current.
	args := slices.Concat([]string{"build", "-buildvcs=false", "-o", path}, p.Flags, []string{p.Package})
	if output, err := testnet.Go(module, p.Env, args...).CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", p.Package, err, output)
	}
	built.Store(dir, true)
	return path
}

// Build builds a main package of this module, and returns the executable.
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	return Program{Package: pkg, Flags: flags}.Build(t)
}

// Binary returns the edgectl executable.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, "./cmd/edgectl")
}

// Process is a program that a test has started, and that ends with it.
type Process struct {
	*exec.Cmd
	// LogFile holds its output.
	LogFile string
	wait    func() error
}

// Spawn starts a program, with env added to the test's environment.
func Spawn(t testing.TB, env []string, argv ...string) *Process {
	t.Helper()
	log, err := os.CreateTemp(t.TempDir(), "output")
	Check(t, err)
	defer log.Close()
	p := &Process{Cmd: exec.Command(argv[0], argv[1:]...), LogFile: log.Name()}
	p.Env, p.Stdout, p.Stderr = append(os.Environ(), env...), log, log
	Check(t, p.Start())
	p.wait = sync.OnceValue(p.Cmd.Wait)
	t.Cleanup(p.Kill)
	return p
}

// Wait waits for the process to end. It may be called more than once.
func (p *Process) Wait() error { return p.wait() }

// Kill ends the process as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.Process.Kill() // it may have ended already
	_ = p.wait()
}

// Printed returns what the process has written.
func (p *Process) Printed() string { return Read(p.LogFile) }

// FreeAddress returns a loopback address for a process to listen on, and to take again after a restart.
func FreeAddress(t testing.TB) string {
	t.Helper()
	return testnet.FreeAddress(t)
}

// AwaitAdmin returns the client of the context that a relay process writes in config, once the relay answers.
func AwaitAdmin(t testing.TB, config string) (admin *client.Client) {
	t.Helper()
	Await(t, "the relay to write its context", func() bool {
		admin, _ = client.Open(client.Options{Config: config})
		return admin != nil
	})
	t.Cleanup(func() { _ = admin.Close() })
	Await(t, "the relay to answer", func() bool {
		_, err := admin.Whoami(t.Context())
		return err == nil
	})
	return admin
}
