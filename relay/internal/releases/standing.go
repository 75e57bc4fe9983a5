package releases

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// maxStanding is how many pushes may stand, and maxStandingBytes their manifests. With a bot's own plugins, all fit in its document.
const maxStanding, maxStandingBytes = 100, wire.MaxDocument / 4

// standing is a push that holds for whichever bots match its target. It lists no bots, so an enrolment writes nothing.
type standing struct {
	pushed
	Target string    `json:"target"`
	By     string    `json:"by"`
	Since  time.Time `json:"since"`
	// Except are the bots from which the plugin has since been removed, with the times of their enrolment.
	Except map[string]time.Time `json:"except,omitempty"`

	target fleet.Target
}

func (st *standing) covers(bot *registry.Bot) bool {
	view := &bot.State().View
	enrolled, isExcepted := st.Except[bot.Name]
	return st.target.Match(view) && (!isExcepted || !enrolled.Equal(view.Enrolled))
}

// of returns a bot's plugins. One that was pushed to the bot itself counts before one that stands, and of those the latest.
func (c *catalog) of(bot *registry.Bot) []*pushed {
	plugins := slices.Clip(c.listedFor(bot))
	for i := range slices.Backward(c.Standing) {
		st := &c.Standing[i]
		if st.covers(bot) && named(plugins, st.Name) == nil {
			plugins = append(plugins, &st.pushed)
		}
	}
	return plugins
}

func named(plugins []*pushed, name string) *pushed {
	if i := slices.IndexFunc(plugins, func(p *pushed) bool { return p.Name == name }); i >= 0 {
		return plugins[i]
	}
	return nil
}

// standsFor returns the target for which a plugin stands, or "" if it was pushed to its bots by name.
func (c *catalog) standsFor(p *pushed) string {
	for i := range c.Standing {
		if p == &c.Standing[i].pushed {
			return c.Standing[i].Target
		}
	}
	return ""
}

// spelling is the same for targets that differ only in spaces, or in the order of their terms.
func spelling(target string) string {
	terms := strings.Split(strings.Join(strings.Fields(target), ""), ",")
	slices.Sort(terms)
	return strings.Join(terms, ",")
}

// checkStanding returns why a caller may not have a push stand for a target.
func checkStanding(caller *gateway.Caller, target string) error {
	if !caller.Meets(gateway.Monitor) {
		return fleet.Denied("%s reaches only some bots, and a standing push could come to reach any", caller.By).WithHint("push without --standing, or ask an admin")
	}
	if _, err := fleet.ParseTarget(target); err != nil {
		return err
	}
	if _, err := fleet.ParseGrant(target); err != nil {
		return fleet.Invalid("the target of a standing push cannot test a fact, or anything else that a bot says of itself").WithHint("use names, globs and labels")
	}
	return nil
}

// endStanding ends the standing pushes of a plugin whose targets isEnded picks, and reports whether there were any.
func (c *catalog) endStanding(name string, isEnded func(target string) bool) bool {
	before := len(c.Standing)
	c.Standing = slices.DeleteFunc(c.Standing, func(st standing) bool { return st.Name == name && isEnded(st.Target) })
	return len(c.Standing) < before
}

// except keeps the standing pushes of a plugin from these bots.
func (c *catalog) except(name string, bots []*registry.Bot) {
	for i := range c.Standing {
		st := &c.Standing[i]
		if st.Name != name {
			continue
		}
		except := map[string]time.Time{}
		maps.Copy(except, st.Except)
		for _, bot := range bots {
			if st.covers(bot) {
				except[bot.Name] = bot.State().View.Enrolled
			}
		}
		st.Except = except
	}
}

func (c *catalog) checkStandingLimits() error {
	size := 0
	for _, st := range c.Standing {
		size += st.size()
	}
	if len(c.Standing) > maxStanding || size > maxStandingBytes {
		return fleet.Conflict("there would be more than the limit of %d standing pushes, or of %d bytes of their manifests", maxStanding, maxStandingBytes).
			WithHint("`edgectl plugins --standing` lists them")
	}
	return nil
}

func (s *Service) listStanding(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]fleet.StandingPlugin, error) {
	list := []fleet.StandingPlugin{}
	for _, st := range s.catalog.Load().Standing {
		if caller.MayUse(PluginsAction) || caller.MayUse(st.Name) {
			list = append(list, fleet.StandingPlugin{Name: st.Name, Revision: release.Revision(st.Manifest), Target: st.Target, By: st.By, Since: st.Since})
		}
	}
	return list, nil
}

// endOrphans ends the standing pushes of those who have been revoked. The bots that have such a plugin keep it, and no others get it.
func (s *Service) endOrphans(isRevoked func(*standing) bool) (ended []fleet.EndedWork, err error) {
	isOrphan := func(st standing) bool { return isRevoked(&st) }
	// The lock of a change is waited for even if there is none yet, since one may be on its way in.
	s.changing.Lock()
	hasOrphans := slices.ContainsFunc(s.catalog.Load().Standing, isOrphan)
	s.changing.Unlock()
	if !hasOrphans {
		return nil, nil
	}
	err = s.change(func(c *catalog) error {
		holders := map[*pushed][]string{}
		bots := s.Registry.All()
		for _, bot := range bots {
			for _, p := range c.of(bot) {
				holders[p] = append(holders[p], bot.Name)
			}
		}
		s.renew(c, bots)
		for i := range c.Standing {
			if st := &c.Standing[i]; isRevoked(st) {
				c.give(st.pushed, holders[&st.pushed])
				ended = append(ended, fleet.EndedWork{Kind: "standing plugin", ID: st.Name, Outcome: "ended"})
			}
		}
		c.Standing = slices.DeleteFunc(c.Standing, isOrphan)
		return nil
	})
	return ended, err
}

// followRevocations also does at a start what a crash kept a revocation from doing.
func (s *Service) followRevocations() error {
	s.Registry.OnRevoke(func(name, _ string) []fleet.EndedWork {
		ended, err := s.endOrphans(func(st *standing) bool { return st.By == name })
		if err != nil {
			s.Log.Error("the standing plugins of a revoked identity were not ended", "identity", name, "error", err)
			return nil
		}
		return ended
	})
	_, err := s.endOrphans(func(st *standing) bool { return !s.Registry.IsMember(st.By) })
	return err
}
