package executor

import (
	"io"
	"net/http"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// ServeOutput sends the live output of the run whose id is params on a pipe, and closes the pipe.
// It returns when the caller has closed its end, which that does once it has read the last frame.
func (e *Executor) ServeOutput(pipe io.ReadWriteCloser, params []byte) {
	defer pipe.Close()
	live := e.findOutput(params)
	reader := wire.NewReader(pipe, wire.OutputKinds, wire.MaxFrame)
	frame, _ := reader.Next()
	first, ok := frame.(*wire.Read)
	if !ok {
		return
	}
	if live == nil || !live.attach(pipe, first.Chunks) {
		sendOutputGone(pipe)
		readAcknowledgements(reader, func(uint64) {})
		return
	}
	var sender sync.WaitGroup
	sender.Go(func() { sendChunks(pipe, live, first.Chunks) })
	readAcknowledgements(reader, live.acknowledge)
	live.detach(pipe)
	sender.Wait()
}

// findOutput returns the live output of the run with this id, or nil.
func (e *Executor) findOutput(id []byte) *liveOutput {
	if len(id) != len(fleet.RunID{}) {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.outputs[fleet.RunID(id)]
}

// readAcknowledgements returns when the pipe ends.
func readAcknowledgements(reader *wire.Reader, acknowledge func(next uint64)) {
	for {
		frame, err := reader.Next()
		if err != nil {
			return
		}
		if read, ok := frame.(*wire.Read); ok {
			acknowledge(read.Chunks)
		}
	}
}

// sendChunks writes the output from the chunk numbered next, for as long as pipe is its reader.
func sendChunks(pipe io.WriteCloser, live *liveOutput, next uint64) {
	var buf []byte
	for {
		var ok bool
		buf, next, ok = live.appendChunks(buf[:0], pipe, next)
		if !ok {
			sendOutputGone(pipe)
			return
		}
		if _, err := pipe.Write(buf); err != nil {
			return
		}
	}
}

func sendOutputGone(pipe io.Writer) {
	problem := fleet.Problemf(http.StatusGone, "the bot no longer holds them")
	_ = wire.Write(pipe, &wire.Problem{Problem: *problem}) // the caller may have left
}
