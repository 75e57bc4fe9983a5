package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// meteredALPN is offered by a caller that pays for each byte, and sends its own heartbeats.
	// It proves nothing, and need not: a stranger's connection has a time limit of its own.
	meteredALPN = "edgectl-metered"

	// MeteredQuietUDP is the longest that a metered caller may be quiet on HTTP/3. Many NATs forget a UDP flow after 30 s.
	MeteredQuietUDP = 27 * time.Second
	// MeteredQuietTCP is the same on the other transports. Many proxies close a connection after 60 s.
	MeteredQuietTCP = 55 * time.Second
)

// meteredKey finds, in the context of a handshake, the flag that noteMetered sets.
type meteredKey struct{}

// noteMetered tells serveByPace whether the caller that sent hello is metered.
func noteMetered(hello *tls.ClientHelloInfo) {
	if isMetered, ok := hello.Context().Value(meteredKey{}).(*atomic.Bool); ok {
		isMetered.Store(slices.Contains(hello.SupportedProtos, meteredALPN))
	}
}

// serveByPace is web.Serve, but leaves a metered caller unpinged for longer. net/http has
// one pace for all the connections of a server, so such callers are given to a second.
func serveByPace(web *http.Server, listener net.Listener) error {
	settings := *web.HTTP2
	settings.SendPingTimeout += MeteredQuietTCP
	quiet := &http.Server{
		Handler: web.Handler, HTTP2: &settings, ReadHeaderTimeout: web.ReadHeaderTimeout, MaxHeaderBytes: web.MaxHeaderBytes,
		ErrorLog: web.ErrorLog, BaseContext: web.BaseContext, ConnContext: web.ConnContext,
	}
	ctx, stop := context.WithCancel(web.BaseContext(listener))
	defer stop()
	ordinary, metered := newHandedListener(ctx, listener), newHandedListener(ctx, listener)
	go func() { _ = quiet.Serve(metered) }() // it ends with ctx
	go func() {
		for ctx.Err() == nil {
			conn, err := listener.Accept()
			secure, isSecure := conn.(*tls.Conn)
			if !isSecure {
				ordinary.hand(conn, err) // net/http knows which failures pass, and pauses after them
				continue
			}
			go func() {
				if shakeHands(web.ConnContext(ctx, conn), secure) {
					metered.hand(conn, nil)
				} else {
					ordinary.hand(conn, nil)
				}
			}()
		}
	}()
	return web.Serve(ordinary)
}

// shakeHands reports whether the caller is metered. A handshake keeps its failure, which net/http then deals with.
func shakeHands(ctx context.Context, conn *tls.Conn) bool {
	var isMetered atomic.Bool
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	err := conn.HandshakeContext(context.WithValue(ctx, meteredKey{}, &isMetered))
	_ = conn.SetDeadline(time.Time{})
	if err != nil || !isMetered.Load() {
		return false
	}
	stopKeepAlive(conn)
	return true
}

// stopKeepAlive ends the probes that Go has the kernel send after 15 s, if there is a TCP socket under conn.
func stopKeepAlive(conn net.Conn) {
	if socket, ok := socketUnder(conn).(*net.TCPConn); ok {
		_ = socket.SetKeepAlive(false) // the probes cost bytes, and no more
	}
}

// socketUnder returns conn without the layers that this package puts on it.
func socketUnder(conn net.Conn) net.Conn {
	switch c := conn.(type) {
	case *tls.Conn:
		return socketUnder(c.NetConn())
	case *guestConn:
		return socketUnder(c.Conn)
	case *gatherConn:
		return socketUnder(c.Conn)
	case *countedConn:
		return c.Conn
	}
	return conn
}

// handedListener accepts what it is handed, until its context ends.
type handedListener struct {
	net.Listener
	ctx    context.Context
	handed chan handedConn
}

type handedConn struct {
	conn net.Conn
	err  error
}

func newHandedListener(ctx context.Context, source net.Listener) handedListener {
	return handedListener{source, ctx, make(chan handedConn)}
}

func (l handedListener) hand(conn net.Conn, err error) {
	select {
	case l.handed <- handedConn{conn, err}:
	case <-l.ctx.Done():
		if err == nil {
			_ = conn.Close()
		}
	}
}

func (l handedListener) Accept() (net.Conn, error) {
	select {
	case next := <-l.handed:
		return next.conn, next.err
	case <-l.ctx.Done():
		return nil, errors.Join(net.ErrClosed, l.ctx.Err())
	}
}
