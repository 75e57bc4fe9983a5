package registry

import (
	"iter"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// UnknownLabels returns a problem that names the first label or fact in the target that no bot
// within the caller's grant has. A slip such as regoin!=eu would otherwise pick the whole fleet.
// A target that does not parse is left for Match to refuse, and a bot is told nothing of the fleet.
func (r *Registry) UnknownLabels(caller *gateway.Caller, target string) error {
	return r.unknownLabels(caller, target, nil)
}

// GrantInput is a request that gives a grant.
type GrantInput[T any] struct {
	AllowUnknownLabels bool `query:"allow_unknown_labels" doc:"Needed if the grant's target has != and tests a label that no bot has."`
	Body               T
}

// checkGrantLabels refuses a grant that a mistyped label may have made wider than it was meant.
// Only a target with != can be, and any other may be granted before its bots are labelled.
func (r *Registry) checkGrantLabels(caller *gateway.Caller, target string, allowUnknown bool) error {
	if allowUnknown || !strings.Contains(target, "!=") {
		return nil
	}
	if _, err := fleet.ParseGrant(target); err != nil {
		return err
	}
	return fleet.RefuseUnknownLabels(r.UnknownLabels(caller, target))
}

func (r *Registry) unknownLabels(caller *gateway.Caller, target string, planned fleet.Labels) error {
	parsed, _ := fleet.ParseTarget(target)
	if caller.Role == fleet.RoleBot {
		return nil
	}
	return parsed.CheckSpelling(r.views(SeenBy(caller)), planned)
}

// views returns the visible bots as a target sees them.
func (r *Registry) views(visible func(*Bot) bool) iter.Seq[*fleet.Bot] {
	return func(yield func(*fleet.Bot) bool) {
		for _, b := range r.All() {
			if visible(b) && !yield(&b.State().View) {
				return
			}
		}
	}
}
