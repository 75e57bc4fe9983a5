package transport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxSessionRequests leaves room for requests that were cut without the relay being told.
	maxSessionRequests = 4 * maxSends
	// requestTimeout bounds a tunnel request, apart from the time that it asks to be held.
	requestTimeout = 15 * time.Second
	// farewell is how long a stopping relay goes on answering, so that callers between two requests hear of it.
	farewell = 250 * time.Millisecond
)

// tunnelServer turns tunnel requests into sessions, and is the net.Listener that yields them.
type tunnelServer struct {
	unauthenticated *unauthenticated
	home            string
	handler         http.Handler
	opened          chan net.Conn
	closed          chan struct{}
	close           func()

	mu       sync.Mutex
	sessions map[string]*session // nil after shutdown
}

// session is the relay's end of a tunnel.
type session struct {
	*tunnelStream
	id       string
	server   *tunnelServer
	guest    *guest
	requests atomic.Int32
	// release ends the request that is being held for this session.
	release atomic.Pointer[context.CancelFunc]
}

func newTunnelServer(unauthenticated *unauthenticated) *tunnelServer {
	closed := make(chan struct{})
	t := &tunnelServer{
		unauthenticated: unauthenticated,
		opened:          make(chan net.Conn),
		closed:          closed,
		close:           sync.OnceFunc(func() { close(closed) }),
		sessions:        map[string]*session{},
	}
	t.handler = http.HandlerFunc(t.serve)
	return t
}

func (t *tunnelServer) Accept() (net.Conn, error) {
	select {
	case conn := <-t.opened:
		return conn, nil
	case <-t.closed:
		return nil, net.ErrClosed
	}
}

func (t *tunnelServer) Addr() net.Addr { return tunnelAddr("tunnel") }

func (t *tunnelServer) Close() error {
	t.close()
	return nil
}

// shutdown ends every session.
func (t *tunnelServer) shutdown() {
	t.mu.Lock()
	sessions := slices.Collect(maps.Values(t.sessions))
	t.sessions = nil
	t.mu.Unlock()
	for _, s := range sessions {
		_ = s.Close()
	}
	if len(sessions) > 0 {
		time.Sleep(farewell)
	}
}

// before serves the tunnel under any prefix, which a reverse proxy may leave on, and passes the rest to next.
func (t *tunnelServer) before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, tunnelPath) {
			guestOf(r).spare.Store(true)
			t.handler.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (t *tunnelServer) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store, no-transform")
	q, err := parseTunnelQuery(r.URL.RawQuery)
	control, deadline := http.NewResponseController(w), time.Now().Add(q.hold+requestTimeout)
	_ = control.SetReadDeadline(deadline)
	_ = control.SetWriteDeadline(deadline)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s := t.find(q, r.RemoteAddr)
	switch {
	case s == nil && q.open:
		w.WriteHeader(http.StatusTooManyRequests)
		return
	case s == nil:
		w.WriteHeader(http.StatusGone)
		return
	}
	if q.open && t.home != "" {
		w.Header().Set(homeHeader, t.home)
	}
	defer s.requests.Add(-1)
	if s.requests.Add(1) > maxSessionRequests {
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	s.vouch(r)
	current := s.acknowledge(q.have)
	switch {
	case q.do == doEnd:
		_ = s.Close()
		w.WriteHeader(http.StatusNoContent)
	case q.do == doSend:
		w.WriteHeader(s.take(r, q.at, q.size))
	case !current:
		w.WriteHeader(http.StatusConflict)
	default:
		ctx, cancel := context.WithTimeout(r.Context(), q.hold)
		defer cancel()
		if previous := s.release.Swap(&cancel); previous != nil {
			(*previous)()
		}
		if Kind(q.do) == SSE {
			s.sendEvents(ctx, w, r, q.have)
		} else {
			s.sendBody(ctx, w, q.have)
		}
	}
}

// find returns the session of q, which it opens if asked to and there is room.
func (t *tunnelServer) find(q tunnelQuery, remote string) *session {
	t.mu.Lock()
	s := t.sessions[q.session]
	if s != nil || !q.open || t.sessions == nil {
		t.mu.Unlock()
		return s
	}
	// The query's strings would keep the whole request line alive.
	s = &session{tunnelStream: newTunnelStream(remote), id: strings.Clone(q.session), server: t}
	s.guest = t.unauthenticated.admit(Kind(strings.Clone(q.do)), remote, func() { _ = s.Close() })
	if s.guest == nil {
		t.mu.Unlock()
		return nil
	}
	t.sessions[s.id] = s
	t.mu.Unlock()

	select {
	case t.opened <- &guestConn{Conn: &gatherConn{Conn: s}, guest: s.guest}:
	case <-t.closed:
		s.guest.expel()
	}
	return s
}

func (s *session) Close() error {
	if s.end(net.ErrClosed) {
		s.server.mu.Lock()
		defer s.server.mu.Unlock()
		delete(s.server.sessions, s.id)
	}
	return nil
}

// vouch extends a session's trust to the connection that carries r.
func (s *session) vouch(r *http.Request) {
	if s.guest.trusted.Load() {
		Trust(r)
	}
}

// take delivers the body of r, and returns the status to answer with.
func (s *session) take(r *http.Request, at, size int64) int {
	// The session meets its limit well before the connection under it does, and can then vouch for that.
	if at+size > s.guest.unauthenticated.bytes/2 && !s.guest.trusted.Load() && !s.guest.detain() {
		return http.StatusGone
	}
	s.vouch(r)
	var body bytes.Buffer
	if s.guest.trusted.Load() {
		body.Grow(int(size) + bytes.MinRead) // a stranger gets memory only for what it really sends
	}
	if _, err := io.CopyN(&body, r.Body, size); err != nil {
		return http.StatusBadRequest
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout/2)
	defer cancel()
	switch err := s.deliver(ctx, at, body.Bytes()); {
	case err == nil:
		return http.StatusNoContent
	case errors.Is(err, net.ErrClosed):
		return http.StatusGone
	}
	return http.StatusConflict
}

func (s *session) sendBody(ctx context.Context, w http.ResponseWriter, from int64) {
	pieces, n, err := s.fetch(ctx, from, maxWindow)
	if errors.Is(err, net.ErrClosed) {
		w.WriteHeader(http.StatusGone)
		return
	}
	w.Header().Set("Content-Type", binaryType)
	w.Header().Set("Content-Length", strconv.Itoa(n))
	_, _ = (*net.Buffers)(&pieces).WriteTo(w)
}

func (s *session) sendEvents(ctx context.Context, w http.ResponseWriter, r *http.Request, from int64) {
	w.Header().Set("Content-Type", eventsType)
	w.Header().Set("X-Accel-Buffering", "no") // asks nginx and its like not to hold the response
	control := http.NewResponseController(w)
	for text := []byte(eventGreeting); ; {
		if _, err := w.Write(text); err != nil || control.Flush() != nil || ctx.Err() != nil {
			return
		}
		pieces, n, err := s.fetch(ctx, from, 256<<10)
		s.vouch(r)
		if err != nil {
			if errors.Is(err, net.ErrClosed) {
				_, _ = io.WriteString(w, eventEnd)
			}
			return
		}
		from += int64(n)
		text = text[:0]
		for _, piece := range pieces {
			text = appendEvent(text, piece)
		}
	}
}
