package partial

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

func ours(fs.FileInfo) bool { return true }

func lock(f *os.File) error {
	// Windows enforces its locks, so this one is on a byte that no file reaches.
	err := windows.LockFileEx(windows.Handle(f.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY,
		0, 1, 0, &windows.Overlapped{OffsetHigh: 1 << 30})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrBusy
	}
	return err
}

func ownerOf(fs.FileInfo) Owner { return Owner{user: keep, group: keep} }
