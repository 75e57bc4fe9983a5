package flow

import (
	"bytes"
	"math"

	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/wire"
)

// stateCodec lists the fields of saved state once, for both Save and Load.
// While it writes it changes nothing, since others may be looking at the engine.
type stateCodec struct {
	*wire.Codec
	// shared has one copy of each name that was read, since many entities have the same.
	// Until all entities are read, a tie's group is such a stand-in, with only a URI.
	shared map[string]*Entity
}

func (c stateCodec) counts(g *Engine) {
	wire.Int(c.Codec, &g.now)
	for _, k := range g.Kinds {
		wire.Int(c.Codec, &k.records)
		wire.Int(c.Codec, &k.late)
		wire.Int(c.Codec, &k.dead)
		c.String(&k.lastError)
	}
}

// entity is all of an entity but its kind and URI, from which a reader makes e.
func (c stateCodec) entity(e *Entity) {
	wire.Int(c.Codec, &e.at)
	wire.Int(c.Codec, &e.heard)
	c.copiedBytes(&e.latest)
	c.writer(&e.writer)
	c.rare(e)
	for i := range e.state {
		c.value(&e.state[i])
	}
	for i := range e.windows {
		c.window(&e.windows[i])
	}
	for i := range e.patternStates {
		m := &e.patternStates[i]
		wire.Int(c.Codec, &m.since)
		wire.Int(c.Codec, &m.started)
		wire.Int(c.Codec, &m.cause)
		c.Bool(&m.active)
	}
	for i := range e.ties {
		c.tie(&e.ties[i])
	}
	for i := range e.shares {
		c.Float(&e.shares[i].x)
	}
}

// copiedBytes outlive the part that they are read from.
func (c stateCodec) copiedBytes(data *[]byte) {
	c.Bytes(data)
	if c.Reading() {
		*data = bytes.Clone(*data)
	}
}

func (c stateCodec) readName() *Entity {
	var name []byte
	c.Bytes(&name)
	if c.shared[string(name)] == nil {
		c.shared[string(name)] = &Entity{URI: string(name)}
	}
	return c.shared[string(name)]
}

func (c stateCodec) writer(name *string) {
	if c.Reading() {
		*name = c.readName().URI
	} else {
		c.String(name)
	}
}

func (c stateCodec) tie(t *tie) {
	switch {
	case c.Reading():
		if group := c.readName(); group.URI != "" {
			t.group = group
		}
	case t.group == nil:
		c.String(new(""))
	default:
		c.String(&t.group.URI)
	}
}

func (c stateCodec) rare(e *Entity) {
	var extra rare
	if e.rare != nil {
		extra = *e.rare
	}
	wire.List(c.Codec, &extra.times, math.MaxInt, func(_ *wire.Codec, at *int64) {
		age := e.at - *at
		wire.Int(c.Codec, &age)
		if c.Reading() {
			*at = e.at - age
		}
	})
	wire.List(c.Codec, &extra.writers, math.MaxInt, func(_ *wire.Codec, name *string) { c.writer(name) })
	if c.Reading() && len(extra.times)+len(extra.writers) > 0 {
		e.rare = new(extra)
	}
}

func (c stateCodec) value(v *expr.Value) {
	kind, bits, data := v.Kind(), v.Bits(), v.Bytes()
	wire.Int(c.Codec, &kind)
	wire.Int(c.Codec, &bits)
	if kind == expr.Text || kind == expr.JSON {
		c.copiedBytes(&data)
	}
	if !c.Reading() {
		return
	}
	var known bool
	*v, known = expr.Restore(kind, bits, data)
	if !known {
		c.Fail()
	}
}

func (c stateCodec) window(w *window) {
	firstBin := 0
	wire.List(c.Codec, &w.panes, math.MaxInt, func(_ *wire.Codec, p *pane) {
		wire.Int(c.Codec, &p.index)
		wire.Int(c.Codec, &p.count)
		bins := c.Count(int(p.bins))
		c.Float(&p.sum)
		c.Float(&p.squares)
		c.Float(&p.min)
		c.Float(&p.max)
		if c.Reading() {
			p.bins = uint32(bins)
			w.bins = append(w.bins, make([]bin, bins)...)
		}
		c.bins(w.bins[firstBin:][:bins])
		firstBin += bins
	})
}

// bins are those of one pane. Each key is stored as its distance from the one before.
func (c stateCodec) bins(bins []bin) {
	var previous int32
	for i := range bins {
		distance := bins[i].key - previous
		wire.Int(c.Codec, &distance)
		if c.Reading() {
			bins[i].key = previous + distance
		}
		wire.Int(c.Codec, &bins[i].count)
		previous = bins[i].key
	}
}
