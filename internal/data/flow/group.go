package flow

import (
	"container/heap"
	"math"

	"github.com/edgectl/edgectl/internal/data/expr"
)

// group is what an entity has if others join it. No change to it looks at its other members.
type group struct {
	members []member
	totals  []total
}

type member struct {
	*Entity
	tie *tie
}

// tie is an entity's place in the group that one of its kind's joins has put it in, if any.
type tie struct {
	group *Entity
	place int
}

// share is what a member gives to one aggregate, or NaN. place is its place in the aggregate's heap.
type share struct {
	x     float64
	place int
}

type aggregateKind struct {
	name, stat string
	// sign is 1 for min and -1 for max, which keep a heap, and else 0.
	sign float64
}

type total struct {
	count int
	sum   exactSum
	least shareHeap
}

// set changes a member's share.
func (a *aggregateKind) set(t *total, s *share, x float64) {
	had, has := !math.IsNaN(s.x), !math.IsNaN(x)
	if s.x == x || !had && !has {
		return
	}
	if had {
		t.count--
	}
	if has {
		t.count++
	}
	switch {
	case a.sign == 0:
		if had {
			t.sum.add(-s.x)
		}
		if has {
			t.sum.add(x)
		}
	case had && has:
		t.least[s.place].x = a.sign * x
		heap.Fix(&t.least, s.place)
	case had:
		heap.Remove(&t.least, s.place)
	default:
		s.place = len(t.least)
		heap.Push(&t.least, ranked{a.sign * x, s})
	}
	s.x = x
}

func (a *aggregateKind) get(t *total) expr.Value {
	switch {
	case a.stat == "count":
		return expr.OfInt(int64(t.count))
	case a.stat == "sum":
		return expr.OfFloat(t.sum.value())
	case t.count == 0:
		return expr.Value{}
	case a.sign != 0:
		return expr.OfFloat(a.sign * t.least[0].x)
	}
	return expr.OfFloat(t.sum.value() / float64(t.count))
}

// exactSum is Shewchuk's: a few floats that do not overlap, smallest first. Since it loses
// nothing, a member that leaves takes away just what it brought, and the sum never drifts.
type exactSum []float64

func (s *exactSum) add(x float64) {
	kept := (*s)[:0]
	for _, y := range *s {
		sum := x + y
		back := sum - x
		if lost := (x - (sum - back)) + (y - back); lost != 0 {
			kept = append(kept, lost)
		}
		x = sum
	}
	*s = append(kept, x)
}

// value rounds once, so it does not depend on the order of what was added.
func (s exactSum) value() (sum float64) {
	for i := len(s) - 1; i >= 0; i-- {
		before := sum
		sum += s[i]
		if lost := s[i] - (sum - before); lost != 0 {
			// Half-way between two floats, the parts that are left decide.
			if i > 0 && (lost < 0) == (s[i-1] < 0) && sum+2*lost-sum == 2*lost {
				sum += 2 * lost
			}
			break
		}
	}
	return sum
}

type ranked struct {
	x     float64
	share *share
}

// shareHeap has the least first. A change moves a share by a step or two on average, and log n at worst.
type shareHeap []ranked

func (h shareHeap) Len() int           { return len(h) }
func (h shareHeap) Less(i, j int) bool { return h[i].x < h[j].x }
func (h *shareHeap) Push(x any)        { *h = append(*h, x.(ranked)) }

func (h shareHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].share.place, h[j].share.place = i, j
}

func (h *shareHeap) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = ranked{}, (*h)[:last]
	return nil
}

// give sets a member's shares in the group that a join has put it in. With no values it takes them back.
func (j *join) give(e *Entity, to *group, values []float64) {
	for i := range j.inputs {
		x := math.NaN()
		if values != nil {
			x = values[j.first+i]
		}
		j.kind.aggregates[i].set(&to.totals[i], &e.shares[j.first+i], x)
	}
}

func (t *tie) enter(e, group *Entity) {
	t.group, t.place = group, len(group.group.members)
	group.group.members = append(group.group.members, member{e, t})
}

func (t *tie) leave() {
	g := t.group.group
	last := len(g.members) - 1
	g.members[t.place] = g.members[last]
	g.members[t.place].tie.place = t.place
	g.members[last], g.members, t.group = member{}, g.members[:last], nil
}

// tie puts an entity into a group, or none, with the shares of the draft.
func (g *Engine) tie(e *Entity, i int, group *Entity) {
	t := &e.ties[i]
	if t.group != group {
		g.leave(e, i, e.at, true)
	}
	if group == nil {
		return
	}
	if group.at == 0 {
		g.admit(group)
	} else {
		g.advance(group, e.at)
	}
	if t.group == nil {
		t.enter(e, group)
	}
	e.Kind.joins[i].give(e, group.group, g.draft.shares)
	g.regroup(group, e.at, true)
}

func (g *Engine) leave(e *Entity, i int, at int64, heard bool) {
	if group := e.ties[i].group; group != nil {
		g.advance(group, at)
		e.Kind.joins[i].give(e, group.group, nil)
		e.ties[i].leave()
		g.regroup(group, at, heard)
	}
}

// regroup follows a change to a group's members. Its clock is that of the newest.
func (g *Engine) regroup(group *Entity, at int64, heard bool) {
	heard = heard && at >= group.at
	if heard {
		group.at, group.heard = at, g.now
	}
	at = max(at, group.at)
	if k := group.Kind; len(k.patterns) > 0 || k.expire != 0 {
		s, truths := &g.groupScope, uint64(0)
		k.visible.group = group.group
		for i := range k.patterns {
			p := &k.patterns[i]
			s.Err = nil
			if p.when != nil && p.when.Holds(s) {
				truths |= 1 << i
			}
			if s.Err != nil {
				k.lastError = failure(s, "the pattern ", p.name).Error() // no one record is to blame
			}
		}
		g.judge(group, truths, at, heard, 0)
	}
	g.tell(Changed, group, 0, at)
}
