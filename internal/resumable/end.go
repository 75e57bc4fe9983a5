// Package resumable owns the two-way stream of a console or a forwarded connection. It outlives the pipes that
// carry it: each end keeps what it has sent until the other has used it, and a new pipe begins where the last broke.
//
// An end reads its pipe however slowly its pieces are used, and the window bounds how many that can be. So a
// stalled reader holds up only its own writer, and never a connection that it shares.
package resumable

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// Window is how much an end may have sent that the other has not used.
	Window = 1 << 20
	// maxPiece is the most data in one piece.
	maxPiece = 128 << 10
	// MaxFrame is the limit on a frame of a pipe.
	MaxFrame = 2 * maxPiece
	// maxOverdraft is how far Send goes past the window after StopWaiting.
	maxOverdraft = Window / 2
	// MaxUnused is more than an end that follows these rules ever has outstanding.
	MaxUnused = Window + maxOverdraft + 2*MaxFrame
	// tellEvery is how much is used before the other end is told, if nothing else tells it.
	tellEvery = Window / 4
)

var (
	// ErrFinished is the cause of a stream that has ended as it should.
	ErrFinished = errors.New("the stream has finished")
	errFull     = errors.New("nobody reads the stream")
)

// End is one end of a stream. Any goroutine may send, and one receives.
type End struct {
	began  time.Time
	life   context.Context
	finish context.CancelCauseFunc
	// arrived is raised when the inbox grows, and freed when the other end has used something.
	arrived, freed await.Signal

	mu sync.Mutex
	// kept are the pieces from the offset released to the offset next.
	kept           []*keptPiece
	released, next uint64
	impatient      bool
	// counted is this end's part of joinedKept, which it has while isJoined.
	isJoined bool
	counted  int64
	// inbox has the pieces that have been received and not yet handed over.
	inbox          []arrival
	used, received uint64
	// pipe is nil between pipes.
	pipe *pipe
}

type keptPiece struct {
	end   uint64
	frame []byte
	// writers counts the pipes that are writing frame. A pipe that is stuck may be, after another has delivered it.
	writers int
}

// arrival is a piece, and the buffer that it points into.
type arrival struct {
	*wire.Piece
	buffer []byte
}

// New returns an end that has no pipe yet.
func New() *End {
	e := &End{began: time.Now()}
	e.life, e.finish = context.WithCancelCause(context.Background())
	return e
}

// Life ends, with the cause, when either end is closed.
func (e *End) Life() context.Context { return e.life }

// Close ends the stream for good, and tells the other end if there is a pipe. The first cause is the one that counts.
func (e *End) Close(cause error) { e.finish(cause) }

// Send adds a piece, of which it keeps a copy. It waits while the window is full.
func (e *End) Send(piece wire.Piece) error {
	e.mu.Lock()
	for e.next-e.released >= e.windowLocked() && !e.impatient && e.life.Err() == nil {
		e.awaitLocked(&e.freed)
	}
	err := context.Cause(e.life)
	if err == nil && e.next-e.released >= Window+maxOverdraft && piece.Type != wire.PieceExit {
		err = errFull
	}
	if err != nil {
		e.mu.Unlock()
		return err
	}
	piece.Offset = e.next
	piece.Elapsed = time.Since(e.began)
	e.next = piece.End()
	e.countKeptLocked()
	frame := wire.Append(takeBuffer(len(piece.Data) + wire.ChunkCost)[:0], &piece)
	e.kept = append(e.kept, &keptPiece{end: e.next, frame: frame})
	p := e.pipe
	e.mu.Unlock()
	if p != nil {
		p.flush() // on this goroutine, since handing it to another would delay each key's echo
	}
	return nil
}

// StopWaiting lets a stream's last pieces go past the window. From now on Send fails where it would have waited for long.
func (e *End) StopWaiting() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.impatient = true
	e.freed.Raise()
}

// Writer returns a writer of pieces of one type.
func (e *End) Writer(of wire.PieceType) io.Writer { return pieceWriter{e, of} }

type pieceWriter struct {
	end *End
	of  wire.PieceType
}

func (w pieceWriter) Write(data []byte) (written int, err error) {
	for part := range slices.Chunk(data, maxPiece) {
		if err := w.end.Send(wire.Piece{Type: w.of, Data: part}); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// Drain waits until the other end has used all that was sent. It fails if ctx or the stream ends first.
func (e *End) Drain(ctx context.Context) error {
	for {
		e.mu.Lock()
		drained, freed := e.released == e.next, e.freed.Next()
		e.mu.Unlock()
		if drained {
			return nil
		}
		if e.life.Err() != nil {
			return context.Cause(e.life)
		}
		select {
		case <-freed:
		case <-e.life.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Receive hands each piece to use, once and in order, until that fails or the stream ends. It returns why.
// What arrived before the end is still handed over. use must not keep the piece's Data.
func (e *End) Receive(use func(*wire.Piece) error) error {
	for {
		piece, err := e.take()
		if err != nil {
			return err
		}
		err = use(piece.Piece)
		e.markUsed(piece.Piece)
		returnBuffer(piece.buffer)
		if err != nil {
			return err
		}
	}
}

func (e *End) take() (arrival, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(e.inbox) == 0 {
		if e.life.Err() != nil {
			return arrival{}, context.Cause(e.life)
		}
		e.awaitLocked(&e.arrived)
	}
	piece := e.inbox[0]
	e.inbox[0] = arrival{}
	e.inbox = e.inbox[1:]
	return piece, nil
}

func (e *End) markUsed(piece *wire.Piece) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.used = piece.End()
	isAwaited := piece.Type == wire.PieceEndOfData || piece.Type == wire.PieceMark
	if p := e.pipe; p != nil && (isAwaited || e.used-p.told >= tellEvery) {
		p.tellLocked()
	}
}

// awaitLocked lets go of the lock until the signal is raised or the stream ends.
func (e *End) awaitLocked(signal *await.Signal) {
	raised := signal.Next()
	e.mu.Unlock()
	select {
	case <-raised:
	case <-e.life.Done():
	}
	e.mu.Lock()
}

// acceptLocked takes in a piece from the other end, unless it is a repeat.
func (e *End) acceptLocked(piece arrival) error {
	if piece.Offset < e.received {
		return nil
	}
	if piece.Offset > e.received || piece.End()-e.used > MaxUnused {
		return wire.ErrMalformed
	}
	// The window counts only the data, so a frame that is mostly something else must not be kept for it.
	if len(piece.buffer) > len(piece.Data)+wire.ChunkCost {
		piece.Data, piece.buffer = bytes.Clone(piece.Data), nil
	}
	e.received = piece.End()
	e.inbox = append(e.inbox, piece)
	e.arrived.Raise()
	return nil
}

// releaseLocked forgets the pieces that the other end has used.
func (e *End) releaseLocked(through uint64) {
	// An end that has taken the stream over does not have the pieces of the one before it.
	e.released = max(e.released, min(through, e.next))
	e.countKeptLocked()
	for len(e.kept) > 0 && e.kept[0].end <= through {
		if e.kept[0].writers == 0 {
			returnBuffer(e.kept[0].frame)
		}
		e.kept[0] = nil
		e.kept = e.kept[1:]
	}
	e.freed.Raise()
}
