package executor

import (
	"context"
	"io"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// output keeps the start of what a run writes, and passes all of it to a live reader.
type output struct {
	stdout, stderr stream
	live           *liveOutput // nil unless the caller reads the output as it is made
}

// stream is a run's stdout or stderr.
type stream struct {
	ctx      context.Context // the run's
	live     *liveOutput
	isStderr bool

	mu    sync.Mutex
	limit int
	kept  []byte
	cut   int64 // bytes that were written after the limit
}

func (e *Executor) newOutputLocked(asked *wire.Action) *output {
	var live *liveOutput
	if asked.Live {
		live = newLiveOutput(func(dropped *liveOutput) { e.forgetOutput(asked.ID, dropped) })
		e.outputs[asked.ID] = live
	}
	return &output{
		stdout: stream{live: live, limit: min(asked.Keep, fleet.MaxStdout)},
		stderr: stream{live: live, limit: min(asked.Keep, fleet.MaxStderr), isStderr: true},
		live:   live,
	}
}

func (e *Executor) forgetOutput(id fleet.RunID, dropped *liveOutput) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.outputs[id] == dropped { // the run may have been started again since
		delete(e.outputs, id)
	}
}

// writers returns what the action writes to. A write waits for a slow reader only until ctx ends.
func (o *output) writers(ctx context.Context) (stdout, stderr io.Writer) {
	o.stdout.ctx = ctx
	o.stderr.ctx = ctx
	return &o.stdout, &o.stderr
}

// finish puts what was kept in the result, and ends the live output.
func (o *output) finish(result *wire.Result) {
	result.Stdout, result.StdoutCut = o.stdout.finish()
	result.Stderr, result.StderrCut = o.stderr.finish()
	if o.live != nil {
		result.Attempt = o.live.attempt
		resultIsWhole := result.StdoutCut+result.StderrCut == 0
		o.live.finish(resultIsWhole)
	}
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	room := max(s.limit-len(s.kept), 0)
	keep := min(room, len(p))
	s.kept = append(s.kept, p[:keep]...)
	s.cut += int64(len(p) - keep)
	s.mu.Unlock()
	if s.live != nil {
		s.live.write(s.ctx, s.isStderr, p)
	}
	return len(p), nil
}

// finish returns what the stream has kept and how much it has cut. Whatever is written after it is not kept.
func (s *stream) finish() (kept string, cut int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept = string(s.kept)
	s.kept = nil
	s.limit = 0
	return kept, s.cut
}
