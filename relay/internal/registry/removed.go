package registry

import (
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// removedBot is what is kept of a bot that was removed, since its runs and records outlive it under its name.
type removedBot struct {
	Name   string       `json:"name"`
	Labels fleet.Labels `json:"labels,omitempty"`
}

// remove is called with admitting held.
func (r *Registry) remove(b *Bot) error {
	r.mu.RLock()
	row := store.Row[removedBot]{Value: &removedBot{b.Name, b.State().Labels}, Revision: r.removed[b.Name].Revision}
	r.mu.RUnlock()
	var err error
	if row.Revision, err = r.removedTable.Put(b.Name, row.Value, row.Revision); err != nil {
		return err
	}
	r.mu.Lock()
	r.removed[b.Name] = row
	r.mu.Unlock()
	return b.retire(r.botTable.Delete)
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
