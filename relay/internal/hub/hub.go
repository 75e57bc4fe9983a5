// Package hub owns the links: which bots are here, whether each is who it was,
// and the routing of frames and pipes to them. It knows nothing of runs.
package hub

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Listener is a service that talks to bots. Calls about one bot's links come in order.
type Listener interface {
	LinkUp(*Link)
	LinkDown(*Link)
	// Frame is given every frame that is not the hub's own. While it runs, only that link waits.
	Frame(*Link, wire.Frame)
}

// Events takes note of bots coming and going. It is *events.Logs outside tests.
type Events interface{ Note(fleet.Event) }

// Records stores what the hub learns of bots. It is StoredRecords outside tests.
type Records interface {
	// Change edits a copy of the bot's state, and stores the record if edit returns true.
	Change(bot *registry.Bot, edit func(*registry.State) (write bool)) error
	// SavePresence returns once the store knows whether the bot is linked.
	SavePresence(bot *registry.Bot)
}

// StoredRecords writes to the registry's store.
type StoredRecords struct{}

// Change implements Records.
func (StoredRecords) Change(bot *registry.Bot, edit func(*registry.State) bool) error {
	return bot.Change(edit)
}

// SavePresence implements Records.
func (StoredRecords) SavePresence(bot *registry.Bot) { bot.SavePresence() }

// Hub holds the links.
type Hub struct {
	// Cork is for links and sessions alike, since the frames of each cause those of the other.
	Cork wire.Cork

	registry  *registry.Registry
	records   Records
	events    Events
	log       *slog.Logger
	listeners []Listener
	stopping  context.Context
	stop      context.CancelFunc
	sweeper   sync.WaitGroup

	mu       sync.RWMutex
	links    map[*registry.Bot]*Link
	arriving map[*registry.Bot]bool
	pipes    map[string]*pipe
}

// New starts a hub.
func New(r *registry.Registry, records Records, e Events, log *slog.Logger) *Hub {
	h := &Hub{
		registry: r, records: records, events: e, log: log,
		links: map[*registry.Bot]*Link{}, arriving: map[*registry.Bot]bool{}, pipes: map[string]*pipe{},
	}
	h.stopping, h.stop = context.WithCancel(context.Background())
	h.sweeper.Go(h.sweep)
	return h
}

// Listen adds a listener. It must be called before the relay serves.
func (h *Hub) Listen(l Listener) { h.listeners = append(h.listeners, l) }

// Stop says that the links which end from now on do so because the relay is stopping.
func (h *Hub) Stop() {
	h.stop()
	h.sweeper.Wait()
}

// Mount adds the routes that bots call.
func (h *Hub) Mount(g *gateway.Gateway) {
	g.Raw(gateway.Route{Pattern: "POST " + wire.LinkPath, Need: gateway.Bot}, h.serveLink)
	g.Raw(gateway.Route{Pattern: "POST " + wire.ResultsPath, Need: gateway.Bot}, h.serveBulk)
	g.Raw(gateway.Route{Pattern: "POST " + wire.PipesPath + "{id}", Need: gateway.Bot}, h.servePipe)
}

// Link returns the bot's link, or nil.
func (h *Hub) Link(b *registry.Bot) *Link {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.links[b]
}

// Links returns every link.
func (h *Hub) Links() []*Link {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Values(h.links))
}

// Count returns how many links there are.
func (h *Hub) Count() int {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return len(h.links)
}

// sweep ends silent links. One pass over all of them costs less than a timer for each.
func (h *Hub) sweep() {
	const every = 2 * time.Second
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-h.stopping.Done():
			return
		case <-ticker.C:
		}
		for _, l := range h.Links() {
			if time.Duration(l.silent.Add(int64(every))) > wire.Silence {
				l.hangUp("it was silent for " + fleet.FormatDuration(wire.Silence))
			}
		}
	}
}

