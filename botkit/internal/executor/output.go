package executor

import (
	"context"
	"io"
	"math/rand/v2"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// output keeps the start of what a run writes, and passes all of it to a live reader.
type output struct {
	streams [2]stream
	live    *liveOutput
}

// stream is stdout or stderr.
type stream struct {
	output *output
	ctx    context.Context
	stderr bool
	limit  int

	mu   sync.Mutex
	kept []byte
	cut  int64
}

// newOutput is called under the executor's lock.
func (e *Executor) newOutput(asked *wire.Action) *output {
	o := &output{}
	o.streams[0].limit, o.streams[1].limit = min(asked.Keep, fleet.MaxStdout), min(asked.Keep, fleet.MaxStderr)
	if asked.Live {
		o.live = &liveOutput{attempt: rand.Uint64() | 1}
		o.live.forget = func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			if e.outputs[asked.ID] == o.live {
				delete(e.outputs, asked.ID)
			}
		}
		o.live.start()
		e.outputs[asked.ID] = o.live
	}
	return o
}

func (o *output) writers(ctx context.Context) (stdout, stderr io.Writer) {
	for i := range o.streams {
		s := &o.streams[i]
		s.output, s.ctx, s.stderr = o, ctx, i == 1
	}
	return &o.streams[0], &o.streams[1]
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	room := max(min(s.limit-len(s.kept), len(p)), 0)
	s.kept, s.cut = append(s.kept, p[:room]...), s.cut+int64(len(p)-room)
	s.mu.Unlock()
	if live := s.output.live; live != nil {
		live.write(s.ctx, s.stderr, p)
	}
	return len(p), nil
}

func (s *stream) take() (string, int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := string(s.kept)
	s.kept, s.limit = nil, 0
	return kept, s.cut
}

func (o *output) finish(result *wire.Result) {
	result.Stdout, result.StdoutCut = o.streams[0].take()
	result.Stderr, result.StderrCut = o.streams[1].take()
	if o.live != nil {
		result.Attempt = o.live.attempt
		o.live.finish(result.StdoutCut+result.StderrCut > 0)
	}
}
