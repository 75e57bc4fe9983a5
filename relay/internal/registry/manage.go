package registry

import (
	"maps"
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

// label checks every bot, and audits the old values, before it changes any.
func (r *Registry) label(caller *gateway.Caller, change fleet.LabelChange, consent gateway.Consent) ([]fleet.Bot, error) {
	if len(change.Set)+len(change.Remove) == 0 {
		return nil, fleet.Invalid("there is no label to set or remove").WithHint("k=v sets one, and k- removes one")
	}
	r.labelling.Lock()
	defer r.labelling.Unlock()
	bots, err := r.Match(change.Target, SeenBy(caller))
	if err != nil {
		return nil, err
	}
	// A label that is being set may be new, as in `bots label 'region!=*' region=eu`.
	if err := r.unknownLabels(caller, change.Target, change.Set); err != nil && !consent.AllowUnknownLabels {
		return nil, fleet.RefuseUnknownLabels(err)
	}
	changed, event, err := planLabels(caller, bots, change)
	if err != nil || len(changed) == 0 {
		return describeAll(bots), err
	}
	if err := consent.Check(event.Subjects()); err != nil {
		return nil, err
	}
	if err := r.Events.AuditChange(event); err != nil {
		return nil, err
	}
	if err := relabel(changed, change); err != nil {
		return nil, err
	}
	return describeAll(bots), r.Events.Announce(event)
}

// planLabels returns the bots whose labels would change, and the event that says so.
func planLabels(caller *gateway.Caller, bots []*Bot, change fleet.LabelChange) (changed []*Bot, event fleet.Event, err error) {
	event = fleet.Event{Type: fleet.EventBotLabelled, By: caller.By, Detail: change.Set.String()}
	if len(change.Remove) > 0 {
		event.Detail = strings.TrimSpace(event.Detail + " " + fleet.Clip(strings.Join(change.Remove, "- "), 4<<10) + "-")
	}
	var names []string
	for _, b := range bots {
		old := b.State().Labels
		labels := merged(old, change.Set, change.Remove)
		if err := labels.Check(); err != nil {
			return nil, event, err
		}
		if !caller.Sees(&fleet.Bot{Name: b.Name, Labels: labels}) {
			return nil, event, fleet.Denied("that would put %s outside %s, to which %s is narrowed", b.Name, caller.Bots, caller.By)
		}
		if maps.Equal(labels, old) {
			continue
		}
		replaced := map[string]string{}
		for key, value := range old {
			if _, set := change.Set[key]; set || labels[key] != value {
				replaced[key] = value
			}
		}
		changed, names, event.Before = append(changed, b), append(names, b.Name), append(event.Before, replaced)
	}
	return changed, event.About(names...), nil
}

func relabel(bots []*Bot, change fleet.LabelChange) error {
	var writing errgroup.Group
	writing.SetLimit(concurrentWrites)
	for _, b := range bots {
		writing.Go(func() error {
			err := b.Change(func(s *State) bool {
				s.Labels = merged(s.Labels, change.Set, change.Remove)
				return true
			})
			if b.State().Removed {
				return nil
			}
			return err
		})
	}
	return writing.Wait()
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
