package registry

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// concurrentWrites is how many rows one change has on their way, so that on a cluster they share round trips and syncs.
const concurrentWrites = 32

func describeAll(bots []*Bot) []fleet.Bot {
	list := make([]fleet.Bot, len(bots))
	for i, b := range bots {
		list[i] = b.Describe()
	}
	return list
}

// Listed is Match, except that an empty target is the caller's whole fleet, even if that has no bots.
func (r *Registry) Listed(caller *gateway.Caller, target string) ([]*Bot, error) {
	visible := SeenBy(caller)
	if target != "" {
		return r.Match(target, visible)
	}
	var bots []*Bot
	for _, b := range r.All() {
		if visible(b) {
			bots = append(bots, b)
		}
	}
	return bots, nil
}

// label checks every bot before it changes any.
func (r *Registry) label(caller *gateway.Caller, change fleet.LabelChange) ([]fleet.Bot, error) {
	if len(change.Set)+len(change.Remove) == 0 {
		return nil, fleet.Invalid("there is no label to set or remove").WithHint("k=v sets one, and k- removes one")
	}
	bots, err := r.Match(change.Target, SeenBy(caller))
	if err != nil {
		return nil, err
	}
	for _, b := range bots {
		labels := merged(b.State().Labels, change.Set, change.Remove)
		if err := labels.Check(); err != nil {
			return nil, err
		}
		if !caller.Sees(&fleet.Bot{Name: b.Name, Labels: labels}) {
			return nil, fleet.Denied("that would put %s outside %s, to which %s is narrowed", b.Name, caller.Bots, caller.By)
		}
	}
	changed, err := relabel(bots, change)
	if len(changed) > 0 {
		detail := change.Set.String()
		if len(change.Remove) > 0 {
			detail = strings.TrimSpace(detail + " " + fleet.Clip(strings.Join(change.Remove, "- "), 1<<10) + "-")
		}
		err = cmp.Or(err, r.Events.Record(fleet.Event{Type: fleet.EventBotLabelled, By: caller.By, Detail: detail}.About(changed...)))
	}
	return describeAll(bots), err
}

// relabel returns the names of the bots that it changed.
func relabel(bots []*Bot, change fleet.LabelChange) ([]string, error) {
	changed := make([]string, len(bots))
	var writing errgroup.Group
	writing.SetLimit(concurrentWrites)
	for i, b := range bots {
		writing.Go(func() error {
			err := b.Change(func(s *State) bool {
				labels := merged(s.Labels, change.Set, change.Remove)
				if maps.Equal(labels, s.Labels) {
					return false
				}
				s.Labels, changed[i] = labels, b.Name
				return true
			})
			if b.State().Removed {
				return nil
			}
			return err
		})
	}
	err := writing.Wait()
	return slices.DeleteFunc(changed, func(name string) bool { return name == "" }), err
}

// shutOut revokes or removes a bot, as eventType says.
func (r *Registry) shutOut(caller *gateway.Caller, name, eventType string) (*fleet.Bot, error) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	b, err := r.Named(caller, name)
	if err != nil {
		return nil, err
	}
	if err := r.dropClaims(b.State().Key); err != nil {
		return nil, err
	}
	if eventType == fleet.EventBotRemoved {
		err = r.remove(b)
	} else {
		err = b.Change(func(s *State) bool { s.Revoked = true; return true })
	}
	if err != nil {
		return nil, err
	}
	if err := r.Events.Record(fleet.Event{Type: eventType, By: caller.By, Bot: b.Name}); err != nil {
		return nil, err
	}
	described := b.Describe()
	return &described, nil
}
