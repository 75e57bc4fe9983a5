// Package hub owns the links: which bots are online, whether each still has the store that
// it had, and the routing of frames and pipes to them. It knows nothing of runs.
package hub

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// sweepInterval is how often the links are checked for silence.
	sweepInterval = 2 * time.Second
	// refreshTime is how long Refresh waits for the bots.
	refreshTime = 2 * time.Second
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
	// Cork is shared by links and sessions, since a frame that is read on one causes writes on the other.
	Cork wire.Cork

	registry  *registry.Registry
	records   Records
	events    Events
	log       *slog.Logger
	listeners []Listener
	stopping  context.Context
	stop      context.CancelFunc
	sweeper   sync.WaitGroup
	linkMade  await.Signal

	mu    sync.RWMutex
	links map[*registry.Bot]*Link
	// admitting holds the bots for which a new link is being admitted.
	admitting map[*registry.Bot]bool
	pipes     map[string]*pipe
}

// New starts a hub.
func New(r *registry.Registry, records Records, e Events, log *slog.Logger) *Hub {
	h := &Hub{
		registry: r, records: records, events: e, log: log,
		links: map[*registry.Bot]*Link{}, admitting: map[*registry.Bot]bool{}, pipes: map[string]*pipe{},
	}
	h.stopping, h.stop = context.WithCancel(context.Background())
	r.OnChange(h.tellLabels)
	h.sweeper.Go(h.hangUpSilentLinks)
	awaited := h.awaitedBots()
	h.sweeper.Go(func() {
		for wait := grace; len(awaited) > 0 && await.Sleep(h.stopping, wait) == nil; wait = sweepInterval {
			awaited = h.declareOffline(awaited)
		}
	})
	return h
}

// Listen adds a listener. It must be called before the relay serves.
func (h *Hub) Listen(l Listener) { h.listeners = append(h.listeners, l) }

// Stop is called before the relay ends its requests. A link that ends after it is not taken for a bot going away.
func (h *Hub) Stop() {
	h.stop()
	h.sweeper.Wait()
}

// Mount adds the routes that bots call.
func (h *Hub) Mount(g *gateway.Gateway) {
	g.Raw(gateway.Route{Pattern: "POST " + wire.LinkPath, Need: gateway.Bot}, h.serveLink)
	g.Raw(gateway.Route{Pattern: "POST " + wire.ResultsPath, Need: gateway.Bot}, h.serveLargeResults)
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

// hangUpSilentLinks runs until the hub stops. One pass over all links costs less than a timer for each.
// Silence is counted in passes, so that a relay which was suspended or starved does not blame its bots.
func (h *Hub) hangUpSilentLinks() {
	for await.Sleep(h.stopping, sweepInterval) == nil {
		for _, l := range h.Links() {
			if limit := l.pass(sweepInterval); limit != 0 {
				l.hangUp("it was silent for " + fleet.FormatDuration(limit))
			}
		}
	}
}

// Refresh has those of the bots that are linked report what they now offer, and waits a little for that.
func (h *Hub) Refresh(ctx context.Context, bots []*registry.Bot) {
	ctx, cancel := context.WithTimeout(ctx, refreshTime)
	defer cancel()
	answers := make(chan struct{}, len(bots))
	asked := 0
	for _, b := range bots {
		if l := h.Link(b); l != nil {
			asked++
			// A bot sends any change to its report before it answers a ping.
			l.Confirm(func(bool) { answers <- struct{}{} })
		}
	}
	for range asked {
		select {
		case <-answers:
		case <-ctx.Done():
			return
		}
	}
}

// Readdress tells every linked bot where the relays now are.
func (h *Hub) Readdress() {
	for _, l := range h.Links() {
		h.welcome(l)
	}
}
