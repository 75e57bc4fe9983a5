package flow

import (
	"errors"
	"iter"
	"slices"

	"github.com/edgectl/edgectl/internal/wire"
)

// partSize is the size past which saved state is cut.
const partSize = 1 << 20

var errDamaged = errors.New("the stored state is damaged")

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
	c := stateCodec{Codec: wire.WriteState(nil)}
	begin := func(item int) {
		if len(c.Data()) >= partSize {
			parts = append(parts, c.Data())
			c.Codec = wire.WriteState(make([]byte, 0, partSize+partSize/16))
		}
		wire.Int(c.Codec, &item)
	}
	save := func(e *Entity) {
		begin(savedEntity)
		kind := slices.Index(g.Kinds, e.Kind)
		wire.Int(c.Codec, &kind)
		c.String(&e.URI)
		c.entity(e)
	}
	begin(savedCounts)
	c.counts(g)
	for _, uri := range g.removed {
		begin(savedRemoval)
		c.String(&uri)
	}
	if whole && len(g.dirty) < len(g.entities)+len(g.removed) {
		for _, e := range g.entities {
			if !e.dirty {
				save(e)
			}
		}
	}
	for _, e := range g.dirty {
		e.dirty = false
		if !e.gone {
			save(e)
		}
	}
	clear(g.dirty)
	g.dirty, g.removed, g.moved = g.dirty[:0], nil, false
	return append(parts, c.Data())
}

// Load fills a new engine from the parts of a whole Save and of each later one, in order.
// The specs must be those that it was saved with, but for Expire and Limit.
func (g *Engine) Load(parts iter.Seq2[[]byte, error]) error {
	c := stateCodec{shared: map[string]*Entity{}}
	for part, err := range parts {
		if err != nil {
			return err
		}
		c.Codec = wire.ReadState(part)
		for len(c.Data()) > 0 {
			g.loadItem(c)
		}
		if c.Err() != nil {
			return errDamaged
		}
	}
	// A group's totals are not saved, since its members' shares give them.
	var shares []float64
	for _, e := range g.entities {
		g.admit(e)
		shares = shares[:0]
		for i := range e.shares {
			shares, e.shares[i].x = append(shares, e.shares[i].x), noNumber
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
		for i, m := range e.patternStates {
			if m.active {
				e.Kind.patterns[i].active++
			}
		}
		g.schedule(e)
	}
	return nil
}

func (g *Engine) loadItem(c stateCodec) {
	var item, kind int64
	var uri string
	wire.Int(c.Codec, &item)
	switch item {
	case savedCounts:
		c.counts(g)
	case savedRemoval:
		c.String(&uri)
		delete(g.entities, uri)
	case savedEntity:
		wire.Int(c.Codec, &kind)
		if kind < 0 || kind >= int64(len(g.Kinds)) {
			c.Fail()
			return
		}
		c.String(&uri)
		e := g.Kinds[kind].newEntity(uri)
		c.entity(e)
		g.entities[uri] = e
	default:
		c.Fail()
	}
}
