package resumable

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sort"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// Pulse is the time between Pings, on a pipe that has them.
	Pulse = 2 * time.Second
	// farewellTime is how long a stream that has been closed gives its last words to arrive.
	farewellTime = 2 * time.Second
	// gatherSize is the size past which pieces that wait are not joined into one write.
	gatherSize = 16 << 10
)

// Pipe is a request that carries a stream, until it breaks.
type Pipe struct {
	stream transport.Stream
	frames *wire.Reader
	// buffer is that of the last frame.
	buffer []byte
	heard  atomic.Bool
}

// NewPipe returns the pipe on a request.
func NewPipe(stream transport.Stream) *Pipe {
	p := &Pipe{stream: stream, frames: wire.NewReader(stream, wire.SessionKinds, MaxFrame)}
	p.frames.Allocate = func(size int) []byte {
		p.buffer = takeBuffer(size)
		return p.buffer
	}
	return p
}

// Greeting returns the other end's first frame, or its refusal.
func (p *Pipe) Greeting() (*wire.Resume, error) { return ReadGreeting(p.frames) }

// ReadGreeting is Greeting for one who passes a stream on, and is neither end of it.
func ReadGreeting(frames *wire.Reader) (*wire.Resume, error) {
	frame, err := frames.Next()
	if err != nil {
		return nil, err
	}
	switch f := frame.(type) {
	case *wire.Resume:
		return f, nil
	case *wire.Problem:
		return nil, &f.Problem
	}
	return nil, wire.ErrMalformed
}

// Heard reports whether a frame has arrived since it was last asked.
func (p *Pipe) Heard() bool { return p.heard.Swap(false) }

// pipe is an end's use of a Pipe.
type pipe struct {
	*Pipe
	end *End

	// These are guarded by the end's lock. written is the offset of the next piece to write, and told the last Used.
	written, told uint64
	// urgent are frames that go ahead of the pieces.
	urgent []byte
	// mustTell is true if the next write is to say what has been used.
	mustTell bool
	// writing is true while a goroutine is in flush, and stays so once the pipe takes no more.
	writing bool
}

// Call carries the caller's end on a new pipe. It returns when the pipe has broken, or the stream has ended.
// resumed is called once the bot has answered. If greeting takes the stream over, nothing may be sent before then.
func (e *End) Call(on *Pipe, greeting wire.Resume, resumed func()) error {
	e.mu.Lock()
	greeting.Received, greeting.Used = e.received, e.used
	e.mu.Unlock()
	_ = wire.Write(on.stream, &greeting) // the next read says what went wrong
	abandon := context.AfterFunc(e.life, func() { _ = on.stream.Close() })
	answer, err := on.Greeting()
	abandon()
	if err != nil {
		return err
	}

	e.mu.Lock()
	if greeting.TakeOver {
		e.received, e.used = answer.From, answer.From
		e.released, e.next = answer.Used, answer.Received
	}
	isWhole := answer.From <= e.received && answer.Used <= answer.Received && e.released <= answer.Received && answer.Received <= e.next
	if !isWhole {
		e.mu.Unlock()
		return fleet.Problemf(http.StatusGone, "the bot's end of the stream is not where it was left")
	}
	p := e.attachLocked(on, answer)
	// What was used while the answer was awaited had no pipe to be told on, and the bot may be waiting for just that.
	p.mustTell = !greeting.TakeOver && e.used > greeting.Used
	e.mu.Unlock()
	resumed()
	return p.carry(greeting.Pulse)
}

// Answer carries the bot's end on a pipe whose greeting has been read, in place of any earlier pipe. It returns as Call does.
func (e *End) Answer(on *Pipe, greeting *wire.Resume, account string) error {
	e.mu.Lock()
	p := e.attachLocked(on, greeting)
	p.urgent = wire.Append(nil, &wire.Resume{Received: e.received, Used: e.used, From: p.written, Account: account})
	e.mu.Unlock()
	return p.carry(greeting.Pulse)
}

func (e *End) attachLocked(on *Pipe, theirs *wire.Resume) *pipe {
	if e.pipe != nil {
		go e.pipe.stream.Close()
	}
	e.releaseLocked(theirs.Used)
	e.pipe = &pipe{Pipe: on, end: e, written: min(max(theirs.Received, e.released), e.next)}
	return e.pipe
}

