package registry

import (
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// UnknownLabels returns a problem that names the first label or fact in the target that no bot
// within the caller's grant has. A slip such as regoin!=eu would otherwise pick the whole fleet.
// A target that does not parse is left for Match to refuse, and a bot is told nothing of the fleet.
func (r *Registry) UnknownLabels(caller *gateway.Caller, target string) error {
	return r.unknownLabels(caller, target, nil)
}

func (r *Registry) unknownLabels(caller *gateway.Caller, target string, planned fleet.Labels) error {
	parsed, _ := fleet.ParseTarget(target)
	if caller.Role == fleet.RoleBot {
		return nil
	}
	return parsed.CheckSpelling(func(yield func(*fleet.Bot) bool) {
		for _, b := range r.All() {
			if view := &b.State().View; caller.Sees(view) && !yield(view) {
				return
			}
		}
	}, planned)
}
