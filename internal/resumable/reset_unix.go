//go:build unix

package resumable

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
)

// keepingResets returns a connection whose Read reports a reset even if a Write has met it first.
// The system tells only the first call, and gives a later Read what looks like a clean end.
func keepingResets(conn Conn) Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		return &resetKeeper{Conn: conn, socket: tcp}
	}
	return conn
}

type resetKeeper struct {
	Conn
	socket syscall.Conn

	// writing is held across each write, and guards reset.
	writing sync.Mutex
	reset   error
}

func (k *resetKeeper) Write(data []byte) (int, error) {
	k.writing.Lock()
	defer k.writing.Unlock()
	n, err := k.Conn.Write(data)
	if errors.Is(err, syscall.ECONNRESET) {
		k.reset = err
	}
	return n, err
}

func (k *resetKeeper) Read(data []byte) (int, error) {
	n, err := k.Conn.Read(data)
	// After a half-close a write may wait for any length of time, but not once the socket has lost its peer.
	if !errors.Is(err, io.EOF) || k.hasPeer() {
		return n, err
	}
	k.writing.Lock()
	defer k.writing.Unlock()
	if k.reset != nil {
		return n, k.reset
	}
	return n, err
}

func (k *resetKeeper) hasPeer() (has bool) {
	if raw, err := k.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails for a socket that is closed, which has none
			_, err := syscall.Getpeername(int(fd))
			has = err == nil
		})
	}
	return has
}
