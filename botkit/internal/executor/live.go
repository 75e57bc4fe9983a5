package executor

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// window is how much live output the caller may have yet to acknowledge before the action waits.
	window    = 4 << 20
	chunkSize = 64 << 10
	// readerPatience is how long output is held for a caller that has gone.
	readerPatience = time.Minute
)

// liveOutput holds a run's output until its caller has written it out, so that a
// broken pipe resumes where it was. Chunks are numbered from zero.
type liveOutput struct {
	// attempt tells this start of the action from any other with the same id. It is never zero.
	attempt uint64
	onDrop  func(*liveOutput)
	result  *wire.Result // guarded by the executor's lock

	mu sync.Mutex
	// changed is a Cond rather than an await.Signal, which would allocate for each chunk.
	changed sync.Cond
	// chunks have not been acknowledged. The first has the number firstChunk, and size is their cost in the window.
	chunks     []*wire.Output
	firstChunk uint64
	size       int
	// reader is the pipe of the caller, or nil while that is away.
	reader    io.Closer
	hadReader bool
	finished  bool
	// dropped is true once the output is no longer held. The action may still be running.
	dropped  bool
	patience *time.Timer
}

// newLiveOutput returns an empty output. onDrop is called on another goroutine once it is no longer held.
func newLiveOutput(onDrop func(*liveOutput)) *liveOutput {
	l := &liveOutput{attempt: rand.Uint64() | 1, onDrop: onDrop}
	l.changed.L = &l.mu
	l.patience = time.AfterFunc(readerPatience, l.patienceEnded)
	return l
}

func (l *liveOutput) patienceEnded() {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.reader != nil:
		// The timer is set again if the reader leaves.
	case l.finished || l.size >= window:
		l.dropLocked()
	default:
		// While there is room, nothing is lost by waiting on for a caller who is slow to arrive.
		l.patience.Reset(readerPatience)
	}
}

func (l *liveOutput) dropLocked() {
	if l.dropped {
		return
	}
	l.dropped = true
	l.chunks = nil
	l.patience.Stop()
	l.changed.Broadcast()
	go l.onDrop(l)
}

// endLocked returns the number that the next chunk will have.
func (l *liveOutput) endLocked() uint64 { return l.firstChunk + uint64(len(l.chunks)) }

// write adds output. While the window is full it waits, until ctx ends.
func (l *liveOutput) write(ctx context.Context, isStderr bool, p []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range slices.Chunk(p, chunkSize) {
		l.waitForRoomLocked(ctx)
		if l.size >= 2*window {
			l.dropLocked() // ctx has ended, and the action goes on writing
		}
		if l.dropped || l.finished {
			return
		}
		l.chunks = append(l.chunks, &wire.Output{Attempt: l.attempt, Stderr: isStderr, Data: bytes.Clone(piece)})
		l.size += len(piece) + wire.ChunkCost
		l.changed.Broadcast()
	}
}

func (l *liveOutput) fullLocked() bool { return l.size >= window && !l.dropped }

func (l *liveOutput) waitForRoomLocked(ctx context.Context) {
	if !l.fullLocked() {
		return
	}
	stop := context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.changed.Broadcast()
	})
	defer stop()
	for l.fullLocked() && ctx.Err() == nil {
		l.changed.Wait()
	}
}

// finish adds the last chunk, which is empty. If the result holds all of the output and
// no reader has come, the caller will use the result, and the output is dropped at once.
func (l *liveOutput) finish(resultIsWhole bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finished = true
	if resultIsWhole && !l.hadReader {
		l.dropLocked()
	}
	if l.dropped {
		return
	}
	l.chunks = append(l.chunks, &wire.Output{Attempt: l.attempt})
	l.patience.Reset(readerPatience)
	l.changed.Broadcast()
}

func (l *liveOutput) acknowledge(next uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acknowledgeLocked(next)
}

// acknowledgeLocked frees the chunks before next, and reports whether the output can go on from there.
func (l *liveOutput) acknowledgeLocked(next uint64) bool {
	if l.dropped || next < l.firstChunk || next > l.endLocked() {
		return false
	}
	for l.firstChunk < next {
		l.size -= len(l.chunks[0].Data) + wire.ChunkCost
		l.chunks[0] = nil
		l.chunks = l.chunks[1:]
		l.firstChunk++
	}
	if l.finished && len(l.chunks) == 0 {
		l.dropLocked()
	}
	l.changed.Broadcast()
	return true
}

// attach makes pipe the reader, and reports whether the output can go on from the chunk numbered next.
func (l *liveOutput) attach(pipe io.Closer, next uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.acknowledgeLocked(next) {
		return false
	}
	if l.reader != nil {
		go l.reader.Close() // its caller has come back on the new pipe
	}
	l.reader = pipe
	l.hadReader = true
	return true
}

// detach closes pipe. If that was the reader, the wait for another begins.
func (l *liveOutput) detach(pipe io.Closer) {
	_ = pipe.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reader == pipe {
		l.reader = nil
		if !l.dropped {
			l.patience.Reset(readerPatience)
		}
	}
	l.changed.Broadcast()
}

// appendChunks waits for the chunk numbered next. It appends the frames of that and a few more to buf, and returns
// the number of the chunk after them. ok is false if the chunk is not held, or if pipe is no longer the reader.
func (l *liveOutput) appendChunks(buf []byte, pipe io.Closer, next uint64) (_ []byte, after uint64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.reader == pipe && !l.dropped && next == l.endLocked() {
		l.changed.Wait()
	}
	if l.reader != pipe || l.dropped || next < l.firstChunk {
		return buf, next, false
	}
	for len(buf) < 4*chunkSize && next < l.endLocked() {
		buf = wire.Append(buf, l.chunks[next-l.firstChunk])
		next++
	}
	return buf, next, true
}
