package config

import (
	"encoding/json"
	"fmt"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// Plan is a revision of the file, ready to be cut into slices. It holds secrets, and never changes.
type Plan struct {
	*File
	Revision int
	// Unfilled says, for each connection whose variables no longer suit it, why. No slice has those.
	// It also has each "collector NAME" and "sink NAME" that has lost its hash_key, and is refused for that.
	Unfilled map[string]error
	// Sinks are the file's, with each hash_key filled in.
	Sinks map[string]Entry[Sink]

	collectors  []planned
	connections map[string]planned
	timed       timed
}

type planned struct {
	name string
	audience
	data json.RawMessage
}

// audience is who gets an entry. With no target that is the relay, or for a connection nobody.
type audience struct{ target *fleet.Target }

func audienceOf(bots string) audience {
	if bots == "" {
		return audience{}
	}
	target, err := fleet.ParseGrant(bots)
	if err != nil {
		target, _ = fleet.ParseGrant("-") // no bot has this name
	}
	return audience{&target}
}

// has reports whether the audience has a bot, or with nil the relay.
func (a audience) has(bot *fleet.Bot) bool {
	if bot == nil || a.target == nil {
		return bot == nil && a.target == nil
	}
	return a.target.Match(bot)
}

// Plan fills in the file's variables.
func (f *File) Plan(revision int, vars Variables) *Plan {
	p := &Plan{File: f, Revision: revision, Unfilled: map[string]error{}, connections: map[string]planned{}, timed: f.planTimed()}
	for _, name := range sorted(f.Collectors) {
		e := f.Collectors[name]
		p.fill("collector "+name, &e.Spec.Shape, vars)
		p.collectors = append(p.collectors, planned{name, audienceOf(e.Bots), encode(e.Spec)})
	}
	p.Sinks = make(map[string]Entry[Sink], len(f.Sinks))
	for name, e := range f.Sinks {
		p.fill("sink "+name, &e.Spec.Shape, vars)
		p.Sinks[name] = e
	}
	for name, e := range f.Connections {
		if filled, err := e.Spec.fill(vars); err != nil {
			p.Unfilled[name] = fmt.Errorf("the relay cannot use the connection %s: %w", name, err)
		} else if !filled.Private {
			p.connections[name] = planned{name, audienceOf(e.Bots), encode(filled)}
		}
	}
	return p
}

func (p *Plan) fill(entry string, shape *pipe.Shape, vars Variables) {
	var err error
	*shape, err = fillShape(*shape, vars)
	if err != nil {
		p.Unfilled[entry] = fmt.Errorf("the relay cannot give the %s its hash_key: %w", entry, err)
	}
}

// Slice returns a bot's part of the plan, or with nil the relay's: its collectors, the
// connections that they use, and those whose own `bots` picks it. It is nil if there are none.
func (p *Plan) Slice(bot *fleet.Bot) *Slice {
	return p.cut(func(a audience) bool { return a.has(bot) })
}

func (p *Plan) cut(gets func(audience) bool) *Slice {
	s := &Slice{Revision: p.Revision, Collectors: map[string]json.RawMessage{}, Connections: map[string]json.RawMessage{}}
	for _, c := range p.collectors {
		if !gets(c.audience) {
			continue
		}
		s.Collectors[c.name] = c.data
		for _, name := range p.Collectors[c.name].Spec.Connections {
			if used, ok := p.connections[name]; ok {
				s.Connections[name] = used.data
			}
		}
	}
	for name, c := range p.connections {
		if c.target != nil && gets(c.audience) {
			s.Connections[name] = c.data
		}
	}
	if len(s.Collectors)+len(s.Connections) == 0 {
		return nil
	}
	return s
}

// CollectorsOf returns the names of a bot's collectors, or with nil the relay's, in order.
func (p *Plan) CollectorsOf(bot *fleet.Bot) (names []string) {
	for _, c := range p.collectors {
		if c.has(bot) {
			names = append(names, c.name)
		}
	}
	return names
}

// Connection returns a connection with its variables filled in, or nil if there is none or it is private.
func (p *Plan) Connection(name string) (*connector.Connection, error) {
	c, found := p.connections[name]
	if !found {
		return nil, p.Unfilled[name]
	}
	filled, err := fleet.DecodeStrict[connector.Connection](c.data)
	return &filled, err
}
