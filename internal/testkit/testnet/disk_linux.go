package testnet

import (
	"os"
	"syscall"
	"testing"
)

// SmallDisk makes the folder dir, and mounts a disk of a size such as "4m" on it until the test ends.
// Where that is not permitted the test is skipped, or fails if NothingMayBeSkipped.
func SmallDisk(t testing.TB, dir, size string) {
	t.Helper()
	check(t, os.Mkdir(dir, 0o700))
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size="+size); err != nil {
		lack(t, "this test needs to mount a small disk: "+err.Error())
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}
