package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// ServeConfig is what a Listener serves.
type ServeConfig struct {
	// TLS is for direct connections, and for both the outside and the inside of the tunnel.
	TLS     *tls.Config
	Handler http.Handler
	// ResetKey, if it outlives a restart, lets QUIC peers learn at once that their connection is gone.
	ResetKey [32]byte
	// Home and Route are for a relay that is one of several. Its tunnel sessions' requests then name Home,
	// and all tunnel requests go to the handler that Route makes, which gives own those that are its own.
	Home  string
	Route func(own http.Handler) http.Handler
	Log   *slog.Logger
}

type server struct {
	ServeConfig
	unauthenticated *unauthenticated
	gate            *gate
	tunnel          *tunnelServer
	moves           moves
	// handlers is held for reading by each handler, and for good once serving has ended.
	handlers sync.RWMutex
}

// Serve serves HTTP/1.1, 2 and 3 and the tunnel until ctx ends. It then closes every
// connection and the Listener, and returns nil once the handlers have returned.
func (l *Listener) Serve(ctx context.Context, config ServeConfig) error {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &server{
		ServeConfig:     config,
		unauthenticated: newUnauthenticated(l.limits),
		gate:            newGate(l.limits),
		tunnel:          newTunnelServer(newUnauthenticated(l.limits)),
	}

	s.tunnel.home = config.Home
	if config.Route != nil {
		s.tunnel.handler = config.Route(s.tunnel.handler)
	}

	group, serving := errgroup.WithContext(ctx)
	// TCP outlasts the tunnel's sessions, to carry the news of their end.
	carrying, stopCarrying := context.WithCancel(context.Background())
	group.Go(func() error {
		defer stopCarrying()
		<-serving.Done()
		s.tunnel.shutdown()
		return nil
	})
	secure := s.tlsConfig("h2", "http/1.1")
	group.Go(func() error { return s.serveQUIC(serving, l.udp) })
	group.Go(func() error { return s.serveHTTP(serving, tls.NewListener(s.tunnel, secure), s) })
	group.Go(func() error {
		return s.serveHTTP(carrying, tls.NewListener(door{l.tcp, carrying, s.unauthenticated}, secure), s.tunnel.before(s))
	})
	if l.plain != nil {
		group.Go(func() error {
			return s.serveHTTP(carrying, door{l.plain, carrying, s.unauthenticated}, s.tunnel.before(http.NotFoundHandler()))
		})
	}
	err := group.Wait()
	_ = l.Close()
	s.handlers.Lock()
	if ctx.Err() != nil || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (s *server) tlsConfig(protocols ...string) *tls.Config {
	config := s.TLS.Clone()
	config.NextProtos = protocols
	// Dialers never resume a session, so a ticket would be work for nothing.
	config.SessionTicketsDisabled = true
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		noteMetered(hello)
		return nil, s.gate.enter(hello)
	}
	return config
}

// serveHTTP serves a listener whose connections are guestConns, bare or under TLS.
func (s *server) serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	web := &http.Server{
		Handler:           handler,
		HTTP2:             http2Config(pingAfter + pingAfter/4),
		ReadHeaderTimeout: handshakeTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		// Any stranger can cause these lines.
		ErrorLog:    slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			return context.WithValue(ctx, guestKey{}, conn.(*guestConn).guest)
		},
	}
	// A peer that talks but never reads would otherwise hold a Write for ever.
	web.HTTP2.WriteByteTimeout = deadAfter
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	return serveByPace(web, listener)
}

// ServeHTTP passes a request from any transport to the Handler.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !s.handlers.TryRLock() {
		panic(http.ErrAbortHandler)
	}
	defer s.handlers.RUnlock()
	if g := guestOf(r); !g.trusted.Load() {
		defer g.requests.Add(-1)
		if n := g.requests.Add(1); n > s.unauthenticated.requests && !g.detain() {
			panic(http.ErrAbortHandler)
		}
	}
	token, isMove := strings.CutPrefix(r.URL.Path, movePath)
	switch {
	case isMove && guestOf(r).isLane.Load():
		s.moves.serveSecond(w, r, token)
	case r.Header.Get(moveHeader) == moveOffer && r.ProtoMajor > 1:
		s.moves.serveFirst(w, r, s.handle)
	default:
		s.handle(w, r)
	}
}

func (s *server) handle(w http.ResponseWriter, r *http.Request) {
	stream := new(serverStream)
	defer stream.finish()
	defer s.logPanic()
	r = r.WithContext(context.WithValue(r.Context(), streamKey{}, stream))
	if r.Method == methodOpen && r.ProtoMajor == 3 {
		r.Method = http.MethodPost
	}
	s.Handler.ServeHTTP(w, r)
}

// logPanic keeps a handler's fault from being lost among net/http's lines about strangers.
func (s *server) logPanic() {
	if cause := recover(); cause != nil {
		if cause != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
			s.Log.Error("a handler panicked", "cause", cause, "stack", string(debug.Stack()))
		}
		panic(http.ErrAbortHandler)
	}
}

type guestKey struct{}

func guestOf(r *http.Request) *guest {
	g, _ := r.Context().Value(guestKey{}).(*guest)
	return g
}