// Refresh has the linked ones among bots report what they now offer, and waits a little for that.
func (h *Hub) Refresh(ctx context.Context, bots []*registry.Bot) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	answers, asked := make(chan struct{}, len(bots)), 0
	for _, b := range bots {
		if l := h.Link(b); l != nil {
			asked++
			l.Confirm(func(bool) { answers <- struct{}{} })
		}
	}
	for ; asked > 0; asked-- {
		select {
		case <-answers:
		case <-ctx.Done():
			return
		}
	}
}

func (h *Hub) botOf(r *http.Request) (*registry.Bot, error) {
	if b := h.registry.BotOf(gateway.CallerOf(r.Context())); b != nil {
		return b, nil
	}
	return nil, fleet.Problemf(http.StatusUnauthorized, "this key is no longer a bot's")
}

func (h *Hub) serveLink(w http.ResponseWriter, r *http.Request) error {
	bot, err := h.botOf(r)
	if err != nil {
		return err
	}
	stream, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	l := &Link{Bot: bot, Transport: transport.KindOf(r), stream: stream, writer: wire.NewWriter(stream), done: make(chan struct{})}
	reader := wire.NewReader(heardReader{stream, l}, wire.FromBot, wire.MaxFrame)
	l.writer.Cork, reader.Cork = &h.Cork, &h.Cork
	// Admission needs a deep stack, which this goroutine would keep for as long as the link lasts.
	admitted := make(chan error, 1)
	go func() { admitted <- h.admit(l, reader) }()
	if err := <-admitted; err != nil {
		_ = wire.Write(stream, &wire.Problem{Problem: *fleet.AsProblem(err)})
		return nil
	}
	h.leave(l, h.read(l, reader))
	return nil
}

func (h *Hub) read(l *Link, reader *wire.Reader) error {
	for {
		frame, err := reader.Next()
		if err != nil {
			return err
		}
		switch f := frame.(type) {
		case *wire.Ping:
			l.Bot.Heard(f.Clock, f.Latency)
			l.Bot.Measured(f.Load)
			l.Send(&wire.Pong{Nonce: f.Nonce})
			if l.unsaved {
				err = l.report(h.records, nil)
			}
		case *wire.Pong:
			l.confirmed(f.Nonce)
		case *wire.Report:
			err = l.report(h.records, f)
		default:
			h.deliver(l, frame)
		}
		if err != nil {
			return err
		}
	}
}

func (h *Hub) deliver(l *Link, frame wire.Frame) {
	for _, listener := range h.listeners {
		listener.Frame(l, frame)
	}
}

// serveBulk reads frames that are too large to share the link.
func (h *Hub) serveBulk(w http.ResponseWriter, r *http.Request) error {
	bot, err := h.botOf(r)
	if err != nil {
		return err
	}
	l := h.Link(bot)
	if l == nil {
		return fleet.Conflict("%s has no link", bot.Name)
	}
	stream, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	reader := wire.NewReader(heardReader{stream, l}, wire.FromBot, wire.MaxFrame)
	for {
		frame, err := reader.Next()
		if err != nil || h.Link(bot) != l {
			return nil // the bot then makes a new link, on which it sends again what it holds
		}
		h.deliver(l, frame)
	}
}

func (h *Hub) leave(l *Link, cause error) {
	l.writer.Close()
	stopping := h.stopping.Err() != nil
	l.Bot.Unlinked(stopping)
	if !stopping {
		for _, listener := range h.listeners {
			listener.LinkDown(l)
		}
	}
	reason := l.end()
	if reason == "" && errors.Is(cause, wire.ErrMalformed) {
		reason = cause.Error()
	} else if reason == "" && errors.Is(l.writer.Err(), wire.ErrSlow) {
		reason = "it read too slowly"
	} else if reason == "" && errors.Is(cause, io.EOF) {
		reason = "it closed its link"
	}
	if !stopping && reason != superseded && !l.Bot.State().Gone() {
		h.log.Debug("bot offline", "bot", l.Bot.Name, "reason", reason, "error", cause)
		h.events.Note(fleet.Event{Type: fleet.EventBotOffline, Bot: l.Bot.Name, Detail: reason})
	}
	// Only now may a new link be admitted, so that its news follows this one's.
	h.mu.Lock()
	delete(h.links, l.Bot)
	h.mu.Unlock()
	close(l.done)
}
