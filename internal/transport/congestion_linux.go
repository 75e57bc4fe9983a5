package transport

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// maxUnsent bounds what waits in a socket beyond what is in flight. A small frame queues behind all of it.
const maxUnsent = 64 << 10

// tuneForPath has a new TCP connection send with BBR if its path is long. Cubic and QUIC's Reno take every lost packet
// for congestion, and get a tenth of a mobile line. If the kernel lacks BBR or refuses it, the system's default stays.
func tuneForPath(conn net.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(descriptor uintptr) {
		socket := int(descriptor) //nolint:gosec // a descriptor is an int
		info, err := unix.GetsockoptTCPInfo(socket, unix.IPPROTO_TCP, unix.TCP_INFO)
		// A handshake that lost a packet may have no round trip to tell.
		if err != nil || info.Rtt > 0 && time.Duration(info.Rtt)*time.Microsecond < longPath {
			return
		}
		_ = unix.SetsockoptString(socket, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "bbr")
		_ = unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
	})
}
