package flow

import (
	"container/heap"
	"math"
	"time"

	"github.com/edgectl/edgectl/internal/data/expr"
)

const never = math.MaxInt64

type patternKind struct {
	name                   string
	when                   *expr.Expr
	held, absent, cooldown int64
	active                 int
}

// patternState is how one pattern stands in one entity.
type patternState struct {
	// since is when its condition became true, or 0, and cause the _seq of the record that made it so.
	since, started int64
	cause          uint64
	active         bool
}

// due returns when the pattern starts unless a record prevents it, on the entity's clock.
func (p *patternKind) due(m *patternState, newest int64) int64 {
	due := m.since + p.held
	if p.absent != 0 {
		due = newest + p.absent
	}
	if m.active || p.absent == 0 && m.since == 0 {
		return never
	} else if m.started != 0 {
		return max(due, m.started+p.cooldown)
	}
	return due
}

// expiry returns when the entity goes, on its clock. A group stays while it has members.
func (e *Entity) expiry() int64 {
	if e.Kind.expire == 0 || e.group != nil && len(e.group.members) > 0 {
		return never
	}
	return e.at + e.Kind.expire
}

func (g *Engine) clock(e *Entity) int64 { return e.at + g.now - e.heard }

// advance starts the patterns that were due before a time.
func (g *Engine) advance(e *Entity, to int64) {
	for i := range e.patternStates {
		p, m := &e.Kind.patterns[i], &e.patternStates[i]
		if due := p.due(m, e.at); due < to {
			m.active, m.started, g.moved = true, due, true
			p.active++
			g.tell(Started, e, i, due)
		}
	}
}

func (g *Engine) clear(e *Entity, i int, at int64) {
	m := &e.patternStates[i]
	if m.since == 0 && !m.active {
		return
	}
	m.since, g.moved = 0, true
	if m.active {
		m.active = false
		e.Kind.patterns[i].active--
		g.tell(Cleared, e, i, at)
	}
}

// judge takes what each condition has come to at a time, as the bits of truths. heard is set if a record came then.
func (g *Engine) judge(e *Entity, truths uint64, at int64, heard bool, cause uint64) {
	for i := range e.patternStates {
		switch m := &e.patternStates[i]; {
		case e.Kind.patterns[i].absent != 0:
			if heard {
				g.clear(e, i, at)
				m.cause = cause
			}
		case truths>>i&1 == 0:
			g.clear(e, i, at)
		case m.since == 0:
			m.since, m.cause, g.moved = at, cause, true
		}
	}
	g.advance(e, at+1)
	g.schedule(e)
}

// timer asks for a look at an entity, at a time on the engine's clock.
type timer struct {
	due    int64
	entity *Entity
}

type timers []timer

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].due < t[j].due }
func (t timers) Swap(i, j int)      { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)        { *t = append(*t, x.(timer)) }

func (t *timers) Pop() any {
	last := len(*t) - 1
	(*t)[last], *t = timer{}, (*t)[:last]
	return nil
}

// schedule sets a timer only if the entity has none as early. So a record that puts things off costs nothing here.
func (g *Engine) schedule(e *Entity) {
	due := e.expiry()
	for i := range e.patternStates {
		due = min(due, e.Kind.patterns[i].due(&e.patternStates[i], e.at))
	}
	if due == never {
		return
	}
	due += e.heard - e.at + 1
	if due < e.queued {
		e.queued = due
		heap.Push(&g.timers, timer{due, e})
	}
	// Timers that were overtaken wait for their time. A backlog can make many in a moment.
	if len(g.timers) > 2*len(g.entities)+1000 {
		kept := g.timers[:0]
		for _, t := range g.timers {
			if t.due == t.entity.queued {
				kept = append(kept, t)
			}
		}
		clear(g.timers[len(kept):])
		g.timers = kept
		heap.Init(&g.timers)
	}
}

// Pass moves the engine's clock on. What falls due waits for Tick, so that a backlog can be applied first.
func (g *Engine) Pass(d time.Duration) { g.now += d.Microseconds() }

// Due returns how long it is until Tick may have something to do.
func (g *Engine) Due() time.Duration {
	if len(g.timers) == 0 {
		return MaxDuration
	}
	return time.Duration(g.timers[0].due-g.now) * time.Microsecond
}

// Tick starts patterns and expires entities whose time had come lag ago, for up to limit entities.
// The caller has applied all records that had arrived by then. It reports whether it is done.
func (g *Engine) Tick(lag time.Duration, limit int) bool {
	for ; limit > 0 && g.Due() <= -lag; limit-- {
		t := g.timers[0]
		heap.Pop(&g.timers)
		if t.due == t.entity.queued {
			t.entity.queued = never
			if g.reach(t.entity, g.clock(t.entity)-lag.Microseconds()) {
				g.schedule(t.entity)
			}
		}
	}
	return limit > 0
}

// reach brings an entity to just before a time, and reports whether it is still there.
func (g *Engine) reach(e *Entity, to int64) bool {
	expiry, told := e.expiry(), g.told
	g.advance(e, min(to, expiry))
	if g.told != told {
		g.tell(Changed, e, 0, min(to, expiry))
	}
	if expiry >= to {
		return true
	}
	g.remove(e, expiry)
	return false
}

// remove ends an entity, at a time on its clock.
func (g *Engine) remove(e *Entity, at int64) {
	g.forget(e)
	for i := range e.patternStates {
		g.clear(e, i, at)
	}
	for i := range e.ties {
		g.leave(e, i, at, false)
	}
	g.tell(Removed, e, 0, at)
}
