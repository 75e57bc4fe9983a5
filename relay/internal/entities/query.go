package entities

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// maxPage is the size past which a page is cut short.
const maxPage = 16 << 20

// filter is a query, within what a caller may see. With no caller that is everything.
type filter struct {
	fleet.EntityQuery
	service *Service
	caller  *gateway.Caller
	text    []byte
	// allowed remembers which kinds the caller may see.
	allowed map[*flow.Kind]bool
}

func (s *Service) newFilter(caller *gateway.Caller, q fleet.EntityQuery) *filter {
	q.Prefix = fleet.CleanURI(q.Prefix)
	if q.Group != "" {
		q.Group = fleet.CleanURI(q.Group)
	}
	if prefix, _, _ := strings.Cut(q.Kind, ":"); strings.HasPrefix(prefix, q.Prefix) {
		q.Prefix = prefix
	}
	return &filter{q, s, caller, bytes.ToLower([]byte(q.Text)), map[*flow.Kind]bool{}}
}

// mayUse reports whether the caller may read each stream that a kind is made of.
func mayUse(caller *gateway.Caller, k *flow.Kind) bool {
	return caller == nil || !slices.ContainsFunc(k.Streams, func(stream string) bool {
		return !streams.MayUse(caller, stream) || stream == fleet.EventsStream && (caller.Narrowed() || !caller.MaySendAll())
	})
}

func (q *filter) picksKind(k *flow.Kind) bool {
	allowed, known := q.allowed[k]
	if !known {
		allowed = mayUse(q.caller, k) && (q.Kind == "" || q.Kind == k.Name)
		q.allowed[k] = allowed
	}
	return allowed
}

func (q *filter) someBots() bool { return q.caller != nil && q.caller.Bots != "" }

// fickle reports whether an entity can stop being picked while it still exists.
func (q *filter) fickle() bool {
	return q.someBots() || q.Group != "" || q.Active != "" || q.Text != ""
}

func (q *filter) picks(e *flow.Entity) bool {
	return q.picksKind(e.Kind) && (q.Group == "" || e.In(q.Group)) && (q.Active == "" || e.Active(q.Active)) &&
		(q.Text == "" || bytes.Contains(bytes.ToLower([]byte(e.URI)), q.text) || bytes.Contains(bytes.ToLower(e.Latest()), q.text)) &&
		(!q.someBots() || e.OnlyFrom(func(writer string) bool { return q.caller.Sees(q.service.Registry.View(writer)) }))
}

// walk goes through the entities that a filter picks, in order, and lets the engines run between its steps.
type walk struct {
	*filter
	from string
	done bool
}

func (s *Service) newWalk(caller *gateway.Caller, q fleet.EntityQuery) *walk {
	return s.newFilter(caller, q).walk()
}

func (q *filter) walk() *walk { return &walk{filter: q, from: max(q.Prefix, q.After+"\x00")} }

// step visits some more, under the service's lock, for as long as visit asks.
func (w *walk) step(visit func(*family, *flow.Entity) bool) {
	w.service.mu.Lock()
	defer w.service.mu.Unlock()
	type found struct {
		*family
		*flow.Entity
	}
	var next []found
	for _, f := range w.service.families {
		if !slices.ContainsFunc(f.engine.Kinds, w.picksKind) {
			continue
		}
		before := len(next)
		for e := range f.engine.From(w.from) {
			if len(next) == before+stride || !strings.HasPrefix(e.URI, w.Prefix) || before == stride && e.URI > next[stride-1].URI {
				break
			}
			next = append(next, found{f, e})
		}
		if before > 0 {
			slices.SortFunc(next, func(a, b found) int { return cmp.Compare(a.URI, b.URI) })
			next = next[:min(len(next), stride)]
		}
	}
	for _, e := range next {
		w.from = e.URI + "\x00"
		if w.picks(e.Entity) && !visit(e.family, e.Entity) {
			return
		}
	}
	w.done = len(next) < stride
}

