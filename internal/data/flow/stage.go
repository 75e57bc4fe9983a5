package flow

import (
	"fmt"

	"github.com/edgectl/edgectl/fleet"
)

// stageSize is how many records are routed together, before any of them is applied.
const stageSize = 32

// staged is a record that has been routed. With no URI and no error, where has left it out.
type staged struct {
	fields [][]byte
	uri    []byte
	err    error
	// entity is the one that had the URI at that time.
	entity *Entity
}

// stage routes records. That depends on nothing but each record itself.
func (g *Engine) stage(k *Kind, records []fleet.Record) {
	s := &g.draft.Scope
	for i := range records {
		next := &k.staged[i]
		s.Record, s.Used, s.Err = &records[i], next.fields, nil
		k.compiler.Load(s, records[i].Data)
		next.fields, next.uri = s.Used, next.uri[:0]
		if k.where != nil && !k.where.Holds(s) {
			next.err = failure(s, "where", "")
			continue
		}
		var missing string
		next.uri, missing = k.route.uri(next.uri, s)
		next.err = failure(s, "the key", "")
		if next.err == nil && missing != "" {
			next.err = fmt.Errorf("the record has no key: nothing gives :%s", missing)
		}
	}
	all := k.staged[:len(records)]
	for i := range all {
		all[i].entity = g.entities[string(all[i].uri)]
	}
	g.warmth += warm(all)
}

// warm reads what the records will change. Among many entities most of a record's cost is waiting for
// memory, one pointer after another. In these short loops the processor waits for many at once.
func warm(all []staged) (sum int64) {
	for i := range all {
		if e := all[i].entity; e != nil {
			sum += e.at + int64(len(e.writer)+len(e.patternStates)+len(e.shares))
		}
	}
	for i := range all {
		e := all[i].entity
		if e == nil {
			continue
		}
		for at := 0; at < min(len(e.latest), 256); at += 64 {
			sum += int64(e.latest[at])
		}
		if len(e.state) > 0 {
			sum += e.state[0].Bits()
		}
		if len(e.windows) > 0 {
			sum += int64(len(e.windows[0].panes))
		}
		if len(e.patternStates) > 0 {
			sum += e.patternStates[0].since
		}
		if len(e.ties) > 0 {
			sum += int64(e.ties[0].place)
		}
		if len(e.shares) > 0 {
			sum += int64(e.shares[0].place)
		}
	}
	for i := range all {
		if e := all[i].entity; e != nil {
			for _, w := range e.windows {
				if len(w.panes) > 0 {
					sum += w.panes[len(w.panes)-1].index
				}
				if len(w.bins) > 0 {
					sum += int64(w.bins[len(w.bins)-1].key + w.bins[max(len(w.bins)-9, 0)].key)
				}
			}
		}
	}
	return sum
}
