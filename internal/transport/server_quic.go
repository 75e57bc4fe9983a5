package transport

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"golang.org/x/sync/errgroup"
)

// acceptors lengthen quic-go's fixed queue of 32 finished handshakes. In a rush, a lone
// goroutine waits so long for the processor that the queue overflows and callers are refused.
const acceptors = 256

// expelledKey finds a context that ends when a QUIC connection must be closed. A guest
// is admitted at its first packet, before there is a connection to close.
type expelledKey struct{}

func (s *server) serveQUIC(ctx context.Context, socket net.PacketConn) error {
	transport := quicTransport(socket)
	defer transport.Close()
	if s.ResetKey != [32]byte{} {
		transport.StatelessResetKey = (*quic.StatelessResetKey)(&s.ResetKey)
	}
	transport.VerifySourceAddress = func(net.Addr) bool { return s.unauthenticated.crowded() }
	transport.ConnContext = func(life context.Context, client *quic.ClientInfo) (context.Context, error) {
		expelled, expel := context.WithCancel(ctx)
		g := s.unauthenticated.admit(H3, client.RemoteAddr.String(), expel)
		if g == nil {
			expel()
			return nil, errUntrusted
		}
		context.AfterFunc(life, func() {
			g.leave()
			expel()
		})
		return context.WithValue(context.WithValue(life, guestKey{}, g), expelledKey{}, expelled), nil
	}
	config := quicConfig()
	config.MaxIncomingStreams = maxStreams
	listener, err := transport.Listen(s.tlsConfig(http3.NextProtoH3), config)
	if err != nil {
		return err
	}

	web := &http3.Server{Handler: s, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: handshakeTimeout}
	var conns sync.WaitGroup
	defer conns.Wait()
	// Accept goes on until it has handed over every finished handshake, so that each peer is told of the end.
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var accepting errgroup.Group
	for range acceptors {
		accepting.Go(func() error {
			for {
				conn, err := listener.Accept(context.Background())
				if err != nil {
					return err
				}
				conns.Go(func() { serveH3(web, conn) })
			}
		})
	}
	return accepting.Wait()
}

// serveH3 does the work of http3.Server.ServeQUICConn with two goroutines less for each connection.
// The caller's one-way streams are left unread: QPACK's dynamic table is off, and no setting or priority is used.
func serveH3(web *http3.Server, conn *quic.Conn) {
	defer func() { _ = hangUp(conn) }()
	g := conn.Context().Value(guestKey{}).(*guest)
	expelled := conn.Context().Value(expelledKey{}).(context.Context)
	raw, err := web.NewRawServerConn(conn)
	if err != nil {
		return
	}
	go meter(g, conn)
	for opened := 1; ; opened++ {
		stream, err := conn.AcceptStream(expelled)
		if err != nil {
			return
		}
		// A stream costs a goroutine even if its request never comes.
		if opened > 8*int(g.unauthenticated.requests) && !g.trusted.Load() && !g.detain() {
			return
		}
		go raw.HandleRequestStream(stream)
	}
}

// meter expels a guest that sends too much. QUIC buffers what it is sent whether or not it is read.
func meter(g *guest, conn *quic.Conn) {
	tick := time.NewTicker(250 * time.Millisecond)
	defer tick.Stop()
	// It takes two looks, so that Trust has a whole tick to arrive.
	for over := false; ; over = conn.ConnectionStats().BytesReceived > uint64(g.unauthenticated.bytes) {
		select {
		case <-g.left:
			return
		case <-tick.C:
			if over {
				g.expel()
			}
		}
	}
}
