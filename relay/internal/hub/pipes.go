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

// pipeTime is how long a bot has to open a pipe that it was asked for.
const pipeTime = 20 * time.Second

// pipe is a stream that a bot has been asked to open.
type pipe struct {
	bot    *registry.Bot
	opened chan io.ReadWriteCloser
	done   chan struct{}
}

// Splice asks a bot to open a stream for a service, and joins it to the caller's
// full-duplex request until either ends. The bytes never touch the link, and each
// side's flow control holds the other back.
func (h *Hub) Splice(w http.ResponseWriter, r *http.Request, bot *registry.Bot, service string, params []byte) error {
	id := rand.Text()
	p := &pipe{bot: bot, opened: make(chan io.ReadWriteCloser), done: make(chan struct{})}
	h.mu.Lock()
	h.pipes[id] = p
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		delete(h.pipes, id)
		h.mu.Unlock()
		close(p.done)
	}()

	ask := &wire.Pipe{ID: id, Service: service, Params: params, By: gateway.CallerOf(r.Context()).By}
	botEnd, err := h.askToOpen(r.Context(), p, ask)
	if err != nil {
		return err
	}
	callerEnd, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	copyBothWays(callerEnd, botEnd)
	return nil
}

// copyBothWays returns when either direction has ended. Closing the two streams only stops the copying.
// What was written to each is delivered when its handler returns, and only then does its peer see the end.
func copyBothWays(a, b io.ReadWriteCloser) {
	ended := make(chan struct{}, 2)
	pass := func(to, from io.ReadWriteCloser) {
		_ = transport.Pass(to, from) // the bot and the caller each notice a break for themselves
		ended <- struct{}{}
	}
	go pass(a, b)
	go pass(b, a)
	<-ended
	_ = a.Close()
	_ = b.Close()
	<-ended
}

// askToOpen sends ask on the bot's link, and waits for the bot's end of the pipe.
func (h *Hub) askToOpen(ctx context.Context, p *pipe, ask *wire.Pipe) (io.ReadWriteCloser, error) {
	if l := h.Link(p.bot); l != nil {
		l.Send(ask)
		select {
		case botEnd := <-p.opened:
			return botEnd, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-l.done:
		case <-time.After(pipeTime):
		}
	}
	return nil, fleet.Problemf(http.StatusServiceUnavailable, "%s is offline", p.bot.Name)
}

// servePipe hands the bot's end of a pipe to Splice, and keeps the request open until that has finished.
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
