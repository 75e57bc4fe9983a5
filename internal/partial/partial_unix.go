//go:build unix

package partial

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// ours reports whether this user owns the file, and it has no other name.
func ours(info fs.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid) == os.Geteuid() && stat.Nlink == 1
}

func lock(f *os.File) error {
	err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrBusy
	}
	return err
}

func ownerOf(info fs.FileInfo) Owner {
	stat := info.Sys().(*syscall.Stat_t)
	return Owner{user: int(stat.Uid), group: int(stat.Gid)}
}
