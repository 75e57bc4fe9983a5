package transport

import (
	"context"
	"crypto/tls"
	"net"
)

// door counts each TCP connection as unauthenticated, and closes them all when ctx ends.
type door struct {
	net.Listener
	ctx             context.Context
	unauthenticated *unauthenticated
}

func (d door) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil {
			return nil, err
		}
		hangUp := func() { _ = conn.Close() }
		if g := d.unauthenticated.admit(H2, conn.RemoteAddr().String(), hangUp); g != nil {
			tuneForPath(conn)
			return &guestConn{Conn: &gatherConn{Conn: conn}, guest: g, forget: context.AfterFunc(d.ctx, hangUp)}, nil
		}
		hangUp()
	}
}

// guestConn is a connection that reads only so much until its guest is trusted.
type guestConn struct {
	net.Conn
	guest  *guest
	read   int64
	forget func() bool // may be nil
}

func (c *guestConn) Read(p []byte) (int, error) {
	if c.read > c.guest.unauthenticated.bytes && !c.guest.trusted.Load() && !c.guest.detain() {
		return 0, errUntrusted
	}
	n, err := c.Conn.Read(p)
	c.read += int64(n)
	return n, err
}

// joinLanes counts the connection as one for bulk, and reports whether there is room for it.
func (c *guestConn) joinLanes() bool {
	all := c.guest.unauthenticated
	return c.guest.isLane.Swap(true) || all.openLanes.Add(1) <= all.lanes
}

func (c *guestConn) leaveLanes() {
	if c.guest.isLane.Swap(false) {
		c.guest.unauthenticated.openLanes.Add(-1)
	}
}

// sendAlert sends a fatal TLS alert in the clear, as is done before a handshake has keys.
func (c *guestConn) sendAlert(alert tls.AlertError) {
	const alertRecord, fatal = 21, 2
	_, _ = c.Write([]byte{alertRecord, 3, 3, 0, 2, fatal, byte(alert)})
	if c.guest.kind.tunnelled() {
		// A session that is closed drops what has not been fetched, so the caller hangs up first.
		_, _ = c.Read(make([]byte, 1))
	}
}

func (c *guestConn) Close() error {
	c.guest.leave()
	c.leaveLanes()
	if c.forget != nil {
		c.forget()
	}
	return c.Conn.Close()
}
