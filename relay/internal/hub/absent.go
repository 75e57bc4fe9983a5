package hub

import (
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// grace is how long the bots that were linked when the relay stopped have to come back.
const grace = time.Minute

// awaitedBots returns those that the store says are linked. It is called before any link is made.
func (h *Hub) awaitedBots() []*registry.Bot {
	return slices.DeleteFunc(slices.Clone(h.registry.All()), func(b *registry.Bot) bool { return !b.State().Linked })
}

// declareOffline tells of the awaited bots that have not come back, since no link of theirs will end to say so.
// It returns those that are just making a link, which may yet fail.
func (h *Hub) declareOffline(awaited []*registry.Bot) (undecided []*registry.Bot) {
	for _, bot := range awaited {
		if h.Link(bot) != nil {
			continue
		}
		link, ok := h.beginAdmission(bot)
		if !ok {
			undecided = append(undecided, bot)
			continue
		}
		if state := bot.State(); link == nil && state.Linked && !state.Gone() {
			h.events.Note(fleet.Event{Type: fleet.EventBotOffline, Bot: bot.Name, Detail: "it has not linked since the relay started"})
			bot.StayedAway()
		}
		h.endAdmission(bot)
	}
	return undecided
}
