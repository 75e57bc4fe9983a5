// Package testnet gives tests the networks that bots really meet: proxies, firewalls and faulty links.
package testnet

import (
	"os"
	"os/exec"
	"testing"
)

// Need returns the path of program. Without it the test is skipped, or fails if NothingMayBeSkipped.
func Need(t testing.TB, program string) string {
	t.Helper()
	Slow(t)
	path, err := lookPath(program)
	if err != nil {
		lack(t, "this test needs "+program+", which is not installed")
	}
	return path
}

func lookPath(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		// Servers are often installed outside an ordinary user's PATH.
		return exec.LookPath("/usr/sbin/" + program)
	}
	return path, nil
}

// NeedFile is Need for a file that is no program.
func NeedFile(t testing.TB, path string) {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		lack(t, "this test needs "+path+", which is not installed")
	}
}

// NeedRoot skips the test unless it runs as root, or fails it if NothingMayBeSkipped.
func NeedRoot(t testing.TB) {
	t.Helper()
	Slow(t)
	if os.Geteuid() != 0 {
		lack(t, "this test needs to run as root")
	}
}

// Slow skips the test under -short. It is for one that takes over a second or so. Any
// that builds a program or starts an outside one is slow without saying so.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test is too slow for -short")
	}
}

// NothingMayBeSkipped reports whether all that tests need has been installed, so that to lack something is a failure.
func NothingMayBeSkipped() bool { return os.Getenv("EDGECTL_TEST_ALL") != "" }

func lack(t testing.TB, message string) {
	t.Helper()
	if NothingMayBeSkipped() {
		t.Fatal(message)
	}
	t.Skip(message)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
