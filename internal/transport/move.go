package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A stream moves to a lane without its users noticing, and without a pause:
//
//  1. The caller's request has moveHeader. A relay that knows it answers with a token in the same header.
//  2. The caller opens movePath+token on a lane. The relay's 200 there commits both ends.
//  3. The caller ends the first request's body, and writes on in the second's.
//  4. The relay cannot end one half of a request, so its first answer is in pieces. Each starts with how
//     many bytes of that write are left, of which it holds up to pieceSize. Zero means that the rest is in the second answer.
const (
	moveHeader = "Edgectl-Move"
	moveOffer  = "1"
	movePath   = "/transport/move/"
	// pieceSize is how much is written to the first request at once, and so how much a move waits for.
	pieceSize       = 24 << 10
	pieceHeaderSize = 4
	// A stream that takes longer than bulkPeriod over minBulk bytes is a trickle, and stays where it is.
	bulkPeriod = 5 * time.Second
)

// movableBody is the first answer of a stream that the relay will move.
type movableBody struct {
	io.ReadCloser
	token string
}

// bodyOf waits for the answer to a stream that a carrier opened.
func bodyOf(s Stream) (io.Reader, error) {
	return s.(interface{ await() (io.Reader, error) }).await()
}

func (a answer) await() (io.Reader, error) { return a() }

// movingStream is the caller's end of a stream that moves to a lane once it carries much.
type movingStream struct {
	first  Stream
	detour *detour
	ctx    context.Context // ends with Close
	cancel context.CancelFunc

	// second is set before opened is closed, and isAccepted once the relay has taken it.
	second     Stream
	opened     chan struct{}
	isAccepted atomic.Bool

	// isMoving is set during an attempt to move, and for good once another would be of no use.
	isMoving    atomic.Bool
	counting    sync.Mutex
	periodStart time.Time
	periodBytes int64

	// These are the one reader's.
	pieceLeft   int
	readsSecond bool

	writing                     sync.Mutex
	writesSecond, isWriteClosed bool
}

func newMovingStream(first Stream, d *detour) *movingStream {
	ctx, cancel := context.WithCancel(context.Background())
	return &movingStream{first: first, detour: d, ctx: ctx, cancel: cancel, opened: make(chan struct{})}
}

// expect starts a move if size bytes are worth one.
func (s *movingStream) expect(size int64) {
	if size >= minBulk && s.isMoving.CompareAndSwap(false, true) {
		go s.move()
	}
}

// count notes a piece that passes, with the rest of its write still to come.
func (s *movingStream) count(piece int, rest int64) {
	s.counting.Lock()
	defer s.counting.Unlock()
	if time.Since(s.periodStart) > bulkPeriod {
		s.periodStart = time.Now()
		s.periodBytes = 0
	}
	s.periodBytes += int64(piece)
	s.expect(s.periodBytes + rest)
}

// move takes the stream to a lane, and holds that until Close. If it cannot, the stream goes on as it was.
func (s *movingStream) move() {
	lane := s.detour.take()
	if lane == nil {
		s.isMoving.Store(false)
		return
	}
	defer s.detour.release(lane)
	body, _ := bodyOf(s.first) // Read reports a failure
	movable, ok := body.(*movableBody)
	if !ok {
		return
	}
	select {
	case <-lane.dialled:
	case <-s.ctx.Done():
		return
	}
	if lane.conn == nil {
		s.isMoving.Store(false)
		return
	}
	second, err := lane.conn.Open(s.ctx, movePath+movable.token)
	if err != nil {
		s.isMoving.Store(false)
		return
	}
	defer second.Close()
	defer context.AfterFunc(s.ctx, func() { _ = second.Close() })()
	s.second = second
	close(s.opened)
	// If the lane broke after the relay took it, the relay breaks the first request too.
	if _, err := bodyOf(second); err != nil {
		return
	}
	s.isAccepted.Store(true)
	s.writing.Lock()
	s.switchWritesLocked()
	s.writing.Unlock()
	<-s.ctx.Done()
}

func (s *movingStream) switchWritesLocked() {
	if s.writesSecond || !s.isAccepted.Load() {
		return
	}
	s.writesSecond = true
	if s.isWriteClosed {
		_ = s.second.CloseWrite() // the relay may have taken the first's end for the move
	} else {
		_ = s.first.CloseWrite() // if it has failed, the relay ends the second too
	}
}

func (s *movingStream) Write(p []byte) (written int, err error) {
	for err == nil && written < len(p) {
		var n int
		n, err = s.writeSome(p[written:])
		written += n
	}
	return written, err
}

func (s *movingStream) writeSome(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.switchWritesLocked()
	if s.writesSecond {
		return s.second.Write(p)
	}
	piece := p[:min(len(p), pieceSize)]
	s.count(len(piece), int64(len(p)-len(piece)))
	return s.first.Write(piece)
}

func (s *movingStream) CloseWrite() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.isWriteClosed = true
	if s.writesSecond {
		return s.second.CloseWrite()
	}
	return s.first.CloseWrite()
}

func (s *movingStream) Read(p []byte) (int, error) {
	if s.readsSecond {
		return s.second.Read(p)
	}
	body, err := bodyOf(s.first)
	if err != nil {
		return 0, err
	}
	if _, ok := body.(*movableBody); !ok {
		return body.Read(p)
	}
	if s.pieceLeft == 0 {
		if err := s.nextPiece(body); err != nil {
			return 0, err
		}
		return s.Read(p)
	}
	n, err := body.Read(p[:min(len(p), s.pieceLeft)])
	s.pieceLeft -= n
	if errors.Is(err, io.EOF) && s.pieceLeft > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// nextPiece reads what starts a piece, or says that the rest is in the second answer.
func (s *movingStream) nextPiece(body io.Reader) error {
	var header [pieceHeaderSize]byte
	if _, err := io.ReadFull(body, header[:]); err != nil {
		return err
	}
	if left := int64(binary.BigEndian.Uint32(header[:])); left > 0 {
		s.pieceLeft = int(min(left, pieceSize))
		s.count(s.pieceLeft, left-int64(s.pieceLeft))
		return nil
	}
	select {
	case <-s.opened:
		s.readsSecond = true
		return nil
	case <-s.ctx.Done():
		return net.ErrClosed
	}
}

func (s *movingStream) Close() error {
	s.cancel()
	return s.first.Close()
}
