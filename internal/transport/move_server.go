package transport

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

var pieces = sync.Pool{New: func() any { return new([pieceHeaderSize + pieceSize]byte) }}

// moves holds the streams that may yet move, by token. They move at the relay that the caller
// reached, below its Handler, so a request that is passed to another relay moves as well.
type moves struct {
	mu      sync.Mutex
	waiting map[string]*movable
}

func (m *moves) add(token string, stream *movable) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.waiting == nil {
		m.waiting = map[string]*movable{}
	}
	m.waiting[token] = stream
}

// take returns a token's stream once, and otherwise nil.
func (m *moves) take(token string) *movable {
	m.mu.Lock()
	defer m.mu.Unlock()
	stream := m.waiting[token]
	delete(m.waiting, token)
	return stream
}

// serveFirst has next serve a request that offers to move.
func (m *moves) serveFirst(w http.ResponseWriter, r *http.Request, next http.HandlerFunc) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	stream := &movable{ResponseWriter: w, moves: m, request: r, token: rand.Text(), cancel: cancel, ended: make(chan struct{})}
	hasReturned := false
	defer func() { stream.end(hasReturned) }()
	inner := r.WithContext(ctx)
	inner.Header.Del(moveHeader)
	inner.Body = movableRequestBody{stream}
	next(stream, inner)
	hasReturned = true
}

// serveSecond joins a request on a lane to the stream that token names, until that ends.
// Only the caller of the first request has the token, and it has authenticated there.
func (m *moves) serveSecond(w http.ResponseWriter, r *http.Request, token string) {
	stream := m.take(token)
	second := new(serverStream)
	defer second.finish()
	if stream == nil || !stream.join(second, w, r) {
		http.NotFound(w, r)
		return
	}
	defer context.AfterFunc(r.Context(), stream.cancel)()
	<-stream.ended
	if stream.isBroken {
		panic(http.ErrAbortHandler)
	}
}

// movable is the ResponseWriter of a stream that may move. See moveHeader.
type movable struct {
	http.ResponseWriter
	moves   *moves
	request *http.Request
	token   string
	cancel  context.CancelFunc

	// ended is closed when the handler is done, and isBroken then says whether it broke its answer off.
	ended    chan struct{}
	isBroken bool

	// These are the one writer's. first is in use if status is 200.
	status       int
	first        serverStream
	writesSecond bool
	// readsSecond is the one reader's.
	readsSecond bool

	// mu is held to set second, which can be read without it.
	mu                          sync.Mutex
	second                      atomic.Pointer[serverStream]
	hasEnded                    bool
	readDeadline, writeDeadline time.Time
}

// join reports false, having written nothing, if it is too late to move.
func (m *movable) join(second *serverStream, w http.ResponseWriter, r *http.Request) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hasEnded || !Trusted(m.request) {
		return false
	}
	Trust(r)
	if second.accept(w, r) != nil {
		return true // the lane has failed, and the end of its request cancels the stream
	}
	_ = second.control.SetReadDeadline(m.readDeadline)
	_ = second.control.SetWriteDeadline(m.writeDeadline)
	m.second.Store(second)
	return true
}

// joined returns the second request, if the caller may have been told that it was accepted.
func (m *movable) joined() *serverStream {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.second.Load()
}

func (m *movable) end(hasReturned bool) {
	m.moves.take(m.token)
	m.mu.Lock()
	m.hasEnded = true
	m.mu.Unlock()
	m.isBroken = !hasReturned
	if m.isBroken {
		m.first.abort()
	}
	m.first.finish()
	close(m.ended)
}

func (m *movable) WriteHeader(status int) {
	if m.status != 0 {
		return
	}
	if status >= http.StatusOK {
		m.status = status
	}
	if status != http.StatusOK {
		m.ResponseWriter.WriteHeader(status)
		return
	}
	m.Header().Set(moveHeader, m.token)
	m.Header().Del("Content-Length")
	m.moves.add(m.token, m)
	if m.first.accept(m.ResponseWriter, m.request) == nil { // otherwise a write says that the caller has gone
		m.first.takeOver(m.ResponseWriter)
	}
}

// FlushError is for http.ResponseController. A stream's writes are flushed as they are made.
func (m *movable) FlushError() error {
	m.WriteHeader(http.StatusOK)
	if m.status == http.StatusOK {
		return nil
	}
	return http.NewResponseController(m.ResponseWriter).Flush()
}

func (m *movable) Write(p []byte) (written int, err error) {
	m.WriteHeader(http.StatusOK)
	if m.status != http.StatusOK {
		return m.ResponseWriter.Write(p)
	}
	for err == nil && written < len(p) {
		var n int
		n, err = m.writeSome(p[written:])
		written += n
	}
	return written, err
}

func (m *movable) writeSome(p []byte) (int, error) {
	second := m.second.Load()
	if second == nil {
		return m.writePiece(p)
	}
	if !m.writesSecond {
		m.writesSecond = true
		if _, err := m.writePiece(nil); err != nil {
			return 0, err
		}
	}
	return second.Write(p)
}

// writePiece writes the start of p to the first answer.
func (m *movable) writePiece(p []byte) (int, error) {
	piece := pieces.Get().(*[pieceHeaderSize + pieceSize]byte)
	binary.BigEndian.PutUint32(piece[:], uint32(min(len(p), math.MaxInt32))) //nolint:gosec // it is in range
	n := copy(piece[pieceHeaderSize:], p)
	if _, err := m.first.Write(piece[:pieceHeaderSize+n]); err != nil {
		return 0, err // net/http may still be reading the piece, so it is not reused
	}
	pieces.Put(piece)
	return n, nil
}

// SetReadDeadline is for http.ResponseController.
func (m *movable) SetReadDeadline(deadline time.Time) error {
	return m.setDeadline(&m.readDeadline, deadline, (*http.ResponseController).SetReadDeadline)
}

// SetWriteDeadline is for http.ResponseController.
func (m *movable) SetWriteDeadline(deadline time.Time) error {
	return m.setDeadline(&m.writeDeadline, deadline, (*http.ResponseController).SetWriteDeadline)
}

func (m *movable) setDeadline(kept *time.Time, deadline time.Time, set func(*http.ResponseController, time.Time) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hasEnded {
		return nil
	}
	*kept = deadline
	if second := m.second.Load(); second != nil {
		_ = set(second.control, deadline) // it fails only once the lane has
	}
	return set(http.NewResponseController(m.ResponseWriter), deadline)
}

// movableRequestBody is the first request's body, and then the second's.
type movableRequestBody struct{ *movable }

func (b movableRequestBody) Read(p []byte) (int, error) {
	if b.readsSecond {
		return b.second.Load().Read(p)
	}
	n, err := b.request.Body.Read(p)
	if !errors.Is(err, io.EOF) || b.joined() == nil {
		return n, err
	}
	b.readsSecond = true
	if n > 0 {
		return n, nil
	}
	return b.Read(p)
}

func (b movableRequestBody) Close() error {
	if second := b.joined(); second != nil {
		_ = second.body.Close()
	}
	return b.request.Body.Close()
}
