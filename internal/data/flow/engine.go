package flow

import (
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/data/expr"
)

// Engine holds the entities of some URI patterns. Only one goroutine may change it,
// and others may look at it only while that one does not.
type Engine struct {
	// Kinds are in the order of their names.
	Kinds []*Kind
	// Observe, if set, is told each thing that happens, as it does. It may look at the engine, and not change it.
	Observe func(Event)

	entities map[string]*Entity
	byStream map[string][]*Kind
	// ordered is by URI, and fresh has yet to join it. Both may hold entities that have gone.
	ordered, fresh []*Entity
	// now is the time that the engine has run, in microseconds.
	now    int64
	timers timers
	told   uint64
	// What has changed since the last Save.
	dirty   []*Entity
	removed []string
	moved   bool

	// timeOfDay is that of the records being applied, today its Now, and collected its Collected, both in microseconds.
	timeOfDay        TimeOfDay
	today, collected int64

	draft      draft
	groupScope expr.Scope
	// warmth is kept only so that the reads which make it are not optimised away.
	warmth int64
}

// Entity is one live object. Its times are in microseconds.
type Entity struct {
	URI  string
	Kind *Kind
	// Version is the observer's to use. It is not saved.
	Version uint64

	// at is the time of its newest record, and heard when that came. queued is its timer. Those two are on the engine's clock.
	at, heard, queued int64
	dirty, gone       bool
	latest            []byte
	writer            string
	state             []expr.Value
	windows           []window
	patternStates     []patternState
	ties              []tie
	shares            []share
	group             *group
	rare              *rare
}

// rare is what most entities do without.
type rare struct {
	// times has that of each field of a merged latest.
	times []int64
	// writers are those after the first. Past maxWriters, the last is "".
	writers []string
	// beforeGuess is set while the entity's time is a guess, to the last that was none. It is not saved.
	beforeGuess int64
}

const maxWriters = 16

// EventType is what happened to an entity.
type EventType uint8

// What happens to an entity. Changed or Removed follows each Started and Cleared.
const (
	Changed EventType = iota
	Removed
	Started
	Cleared
)

// Event is one thing that happened to an entity.
type Event struct {
	Type    EventType
	Entity  *Entity
	pattern int
	at      int64
}

// Time returns when it happened, on the entity's clock.
func (v Event) Time() time.Time { return time.UnixMicro(v.at).UTC() }

// Pattern returns the name of what started or cleared.
func (v Event) Pattern() string { return v.Entity.Kind.patterns[v.pattern].name }

// Cause returns the _seq of the record that made the pattern's condition true, or of the last before an absence.
func (v Event) Cause() uint64 { return v.Entity.patternStates[v.pattern].cause }

// New returns an engine with no entities. An error is a *SpecError.
func New(specs map[string]Spec, functions map[string]expr.Function) (*Engine, error) {
	kinds, err := build(specs, functions)
	if err != nil {
		return nil, err
	}
	g := &Engine{Kinds: kinds, entities: map[string]*Entity{}, byStream: map[string][]*Kind{}}
	for _, k := range kinds {
		for _, stream := range k.Streams {
			if !k.isGroup {
				g.byStream[stream] = append(g.byStream[stream], k)
			}
		}
	}
	return g, nil
}

// Describe returns the kinds of specs that New refuses. They serve only to be listed.
func Describe(specs map[string]Spec) []*Kind {
	kinds, _ := build(specs, nil)
	return kinds
}

// Streams returns those that the engine takes records from.
func (g *Engine) Streams() []string { return sorted(g.byStream) }

// Len returns the number of entities.
func (g *Engine) Len() int { return len(g.entities) }

func (g *Engine) tell(what EventType, e *Entity, pattern int, at int64) {
	g.told++
	if !e.dirty && !e.gone {
		e.dirty, g.dirty = true, append(g.dirty, e)
	}
	if g.Observe != nil {
		g.Observe(Event{what, e, pattern, at})
	}
}

func (k *Kind) newEntity(uri string) *Entity {
	e := &Entity{
		URI: uri, Kind: k, queued: never, state: make([]expr.Value, len(k.state)), windows: make([]window, len(k.windows)),
		patternStates: make([]patternState, len(k.patterns)), ties: make([]tie, len(k.joins)), shares: make([]share, k.shares),
	}
	for i := range e.shares {
		e.shares[i].x = noNumber
	}
	if k.isGroup {
		e.group = &group{totals: make([]total, len(k.aggregates))}
	} else if k.merge {
		e.rare = &rare{}
	}
	return e
}

func (g *Engine) admit(e *Entity) {
	g.entities[e.URI], g.fresh = e, append(g.fresh, e)
	e.Kind.entities++
}

func (g *Engine) forget(e *Entity) {
	delete(g.entities, e.URI)
	e.gone, e.queued, g.removed = true, never, append(g.removed, e.URI)
	e.Kind.entities--
	if len(g.ordered)+len(g.fresh) > 2*len(g.entities)+1000 {
		g.ordered, g.fresh = slices.DeleteFunc(g.ordered, (*Entity).Gone), slices.DeleteFunc(g.fresh, (*Entity).Gone)
	}
}

func (e *Entity) noteWriter(writer string) {
	if e.rare == nil {
		e.rare = &rare{}
	}
	if len(e.rare.writers) >= maxWriters-1 && !slices.Contains(e.rare.writers, writer) {
		writer = ""
	}
	if !slices.Contains(e.rare.writers, writer) {
		e.rare.writers = append(e.rare.writers, writer)
	}
}
