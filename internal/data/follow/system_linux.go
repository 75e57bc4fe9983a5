package follow

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// withDescriptor calls use with the file's descriptor, unless the file is closed.
func withDescriptor(file *os.File, use func(fd int)) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// writerOf asks the kernel, which grants a read lease only on a file that nobody has open for
// writing. The lease is given back at once. Only root and the file's owner may ask for one.
func writerOf(file *os.File) (w writer) {
	withDescriptor(file, func(fd int) {
		var system unix.Statfs_t
		if unix.Fstatfs(fd, &system) != nil {
			return
		}
		switch uint32(system.Type) {
		case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.V9FS_MAGIC:
			return // the writer may be on another machine
		}
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
		if err == nil {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
			w = noWriter
		} else if errors.Is(err, unix.EAGAIN) {
			w = hasWriter
		}
	})
	return w
}

// identityOf tells a file from every other, even from one that is later given its inode. It is zero if that cannot be done.
func identityOf(file *os.File) (identity uint32) {
	withDescriptor(file, func(fd int) {
		var stat unix.Statx_t
		if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &stat) == nil && stat.Mask&unix.STATX_BTIME != 0 {
			identity = uint32(stat.Ino) ^ uint32(stat.Btime.Sec)*1_000_000_007 ^ stat.Btime.Nsec
		}
	})
	return identity
}

// pathOf returns where an open file is now. It is empty if the file is deleted, or that is not known.
func pathOf(file *os.File) (path string) {
	withDescriptor(file, func(fd int) { path, _ = os.Readlink("/proc/self/fd/" + strconv.Itoa(fd)) })
	if strings.HasSuffix(path, " (deleted)") {
		return ""
	}
	return path
}
