package flow

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// noNumber stands for a missing value among numbers.
var noNumber = math.NaN()

// draft is all that a record will do to an entity. Nothing is changed until the whole is known.
type draft struct {
	expr.Scope
	groupURI []byte
	latest   []byte
	// changes is set if latest does, and so groups and patterns may.
	changes        bool
	newState       []expr.Value
	values, shares []float64
	previews       []window
	groups         []*Entity
	truths         uint64
	merger         merger
}

// Apply is ApplyAt, for a machine that keeps no track of its clock's jumps.
func (g *Engine) Apply(stream string, records []fleet.Record, now time.Time, reject func(record *fleet.Record, kind string, err error)) {
	g.ApplyAt(stream, records, TimeOfDay{Now: now}, reject)
}

// ApplyAt takes checked records of a stream, in order. It tells reject of each that a URI pattern cannot
// take, which then leaves no trace in it. The time of day serves only to keep entities' clocks out of the future.
func (g *Engine) ApplyAt(stream string, records []fleet.Record, day TimeOfDay, reject func(record *fleet.Record, kind string, err error)) {
	g.timeOfDay, g.today = day, max(day.Now.UnixMicro(), 1)
	g.collected = day.Collected.UnixMicro()
	kinds := g.byStream[stream]
	for some := range slices.Chunk(records, stageSize) {
		for _, k := range kinds {
			g.stage(k, some)
		}
		for i := range some {
			for _, k := range kinds {
				if err := g.apply(k, &some[i], &k.staged[i]); err != nil {
					k.dead++
					k.lastError = err.Error()
					reject(&some[i], k.Name, err)
				}
			}
		}
	}
}

func (g *Engine) apply(k *Kind, record *fleet.Record, routed *staged) error {
	if routed.err != nil || len(routed.uri) == 0 {
		return routed.err
	}
	at, now, guessed, err := g.timeFor(record)
	if err != nil {
		return err
	}
	d, e := &g.draft, routed.entity
	d.Record, d.Data, d.Used, d.Err = record, record.Data, routed.fields, nil
	if e == nil || e.gone {
		e = g.entities[string(routed.uri)]
	}
	if guessed && e != nil {
		at = g.betterGuess(e, record, at)
	}
	isNew := e == nil || g.expiresBefore(e, at)
	if isNew {
		if e, err = k.another(routed.uri); err != nil {
			return err
		}
		e.writer = record.Bot
	} else if e.isAhead(at, now) {
		g.putBack(e, at)
	}
	if err := d.prepare(e, at); err != nil {
		return err
	}
	if d.changes {
		if err := g.prepareOutcome(e, at); err != nil {
			return err
		}
	}
	if isNew {
		g.admit(e)
	} else {
		g.advance(e, at)
	}
	if at >= e.at {
		e.noteGuess(guessed)
	}
	g.commit(e, at, now)
	return nil
}

func (k *Kind) another(uri []byte) (*Entity, error) {
	if k.entities >= k.limit {
		return nil, fmt.Errorf("%s has %d entities, which is its limit; raise its `limit`, or give it `expire`", k.Name, k.limit)
	}
	return k.newEntity(string(uri)), nil
}

// failure returns the scope's error, if it has one, with what was being worked out.
func failure(s *expr.Scope, what, name string) error {
	if s.Err == nil {
		return nil
	}
	return fmt.Errorf("%s%s failed: %w", what, name, s.Err)
}

// uri adds the URI for a scope, or returns the parameter that has no value.
func (r route) uri(dst []byte, s *expr.Scope) (uri []byte, missing string) {
	for _, part := range r {
		dst = append(dst, '/')
		if part.value == nil {
			dst = append(dst, part.name...)
			continue
		}
		v := part.value.Eval(s)
		switch kind, text := v.Kind(), v.Bytes(); {
		case kind == expr.Nil || kind == expr.Text && len(text) == 0:
			return dst, part.name
		case kind == expr.Text:
			dst = fleet.AppendURIPart(dst, text[:min(len(text), fleet.MaxURI)])
		case kind == expr.Time || kind == expr.JSON && !v.IsHuge():
			s.Fail(fmt.Errorf(":%s must be text or a number", part.name))
		default:
			dst = v.AppendJSON(dst)
		}
	}
	if len(dst) > fleet.MaxURI {
		s.Fail(fmt.Errorf("the URI is longer than the limit of %d bytes", fleet.MaxURI))
	}
	return dst, ""
}

