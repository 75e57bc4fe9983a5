package wire

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
)

const (
	// maxQueued is how much may wait for one peer before its stream is closed.
	maxQueued = 64 << 20
	// frameCost is what a frame counts for, apart from its payload.
	frameCost = 64
	// writeSize is the size at which a write goes out without waiting for more frames.
	writeSize = 32 << 10
	// gatherTurns is how often a write gives way to its senders.
	gatherTurns = 8
)

// ErrSlow is why a Writer closes a stream whose peer has stopped reading.
var ErrSlow = errors.New("the peer reads too slowly")

// Writer sends frames without ever making the sender wait. Frames that are
// ready together leave in one write. An idle Writer has no goroutine and no buffer.
type Writer struct {
	// Cork, if set before the first Send, may delay a write to make it larger.
	Cork   *Cork
	stream io.WriteCloser

	mu      sync.Mutex
	queue   []Frame
	queued  int
	writing bool
	idle    chan struct{} // closed when writing ends, if anyone asked
	err     error
}

// NewWriter returns a Writer that closes stream if a write fails.
func NewWriter(stream io.WriteCloser) *Writer { return &Writer{stream: stream} }

// Deferred is a frame that is made only when its turn comes, so that it takes
// no memory while it waits.
type Deferred struct {
	Frame
	Make func() Frame
}

// payloader is a frame that holds memory which no other frame shares.
type payloader interface{ payload() int }

func cost(f Frame) int {
	if p, ok := f.(payloader); ok {
		return frameCost + p.payload()
	}
	return frameCost
}

// Send queues f, which must not change afterwards. On a failed stream it does
// nothing: the stream's reader learns of the failure.
func (w *Writer) Send(f Frame) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return
	}
	w.queued += cost(f)
	if w.queued > maxQueued {
		w.fail(ErrSlow)
		return
	}
	w.queue = append(w.queue, f)
	if !w.writing {
		w.writing = true
		w.Cork.launch(w)
	}
}

// Queued returns how many bytes wait to be written.
func (w *Writer) Queued() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.queued
}

// Err returns why the Writer closed its stream, or nil.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Flush waits until all that was sent is written, the stream fails or ctx ends.
func (w *Writer) Flush(ctx context.Context) {
	w.mu.Lock()
	if !w.writing {
		w.mu.Unlock()
		return
	}
	if w.idle == nil {
		w.idle = make(chan struct{})
	}
	idle := w.idle
	w.mu.Unlock()
	select {
	case <-idle:
	case <-ctx.Done():
	}
}

// Close drops what waits, closes the stream, and returns once nothing writes to it.
func (w *Writer) Close() {
	w.mu.Lock()
	if w.err == nil {
		w.err, w.queue = io.ErrClosedPipe, nil
	}
	w.mu.Unlock()
	_ = w.stream.Close()
	w.Flush(context.Background())
}

func (w *Writer) fail(err error) {
	if w.err == nil {
		w.err, w.queue = err, nil
		go w.stream.Close() // it has already failed
	}
}

// scratch is what a Writer borrows while it writes.
type scratch struct {
	codec  Codec
	frames []Frame
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (w *Writer) drain() {
	s := scratches.Get().(*scratch)
	w.gather()
	var written int
	var err error
	for w.next(s, written, err) {
		written, err = w.write(s)
	}
	if cap(s.codec.buf) <= 4*writeSize {
		scratches.Put(s)
	}
}

// gather lets senders that are already runnable add their frames to this write, for as long as they do.
func (w *Writer) gather() {
	for range gatherTurns {
		before := w.Queued()
		runtime.Gosched()
		if w.Queued() == before {
			return
		}
	}
}

// next accounts for the last write and takes the queue, or ends the writing.
func (w *Writer) next(s *scratch, written int, err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued -= written
	if err != nil {
		w.fail(err)
	}
	if len(w.queue) > 0 {
		s.frames = append(s.frames[:0], w.queue...)
		clear(w.queue)
		w.queue = w.queue[:0]
		return true
	}
	if cap(w.queue) > 128 {
		w.queue = nil
	}
	w.writing = false
	if w.idle != nil {
		close(w.idle)
		w.idle = nil
	}
	return false
}

func (w *Writer) write(s *scratch) (written int, err error) {
	defer clear(s.frames)
	for i, f := range s.frames {
		written += cost(f)
		if deferred, ok := f.(*Deferred); ok {
			f = deferred.Make()
		}
		s.codec.frame(f)
		if len(s.codec.buf) >= writeSize || i == len(s.frames)-1 {
			_, err = w.stream.Write(s.codec.buf)
			s.codec.buf = s.codec.buf[:0]
			if err != nil {
				break
			}
		}
	}
	return written, err
}
