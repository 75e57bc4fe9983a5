package releases

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/wire"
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

func (c *catalog) index() {
	c.pluginsOf = map[string][]*pushed{}
	for i := range c.Plugins {
		for _, bot := range c.Plugins[i].Bots {
			c.pluginsOf[bot] = append(c.pluginsOf[bot], &c.Plugins[i])
		}
	}
}

// of returns a bot's plugins. Those of a removed bot of the same name are not its own.
func (c *catalog) of(bot *registry.Bot) []*pushed {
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
		if bot := s.Registry.Bot(name); bot != nil && c.of(bot) != nil {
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

// take takes the named plugin from these bots, and returns the revision that each had.
func (c *catalog) take(name string, bots map[string]bool) (had map[string]string) {
	had = map[string]string{}
	for i := range c.Plugins {
		p := &c.Plugins[i]
		if p.Name != name {
			continue
		}
		revision := release.Revision(p.Manifest)
		p.Bots = slices.DeleteFunc(slices.Clone(p.Bots), func(bot string) bool {
			if bots[bot] {
				had[bot] = revision
			}
			return bots[bot]
		})
	}
	c.Plugins = slices.DeleteFunc(c.Plugins, func(p pushed) bool { return len(p.Bots) == 0 })
	return had
}

func (s *Service) changePlugins(_ context.Context, caller *gateway.Caller, in *struct{ Body fleet.PluginChange }) ([]fleet.Plugin, error) {
	change := &in.Body
	if (len(change.Push) == 0) == (change.Remove == "") {
		return nil, fleet.Invalid("give either plugins to push or one to remove")
	} else if !caller.MayUse(PluginsAction) {
		return nil, fleet.Denied("%s may not change plugins", caller.By).WithHint("ask an admin to add %s to its actions", PluginsAction)
	}
	bots, err := s.Registry.Match(change.Target, registry.SeenBy(caller))
	if err != nil {
		return nil, err
	}
	if err := s.Registry.UnknownLabels(caller, change.Target); err != nil && !change.AllowUnknownLabels {
		return nil, fleet.RefuseUnknownLabels(err)
	}
	bots = slices.DeleteFunc(bots, func(bot *registry.Bot) bool { return change.Remove == "" && bot.State().Gone() })
	if len(bots) == 0 {
		return nil, fleet.Conflict("every bot of the target has been revoked")
	}
	var happened []fleet.Event
	err = s.change(func(c *catalog) (err error) {
		s.renew(c, bots)
		happened, err = s.editPlugins(c, change, bots)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, e := range happened {
		e.By = caller.By
		if err := s.Events.RecordChange(e); err != nil {
			return nil, err
		}
	}
	s.Documents.Sync(bots...)
	return s.describePlugins(bots), nil
}

// editPlugins makes a change in the catalog, and returns an event for each plugin that it changes on some bot.
func (s *Service) editPlugins(c *catalog, change *fleet.PluginChange, bots []*registry.Bot) (happened []fleet.Event, err error) {
	names, picked, changed := make([]string, len(bots)), map[string]bool{}, map[string]bool{}
	for i, bot := range bots {
		names[i], picked[bot.Name] = bot.Name, true
	}
	// replace takes a plugin from the bots, and notes those whose revision will be another.
	replace := func(e fleet.Event, plugin, revision string) {
		had := c.take(plugin, picked)
		var affected []string
		for _, name := range names {
			if had[name] == revision {
				continue
			}
			before := map[string]string{}
			if had[name] != "" {
				before["revision"] = had[name]
			}
			affected, e.Before, changed[name] = append(affected, name), append(e.Before, before), true
		}
		if len(affected) > 0 {
			happened = append(happened, e.About(affected...))
		}
	}
	if change.Remove != "" {
		replace(fleet.Event{Type: fleet.EventPluginRemoved, Detail: change.Remove}, change.Remove, "")
		if len(changed) == 0 {
			return nil, fleet.NotFound("no plugin %q was pushed to these bots", fleet.Clip(change.Remove, 80)).WithHint("`edgectl plugins TARGET` lists them")
		}
	}
	for _, signed := range change.Push {
		m, err := s.verify(c, signed, release.KindPlugin)
		if err != nil {
			return nil, err
		}
		revision := release.Revision(signed)
		replace(fleet.Event{Type: fleet.EventPluginPushed, Detail: m.Plugin + " " + revision}, m.Plugin, revision)
		if i := slices.IndexFunc(c.Plugins, func(p pushed) bool { return p.Manifest == signed }); i >= 0 {
			c.Plugins[i].Bots = append(c.Plugins[i].Bots, names...)
		} else {
			c.Plugins = append(c.Plugins, pushed{m.Plugin, signed, m.Files, slices.Clone(names)})
		}
	}
	if len(changed) > 1 && !change.Yes {
		return nil, Unconfirmed("that", slices.Sorted(maps.Keys(changed)))
	}
	return happened, c.checkPlugins(names)
}

// Unconfirmed is the problem of a change to several bots that came without a yes.
func Unconfirmed(what string, bots []string) *fleet.Problem {
	problem := fleet.Problemf(http.StatusPreconditionRequired, "%s can change %d bots", what, len(bots)).
		WithHint(`confirm it with --yes, or in a request's body with "yes": true`)
	problem.Bots = bots
	return problem
}

func (c *catalog) checkPlugins(bots []string) error {
	c.index()
	for _, bot := range bots {
		size := 0
		for _, p := range c.pluginsOf[bot] {
			size += len(p.Manifest.Text) + len(p.Manifest.Signature)
		}
		if len(c.pluginsOf[bot]) > maxPlugins || size > wire.MaxDocument/2 {
			return fleet.Conflict("%s would have more than the limit of %d pushed plugins, or of %d bytes of their manifests", bot, maxPlugins, wire.MaxDocument/2)
		}
	}
	return nil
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
			entry := fleet.Plugin{Bot: bot.Name, Name: p.Name, Revision: release.Revision(p.Manifest), State: fleet.PluginPending}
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