// prepare works out the state, the values for the windows, and latest.
func (d *draft) prepare(e *Entity, at int64) (err error) {
	k, s := e.Kind, &d.Scope
	k.visible.state, d.newState, d.values = e.state, d.newState[:0], d.values[:0]
	for _, state := range k.state {
		v := state.value.Eval(s)
		if len(v.Bytes()) > MaxState {
			s.Fail(fmt.Errorf("its value is larger than the limit of %d KiB", MaxState>>10))
		}
		if s.Err != nil {
			return failure(s, "the state ", state.name)
		}
		d.newState = append(d.newState, v)
	}
	k.visible.state = d.newState
	for i := range k.windows {
		d.values = append(d.values, k.windows[i].of.Number(s))
		if s.Err != nil {
			return failure(s, "the window ", k.windows[i].name)
		}
	}
	d.latest, d.changes = s.Data, at >= e.at
	if k.merge {
		d.latest, d.changes, err = d.merger.merge(e.latest, e.rare.times, s.Data, at)
		if err != nil {
			return err
		}
		d.changes = d.changes || at >= e.at
		k.compiler.Load(s, d.latest)
	}
	return nil
}

// prepareOutcome works out the groups and the conditions, as they will be once the record is in.
func (g *Engine) prepareOutcome(e *Entity, at int64) (err error) {
	d, k, s := &g.draft, e.Kind, &g.draft.Scope
	if k.looksAtWindows {
		d.previews = slices.Grow(d.previews[:0], len(k.windows))[:len(k.windows)]
		for i, w := range e.windows {
			d.previews[i] = window{append(d.previews[i].panes[:0], w.panes...), append(d.previews[i].bins[:0], w.bins...)}
		}
		k.visible.windows, k.visible.at = d.previews, max(at, e.at)
		d.addValues(k, d.previews, at, k.visible.at)
	}
	d.groups, d.shares = d.groups[:0], d.shares[:0]
	for i := range k.joins {
		j, group := &k.joins[i], e.ties[i].group
		var missing string
		d.groupURI, missing = j.route.uri(d.groupURI[:0], s)
		switch {
		case s.Err != nil:
			return failure(s, "the group ", j.kind.Name)
		case missing != "":
			group = nil
		case group == nil || group.URI != string(d.groupURI):
			group = g.entities[string(d.groupURI)]
			if group == nil {
				if group, err = j.kind.another(d.groupURI); err != nil {
					return err
				}
			}
		}
		d.groups = append(d.groups, group)
		for n, input := range j.inputs {
			a, share := &j.kind.aggregates[n], noNumber
			if group != nil && a.stat != "count" {
				share = input.Number(s)
			} else if group != nil && isCounted(input.Eval(s)) {
				share = 0
			}
			if s.Err != nil {
				return failure(s, "the aggregate ", a.name)
			}
			d.shares = append(d.shares, share)
		}
	}
	d.truths = 0
	for i := range k.patterns {
		if p := &k.patterns[i]; p.when != nil && p.when.Holds(s) {
			d.truths |= 1 << i
		}
		if s.Err != nil {
			return failure(s, "the pattern ", k.patterns[i].name)
		}
	}
	return nil
}

// isCounted reports whether the aggregate `count` counts v, which it does unless v is nil or false.
func isCounted(v expr.Value) bool { return v.Kind() > expr.Bool || v.Bits() != 0 }

func (d *draft) addValues(k *Kind, windows []window, at, newest int64) {
	for i, x := range d.values {
		if !math.IsNaN(x) {
			k.windows[i].add(&windows[i], x, at, newest)
		}
	}
}

func (g *Engine) commit(e *Entity, at, now int64) {
	d, k, heard := &g.draft, e.Kind, at >= e.at
	k.records++
	if heard {
		e.at, e.heard = at, g.now
	} else {
		k.late++
	}
	if e.writer != d.Record.Bot {
		e.noteWriter(d.Record.Bot)
	}
	for i, v := range d.newState {
		e.state[i] = v.Kept(e.state[i])
	}
	d.addValues(k, e.windows, at, e.at)
	if d.changes {
		if cap(e.latest) < len(d.latest) || cap(e.latest) > 4*len(d.latest)+64 {
			e.latest = bytes.Clone(d.latest)
		} else {
			e.latest = append(e.latest[:0], d.latest...)
		}
		if k.merge {
			e.rare.times = append(e.rare.times[:0], d.merger.times...)
		}
		for i, group := range d.groups {
			if group != nil && group.at > now {
				g.putBack(group, at)
			}
			g.tie(e, i, group)
		}
		g.judge(e, d.truths, e.at, heard, d.Record.Seq)
	}
	g.tell(Changed, e, 0, e.at)
}
