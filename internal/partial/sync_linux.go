package partial

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func deviceOf(info fs.FileInfo) uint64 {
	return uint64(info.Sys().(*syscall.Stat_t).Dev) //nolint:unconvert // it is narrower on some processors
}

// syncFileSystem syncs all of the file system that f is on. Those of FUSE and of
// networks may answer syncfs without having synced, so only these local ones are asked.
func syncFileSystem(f *os.File) error {
	var system unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &system); err != nil {
		return os.NewSyscallError("fstatfs", err)
	}
	switch uint32(system.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC:
	default:
		return errors.ErrUnsupported
	}
	if err := unix.Syncfs(int(f.Fd())); err != nil {
		return os.NewSyscallError("syncfs", err)
	}
	return f.Sync() // ext4 without a journal writes its last blocks after it has flushed the disk's cache
}

// writeFailure returns why f could not be written out. Before Linux 5.8, syncfs does not say.
func writeFailure(f *os.File) error {
	return os.NewSyscallError("sync", unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE))
}
