package releases

import (
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// refreshes are the bots that have said something of their plugins, and have yet to say what they now offer.
// A bot lists its actions only at a heartbeat or when asked, and `send` and `apply` go by that list.
type refreshes struct {
	mu sync.Mutex
	// again has each such bot, and is true if it has spoken once more since it was asked.
	again map[*registry.Bot]bool
}

func (r *refreshes) underWay(bot *registry.Bot) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, asked := r.again[bot]
	return asked
}

// begin reports whether the bot must be asked, which it need not be twice at once.
func (r *refreshes) begin(bot *registry.Bot) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, asked := r.again[bot]
	r.again[bot] = asked
	return !asked
}

// end reports whether the answer is the latest. If not, the bot must be asked again.
func (r *refreshes) end(bot *registry.Bot) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.again[bot] {
		r.again[bot] = false
		return false
	}
	delete(r.again, bot)
	return true
}

func (s *Service) heardOfPlugins(bot *registry.Bot, held documents.Held) {
	// Most bots have no plugins, and say so on each link. The next heartbeat tells of one that has gone.
	if held.Revision == "" || !s.refreshes.begin(bot) {
		return
	}
	go func() {
		for done := false; !done; done = s.refreshes.end(bot) {
			s.Hub.Refresh(s.ctx, []*registry.Bot{bot})
		}
	}()
}

// usability returns the state of a plugin whose files are in place on a bot.
func (s *Service) usability(bot *registry.Bot, name string) (state fleet.PluginState, detail string) {
	if s.refreshes.underWay(bot) {
		return fleet.PluginPending, ""
	}
	switch action := bot.State().Catalog.Action(name); {
	case action == nil && bot.State().Online:
		return fleet.PluginPending, "its files are in place, and the bot does not offer it yet"
	case action == nil:
		return fleet.PluginOffline, ""
	case action.Refusal != "":
		return fleet.PluginRefused, fleet.Clip(action.Refusal, 500)
	}
	return fleet.PluginInstalled, ""
}
