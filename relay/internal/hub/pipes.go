package hub

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// pipeTime is how long a bot has to open a pipe that it was asked for.
	pipeTime = 20 * time.Second
	// relinkTime is how long after the end of its link a bot is expected back. One that moves to a
	// better transport, as many do soon after their start, ends its link before it makes the next.
	relinkTime = 3 * time.Second
)

// pipe is a stream that a bot has been asked to open.
type pipe struct {
	bot    *registry.Bot
	opened chan io.ReadWriteCloser
	done   chan struct{}
}

// Joint carries the two directions of a pipe, each on a goroutine of its own, until reading or writing fails.
type Joint interface {
	ToBot(bot io.Writer, caller io.Reader) error
	FromBot(caller io.Writer, bot io.Reader) error
}

// Plain is the Joint that passes bytes on without looking at them.
type Plain struct{}

// ToBot implements Joint.
func (Plain) ToBot(bot io.Writer, caller io.Reader) error { return transport.Pass(bot, caller) }

// FromBot implements Joint.
func (Plain) FromBot(caller io.Writer, bot io.Reader) error { return transport.Pass(caller, bot) }

// Splice asks a bot to open a stream for a service, and joins it to the caller's
// full-duplex request until either ends. The bytes never touch the link, and each
// side's flow control holds the other back.
func (h *Hub) Splice(w http.ResponseWriter, r *http.Request, bot *registry.Bot, service string, params []byte) error {
	return h.SpliceThrough(Plain{}, w, r, bot, service, params)
}

// SpliceThrough is Splice for a service that has to see, or to change, what passes.
func (h *Hub) SpliceThrough(joint Joint, w http.ResponseWriter, r *http.Request, bot *registry.Bot, service string, params []byte) error {
	caller := gateway.CallerOf(r.Context())
	botEnd, done, err := h.Open(r.Context(), bot, wire.Pipe{Service: service, Params: params, By: caller.By, MayRead: caller.MayUse("file.read")})
	if err != nil {
		return err
	}
	defer done()
	callerEnd, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	CopyBothWays(joint, callerEnd, botEnd)
	return nil
}

// Open asks a bot to open a stream for a service. ctx bounds only the wait. The bot sees the stream's end when done is called.
func (h *Hub) Open(ctx context.Context, bot *registry.Bot, ask wire.Pipe) (botEnd io.ReadWriteCloser, done func(), err error) {
	ask.ID = rand.Text()
	p := &pipe{bot: bot, opened: make(chan io.ReadWriteCloser), done: make(chan struct{})}
	h.mu.Lock()
	h.pipes[ask.ID] = p
	h.mu.Unlock()
	done = func() {
		h.mu.Lock()
		delete(h.pipes, ask.ID)
		h.mu.Unlock()
		close(p.done)
	}
	if botEnd, err = h.askToOpen(ctx, p, &ask); err != nil {
		done()
		return nil, nil, err
	}
	return botEnd, done, nil
}

// CopyBothWays returns when either direction has ended. Closing the two streams only stops the copying.
// What was written to each is delivered when its handler returns, and only then does its peer see the end.
func CopyBothWays(joint Joint, caller, bot io.ReadWriteCloser) {
	ended := make(chan error, 2) // the bot and the caller each notice a break for themselves
	go func() { ended <- joint.ToBot(bot, caller) }()
	go func() { ended <- joint.FromBot(caller, bot) }()
	<-ended
	_ = caller.Close()
	_ = bot.Close()
	<-ended
}

// Reach returns the bot's link, or the error that it is offline. It waits for a bot that is between two links.
func (h *Hub) Reach(ctx context.Context, bot *registry.Bot) (*Link, error) {
	for {
		made := h.linkMade.Next()
		state := bot.State()
		if l := h.Link(bot); l != nil {
			return l, nil
		}
		left := relinkTime
		if !state.Online { // it is online while its link is being admitted
			left -= time.Since(state.AwaySince)
		}
		if left <= 0 || state.Gone() {
			return nil, errOffline(bot)
		}
		select {
		case <-made:
		case <-time.After(left):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func errOffline(bot *registry.Bot) error {
	return fleet.Problemf(http.StatusServiceUnavailable, "%s is offline", bot.Name)
}

// askToOpen sends ask on the bot's link, and on the next if that ends, and waits for the bot's end of the pipe.
func (h *Hub) askToOpen(ctx context.Context, p *pipe, ask *wire.Pipe) (io.ReadWriteCloser, error) {
	tooLate := time.After(pipeTime)
	for {
		l, err := h.Reach(ctx, p.bot)
		if err != nil {
			return nil, err
		}
		l.Send(ask)
		select {
		case botEnd := <-p.opened:
			return botEnd, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-tooLate:
			return nil, errOffline(p.bot)
		case <-l.done:
		}
	}
}

// servePipe hands the bot's end of a pipe to Open, and keeps the request open until that has finished.
func (h *Hub) servePipe(w http.ResponseWriter, r *http.Request) error {
	bot, err := h.botOf(r)
	if err != nil {
		return err
	}
	h.mu.RLock()
	p := h.pipes[r.PathValue("id")]
	h.mu.RUnlock()
	if p == nil || p.bot != bot {
		return fleet.NotFound("nobody waits for that pipe")
	}
	stream, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	select {
	case p.opened <- stream:
		<-p.done
	case <-p.done:
	}
	return nil
}
