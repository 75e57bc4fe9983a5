package flow

import (
	"bytes"
	"iter"
	"slices"
)

// partSize is the size past which saved state is cut.
const partSize = 1 << 20

// What saved state is made of. These are on disk, so a new one takes the next number.
const (
	savedCounts = iota
	savedRemoval
	savedEntity
)

// Unsaved returns how many entities have changed or gone since the last Save.
func (g *Engine) Unsaved() int { return len(g.dirty) + len(g.removed) }

// Moved reports whether a pattern or its condition has begun or ended since the last Save.
func (g *Engine) Moved() bool { return g.moved }

// Save returns, in parts, the whole state or what has changed since the last Save.
// It changes nothing that those who look at the engine can see.
func (g *Engine) Save(whole bool) (parts [][]byte) {
	part := AppendInt(AppendInt(nil, savedCounts), g.now)
	for _, k := range g.Kinds {
		part = AppendBytes(AppendInt(AppendInt(AppendInt(part, int64(k.records)), int64(k.late)), int64(k.dead)), k.lastError)
	}
	cut := func() {
		if len(part) >= partSize {
			parts, part = append(parts, part), make([]byte, 0, partSize+partSize/16)
		}
	}
	save := func(e *Entity) {
		part = e.save(AppendInt(AppendInt(part, savedEntity), int64(slices.Index(g.Kinds, e.Kind))))
		cut()
	}
	for _, uri := range g.removed {
		part = AppendBytes(AppendInt(part, savedRemoval), uri)
		cut()
	}
	if whole && len(g.dirty) < len(g.entities)+len(g.removed) {
		for _, e := range g.entities {
			if !e.dirty {
				save(e)
			}
		}
	}
	for _, e := range g.dirty {
		if e.dirty = false; !e.gone {
			save(e)
		}
	}
	clear(g.dirty)
	g.dirty, g.removed, g.moved = g.dirty[:0], nil, false
	return append(parts, part)
}

func (e *Entity) save(b []byte) []byte {
	b = AppendBytes(AppendBytes(AppendInt(AppendInt(AppendBytes(b, e.URI), e.at), e.heard), e.latest), e.writer)
	var extra rare
	if e.rare != nil {
		extra = *e.rare
	}
	b = AppendInt(b, int64(len(extra.times)))
	for _, at := range extra.times {
		b = AppendInt(b, e.at-at)
	}
	b = AppendInt(b, int64(len(extra.writers)))
	for _, writer := range extra.writers {
		b = AppendBytes(b, writer)
	}
	for _, v := range e.state {
		if b = AppendInt(AppendInt(b, int64(v.is)), v.n); v.is == text || v.is == other {
			b = AppendBytes(b, v.bytes())
		}
	}
	for _, w := range e.windows {
		b = AppendInt(b, int64(len(w.panes)))
		bins := w.bins
		for _, p := range w.panes {
			b = AppendInt(AppendInt(AppendInt(b, p.index), int64(p.count)), int64(p.bins))
			b = appendFloat(appendFloat(appendFloat(appendFloat(b, p.sum), p.squares), p.min), p.max)
			var key int32
			for _, bin := range bins[:p.bins] {
				b, key = AppendInt(AppendInt(b, int64(bin.key-key)), int64(bin.count)), bin.key
			}
			bins = bins[p.bins:]
		}
	}
	for _, m := range e.marks {
		b = AppendInt(AppendInt(AppendInt(AppendInt(b, m.since), m.started), int64(m.cause)), ofBool(m.active).n)
	}
	for _, t := range e.ties {
		if t.group == nil {
			b = AppendBytes(b, "")
		} else {
			b = AppendBytes(b, t.group.URI)
		}
	}
	for _, s := range e.shares {
		b = appendFloat(b, s.x)
	}
	return b
}

// loader shares the strings that many entities have. Until all are read, a tie's group is a stand-in with only a URI.
type loader struct {
	*Decoder
	shared map[string]*Entity
}

func (l loader) name() *Entity {
	name := l.Bytes()
	if l.shared[string(name)] == nil {
		l.shared[string(name)] = &Entity{URI: string(name)}
	}
	return l.shared[string(name)]
}

// Load fills a new engine from the parts of a whole Save and of each later one, in order.
// The specs must be those that it was saved with, but for Expire and Limit.
func (g *Engine) Load(parts iter.Seq2[[]byte, error]) error {
	l := loader{shared: map[string]*Entity{}}
	for part, err := range parts {
		if err != nil {
			return err
		}
		for l.Decoder = NewDecoder(part); l.More(); {
			g.loadItem(l)
		}
		if l.Err() != nil {
			return l.Err()
		}
	}
	// A group's totals are not saved, since its members' shares give them.
	var shares []float64
	for _, e := range g.entities {
		g.admit(e)
		shares = shares[:0]
		for i := range e.shares {
			shares, e.shares[i].x = append(shares, e.shares[i].x), nothing
		}
		for i, t := range e.ties {
			if t.group == nil {
				continue
			}
			group := g.entities[t.group.URI]
			if group == nil || group.Kind != e.Kind.joins[i].kind {
				return errDamaged
			}
			e.ties[i].enter(e, group)
			e.Kind.joins[i].give(e, group.group, shares)
		}
		for i, m := range e.marks {
			e.Kind.patterns[i].active += int(ofBool(m.active).n)
		}
		g.schedule(e)
	}
	return nil
}

func (g *Engine) loadItem(l loader) {
	switch l.Int() {
	case savedCounts:
		g.now = l.Int()
		for _, k := range g.Kinds {
			k.records, k.late, k.dead, k.lastError = uint64(l.Int()), uint64(l.Int()), uint64(l.Int()), string(l.Bytes())
		}
		return
	case savedRemoval:
		delete(g.entities, string(l.Bytes()))
		return
	case savedEntity:
		if i := l.Int(); i >= 0 && i < int64(len(g.Kinds)) {
			e := g.Kinds[i].newEntity(string(l.Bytes()))
			e.load(l)
			g.entities[e.URI] = e
			return
		}
	}
	l.fail()
}

func (e *Entity) load(l loader) {
	e.at, e.heard, e.latest, e.writer = l.Int(), l.Int(), cloneOrNil(l.Bytes()), l.name().URI
	var extra rare
	for range l.Count() {
		extra.times = append(extra.times, e.at-l.Int())
	}
	for range l.Count() {
		extra.writers = append(extra.writers, l.name().URI)
	}
	if len(extra.times)+len(extra.writers) > 0 {
		e.rare = new(extra)
	}
	for i := range e.state {
		if e.state[i] = (value{is: valueType(l.Int()), n: l.Int()}); e.state[i].is == text || e.state[i].is == other {
			e.state[i] = ofBytes(e.state[i].is, bytes.Clone(l.Bytes()))
		}
	}
	for i := range e.windows {
		w := &e.windows[i]
		w.panes = make([]pane, l.Count())
		for n := range w.panes {
			w.panes[n] = pane{l.Int(), uint32(l.Int()), uint32(l.Count()), l.float(), l.float(), l.float(), l.float()}
			var key int32
			for range w.panes[n].bins {
				key += int32(l.Int())
				w.bins = append(w.bins, bin{key, uint32(l.Int())})
			}
		}
	}
	for i := range e.marks {
		e.marks[i] = mark{l.Int(), l.Int(), uint64(l.Int()), l.Int() != 0}
	}
	for i := range e.ties {
		if group := l.name(); group.URI != "" {
			e.ties[i].group = group
		}
	}
	for i := range e.shares {
		e.shares[i].x = l.float()
	}
}

func cloneOrNil(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	return bytes.Clone(data)
}
