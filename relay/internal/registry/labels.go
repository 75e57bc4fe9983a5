package registry

import (
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// UnknownLabels returns a problem that names the first label or fact in the target that no bot
// within the caller's grant has. A slip such as regoin!=eu would otherwise pick the whole fleet.
// A target that does not parse is left for Match to refuse, and a bot is told nothing of the fleet.
func (r *Registry) UnknownLabels(caller *gateway.Caller, target string) error {
	parsed, _ := fleet.ParseTarget(target)
	if caller.Role == fleet.RoleBot {
		return nil
	}
	visible := SeenBy(caller)
	for _, key := range parsed.Keys() {
		hasKey := func(b *Bot) bool { return b.State().View.Has(key) && visible(b) }
		if !slices.ContainsFunc(r.All(), hasKey) {
			return fleet.Invalid("no bot has the label %q", key).WithHint("`edgectl bots` shows their labels").Suggest(key, r.selectorKeys(visible))
		}
	}
	return nil
}

// selectorKeys returns all that a target can test of the visible bots.
func (r *Registry) selectorKeys(visible func(*Bot) bool) []string {
	keys, facts := map[string]bool{"status": true, "version": true, "transport": true}, map[string]bool{}
	for _, b := range r.All() {
		if !visible(b) {
			continue
		}
		view := &b.State().View
		for key := range view.Labels {
			keys[key] = true
		}
		for fact := range view.Facts {
			facts[fact] = true
		}
	}
	for fact := range facts {
		keys["facts."+fact] = true
	}
	return slices.Collect(maps.Keys(keys))
}
