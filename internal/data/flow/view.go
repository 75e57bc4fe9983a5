package flow

import (
	"iter"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// maxMembersSize is where a group's members are cut short, even if there are few.
const maxMembersSize = 8 << 20

// Find returns the entity with this URI, or nil.
func (g *Engine) Find(uri string) *Entity { return g.entities[uri] }

// From yields the entities from a URI on, in order. It counts as a change to the engine, but may run beside Save.
func (g *Engine) From(uri string) iter.Seq[*Entity] {
	if len(g.fresh) > 0 {
		slices.SortFunc(g.fresh, func(a, b *Entity) int { return strings.Compare(a.URI, b.URI) })
		old, end := g.ordered, len(g.ordered)
		g.ordered = append(g.ordered, g.fresh...)
		for i, e := range slices.Backward(g.fresh) {
			at := position(old[:end], e.URI)
			copy(g.ordered[at+i+1:], old[at:end])
			g.ordered[at+i], end = e, at
		}
		g.fresh = nil
	}
	return func(yield func(*Entity) bool) {
		for _, e := range g.ordered[position(g.ordered, uri):] {
			if !e.gone && !yield(e) {
				return
			}
		}
	}
}

func position(ordered []*Entity, uri string) int {
	at, _ := slices.BinarySearchFunc(ordered, uri, func(e *Entity, uri string) int { return strings.Compare(e.URI, uri) })
	return at
}

// Clock returns the time on an entity's clock.
func (g *Engine) Clock(e *Entity) time.Time { return time.UnixMicro(g.clock(e)).UTC() }

// Gone reports whether the entity has expired.
func (e *Entity) Gone() bool { return e.gone }

// Latest returns the entity's own bytes, which its next record overwrites. A group has none.
func (e *Entity) Latest() []byte { return e.latest }

// Time returns that of the entity's newest record.
func (e *Entity) Time() time.Time { return time.UnixMicro(e.at).UTC() }

// In reports whether the entity is a member of the group with this URI.
func (e *Entity) In(group string) bool {
	return slices.ContainsFunc(e.ties, func(t tie) bool { return t.group != nil && t.group.URI == group })
}

// Active reports whether the named pattern is, or with "*" whether any is.
func (e *Entity) Active(pattern string) bool {
	for i, m := range e.patternStates {
		if m.active && (pattern == "*" || pattern == e.Kind.patterns[i].name) {
			return true
		}
	}
	return false
}

// OnlyFrom reports whether all of the entity's records came from writers that pass a test. That is not known of a group.
func (e *Entity) OnlyFrom(sees func(writer string) bool) bool {
	return e.group == nil && sees(e.writer) &&
		(e.rare == nil || !slices.ContainsFunc(e.rare.writers, func(w string) bool { return w == "" || !sees(w) }))
}

// Has reports whether a URI suits the kind.
func (k *Kind) Has(uri string) bool {
	return slices.EqualFunc(k.pattern, strings.Split(uri, "/")[1:], func(want, part string) bool { return want == part || want[0] == ':' && part != "" })
}

// Prefix returns what all of the kind's URIs begin with.
func (k *Kind) Prefix() string {
	prefix, _, _ := strings.Cut(k.Name, ":")
	return prefix
}

// Status returns what the engine knows of a kind.
func (k *Kind) Status() fleet.EntityKind {
	s := fleet.EntityKind{
		Kind: k.Name, Prefix: k.Prefix(), From: k.Streams, Group: k.isGroup, Entities: k.entities, Limit: k.limit,
		Active: map[string]int{}, Records: k.records, Late: k.late, Dead: k.dead, LastError: k.lastError,
	}
	for _, p := range k.patterns {
		s.Active[p.name] = p.active
	}
	return s
}

func appendName(dst []byte, name string) []byte {
	return append(append(append(format.Separate(dst), '"'), name...), '"', ':') // names need no escapes
}

func appendLatest(dst []byte, e *Entity) []byte {
	if e.latest == nil {
		return append(dst, "{}"...)
	}
	return append(dst, e.latest...)
}

// AppendJSON adds a fleet.Entity, with its windows as they are at a time on its clock.
func (e *Entity) AppendJSON(dst []byte, at time.Time, withMembers bool) []byte {
	k := e.Kind
	dst = format.AppendText(append(dst, `{"uri":`...), []byte(e.URI))
	dst = append(append(append(dst, `,"kind":"`...), k.Name...), `","key":{`...)
	rest := e.URI[1:]
	for _, want := range k.pattern {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		if want[0] == ':' {
			part, _ = url.PathUnescape(part) // we escaped it
			dst = format.AppendText(appendName(dst, want[1:]), []byte(part))
		}
	}
	dst = expr.OfTime(e.at).AppendJSON(append(dst, `},"time":`...))
	dst = append(appendLatest(append(dst, `,"latest":`...), e), `,"state":{`...)
	for i, v := range e.state {
		dst = v.AppendJSON(appendName(dst, k.state[i].name))
	}
	dst = append(dst, `},"windows":{`...)
	for i := range e.windows {
		w := &k.windows[i]
		dst = w.appendJSON(dst, w.name, w.summary(&e.windows[i], at.UnixMicro(), 0))
		if w.tumbling {
			dst = w.appendJSON(dst, w.name+previous, w.summary(&e.windows[i], at.UnixMicro(), 1))
		}
	}
	dst = append(dst, `},"patterns":{`...)
	for i, m := range e.patternStates {
		dst = strconv.AppendBool(appendName(dst, k.patterns[i].name), m.active)
	}
	dst = append(dst, `},"groups":[`...)
	for _, t := range e.ties {
		if t.group != nil {
			dst = format.AppendText(format.Separate(dst), []byte(t.group.URI))
		}
	}
	if e.group == nil {
		return append(dst, `],"members":{},"member_count":0,"aggregates":{}}`...)
	}
	dst = append(dst, `],"members":{`...)
	members, room := e.group.members, len(dst)+maxMembersSize
	for i := 0; withMembers && i < min(len(members), fleet.MaxMembersShown) && len(dst) < room; i++ {
		dst = appendLatest(format.AppendKey(dst, members[i].URI), members[i].Entity)
	}
	dst = append(strconv.AppendInt(append(dst, `},"member_count":`...), int64(len(members)), 10), `,"aggregates":{`...)
	for i := range k.aggregates {
		dst = k.aggregates[i].get(&e.group.totals[i]).AppendJSON(appendName(dst, k.aggregates[i].name))
	}
	return append(dst, '}', '}')
}

func (k *windowKind) appendJSON(dst []byte, name string, s summary) []byte {
	dst = append(appendName(dst, name), '{')
	for _, which := range k.stats {
		dst = s.get(which).AppendJSON(appendName(dst, which.name))
	}
	return append(dst, '}')
}

// Now returns an event of a type that stands for the entity as it is now, with the named pattern if it has that.
func (g *Engine) Now(what EventType, e *Entity, pattern string) Event {
	return Event{what, e, slices.IndexFunc(e.Kind.patterns, func(p patternKind) bool { return p.name == pattern }), g.clock(e)}
}

// Expressions returns what has compiled the kind's expressions, to ask which fields they use.
func (k *Kind) Expressions() *expr.Compiler { return &k.compiler }