// list returns a fleet.EntityPage.
func (s *Service) list(ctx context.Context, caller *gateway.Caller, q fleet.EntityQuery) ([]byte, error) {
	page, count, last, full := []byte(`{"entities":[`), 0, "", false
	for w := s.newWalk(caller, q); !w.done && !full; {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		w.step(func(f *family, e *flow.Entity) bool {
			full = count == q.Limit || len(page) > maxPage
			if !full {
				page, count, last = e.AppendJSON(format.Separate(page), f.clock(e), false), count+1, e.URI
			}
			return !full
		})
	}
	page = append(page, ']')
	if full {
		page = format.AppendText(format.AppendKey(page, "next"), []byte(last))
	}
	return append(page, '}', '\n'), nil
}

// find returns nil if there is no such entity. The service's lock is held.
func (s *Service) find(uri string) (*family, *flow.Entity) {
	for _, f := range s.families {
		if e := f.engine.Find(uri); e != nil {
			return f, e
		}
	}
	return nil, nil
}

// kindOf returns the kind that a URI suits, or a problem. The service's lock is held.
func (s *Service) kindOf(caller *gateway.Caller, uri string) (*flow.Kind, error) {
	var names []string
	for _, f := range s.families {
		for _, k := range f.engine.Kinds {
			if !mayUse(caller, k) {
				continue
			} else if k.Has(uri) {
				return k, nil
			}
			names = append(names, k.Name)
		}
	}
	for _, k := range s.refused {
		if mayUse(caller, k.Kind) && k.Has(uri) {
			return nil, fleet.Conflict("these entities are stopped by %v", k.why)
		}
	}
	problem := fleet.NotFound("no URI pattern suits %s", strconv.Quote(fleet.Clip(uri, 200)))
	slices.Sort(names)
	if len(names) == 0 {
		return nil, problem.WithHint("add one under `entities:` in the fleet file")
	}
	return nil, problem.WithHint("there are %s", fleet.Clip(strings.Join(names, ", "), 300))
}

// get returns a fleet.Entity.
func (s *Service) get(caller *gateway.Caller, uri string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f, e := s.find(uri); e != nil && s.newFilter(caller, fleet.EntityQuery{}).picks(e) {
		return append(e.AppendJSON(nil, f.clock(e), true), '\n'), nil
	}
	k, err := s.kindOf(caller, uri)
	if err != nil {
		return nil, err
	}
	return nil, fleet.NotFound("there is no entity %s", strconv.Quote(fleet.Clip(uri, 200))).WithHint("`edgectl entities %s` lists those that there are", k.Prefix())
}

// Kinds returns the URI patterns that a caller may see, or with nil all of them.
func (s *Service) Kinds(caller *gateway.Caller) []fleet.EntityKind {
	s.mu.Lock()
	defer s.mu.Unlock()
	kinds := []fleet.EntityKind{}
	for _, f := range s.families {
		for _, k := range f.engine.Kinds {
			status := k.Status()
			for _, src := range f.sources {
				if end, _ := src.End(); slices.Contains(k.Streams, src.Stream) {
					status.Backlog += end - min(src.at, end)
				}
			}
			if f.fault != nil {
				status.Error = f.fault.Error()
			}
			if caller != nil && caller.Bots != "" {
				for name := range status.Active {
					status.Active[name] = 0
				}
				status = fleet.EntityKind{Kind: k.Name, Prefix: status.Prefix, From: status.From, Group: status.Group, Limit: status.Limit, Active: status.Active}
			}
			status.Rebuilding = f.rebuilding
			if mayUse(caller, k) {
				kinds = append(kinds, status)
			}
		}
	}
	for _, k := range s.refused {
		if mayUse(caller, k.Kind) {
			status := k.Status()
			status.Error = "it is stopped by a mistake in " + k.why.Error()
			kinds = append(kinds, status)
		}
	}
	slices.SortFunc(kinds, func(a, b fleet.EntityKind) int { return cmp.Compare(a.Kind, b.Kind) })
	return kinds
}
