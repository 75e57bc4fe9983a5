package releases

import (
	"context"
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

// pluginEdit is one push or removal, as it is made in a copy of the catalog.
type pluginEdit struct {
	*fleet.PluginChange
	caller  *gateway.Caller
	catalog *catalog
	bots    []*registry.Bot

	// changed are the bots that will have something else, and happened an event for each plugin that changes.
	changed  map[string]bool
	happened []fleet.Event
}

func (s *Service) changePlugins(ctx context.Context, caller *gateway.Caller, in *struct{ Body fleet.PluginChange }) ([]fleet.Plugin, error) {
	edit := &pluginEdit{PluginChange: &in.Body, caller: caller, changed: map[string]bool{}}
	if err := edit.check(); err != nil {
		return nil, err
	}
	var err error
	if edit.bots, err = s.botsOf(edit); err != nil {
		return nil, err
	}
	err = s.change(func(c *catalog) error {
		edit.catalog = c
		s.renew(c, edit.bots)
		c.index()
		return s.editPlugins(ctx, edit)
	})
	if err != nil {
		return nil, err
	}
	for _, e := range edit.happened {
		if err := s.Events.RecordChange(e); err != nil {
			return nil, err
		}
	}
	s.Documents.Sync(edit.bots...)
	return s.describePlugins(edit.bots), nil
}

func (e *pluginEdit) check() error {
	switch {
	case (len(e.Push) == 0) == (e.Remove == ""):
		return fleet.Invalid("give either plugins to push or one to remove")
	case !e.caller.MayUse(PluginsAction):
		return fleet.Denied("%s may not change plugins", e.caller.By).WithHint("ask an admin to add %s to its actions", PluginsAction)
	case e.Standing && e.Remove != "":
		return fleet.Invalid("only a push can stand")
	case e.Standing:
		return checkStanding(e.caller, e.Target)
	}
	return nil
}

// isSameTarget reports whether the edit takes the place of a push that stands for a target.
func (e *pluginEdit) isSameTarget(target string) bool {
	return e.caller.Meets(gateway.Monitor) && spelling(target) == spelling(e.Target)
}

// ends reports whether a removal ends a push that stands for a target.
func (e *pluginEdit) ends(target string) bool {
	return e.isSameTarget(target) || e.isSameTarget("all")
}

// botsOf returns the bots that an edit is for. A push can stand for none, and be removed from none.
func (s *Service) botsOf(e *pluginEdit) ([]*registry.Bot, error) {
	endsStanding := slices.ContainsFunc(s.catalog.Load().Standing, func(st standing) bool { return st.Name == e.Remove && e.ends(st.Target) })
	mayBeNone := e.Standing || endsStanding
	bots, err := s.Registry.Match(e.Target, registry.SeenBy(e.caller))
	if err != nil && mayBeNone && fleet.AsProblem(err).Status == http.StatusNotFound {
		target, _ := fleet.ParseTarget(e.Target) // Match has read it
		// A push must not stand for a name that is mistyped, but it can be ended though a bot that it names has gone.
		if names, _ := target.Names(); len(names) == 0 || endsStanding {
			err = nil
			bots = slices.DeleteFunc(slices.Clone(s.Registry.All()), func(bot *registry.Bot) bool { return !target.Match(&bot.State().View) })
		}
	}
	if err != nil {
		return nil, err
	}
	if err := s.Registry.UnknownLabels(e.caller, e.Target); err != nil && !e.AllowUnknownLabels && !endsStanding {
		return nil, fleet.RefuseUnknownLabels(err)
	}
	bots = slices.DeleteFunc(bots, func(bot *registry.Bot) bool { return e.Remove == "" && bot.State().Gone() })
	if len(bots) == 0 && !mayBeNone {
		return nil, fleet.Conflict("every bot of the target has been revoked")
	}
	return bots, nil
}

func (s *Service) editPlugins(ctx context.Context, e *pluginEdit) error {
	if err := e.caller.CheckAdmitted(); err != nil {
		return err
	}
	if e.Remove != "" {
		e.remove()
		if len(e.happened) == 0 {
			return fleet.NotFound("no plugin %q was pushed to these bots", fleet.Clip(e.Remove, 80)).WithHint("`edgectl plugins TARGET` lists them")
		}
	}
	for _, signed := range e.Push {
		m, err := s.verify(ctx, e.caller, e.catalog, signed, release.KindPlugin)
		if err != nil {
			return err
		}
		e.push(pushed{Name: m.Plugin, Manifest: signed, Files: m.Files})
	}
	if len(e.changed) > 1 && !e.Yes {
		return Unconfirmed("that", slices.Sorted(maps.Keys(e.changed)))
	}
	return e.checkLimits()
}

func (e *pluginEdit) remove() {
	c, had := e.catalog, e.revisions(e.Remove)
	event := fleet.Event{Type: fleet.EventPluginRemoved, Detail: e.Remove}
	c.take(e.Remove, e.bots)
	stood := c.endStanding(e.Remove, e.ends)
	if stood {
		event.Detail += ", which no longer stands for " + fleet.Clip(e.Target, 200)
	}
	c.except(e.Remove, e.bots)
	e.note(event, had, "", stood)
}

func (e *pluginEdit) push(p pushed) {
	c, had, revision := e.catalog, e.revisions(p.Name), release.Revision(p.Manifest)
	event := fleet.Event{Type: fleet.EventPluginPushed, Detail: p.Name + " " + revision}
	c.take(p.Name, e.bots)
	// A push to the target of one that stands goes on standing, or later bots would get the older revision.
	stands := c.endStanding(p.Name, e.isSameTarget) || e.Standing
	if stands {
		c.Standing = append(c.Standing, standing{pushed: p, Target: e.Target, By: e.caller.By, Since: time.Now().UTC()})
		event.Detail += ", standing for " + fleet.Clip(e.Target, 200)
	} else {
		c.give(p, namesOf(e.bots))
	}
	e.note(event, had, revision, stands)
}

// revisions returns the revision of a plugin that each of the bots has.
func (e *pluginEdit) revisions(name string) map[string]string {
	had, revisionOf := map[string]string{}, map[*pushed]string{nil: ""}
	for _, bot := range e.bots {
		p := named(e.catalog.of(bot), name)
		if _, isKnown := revisionOf[p]; !isKnown {
			revisionOf[p] = release.Revision(p.Manifest)
		}
		had[bot.Name] = revisionOf[p]
	}
	return had
}

// note ends the edit of one plugin. It keeps the event if some bot's revision will be another, or what stands has changed.
func (e *pluginEdit) note(event fleet.Event, had map[string]string, revision string, changesStanding bool) {
	e.catalog.index()
	var affected []string
	for _, bot := range e.bots {
		if had[bot.Name] == revision {
			continue
		}
		before := map[string]string{}
		if had[bot.Name] != "" {
			before["revision"] = had[bot.Name]
		}
		affected = append(affected, bot.Name)
		event.Before = append(event.Before, before)
		e.changed[bot.Name] = true
	}
	event.By = e.caller.By
	if len(affected) > 0 {
		e.happened = append(e.happened, event.About(affected...))
	} else if changesStanding {
		e.happened = append(e.happened, event)
	}
}

func (e *pluginEdit) checkLimits() error {
	for _, bot := range e.bots {
		plugins, size := e.catalog.of(bot), 0
		for _, p := range plugins {
			size += p.size()
		}
		if e.Remove == "" && (len(plugins) > maxPlugins || size > wire.MaxDocument/2) {
			return fleet.Conflict("%s would have more than the limit of %d pushed plugins, or of %d bytes of their manifests", bot.Name, maxPlugins, wire.MaxDocument/2)
		}
	}
	return e.catalog.checkStandingLimits()
}

func namesOf(bots []*registry.Bot) []string {
	names := make([]string, len(bots))
	for i, bot := range bots {
		names[i] = bot.Name
	}
	return names
}

// give lists a plugin for bots that are listed for no other revision of it.
func (c *catalog) give(p pushed, bots []string) {
	if i := slices.IndexFunc(c.Plugins, func(other pushed) bool { return other.Manifest == p.Manifest }); i >= 0 {
		c.Plugins[i].Bots = slices.Concat(c.Plugins[i].Bots, bots)
	} else if len(bots) > 0 {
		p.Bots = bots
		c.Plugins = append(c.Plugins, p)
	}
}

// take takes these bots off the lists of the named plugin.
func (c *catalog) take(name string, bots []*registry.Bot) {
	isTaken := map[string]bool{}
	for _, bot := range bots {
		isTaken[bot.Name] = true
	}
	for i := range c.Plugins {
		if p := &c.Plugins[i]; p.Name == name {
			p.Bots = slices.DeleteFunc(slices.Clone(p.Bots), func(bot string) bool { return isTaken[bot] })
		}
	}
	c.Plugins = slices.DeleteFunc(c.Plugins, func(p pushed) bool { return len(p.Bots) == 0 })
}
