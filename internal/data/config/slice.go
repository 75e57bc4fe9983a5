package config

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

// Document is the name of the document that carries a bot's slice.
const Document = "collectors"

// Slice is one machine's part of the fleet file. Its entries are decoded one by
// one, so that an older bot refuses only those that it does not understand.
type Slice struct {
	Revision    int                        `json:"revision"`
	Collectors  map[string]json.RawMessage `json:"collectors"`
	Connections map[string]json.RawMessage `json:"connections"`
}

// Report is what a bot says of its slice.
type Report struct {
	Revision   int               `json:"revision"`
	Collectors []fleet.Collector `json:"collectors"`
	// Full says why the spool takes no more, and Damage what could not be read of it.
	Full   string `json:"full,omitempty"`
	Damage string `json:"damage,omitempty"`
}

// Encode returns the slice as a document. A nil slice is no document.
func (s *Slice) Encode() []byte {
	if s == nil {
		return nil
	}
	return encode(s)
}

// Same reports whether two slices, either of which may be nil, ask the same of a machine.
func (s *Slice) Same(other *Slice) bool {
	if s == nil || other == nil {
		return s == other
	}
	same := func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
	return maps.EqualFunc(s.Collectors, other.Collectors, same) && maps.EqualFunc(s.Connections, other.Connections, same)
}

// DecodeSlice reads a document. No document is an empty slice. One with a part that this version
// does not know is an error, since the part could limit the rest; the slice then still names its collectors.
func DecodeSlice(document []byte) (*Slice, error) {
	if len(document) == 0 {
		return &Slice{}, nil
	}
	s, err := fleet.DecodeStrict[Slice](document)
	return &s, notUnderstood("the fleet file", err)
}

// notUnderstood is a refusal. A JSON error names fields and types, and never a value.
func notUnderstood(what string, err error) error {
	if err == nil {
		return nil
	}
	return fleet.Denied("this bot does not understand all of %s (%v)", what, err).WithHint("upgrade it")
}

// Names returns the names of the slice's collectors, in order.
func (s *Slice) Names() []string { return slices.Sorted(maps.Keys(s.Collectors)) }

// Collector returns a collector, or an error unless all of it and of its connections is understood.
func (s *Slice) Collector(name string) (Collector, error) {
	c, err := fleet.DecodeStrict[Collector](s.Collectors[name])
	if err != nil {
		return c, notUnderstood("the collector", err)
	}
	for _, used := range c.Connections {
		if _, err := s.Connection(used); err != nil {
			return c, err
		}
	}
	if err := fleet.CheckCollectorName(name); err != nil {
		return c, err
	}
	return c, fleet.CheckStreamName(c.Stream)
}

// Recipe returns all that a collector is started from, in a form that can be compared.
func (s *Slice) Recipe(name string) string {
	text := string(s.Collectors[name])
	spec, _ := s.Collector(name)
	for _, used := range spec.Connections {
		text += string(s.Connections[used])
	}
	return text
}

// Connection returns a connection, or nil if the slice has none of that name or does not fully understand it.
func (s *Slice) Connection(name string) (*connector.Connection, error) {
	data, found := s.Connections[name]
	if !found {
		return nil, nil
	}
	c, err := fleet.DecodeStrict[connector.Connection](data)
	if err != nil {
		return nil, notUnderstood("the connection "+name, err)
	}
	return &c, nil
}