// carry reads the pipe to its end, while others write to it.
func (p *pipe) carry(pulses bool) error {
	e := p.end
	over := make(chan struct{})
	defer close(over)
	go p.flush()
	go p.attend(pulses, over)
	err := p.read()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.pipe == p {
		e.pipe = nil
	}
	return cmp.Or(context.Cause(e.life), err)
}

// attend sends the pulses, and the farewell once the stream has ended.
func (p *pipe) attend(pulses bool, over <-chan struct{}) {
	var pulse <-chan time.Time
	if pulses {
		pulse = time.Tick(Pulse)
	}
	for {
		select {
		case <-over:
			return
		case <-pulse:
			p.ping()
		case <-p.end.life.Done():
			go p.flush()
			select {
			case <-over:
			case <-time.After(farewellTime):
				_ = p.stream.Close()
			}
			return
		}
	}
}

func (p *pipe) ping() {
	p.end.mu.Lock()
	defer p.end.mu.Unlock()
	if !p.writing { // or pings would pile up behind a write that is stuck
		p.urgent = wire.Append(p.urgent, &wire.Ping{})
		p.tellLocked()
	}
}

// tellLocked has the other end told what has been used. It is written on another goroutine,
// since whoever writes may go on to write the pieces of others for any length of time.
func (p *pipe) tellLocked() {
	if !p.mustTell {
		p.mustTell = true
		go p.flush()
	}
}

func (p *pipe) queueUsedLocked() {
	if used := p.end.used; used > p.told {
		p.told = used
		p.urgent = wire.Append(p.urgent, &wire.Used{Offset: used})
	}
}

func (p *pipe) read() error {
	for {
		frame, err := p.frames.Next()
		if err != nil {
			return err
		}
		p.heard.Store(true)
		if err := p.handle(frame); err != nil {
			return err
		}
	}
}

func (p *pipe) handle(frame wire.Frame) error {
	e := p.end
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.pipe != p {
		return io.ErrClosedPipe
	}
	switch f := frame.(type) {
	case *wire.Piece:
		return e.acceptLocked(arrival{f, p.buffer})
	case *wire.Used:
		e.releaseLocked(f.Offset)
	case *wire.Problem:
		e.Close(&f.Problem)
		return &f.Problem
	}
	return nil
}

// flush writes all that is due, unless another goroutine is doing so.
func (p *pipe) flush() {
	e := p.end
	e.mu.Lock()
	defer e.mu.Unlock()
	if p.writing {
		return
	}
	p.writing = true
	for {
		cause := context.Cause(e.life)
		due, lent := p.dueLocked(cause)
		if len(due) == 0 && cause == nil {
			p.writing = false
			return
		}
		e.mu.Unlock()
		err := p.write(due, cause != nil)
		e.mu.Lock()
		if lent != nil {
			lent.writers--
		}
		if err != nil || cause != nil {
			return
		}
	}
}

// write leaves a pipe that has failed to its reader, which may yet find the reason there.
func (p *pipe) write(frames []byte, last bool) (err error) {
	if len(frames) > 0 {
		_, err = p.stream.Write(frames)
	}
	if err == nil && last {
		return p.stream.CloseWrite()
	}
	return err
}

// dueLocked takes the frames of the next write. cause is why the stream has ended, if it has.
// A piece that goes alone is not copied but lent, and the write is counted among its writers.
func (p *pipe) dueLocked(cause error) (due []byte, lent *keptPiece) {
	if p.mustTell || cause != nil {
		p.mustTell = false
		p.queueUsedLocked()
	}
	if cause != nil {
		if problem, ok := errors.AsType[*fleet.Problem](cause); ok {
			p.urgent = wire.Append(p.urgent, &wire.Problem{Problem: *problem})
		}
		return p.urgent, nil
	}
	due, p.urgent = p.urgent, nil
	kept := p.end.kept
	unwritten := kept[sort.Search(len(kept), func(i int) bool { return kept[i].end > p.written }):]
	for _, piece := range unwritten {
		fits := len(due)+len(piece.frame) <= gatherSize
		if len(due) == 0 && (!fits || len(unwritten) == 1) {
			p.written = piece.end
			piece.writers++
			return piece.frame, piece
		}
		if !fits {
			break
		}
		p.written = piece.end
		due = append(due, piece.frame...)
	}
	return due, nil
}
