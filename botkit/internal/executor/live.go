package executor

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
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
// broken pipe resumes where it was.
type liveOutput struct {
	attempt uint64
	forget  func()
	result  *wire.Result // guarded by the executor's lock

	mu       sync.Mutex
	changed  *sync.Cond
	chunks   []*wire.Output
	base     uint64 // the number of chunks before these
	size     int
	reader   io.Closer
	watched  bool
	finished bool
	dropped  bool
	patience *time.Timer
}

func (l *liveOutput) start() {
	l.changed = sync.NewCond(&l.mu)
	l.patience = time.AfterFunc(readerPatience, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		// While there is room nothing is lost by waiting on, as for a caller who is slow to arrive.
		if l.reader == nil && (l.finished || l.size >= window) {
			l.drop()
		} else if l.reader == nil {
			l.patience.Reset(readerPatience)
		}
	})
}

func (l *liveOutput) drop() {
	if !l.dropped {
		l.dropped, l.chunks = true, nil
		l.patience.Stop()
		l.changed.Broadcast()
		go l.forget()
	}
}

func (l *liveOutput) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed.Broadcast()
}

func (l *liveOutput) write(ctx context.Context, stderr bool, p []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range slices.Chunk(p, chunkSize) {
		if l.size >= window && !l.dropped {
			stop := context.AfterFunc(ctx, l.wake)
			for l.size >= window && !l.dropped && ctx.Err() == nil {
				l.changed.Wait()
			}
			stop()
		}
		if l.size >= 2*window {
			l.drop() // the run is being ended, and goes on writing
		}
		if l.dropped || l.finished {
			return
		}
		l.chunks = append(l.chunks, &wire.Output{Attempt: l.attempt, Stderr: stderr, Data: bytes.Clone(piece)})
		l.size += len(piece) + wire.ChunkCost
		l.changed.Broadcast()
	}
}

// finish adds the last chunk. If the result is not cut and nobody came, the result alone serves.
func (l *liveOutput) finish(cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finished = true
	if !cut && !l.watched {
		l.drop()
	}
	if !l.dropped {
		l.chunks = append(l.chunks, &wire.Output{Attempt: l.attempt})
		l.patience.Reset(readerPatience)
		l.changed.Broadcast()
	}
}

// acknowledge lets go of the chunks before n, and reports whether the output can go on from there.
func (l *liveOutput) acknowledge(n uint64) bool {
	if l.dropped || n < l.base || n-l.base > uint64(len(l.chunks)) {
		return false
	}
	for ; l.base < n; l.base++ {
		l.size -= len(l.chunks[0].Data) + wire.ChunkCost
		l.chunks[0], l.chunks = nil, l.chunks[1:]
	}
	if l.finished && len(l.chunks) == 0 {
		l.drop()
	}
	l.changed.Broadcast()
	return true
}

// ServeOutput sends a run's live output on a pipe, and closes it.
func (e *Executor) ServeOutput(pipe io.ReadWriteCloser, params []byte) {
	defer pipe.Close()
	var l *liveOutput
	if len(params) == len(fleet.RunID{}) {
		e.mu.Lock()
		l = e.outputs[fleet.RunID(params)]
		e.mu.Unlock()
	}
	reader := wire.NewReader(pipe, wire.OutputKinds, wire.MaxFrame)
	frame, _ := reader.Next()
	first, ok := frame.(*wire.Read)
	if !ok {
		return
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	if l != nil && l.attach(pipe, first.Chunks) {
		defer l.detach(pipe)
		sender.Go(func() { l.send(pipe, first.Chunks) })
	} else {
		l = nil
		_ = wire.Write(pipe, &wire.Problem{Problem: *outputGone()})
	}
	// The caller closes the pipe once it has read the end.
	for {
		frame, err := reader.Next()
		if err != nil {
			return
		}
		if read, ok := frame.(*wire.Read); ok && l != nil {
			l.mu.Lock()
			l.acknowledge(read.Chunks)
			l.mu.Unlock()
		}
	}
}

func outputGone() *fleet.Problem {
	return fleet.Problemf(http.StatusGone, "the bot no longer holds them")
}

func (l *liveOutput) attach(pipe io.Closer, from uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.acknowledge(from) {
		return false
	}
	if l.reader != nil {
		go l.reader.Close() // its caller has come back on the new one
	}
	l.reader, l.watched = pipe, true
	return true
}

func (l *liveOutput) detach(pipe io.Closer) {
	_ = pipe.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reader == pipe {
		if l.reader = nil; !l.dropped {
			l.patience.Reset(readerPatience)
		}
	}
	l.changed.Broadcast()
}

func (l *liveOutput) send(pipe io.WriteCloser, next uint64) {
	var buf []byte
	for {
		l.mu.Lock()
		for l.reader == pipe && !l.dropped && next == l.base+uint64(len(l.chunks)) {
			l.changed.Wait()
		}
		if l.reader != pipe || l.dropped || next < l.base {
			l.mu.Unlock()
			_ = wire.Write(pipe, &wire.Problem{Problem: *outputGone()})
			return
		}
		for buf = buf[:0]; len(buf) < 4*chunkSize && next < l.base+uint64(len(l.chunks)); next++ {
			buf = wire.Append(buf, l.chunks[next-l.base])
		}
		l.mu.Unlock()
		if _, err := pipe.Write(buf); err != nil {
			return
		}
	}
}
