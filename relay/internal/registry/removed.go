package registry

import (
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// removedBot is what is kept of a bot that was removed, since its runs and records outlive it under its name.
type removedBot struct {
	Name   string       `json:"name"`
	Labels fleet.Labels `json:"labels,omitempty"`
}

// maxRemoved is how many removed bots are remembered. The oldest are forgotten first.
const maxRemoved = fleet.MaxBots

// remove is called with admitting held.
func (r *Registry) remove(b *Bot) error {
	if err := r.rememberRemoved(&removedBot{b.Name, b.State().Labels}, maxRemoved); err != nil {
		return err
	}
	return b.retire(r.botTable.Delete)
}

// rememberRemoved keeps the newest limit of them. It is called with admitting held, whose holders alone write to removed.
func (r *Registry) rememberRemoved(bot *removedBot, limit int) error {
	earlier, known := r.removed[bot.Name]
	revision, err := r.removedTable.Put(bot.Name, bot, earlier.Revision)
	if err != nil {
		return err
	}
	if known {
		r.removals = slices.DeleteFunc(r.removals, func(row store.Row[removedBot]) bool { return row.Revision == earlier.Revision })
	}
	row := store.Row[removedBot]{Value: bot, Revision: revision}
	r.removals = append(r.removals, row)
	r.mu.Lock()
	r.removed[bot.Name] = row
	r.mu.Unlock()
	for len(r.removals) > limit && !r.Store.OnHold() {
		oldest := r.removals[0]
		if err := r.removedTable.Delete(oldest.Revision); err != nil {
			return err
		}
		r.removals = r.removals[1:]
		r.mu.Lock()
		delete(r.removed, oldest.Value.Name)
		r.mu.Unlock()
	}
	return nil
}

func (r *Registry) nameReused(name string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.removed[name].Value != nil
}

// CheckFilter refuses a target for a list of what has happened if it picks no bot that the caller
// sees, present or removed. An empty list would hide the slip. No target is no filter.
func (r *Registry) CheckFilter(caller *gateway.Caller, text string) error {
	if text == "" {
		return nil
	}
	target, err := fleet.ParseTarget(text)
	if err != nil {
		return err
	}
	_, err = r.Match(text, SeenBy(caller))
	if err == nil || caller.Bots != "" {
		return err
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	for name := range r.removed {
		if target.Match(&fleet.Bot{Name: name}) {
			return nil
		}
	}
	return err
}
