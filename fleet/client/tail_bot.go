package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
)

// tailed is on its way to the caller's loop, which unpacks it.
type tailed struct {
	Lines
	block wire.Block
	err   error
}

// botTail is one bot's part of a tail, over as many pipes as it takes.
type botTail struct {
	*tail
	name string
	ask  wire.Tail
	wake chan struct{}
	away bool
}

func newBotTail(t *tail, name string, bots int) *botTail {
	// The bots share a budget of frames, which bounds the client's memory.
	window := min(max(128/bots, 1), 16)
	return &botTail{tail: t, name: name, wake: make(chan struct{}, 1), ask: wire.Tail{
		Last: max(t.request.Last, 0), All: t.request.Last < 0, Grep: t.request.Grep, NoFollow: t.request.NoFollow, Window: uint64(window),
	}}
}

// run returns only an error that ends the whole tail.
func (b *botTail) run(ctx context.Context) error {
	for pace := (pacer{}); ; {
		err := b.read(ctx, &pace)
		problem, _ := errors.AsType[*fleet.Problem](err)
		offline := problem != nil && problem.Status == http.StatusServiceUnavailable
		switch {
		case err == nil || ctx.Err() != nil:
			return nil
		case shutOut(err):
			return err
		case !identity.Retryable(err), b.request.NoFollow && (b.ask.Position == nil || !pace.again(ctx, err)):
			b.emit(ctx, tailed{Lines: Lines{Line: fleet.Line{Bot: b.name}}, err: &BotError{b.name, err}})
			return nil
		case b.request.NoFollow:
		case offline:
			if !b.away {
				b.away = true
				b.notice(ctx, b.name, "offline; waiting for it")
			}
			select {
			case <-b.wake:
			case <-time.After(30 * time.Second):
			case <-ctx.Done():
			}
		default:
			pace.wait(ctx)
		}
	}
}

func (b *botTail) read(ctx context.Context, pace *pacer) error {
	stream, release, err := b.client.pipe(ctx, b.name, wire.TailService, b.request.Path, &b.ask)
	if err != nil {
		return err
	}
	// The pipe is drained however slow the caller is, so that it never fills a connection that others share.
	frames := make(chan wire.Frame, b.ask.Window+1)
	var broke error
	go func() {
		defer close(frames)
		for reader := wire.NewReader(stream, wire.TailKinds, wire.MaxFrame); ; {
			var frame wire.Frame
			frame, broke = reader.Next()
			if broke != nil {
				return
			}
			frames <- frame
		}
	}()
	defer func() {
		release()
		for range frames {
		}
	}()
	var used wire.Read
	for frame := range frames {
		switch f := frame.(type) {
		case *wire.Problem:
			return &f.Problem
		case *wire.Lines:
			pace.reset()
			b.deliver(ctx, f)
			if f.Last {
				return nil
			}
			used.Chunks++
			_ = wire.Write(stream, &used) // the next read says what went wrong
		}
	}
	return b.client.explainPipe(ctx, broke)
}

func (b *botTail) deliver(ctx context.Context, f *wire.Lines) {
	if b.away {
		b.away = false
		b.notice(ctx, b.name, "online")
	}
	if len(f.Position) > 0 {
		b.ask.Position = f.Position
	}
	item := tailed{Lines: Lines{Line: fleet.Line{Bot: b.name, Path: f.Path, Line: f.Notice, Notice: f.Notice != ""}}, block: f.Text}
	if f.Failed {
		item.Line, item.err = fleet.Line{Bot: b.name}, &BotError{b.name, errors.New(f.Notice)}
	}
	if f.Notice != "" || len(f.Text.Data) > 0 {
		b.emit(ctx, item)
	}
}
