package transport

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/edgectl/edgectl/fleet"
)

// kernelCount returns a TCP socket's bytes, with its acknowledgements and what it had to send again.
func kernelCount(socket syscall.Conn, header int64) (fleet.Bytes, bool) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return fleet.Bytes{}, false
	}
	var info *unix.TCPInfo
	closed := raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
	if closed != nil || err != nil || info.Segs_out == 0 {
		return fleet.Bytes{}, false
	}
	sent := max(info.Bytes_sent, info.Bytes_acked) // before 4.19, Linux has only the second
	return fleet.Bytes{Sent: int64(sent) + header*int64(info.Segs_out), Received: int64(info.Bytes_received) + header*int64(info.Segs_in)}, true
}
