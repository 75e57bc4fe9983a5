// Package connector owns what all connectors share: how one is described, and the environment
// through which alone it reaches the outside. It imports no driver. Each sub-package is one system.
package connector

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/panics"
)

// Kind is one kind of source, or of sink.
type Kind struct {
	// Name is a source's key in a collector. A sink is picked by its connection's scheme.
	Name string
	// Schemes are those of the connections that it can use.
	Schemes []string
	// New returns a pointer to a struct with json tags, set to its defaults.
	New func() Spec
	// NewSink is the same for a sink, which has no New.
	NewSink func() SinkSpec
	// Stores is set for a sink in whose target a message replaces the last with its Row.
	Stores bool
	// Unordered is set for a sink whose target orders by time, so that a message may overtake one of its key.
	Unordered bool
	// Actions, if set, returns the actions that come with the kind. They ask env at each call.
	Actions func(env Env) []Action
}

// Spec is what a collector says about its source.
type Spec interface {
	// Check returns the names of the connections that the source uses, or a *KeyError.
	Check() (connections []string, err error)
	// Open starts afresh if position is nil. The source lives until it is closed, or ctx ends.
	Open(ctx context.Context, env Env, position []byte) (pipe.Source, error)
}

// Check reads a spec strictly, and returns the connections that it names. Most errors are a *KeyError.
func (k Kind) Check(spec json.RawMessage) (connections []string, err error) {
	s := k.New()
	if err := decode(k.Name, spec, s); err != nil {
		return nil, err
	}
	return s.Check()
}

// Accepts reports whether the kind can use the connection, which is called name.
func (k Kind) Accepts(name string, c *Connection) error { return accepts(k.Name, k.Schemes, name, c) }

func accepts(user string, schemes []string, name string, c *Connection) error {
	if !slices.Contains(schemes, c.Scheme()) {
		return fleet.Invalid("%s cannot use the connection %s, whose scheme is %s", user, fleet.PrintableLine(name), c.Scheme()).
			WithHint("it takes %s", strings.Join(schemes, ", "))
	}
	return nil
}

// Use returns the named connection for a kind or an action, which takes only some schemes.
func Use(env Env, user, name string, schemes []string) (*Connection, error) {
	c, err := env.Connection(name)
	if err != nil {
		return nil, err
	}
	return c, accepts(user, schemes, name, c)
}

// ReadOnly is the refusal of a change on a connection that allows none.
func ReadOnly(name, why string) error {
	return fleet.Denied("the connection %s is read-only: %s", fleet.PrintableLine(name), why).WithHint("whoever defines it can add `write: true`")
}

// Open opens the source. None of its errors holds a connection's secrets, and its panics are errors too.
func (k Kind) Open(ctx context.Context, env Env, spec json.RawMessage, position []byte) (pipe.Source, error) {
	s := k.New()
	if err := decode(k.Name, spec, s); err != nil {
		return nil, err
	}
	names, err := s.Check()
	if err != nil {
		return nil, err
	}
	var source scrubbed
	for _, name := range names {
		c, err := Use(env, k.Name, name, k.Schemes)
		if err != nil {
			return nil, err
		}
		source.connections = append(source.connections, c)
	}
	err = openSafely(env, func(env Env) (err error) {
		source.Source, err = s.Open(ctx, env, position)
		return err
	})
	if err != nil {
		return nil, source.scrub(err)
	}
	return source, nil
}

type scrubbed struct {
	pipe.Source
	connections []*Connection
}

func (s scrubbed) scrub(err error) error {
	for _, c := range s.connections {
		err = c.Scrub(err)
	}
	return err
}

func (s scrubbed) Read(ctx context.Context) (*pipe.Batch, error) {
	var b *pipe.Batch
	err := panics.Call(func() (err error) {
		b, err = s.Source.Read(ctx)
		return err
	})
	if err != nil {
		// No collector has an end, so a driver's io.EOF must not pass for one.
		return nil, s.scrub(fmt.Errorf("%w", err))
	}
	if ack := b.Ack; ack != nil {
		b.Ack = func(ctx context.Context) error {
			return s.scrub(panics.Call(func() error { return ack(ctx) }))
		}
	}
	return b, nil
}

func (s scrubbed) Close() error { return s.scrub(panics.Call(s.Source.Close)) }

// Kinds are the kinds that a program was built with.
type Kinds []Kind

// Find returns the source with that key.
func (kinds Kinds) Find(name string) (Kind, bool) {
	if i := slices.IndexFunc(kinds, func(k Kind) bool { return k.Name == name && k.New != nil }); i >= 0 {
		return kinds[i], true
	}
	return Kind{}, false
}

// Names returns the keys of the sources.
func (kinds Kinds) Names() (names []string) {
	for _, k := range kinds {
		if k.New != nil {
			names = append(names, k.Name)
		}
	}
	return names
}

// Actions returns all the actions that come with the kinds.
func (kinds Kinds) Actions(env Env) (actions []Action) {
	for _, k := range kinds {
		if k.Actions != nil {
			actions = append(actions, k.Actions(env)...)
		}
	}
	return actions
}

// Action is an action on a named connection.
type Action struct {
	fleet.Action
	// Admit may refuse checked arguments before anything runs.
	Admit func(args fleet.Args) error
	Run   func(ctx context.Context, args fleet.Args) (json.RawMessage, error)
}
