package executor

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// sendWriter sends a read-only run that writes each text to stdout and ends.
func (r *rig) sendWriter(keep int, live bool, texts ...string) *wire.Action {
	r.offer(fleet.Action{Name: "look", ReadOnly: true}, func(ctx context.Context, call *Call) (json.RawMessage, error) {
		for _, text := range texts {
			_, _ = io.WriteString(call.Stdout, text)
		}
		return nil, ctx.Err()
	})
	asked := request("look")
	asked.Keep = keep
	asked.Live = live
	r.handle(asked)
	return asked
}

// outputPipe is the caller's end of a run's live output.
type outputPipe struct {
	net.Conn
	rig    *rig
	reader *wire.Reader
}

func (r *rig) openOutput(asked *wire.Action, fromChunk uint64) *outputPipe {
	near, far := net.Pipe()
	r.t.Cleanup(func() { _ = near.Close() })
	go r.ServeOutput(far, asked.ID[:])
	p := &outputPipe{near, r, wire.NewReader(near, wire.OutputKinds, wire.MaxFrame)}
	p.acknowledge(fromChunk)
	return p
}

func (p *outputPipe) acknowledge(chunks uint64) {
	p.rig.check(wire.Write(p, &wire.Read{Chunks: chunks}))
}

func (p *outputPipe) next() wire.Frame {
	p.rig.t.Helper()
	frame, err := p.reader.Next()
	p.rig.check(err)
	return frame
}

func (p *outputPipe) want(texts ...string) {
	p.rig.t.Helper()
	for _, text := range texts {
		chunk, ok := p.next().(*wire.Output)
		equal(p.rig, "it is output", ok, true)
		equal(p.rig, "the chunk", string(chunk.Data), text)
	}
}

func (p *outputPipe) wantGone() {
	p.rig.t.Helper()
	problem, ok := p.next().(*wire.Problem)
	equal(p.rig, "the output is gone", ok && problem.Status == http.StatusGone, true)
}

func TestAResultKeepsTheStartOfTheOutputAndCountsTheRest(t *testing.T) {
	for _, c := range []struct {
		name               string
		keep, written, cut int
	}{
		{"all of it", 10, 10, 0},
		{"what the relay asked for", 4, 10, 6},
		{"never more than the limit", 2 * fleet.MaxStdout, fleet.MaxStdout + 1, 1},
	} {
		scenario(t, c.name, func(r *rig) {
			r.sendWriter(c.keep, false, "ab", strings.Repeat("c", c.written-2))
			result := r.want("ok")[0]
			equal(r, "the start", result.Stdout[:3], "abc")
			equal(r, "bytes kept", len(result.Stdout), c.written-c.cut)
			equal(r, "bytes cut", result.StdoutCut, int64(c.cut))
		})
	}
}

func TestLiveOutputResumesWhereItsReaderLeftOff(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		asked := r.sendWriter(1, true, "one", "two", "three")
		r.want("ok")
		first := r.openOutput(asked, 0)
		first.want("one", "two")
		r.check(first.Close())

		r.relink()
		r.handle(asked)
		r.want("ok")
		r.wantStarts(1) // its caller would otherwise see the output of two runs

		second := r.openOutput(asked, 1)
		second.want("two", "three", "")
		r.openOutput(asked, 0).wantGone()
		second.acknowledge(4)
		pass(0)
		r.openOutput(asked, 3).wantGone()
	})
}

func TestOutputThatNobodyReadsIsHeldOnlyIfTheResultLacksSome(t *testing.T) {
	for _, c := range []struct {
		name string
		keep int
		wait time.Duration
		held bool
	}{
		{"the result has it all", 100, 0, false},
		{"within a minute", 1, time.Minute - time.Millisecond, true},
		{"after a minute", 1, time.Minute, false},
	} {
		scenario(t, c.name, func(r *rig) {
			asked := r.sendWriter(c.keep, true, "text")
			pass(c.wait)
			pipe := r.openOutput(asked, 0)
			if c.held {
				pipe.want("text", "")
			} else {
				pipe.wantGone()
			}
		})
	}
}

func TestAReaderThatLagsHoldsTheActionBack(t *testing.T) {
	full := strings.Repeat("x", window)
	scenario(t, "until it catches up", func(r *rig) {
		pipe := r.openOutput(r.sendWriter(1, true, full, "more"), 0)
		pass(10 * time.Minute)
		r.want("")
		pipe.acknowledge(window / chunkSize)
		r.want("ok")
	})
	scenario(t, "or has been gone for a minute", func(r *rig) {
		pipe := r.openOutput(r.sendWriter(1, true, full, "more"), 0)
		pass(10 * time.Minute)
		r.check(pipe.Close())
		pass(time.Minute - time.Millisecond)
		r.want("")
		pass(time.Millisecond)
		r.want("ok")
	})
	scenario(t, "or the run is cancelled", func(r *rig) {
		asked := r.sendWriter(1, true, full, "more")
		r.want("")
		r.handle(&wire.Ask{ID: asked.ID, Cancel: true})
		r.want("cancelled")
	})
}
