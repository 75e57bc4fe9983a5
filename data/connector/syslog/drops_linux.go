package syslog

import (
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
)

// kernelDrops returns how many datagrams the kernel has dropped for the socket. SO_RXQ_OVFL would
// tell of them only with the next datagram, which may never come.
func kernelDrops(conn *net.UDPConn) (drops uint32, known bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false
	}
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	var failure unix.Errno
	err = raw.Control(func(fd uintptr) {
		_, _, failure = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return info[unix.SK_MEMINFO_DROPS], err == nil && failure == 0
}
