package flow

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// maxNumber keeps sums and their squares finite.
const maxNumber = 1e100

var nothing = math.NaN()

// draft is all that a record will do to an entity. Nothing is changed until the whole is known.
type draft struct {
	scope
	groupURI []byte
	latest   []byte
	// changes is set if latest does, and so groups and patterns may.
	changes        bool
	newState       []value
	values, shares []float64
	previews       []window
	groups         []*Entity
	truths         uint64
	merger         merger
}

// Apply takes checked records of a stream, in order. It tells reject of each that a URI pattern
// cannot take, which then leaves no trace in it. now is the time of day, and serves only to refuse records from the future.
func (g *Engine) Apply(stream string, records []fleet.Record, now time.Time, reject func(record *fleet.Record, kind string, err error)) {
	kinds, horizon := g.byStream[stream], now.Add(MaxAhead).UnixMicro()
	for some := range slices.Chunk(records, stageSize) {
		for _, k := range kinds {
			g.stage(k, some)
		}
		for i := range some {
			for _, k := range kinds {
				if err := g.apply(k, &some[i], &k.staged[i], horizon); err != nil {
					k.dead++
					k.lastError = err.Error()
					reject(&some[i], k.Name, err)
				}
			}
		}
	}
}

func (g *Engine) apply(k *Kind, record *fleet.Record, routed *staged, horizon int64) (err error) {
	d, at, e := &g.draft, max(record.Time.UnixMicro(), 1), routed.entity
	if routed.err != nil || len(routed.uri) == 0 {
		return routed.err
	} else if at > horizon {
		return fmt.Errorf("the record's time is more than %s in the future; check the clock and the time zone of its source", fleet.FormatDuration(MaxAhead))
	}
	if d.record, d.data, d.fields, d.err = record, record.Data, routed.fields, nil; e == nil || e.gone {
		e = g.entities[string(routed.uri)]
	}
	isNew := e == nil || at > e.expiry() && !g.reach(e, at)
	if isNew {
		if e, err = k.another(routed.uri); err != nil {
			return err
		}
		e.writer = record.Bot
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
	g.commit(e, at)
	return nil
}

func (k *Kind) another(uri []byte) (*Entity, error) {
	if k.entities >= k.limit {
		return nil, fmt.Errorf("%s has %d entities, which is its limit; raise its `limit`, or give it `expire`", k.Name, k.limit)
	}
	return k.newEntity(string(uri)), nil
}

// failure returns the scope's error, if it has one, with what was being worked out.
func (s *scope) failure(what, name string) error {
	if s.err == nil {
		return nil
	}
	return fmt.Errorf("%s%s failed: %w", what, name, s.err)
}

// uri adds the URI for a scope, or returns the parameter that has no value.
func (r route) uri(dst []byte, s *scope) (uri []byte, missing string) {
	for _, part := range r {
		if dst = append(dst, '/'); part.eval == nil {
			dst = append(dst, part.name...)
			continue
		}
		switch v := part.eval(s); {
		case v.is == null || v.is == text && len(v.bytes()) == 0:
			return dst, part.name
		case v.is == text:
			dst = fleet.AppendURIPart(dst, v.bytes()[:min(len(v.bytes()), fleet.MaxURI)])
		case v.is == moment || v.is == other && v.bytes()[0] > '9':
			s.fail(fmt.Errorf(":%s must be text or a number", part.name))
		default:
			dst = v.appendJSON(dst)
		}
	}
	if len(dst) > fleet.MaxURI {
		s.fail(fmt.Errorf("the URI is longer than the limit of %d bytes", fleet.MaxURI))
	}
	return dst, ""
}

// number takes true as 1 and false as 0. Nothing stays nothing.
func (s *scope) number(v value) float64 {
	switch x := v.float(); {
	case v.is == null:
	case v.is == span:
		return x / 1e6
	case v.is > float:
		s.fail(fmt.Errorf("it needs a number, and got %s", v.is))
	case math.Abs(x) > maxNumber:
		s.fail(fmt.Errorf("the number is beyond the limit of %g", maxNumber))
	default:
		return x
	}
	return nothing
}

// prepare works out the state, the values for the windows, and latest.
func (d *draft) prepare(e *Entity, at int64) (err error) {
	k := e.Kind
	d.state, d.newState, d.values = e.state, d.newState[:0], d.values[:0]
	for _, s := range k.state {
		v := s.eval(&d.scope)
		if len(v.bytes()) > MaxState {
			d.fail(fmt.Errorf("its value is larger than the limit of %d KiB", MaxState>>10))
		}
		if d.newState = append(d.newState, v); d.err != nil {
			return d.failure("the state ", s.name)
		}
	}
	d.state = d.newState
	for i := range k.windows {
		if d.values = append(d.values, d.number(k.windows[i].of(&d.scope))); d.err != nil {
			return d.failure("the window ", k.windows[i].name)
		}
	}
	if d.latest, d.changes = d.data, at >= e.at; k.merge {
		if d.latest, d.changes, err = d.merger.merge(e.latest, e.rare.times, d.data, at); err != nil {
			return err
		}
		d.changes = d.changes || at >= e.at
		k.read(&d.scope, d.latest)
	}
	return nil
}

// prepareOutcome works out the groups and the conditions, as they will be once the record is in.
func (g *Engine) prepareOutcome(e *Entity, at int64) (err error) {
	d, k := &g.draft, e.Kind
	if d.at = max(at, e.at); k.looksAtWindows {
		d.previews = slices.Grow(d.previews[:0], len(k.windows))[:len(k.windows)]
		for i, w := range e.windows {
			d.previews[i] = window{append(d.previews[i].panes[:0], w.panes...), append(d.previews[i].bins[:0], w.bins...)}
		}
		d.windows = d.previews
		d.addValues(k, d.windows, at, d.at)
	}
	d.groups, d.shares = d.groups[:0], d.shares[:0]
	for i := range k.joins {
		j, group := &k.joins[i], e.ties[i].group
		var missing string
		if d.groupURI, missing = j.route.uri(d.groupURI[:0], &d.scope); d.err != nil {
			return d.failure("the group ", j.kind.Name)
		} else if missing != "" {
			group = nil
		} else if group == nil || group.URI != string(d.groupURI) {
			if group = g.entities[string(d.groupURI)]; group == nil {
				if group, err = j.kind.another(d.groupURI); err != nil {
					return err
				}
			}
		}
		d.groups = append(d.groups, group)
		for n, input := range j.inputs {
			x := nothing
			if a := &j.kind.aggregates[n]; group != nil && a.stat != "count" {
				x = d.number(input(&d.scope))
			} else if group != nil {
				if v := input(&d.scope); v.is > boolean || v.n != 0 {
					x = 0
				}
			}
			if d.shares = append(d.shares, x); d.err != nil {
				return d.failure("the aggregate ", j.kind.aggregates[n].name)
			}
		}
	}
	d.truths = 0
	for i := range k.patterns {
		if p := &k.patterns[i]; p.when != nil && d.holds(p.when(&d.scope)) {
			d.truths |= 1 << i
		}
		if d.err != nil {
			return d.failure("the pattern ", k.patterns[i].name)
		}
	}
	return nil
}

func (d *draft) addValues(k *Kind, windows []window, at, newest int64) {
	for i, x := range d.values {
		if !math.IsNaN(x) {
			k.windows[i].add(&windows[i], x, at, newest)
		}
	}
}

func (g *Engine) commit(e *Entity, at int64) {
	d, k, heard := &g.draft, e.Kind, at >= e.at
	if k.records++; heard {
		e.at, e.heard = at, g.now
	} else {
		k.late++
	}
	if e.writer != d.record.Bot {
		e.noteWriter(d.record.Bot)
	}
	for i, v := range d.newState {
		e.state[i] = v.kept(e.state[i])
	}
	if d.addValues(k, e.windows, at, e.at); d.changes {
		if cap(e.latest) < len(d.latest) || cap(e.latest) > 4*len(d.latest)+64 {
			e.latest = bytes.Clone(d.latest)
		} else {
			e.latest = append(e.latest[:0], d.latest...)
		}
		if k.merge {
			e.rare.times = append(e.rare.times[:0], d.merger.times...)
		}
		for i, group := range d.groups {
			g.tie(e, i, group)
		}
		g.judge(e, d.truths, e.at, heard, d.record.Seq)
	}
	g.tell(Changed, e, 0, e.at)
}
