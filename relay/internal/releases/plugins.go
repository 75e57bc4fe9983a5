package releases

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// maxPlugins is how many may be pushed to one bot.
	maxPlugins = 100
	// PluginsAction is what a role that is narrowed by actions must list to push and remove plugins.
	PluginsAction = "plugins"
)

// pushed is one revision of a plugin, and the bots that should have it.
type pushed struct {
	Name     string              `json:"name"`
	Manifest fleet.Signed        `json:"manifest"`
	Files    []fleet.ReleaseFile `json:"files"`
	Bots     []string            `json:"bots"`
}

func (p *pushed) size() int { return len(p.Manifest.Text) + len(p.Manifest.Signature) }

func (c *catalog) index() {
	c.pluginsOf = map[string][]*pushed{}
	for i := range c.Plugins {
		for _, bot := range c.Plugins[i].Bots {
			c.pluginsOf[bot] = append(c.pluginsOf[bot], &c.Plugins[i])
		}
	}
	for i := range c.Standing {
		c.Standing[i].target, _ = fleet.ParseTarget(c.Standing[i].Target) // it was checked at the push
	}
}

// listedFor returns the plugins that were pushed to a bot itself. Those of a removed bot of the same name are not its own.
func (c *catalog) listedFor(bot *registry.Bot) []*pushed {
	if enrolled, known := c.Enrolled[bot.Name]; known && !enrolled.Equal(bot.State().View.Enrolled) {
		return nil
	}
	return c.pluginsOf[bot.Name]
}

func (c *catalog) document(bot *registry.Bot) []byte {
	document := release.Plugins{Rotations: c.Rotations}
	for _, p := range c.of(bot) {
		document.Plugins = append(document.Plugins, p.Manifest)
	}
	if len(document.Rotations)+len(document.Plugins) == 0 {
		return nil
	}
	data, _ := json.Marshal(document) // it is plain data
	return data
}

func (s *Service) pluginsDocument(bot *registry.Bot) []byte {
	return s.catalog.Load().document(bot)
}

// renew forgets the bots that are gone, and notes which bots now go by these names.
func (s *Service) renew(c *catalog, bots []*registry.Bot) {
	enrolled := map[string]time.Time{}
	for name := range c.pluginsOf {
		if bot := s.Registry.Bot(name); bot != nil && c.listedFor(bot) != nil {
			enrolled[name] = bot.State().View.Enrolled
		}
	}
	for i := range c.Plugins {
		c.Plugins[i].Bots = slices.DeleteFunc(slices.Clone(c.Plugins[i].Bots), func(name string) bool { return enrolled[name].IsZero() })
	}
	for _, bot := range bots {
		enrolled[bot.Name] = bot.State().View.Enrolled
	}
	c.Enrolled = enrolled
}

// Unconfirmed is the problem of a change to several bots that came without a yes.
func Unconfirmed(what string, bots []string) *fleet.Problem {
	problem := fleet.Problemf(http.StatusPreconditionRequired, "%s can change %d bots", what, len(bots)).
		WithHint(`confirm it with --yes, or in a request's body with "yes": true`)
	problem.Bots = bots
	return problem
}

func (s *Service) listPlugins(_ context.Context, caller *gateway.Caller, in *registry.TargetParam) ([]fleet.Plugin, error) {
	bots, err := s.Registry.Listed(caller, in.Target)
	list := s.describePlugins(bots)
	if !caller.MayUse(PluginsAction) {
		list = slices.DeleteFunc(list, func(p fleet.Plugin) bool { return !caller.MayUse(p.Name) })
	}
	return list, err
}

func (s *Service) describePlugins(bots []*registry.Bot) []fleet.Plugin {
	c, list := s.catalog.Load(), []fleet.Plugin{}
	for _, bot := range bots {
		var statuses []release.PluginStatus
		held, _ := s.Documents.Held(bot, release.PluginsDocument)
		_ = json.Unmarshal(held.Status, &statuses) // a bot that talks nonsense has said nothing
		said := map[string]release.PluginStatus{}
		for _, status := range statuses[:min(len(statuses), 2*maxPlugins)] {
			said[fleet.Clip(status.Name, 80)] = status
		}
		from := len(list)
		for _, p := range c.of(bot) {
			entry := fleet.Plugin{Bot: bot.Name, Name: p.Name, Revision: release.Revision(p.Manifest), State: fleet.PluginPending, Standing: c.standsFor(p)}
			known := []fleet.PluginState{fleet.PluginInstalled, fleet.PluginWaiting, fleet.PluginRefused}
			if status := said[p.Name]; status.Revision == entry.Revision && slices.Contains(known, status.State) {
				entry.State, entry.Detail = status.State, fleet.Clip(status.Detail, 500)
				if status.State == fleet.PluginInstalled {
					entry.State, entry.Detail = s.usability(bot, p.Name)
				}
			} else if !bot.State().Online {
				entry.State = fleet.PluginOffline
			}
			delete(said, p.Name)
			list = append(list, entry)
		}
		for name, status := range said {
			entry := fleet.Plugin{Bot: bot.Name, Name: name, Revision: fleet.Clip(status.Revision, 12), State: fleet.PluginRemoving}
			if !bot.State().Online {
				entry.State, entry.Detail = fleet.PluginOffline, "it is removed when the bot returns"
			} else if status.Revision == "" {
				entry.State, entry.Detail = fleet.PluginWaiting, "it is not removed yet: "+fleet.Clip(status.Detail, 500)
			}
			list = append(list, entry)
		}
		slices.SortFunc(list[from:], func(a, b fleet.Plugin) int { return cmp.Compare(a.Name, b.Name) })
	}
	return list
}
