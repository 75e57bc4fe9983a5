package client

import (
	"bytes"
	"context"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

// BotError is what went wrong on one bot of several.
type BotError struct {
	Bot string
	Err error
}

func (e *BotError) Error() string { return e.Bot + ": " + e.Err.Error() }
func (e *BotError) Unwrap() error { return e.Err }

// Lines are lines that came together from one file.
type Lines struct {
	// Line says what they share. If it is a notice, there is no Text.
	fleet.Line
	// Text is the lines, each ended by a newline. It is good until the loop goes on.
	Text []byte
}

// Tail yields the lines of a target's bots until ctx ends, and each bot's in order.
// It resumes after a break with no line lost or repeated, and takes in bots that
// come online or join the target. A slow loop only makes it fall behind.
//
// A *BotError concerns one bot, and the rest go on. Any other error ends the tail.
func (c *Client) Tail(ctx context.Context, request fleet.TailRequest) iter.Seq2[fleet.Line, error] {
	return func(yield func(fleet.Line, error) bool) {
		for lines, err := range c.TailLines(ctx, request) {
			line := lines.Line
			if (err != nil || line.Notice) && !yield(line, err) {
				return
			}
			for text := range bytes.Lines(lines.Text) {
				line.Line = string(bytes.TrimSuffix(text, []byte("\n")))
				if !yield(line, nil) {
					return
				}
			}
		}
	}
}

// TailLines is Tail for a caller that wants speed: it yields many lines at a time.
func (c *Client) TailLines(ctx context.Context, request fleet.TailRequest) iter.Seq2[Lines, error] {
	return func(yield func(Lines, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		t := &tail{client: c, request: request, out: make(chan tailed), bots: map[string]*botTail{}}
		var result error
		go func() {
			result = t.run(ctx)
			close(t.out)
		}()
		defer func() {
			cancel()
			for range t.out {
			}
		}()
		var room []byte
		for item := range t.out {
			if item.err == nil {
				item.Text, item.err = item.block.Unpack(&room)
				if item.err != nil {
					item.err = &BotError{item.Bot, item.err}
				}
			}
			if !yield(item.Lines, item.err) {
				return
			}
		}
		if result != nil && ctx.Err() == nil {
			yield(Lines{}, result)
		}
	}
}

// tail keeps one botTail for each bot of a target.
type tail struct {
	client  *Client
	request fleet.TailRequest
	out     chan tailed
	bots    map[string]*botTail
	ended   chan error // a bot's tail has stopped for good
	tasks   sync.WaitGroup
}

func (t *tail) emit(ctx context.Context, item tailed) bool {
	item.Time = time.Now()
	select {
	case t.out <- item:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t *tail) notice(ctx context.Context, bot, text string) {
	t.emit(ctx, tailed{Lines: Lines{Line: fleet.Line{Bot: bot, Line: text, Notice: true}}})
}

func (t *tail) run(ctx context.Context) error {
	if _, err := fleet.CompileGrep(t.request.Grep); err != nil {
		return err
	}
	if strings.TrimSpace(t.request.Target) == "" {
		return fleet.Invalid("the target is empty").WithHint("name a bot, or write all")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer t.tasks.Wait()
	defer cancel()
	t.ended = make(chan error)
	bots, err := t.client.Bots(ctx, t.request.Target)
	if err == nil {
		err = t.admit(ctx, bots)
	}
	if err != nil {
		return err
	}
	changed, failed := make(chan struct{}, 1), make(chan error, 1)
	if !t.request.NoFollow {
		t.tasks.Go(func() { failed <- t.watch(ctx, changed) })
	}
	var relist <-chan time.Time
	for ended := 0; ended < len(t.bots); {
		select {
		case err := <-t.ended:
			ended++
			if err != nil {
				return err
			}
		case <-changed:
			if relist == nil {
				// A fleet that reconnects makes many events, which share one listing.
				relist = time.After(100*time.Millisecond + time.Duration(len(t.bots))*time.Millisecond)
			}
		case <-relist:
			relist = nil
			if bots, err := t.client.Bots(ctx, t.request.Target); err == nil {
				if err := t.admit(ctx, bots); err != nil {
					return err
				}
			}
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// admit starts on the bots that are new, and wakes those that have come back.
func (t *tail) admit(ctx context.Context, bots []fleet.Bot) error {
	for _, bot := range bots {
		b := t.bots[bot.Name]
		if b == nil && bot.Status != fleet.BotRevoked {
			if max(len(bots), len(t.bots)+1) > fleet.MaxTailBots {
				return fleet.Invalid("the target has more than %d bots, which is the limit of a tail", fleet.MaxTailBots).WithHint("narrow it")
			}
			b = newBotTail(t, bot.Name, len(bots))
			t.bots[bot.Name] = b
			t.tasks.Go(func() {
				err := b.run(ctx)
				select {
				case t.ended <- err:
				case <-ctx.Done():
				}
			})
		} else if b != nil && bot.Status != fleet.BotOffline {
			signal(b.wake)
		}
	}
	if len(t.bots) == 0 {
		return fleet.Conflict("every bot of the target has been revoked")
	}
	return nil
}

// watch signals whenever the target's bots may have changed.
func (t *tail) watch(ctx context.Context, changed chan struct{}) error {
	away := false
	for event, err := range t.client.Follow(ctx, "") {
		switch {
		case err != nil && !identity.Retryable(err):
			return err
		case err != nil && !away:
			away = true
			t.notice(ctx, "", "the connection to the relay has ended; reconnecting")
		case event.Type == fleet.EventFollowing && away:
			away = false
			t.notice(ctx, "", "the relay is back")
			fallthrough
		case event.Type == fleet.EventFollowing, event.Type == fleet.EventGap, strings.HasPrefix(event.Type, "bot."):
			signal(changed)
		}
	}
	return nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
