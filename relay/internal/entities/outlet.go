package entities

import (
	"crypto/rand"
	"iter"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/flow"
)

// outlet gathers what has happened for one sink since the last checkpoint.
type outlet struct {
	feed    *Feed
	kind    *flow.Kind
	on      string
	entries []*entry
}

var eventNames = [...]string{flow.Changed: "change", flow.Removed: "removed", flow.Started: "started", flow.Cleared: "cleared"}

// observe is told all that happens in the engine. The service's lock is held.
func (f *family) observe(v flow.Event) {
	if v.Type <= flow.Removed {
		f.service.changed(v.Entity, v.Type == flow.Removed)
	}
	if f.deferred != nil {
		*f.deferred = append(*f.deferred, v)
	} else if !f.rebuilding {
		f.letOut(v)
	}
}

func (f *family) letOut(v flow.Event) {
	var data []byte
	for _, o := range f.outlets {
		ofPattern := v.Type > flow.Removed
		if o.kind != v.Entity.Kind || ofPattern && v.Pattern() != o.on || !ofPattern && o.on != config.OnChange {
			continue
		}
		if data == nil {
			data = appendChange(f.scratch[:0], v.Entity, v.Time(), eventNames[v.Type])
			if ofPattern {
				data = append(append(append(data[:len(data)-1], `,"pattern":"`...), o.on...), `","active":`...)
				data = append(strconv.AppendBool(data, v.Type == flow.Started), '}')
			}
			f.scratch = data
		}
		if n := len(o.entries); n == 0 || o.entries[n-1].count >= entryChanges || len(o.entries[n-1].changes) >= entryBytes {
			o.entries = append(o.entries, &entry{id: rand.Text()[:16]})
		}
		o.entries[len(o.entries)-1].add(v.Entity.URI, v.Time(), data)
		f.unsent += len(data)
	}
}

func appendChange(dst []byte, e *flow.Entity, at time.Time, event string) []byte {
	dst = e.AppendJSON(dst, at, false)
	return append(append(append(dst[:len(dst)-1], `,"event":"`...), event...), '"', '}')
}

// announce ends a rebuild. Sinks are told how things stand, and not of episodes that are long over.
func (f *family) announce() {
	if len(f.outlets) == 0 {
		return
	}
	for e := range f.engine.From("") {
		f.letOut(f.engine.Now(flow.Changed, e, ""))
		told := map[string]bool{}
		for _, o := range f.outlets {
			if o.kind == e.Kind && e.Active(o.on) && !told[o.on] {
				f.letOut(f.engine.Now(flow.Started, e, o.on))
				told[o.on] = true
			}
		}
	}
}

// Snapshot yields each entity of a URI pattern as it now is, in the order of their URIs, for a sink
// on an interval. The event is "snapshot", and there is no ID. It yields nothing during a rebuild.
func (s *Service) Snapshot(kind string) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		for walk := s.newWalk(nil, fleet.EntityQuery{Kind: kind}); !walk.done; {
			var changes []Change
			walk.step(func(f *family, e *flow.Entity) bool {
				if at := f.clock(e); !f.rebuilding {
					changes = append(changes, Change{URI: e.URI, Time: at, Data: appendChange(nil, e, at, "snapshot")})
				}
				return true
			})
			for _, change := range changes {
				if !yield(change) {
					return
				}
			}
		}
	}
}
