package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// liveDelay is how long a run may take and still deliver its output with its result alone.
	liveDelay = 20 * time.Millisecond
	// ackSize is how much output is written between acknowledgements.
	ackSize = 512 << 10
)

// OutputError means that the run ended, but that Stdout or Stderr did not get all of its output.
type OutputError struct{ Reason string }

func (e *OutputError) Error() string { return "the output was cut: " + e.Reason }

var errRerun = errors.New("the bot restarted and ran the action again, and `edgectl runs show` has that run's output")

func (o *Observer) writers() [2]io.Writer {
	return [2]io.Writer{cmp.Or(o.Stdout, io.Discard), cmp.Or(o.Stderr, io.Discard)}
}

// liveOutput writes one bot's output as it is made. Pairs are stdout, then stderr.
type liveOutput struct {
	client  *Client
	writers [2]io.Writer
	abort   context.CancelCauseFunc // cancels the run

	cancel context.CancelFunc
	done   chan struct{}

	// The reader's own until done is closed.
	written [2]int64
	chunks  uint64
	attempt uint64
	err     error
}

func (l *liveOutput) start(id fleet.RunID) {
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(context.Background())
	l.done = make(chan struct{})
	go func() {
		defer close(l.done)
		if await.Sleep(ctx, liveDelay) != nil {
			return
		}
		// The bot may be queued for a day, so only a break after output began uses up patience.
		for pace := (pacer{}); ; {
			before := l.chunks
			l.err = l.read(ctx, id)
			if l.chunks != before {
				pace.reset()
			}
			if l.chunks == 0 && identity.Retryable(l.err) && pace.wait(ctx) {
				continue
			}
			if !pace.again(ctx, l.err) {
				return
			}
		}
	}()
}

func (l *liveOutput) read(ctx context.Context, id fleet.RunID) error {
	stream, release, err := l.client.open(ctx, named("/v1/runs", id.String())+"/output", true)
	if err != nil {
		return err
	}
	defer release()
	reader := wire.NewReader(stream, wire.OutputKinds, wire.MaxFrame)
	for unacked := ackSize; ; {
		if unacked >= ackSize {
			unacked = 0
			_ = wire.Write(stream, &wire.Read{Chunks: l.chunks}) // the next read says what went wrong
		}
		frame, err := reader.Next()
		if err != nil {
			return l.client.explain(ctx, err)
		}
		switch f := frame.(type) {
		case *wire.Problem:
			return &f.Problem
		case *wire.Output:
			if l.chunks > 0 && f.Attempt != l.attempt {
				return errRerun
			}
			if len(f.Data) == 0 {
				_ = wire.Write(stream, &wire.Read{Chunks: l.chunks + 1}) // lets the bot forget it sooner
				return nil
			}
			if err := l.write(f); err != nil {
				l.abort(err)
				return err
			}
			unacked += len(f.Data) + wire.ChunkCost
		}
	}
}

func (l *liveOutput) write(f *wire.Output) error {
	which := 0
	if f.Stderr {
		which = 1
	}
	n, err := l.writers[which].Write(f.Data)
	l.written[which] += int64(n)
	l.chunks, l.attempt = l.chunks+1, f.Attempt
	return err
}

func (l *liveOutput) stop() {
	if l.cancel != nil {
		l.cancel()
		<-l.done
	}
}

// finish writes what is still missing: from the pipe if the result was cut, else from the result.
func (l *liveOutput) finish(ctx context.Context, result *fleet.Result, attempt uint64) error {
	if l.done != nil && result.StdoutCut+result.StderrCut > 0 {
		select {
		case <-l.done:
		case <-ctx.Done():
		}
	}
	l.stop()
	if l.chunks > 0 && attempt != 0 && attempt != l.attempt {
		return &OutputError{errRerun.Error()}
	}
	var missing int64
	for i, cut := range [2]int64{result.StdoutCut, result.StderrCut} {
		kept := [2]string{result.Stdout, result.Stderr}[i]
		if l.written[i] < int64(len(kept)) {
			n, err := io.WriteString(l.writers[i], kept[l.written[i]:])
			l.written[i] += int64(n)
			if err != nil {
				return err
			}
		}
		missing += max(int64(len(kept))+cut-l.written[i], 0)
	}
	switch {
	case missing == 0:
		return nil
	case l.err != nil:
		return &OutputError{fmt.Sprintf("%d bytes are missing, since %v", missing, l.err)}
	case result.Stdout == "" && result.Stderr == "" && result.Error != "":
		return &OutputError{fmt.Sprintf("%d bytes are missing: %s", missing, result.Error)}
	}
	return &OutputError{fmt.Sprintf("%d bytes are missing, since a stored result keeps only its start", missing)}
}
