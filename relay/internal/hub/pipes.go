package hub

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"sync"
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
	id, p := rand.Text(), &pipe{bot, make(chan io.ReadWriteCloser), make(chan struct{})}
	h.mu.Lock()
	h.pipes[id] = p
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		delete(h.pipes, id)
		h.mu.Unlock()
		close(p.done)
	}()
	far, err := h.await(r.Context(), p, &wire.Pipe{ID: id, Service: service, Params: params, By: gateway.CallerOf(r.Context()).By})
	if err != nil {
		return err
	}
	near, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()

	// A handler that returns delivers what it wrote, and Close may not. So the end
	// of one direction only makes its handler return, which ends the other's read.
	ended := make(chan struct{}, 2)
	var copying sync.WaitGroup
	for _, pair := range [][2]io.ReadWriteCloser{{near, far}, {far, near}} {
		copying.Go(func() {
			_ = transport.Pass(pair[0], pair[1]) // each end tells its own caller
			ended <- struct{}{}
		})
	}
	<-ended
	_, _ = near.Close(), far.Close()
	copying.Wait()
	return nil
}

func (h *Hub) await(ctx context.Context, p *pipe, ask *wire.Pipe) (io.ReadWriteCloser, error) {
	if l := h.Link(p.bot); l != nil {
		l.Send(ask)
		select {
		case far := <-p.opened:
			return far, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-l.done:
		case <-time.After(pipeTime):
		}
	}
	return nil, fleet.Problemf(http.StatusServiceUnavailable, "%s is offline", p.bot.Name)
}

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
