package hubtest

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing/synctest"

	"github.com/edgectl/edgectl/internal/wire"
)

// Request makes a plain request as the named person or bot, and waits for the answer.
func (r *Relay) Request(as, method, path, body string) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(r.requests, method, path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+as)
	response := httptest.NewRecorder()
	r.Gateway.ServeHTTP(response, request)
	return response
}

// Conn is the caller's end of a full-duplex request.
type Conn struct {
	net.Conn
	answered chan struct{}
	status   int
}

// Status waits for the response's status.
func (c *Conn) Status() int {
	<-c.answered
	return c.status
}

// response is the relay's end of a Conn. The pipe gives it the deadlines by which a stream is closed.
type response struct {
	net.Conn
	header http.Header
	caller *Conn
}

func (w *response) Header() http.Header { return w.header }
func (w *response) Flush()              {}

func (w *response) WriteHeader(status int) {
	w.caller.status = status
	close(w.caller.answered)
}

// Dial begins a full-duplex request as the named person or bot.
func (r *Relay) Dial(as, path string) *Conn {
	near, far := net.Pipe()
	conn := &Conn{Conn: near, answered: make(chan struct{})}
	request := httptest.NewRequestWithContext(r.requests, http.MethodPost, path, far)
	request.ProtoMajor = 2
	request.Header.Set("Authorization", "Bearer "+as)
	handler := r.Gateway
	stopWatching := context.AfterFunc(r.requests, func() { _ = far.Close() })
	r.running.Go(func() {
		defer stopWatching()
		defer far.Close()
		handler.ServeHTTP(&response{Conn: far, header: http.Header{}, caller: conn}, request)
	})
	return conn
}

// Stream is a full-duplex request that carries frames. It keeps those that arrive until Take is called.
type Stream struct {
	*Conn
	ended chan struct{}

	mu     sync.Mutex
	frames []wire.Frame
}

// Open begins a request whose answer is frames of these kinds.
func (r *Relay) Open(as, path string, kinds wire.Kinds) *Stream {
	s := newStream(r.Dial(as, path))
	r.running.Go(func() { s.read(kinds, s.keep) })
	return s
}

func newStream(conn *Conn) *Stream { return &Stream{Conn: conn, ended: make(chan struct{})} }

func (s *Stream) read(kinds wire.Kinds, handle func(wire.Frame)) {
	defer close(s.ended)
	defer s.Close()
	reader := wire.NewReader(s.Conn, kinds, wire.MaxRelayFrame)
	for {
		frame, err := reader.Next()
		if err != nil {
			return
		}
		handle(frame)
	}
}

func (s *Stream) keep(frame wire.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frames = append(s.frames, frame)
}

// Send writes a frame, and waits for what it causes. On a stream that has ended it does nothing.
func (s *Stream) Send(frame wire.Frame) {
	_ = wire.Write(s.Conn, frame)
	synctest.Wait()
}

// HangUp closes the stream, and waits for what that causes.
func (s *Stream) HangUp() {
	_ = s.Close()
	synctest.Wait()
}

// Ended reports whether either end has closed the stream.
func (s *Stream) Ended() bool {
	synctest.Wait()
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// Take removes and returns the frames of one type that have arrived.
func Take[F wire.Frame](s *Stream) []F {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	var taken []F
	s.frames = slices.DeleteFunc(s.frames, func(frame wire.Frame) bool {
		f, ok := frame.(F)
		if ok {
			taken = append(taken, f)
		}
		return ok
	})
	return taken
}
