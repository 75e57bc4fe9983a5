package flow

import (
	"maps"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// Rebuild works out, apart from the engine that runs, what some entities would be without records that have been erased.
// It is told of each of those first, and then given all that remain.
type Rebuild struct {
	// erased takes the erased records, to learn which groups they led to. remaining takes the others.
	erased, remaining *Engine
	// fed has the URIs of the entities that erased records went to, and groups those of their groups.
	fed, groups map[string]bool
}

// NewRebuild returns one for an engine with these specs.
func NewRebuild(specs map[string]Spec, now time.Time) (r *Rebuild, err error) {
	r = &Rebuild{fed: map[string]bool{}, groups: map[string]bool{}}
	if r.erased, err = New(specs, nil); err != nil {
		return nil, err
	}
	if r.remaining, err = New(specs, nil); err != nil {
		return nil, err
	}
	r.erased.today, r.remaining.today = now.UnixMicro(), now.UnixMicro()
	r.erased.Observe = func(v Event) {
		if v.Entity.Kind.isGroup {
			r.groups[v.Entity.URI] = true
		}
	}
	return r, nil
}

// applyTo gives a record to each entity that it goes to, if wants is true of that one's URI.
func (g *Engine) applyTo(stream string, record *fleet.Record, wants func(uri []byte) bool) {
	one := []fleet.Record{*record}
	for _, k := range g.byStream[stream] {
		g.stage(k, one)
		if routed := &k.staged[0]; routed.err == nil && len(routed.uri) > 0 && wants(routed.uri) {
			_ = g.apply(k, &one[0], routed) // the engine that runs has counted the failure
		}
	}
}

// NoteErased takes a record that has been erased.
func (r *Rebuild) NoteErased(stream string, record *fleet.Record) {
	r.erased.applyTo(stream, record, func(uri []byte) bool {
		r.fed[string(uri)] = true
		return true
	})
}

// IsEmpty reports whether no erased record went to any entity.
func (r *Rebuild) IsEmpty() bool { return len(r.fed) == 0 }

// Replay takes a record that remains.
func (r *Rebuild) Replay(stream string, record *fleet.Record) {
	r.remaining.applyTo(stream, record, func(uri []byte) bool { return r.fed[string(uri)] })
}

// Outdates reports whether what an engine said of a URI before it adopted the rebuild may have come from erased records.
func (r *Rebuild) Outdates(g *Engine, uri string) bool {
	return r.fed[uri] || r.groups[uri] && g.entities[uri] == nil
}

// Adopt puts the rebuilt entities in place of the engine's own. It removes those that no record remains of, and the groups
// that erased records led to and that are now empty. The next Save must be whole, and has no trace of what was removed.
func (g *Engine) Adopt(r *Rebuild) (removed, rebuilt int) {
	for _, uri := range slices.Sorted(maps.Keys(r.fed)) {
		e, again := g.entities[uri], r.remaining.entities[uri]
		switch {
		case e == nil: // it has expired
		case again == nil:
			g.remove(e, g.clock(e))
			removed++
		default:
			g.replace(e, again)
			rebuilt++
		}
	}
	for uri := range r.groups {
		if group := g.entities[uri]; group != nil && len(group.group.members) == 0 && r.remaining.entities[uri] == nil {
			g.remove(group, g.clock(group))
			removed++
		}
	}
	for _, e := range g.dirty {
		e.dirty = false
	}
	g.dirty, g.removed = nil, nil
	return removed, rebuilt
}

func (g *Engine) replace(e, again *Entity) {
	now := g.clock(e)
	for i, m := range again.patternStates {
		if !m.active {
			g.clear(e, i, now)
		} else if !e.patternStates[i].active {
			e.Kind.patterns[i].active++
		}
	}
	// Its clock goes on, so that its windows and its silence are as old as they really are.
	e.at, e.heard = again.at, g.now-max(now-again.at, 0)
	e.latest, e.writer, e.rare = again.latest, again.writer, again.rare
	e.state, e.windows, e.patternStates = again.state, again.windows, again.patternStates

	g.draft.shares = g.draft.shares[:0]
	for _, s := range again.shares {
		g.draft.shares = append(g.draft.shares, s.x)
	}
	for i, t := range again.ties {
		var group *Entity
		if t.group != nil {
			group = g.entities[t.group.URI]
			if group == nil {
				group = e.Kind.joins[i].kind.newEntity(t.group.URI)
			}
		}
		g.tie(e, i, group)
	}
	for i, m := range e.patternStates {
		if m.active {
			g.tell(Started, e, i, m.started)
		}
	}
	g.schedule(e)
	g.tell(Changed, e, 0, e.at)
}
