package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Sink is what the relay needs to know to run one.
type Sink struct {
	// From is a stream, or a URI pattern. Entities are sent either On something or Every so often.
	From  string          `json:"from"`
	On    string          `json:"on,omitempty"`
	Every time.Duration   `json:"every,omitempty"`
	Start connector.Start `json:"start,omitempty"`

	pipe.Shape
	Select []Selected `json:"select,omitempty"`
	Key    []string   `json:"key,omitempty"`

	// It writes to Stream, or else to Connection, at the Target that the connection's kind of sink reads.
	Stream     string          `json:"stream,omitempty"`
	Connection string          `json:"connection,omitempty"`
	Target     json.RawMessage `json:"target,omitempty"`
}

// Selected is one field of what a sink sends, and the expression that gives it.
type Selected struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// FromEntities reports whether From is a URI pattern.
func (s *Sink) FromEntities() bool { return strings.HasPrefix(s.From, "/") }

// SinkStreams returns the streams whose records lead to what a sink sends.
func (f *File) SinkStreams(s *Sink) []string {
	if s.FromEntities() {
		return f.EntityStreams(s.From)
	}
	return []string{s.From}
}

func sinkSections() []section {
	sinks := entries("sinks", "sink", fleet.MaxSinks, fleet.CheckSinkName, func(f *File) *map[string]Entry[Sink] { return &f.Sinks }, (*parser).sink)
	read := sinks.read
	sinks.read = func(p *parser, n *yaml.Node) {
		read(p, n)
		if p.Err() == nil {
			err := p.file.sinkCycle()
			p.Fail(at(err, n, n), err)
		}
	}
	sinks.uses = func(f *File) (uses []Use) {
		for _, name := range sorted(f.Sinks) {
			s := f.Sinks[name].Spec
			if !s.FromEntities() {
				uses = append(uses, Use{Stream: s.From})
			}
			if s.Stream != "" {
				uses = append(uses, Use{Stream: s.Stream})
			}
		}
		return uses
	}
	return []section{sinks}
}

func (p *parser) sink(key, n *yaml.Node) (e Entry[Sink]) {
	s, what := &e.Spec, "the sink "+key.Value
	keys, target := p.shapeKeys(&s.Shape), map[string]any{}
	maps.Copy(keys, p.sinkKeys(s))
	// The expressions need to know of hash_key, wherever it stands.
	readHashKey := keys["hash_key"]
	keys["hash_key"] = func(*yaml.Node) {}
	// The connection says which other keys there are.
	var kind connector.Kind
	p.Entries(n, what, func(name string, _, value *yaml.Node) {
		if name == "hash_key" {
			readHashKey(value)
		}
		if name == "connection" {
			s.Connection = p.filled(value, name)
			kind = p.sinkKind(value, s.Connection)
		}
	})
	if kind.NewSink != nil {
		for _, field := range reflect.VisibleFields(reflect.TypeOf(kind.NewSink()).Elem()) {
			if name := field.Tag.Get("json"); name != "" {
				keys[name] = func(n *yaml.Node) { target[name] = p.source(n, name, field.Type) }
			}
		}
	} else if !slices.ContainsFunc(n.Content, func(n *yaml.Node) bool { return n.Value == "stream" }) {
		p.Fail(key, fleet.Invalid("%s leads nowhere", what).WithHint("add `connection: NAME`, or `stream: NAME`"))
	}
	p.Fields(n, what, keys)
	p.checkShape(n, s.Shape, pipe.NewStreamTransform)
	err := cmp.Or(s.check(what), s.checkShape(what))
	p.Fail(at(err, n, key), err)
	if p.Err() != nil {
		return e
	}
	if s.FromEntities() {
		if s.Every == 0 {
			s.On = cmp.Or(s.On, OnChange)
		}
		p.tap(key, key.Value, s.From, s.On)
	}
	if kind.NewSink != nil {
		s.Target = encode(target)
		_, err := kind.CheckSink(s.Target, p.connections[s.Connection])
		p.Fail(at(err, n, key), err)
	}
	return e
}

// sinkKeys are those that every sink has.
func (p *parser) sinkKeys(s *Sink) yamlfile.Keys {
	expression := func(n *yaml.Node, what string) string {
		text := p.filled(n, what)
		_, err := (&expr.Compiler{HashKey: s.HashKey}).Compile(text)
		p.Fail(n, err)
		return text
	}
	return yamlfile.Keys{
		"connection": func(*yaml.Node) {},
		"from": func(n *yaml.Node) {
			s.From = p.filled(n, "from")
			if !s.FromEntities() && s.From != fleet.EventsStream {
				p.Fail(n, fleet.CheckStreamName(s.From))
			}
		},
		"stream": func(n *yaml.Node) {
			s.Stream = p.filled(n, "stream")
			p.Fail(n, fleet.CheckStreamName(s.Stream))
		},
		"on":    func(n *yaml.Node) { s.On = p.filled(n, "on") },
		"start": func(n *yaml.Node) { p.Fail(n, s.Start.UnmarshalText([]byte(p.filled(n, "start")))) },
		"every": func(n *yaml.Node) {
			var err error
			s.Every, err = fleet.ParseDuration(p.filled(n, "every"))
			p.Fail(n, cmp.Or(err, connector.Duration(s.Every).AtLeast("every", fleet.MinSinkInterval)))
		},
		"key": func(n *yaml.Node) {
			p.Items(n, func(n *yaml.Node) { s.Key = append(s.Key, expression(n, "key")) })
			if len(s.Key) == 0 || len(s.Key) > fleet.MaxKeyParts {
				p.Fail(n, fleet.Invalid("key takes between 1 and %d fields", fleet.MaxKeyParts).WithHint("write it like id, or [shop, id]"))
			}
		},
		"select": func(n *yaml.Node) {
			if n.Kind == yaml.MappingNode {
				p.Entries(n, "select", func(name string, _, n *yaml.Node) { s.Select = append(s.Select, Selected{name, expression(n, name)}) })
			} else {
				p.Items(n, func(n *yaml.Node) {
					field := expression(n, "select")
					name := field[strings.LastIndexByte(field, '.')+1:]
					if strings.ContainsAny(field, ` '"([+-*/?<>=`) || slices.ContainsFunc(s.Select, func(had Selected) bool { return had.Name == name }) {
						p.Fail(n, fleet.Invalid("%q in select needs a name of its own", fleet.Clip(field, 80)).WithHint("write select like {name: expression}"))
					}
					s.Select = append(s.Select, Selected{name, field})
				})
			}
			// Without this, an emptied select would send every field.
			if len(s.Select) == 0 || len(s.Select) > fleet.MaxSelect {
				p.Fail(n, fleet.Invalid("select takes between 1 and %d fields", fleet.MaxSelect).WithHint("remove it to send every field"))
			}
		},
	}
}

func (p *parser) sinkKind(n *yaml.Node, name string) connector.Kind {
	c := p.connections[name]
	if c == nil {
		p.Fail(n, fleet.Invalid("there is no connection %q", fleet.Clip(name, 80)).WithHint("add it under `connections:`, with a url").Suggest(name, sorted(p.connections)))
		return connector.Kind{}
	}
	kind, found := p.kinds.Sink(c.Scheme())
	if c.Private {
		p.Fail(n, fleet.Invalid("a sink runs on the relay, which cannot have the private connection %s", name).WithHint("give it a url"))
	} else if !found {
		var schemes []string
		for _, k := range p.kinds {
			if k.NewSink != nil {
				schemes = append(schemes, k.Schemes...)
			}
		}
		p.Fail(n, fleet.Invalid("no sink writes to the connection %s, whose scheme is %s", name, c.Scheme()).WithHint("this relay has sinks for %s", cmp.Or(strings.Join(schemes, ", "), "streams alone")))
	}
	return kind
}

// checkShape finds the keys of a transform that cannot work in this sink.
func (s *Sink) checkShape(what string) error {
	bad := func(key, cause, hint string) error {
		return connector.BadKey(key, fleet.Invalid("%s %s", what, cause).WithHint("%s", hint))
	}
	const useSelect = "pick and compute its fields with select"
	switch entities := s.FromEntities(); {
	case entities && len(s.Parse) > 0:
		return bad("parse", "reads entities, so it has no parse", "parse their records in the collector")
	case entities && len(s.Set) > 0:
		return bad("set", "reads entities, so it has no set", useSelect)
	case entities && len(s.Drop) > 0:
		return bad("drop", "reads entities, so it has no drop", useSelect)
	case slices.ContainsFunc(s.Drop, fleet.IsAddedField):
		return bad("drop", "cannot drop _bot, _time or _seq", useSelect)
	}
	expressions := map[string][]string{"where": {s.Where}, "key": s.Key}
	for _, field := range s.Set {
		expressions["set"] = append(expressions["set"], field.Value)
	}
	for _, field := range s.Select {
		expressions["select"] = append(expressions["select"], field.Value)
	}
	usesLabels := func(source string) bool { return slices.Contains(expr.NamesIn(source), expr.LabelsName) }
	for _, key := range sorted(expressions) {
		if slices.ContainsFunc(expressions[key], usesLabels) {
			return bad(key, "runs on the relay, so it has no _labels", "put the label in each record at its collector, as in `set: {shop: _labels.shop}`")
		}
	}
	return nil
}

// check finds keys that are missing, or that do not go together.
func (s *Sink) check(what string) error {
	bad := func(key, cause, hint string) error {
		return connector.BadKey(key, fleet.Invalid("%s %s", what, cause).WithHint("%s", hint))
	}
	const ofEntities = `that is for entities, as in from: "/vehicle/:id"`
	switch entities := s.FromEntities(); {
	case s.From == "":
		return bad("from", "has no from", `name a stream, or entities such as "/vehicle/:id"`)
	case s.Stream != "" && s.Connection != "":
		return bad("stream", "has both a stream and a connection", "make a sink of each")
	case s.On != "" && s.Every != 0:
		return bad("every", "has both on and every", "make a sink of each")
	case !entities && s.On != "":
		return bad("on", "reads a stream, so it has no on", ofEntities)
	case !entities && s.Every != 0:
		return bad("every", "reads a stream, so it has no every", ofEntities)
	case entities && s.Start != "":
		return bad("start", "reads entities, so it has no start", "it sends what happens from now on")
	}
	for _, field := range s.Select {
		if _, err := format.Check(append(format.AppendKey([]byte("{"), field.Name), "0}"...)); err != nil && s.Stream != "" {
			return connector.BadKey("select", fleet.Invalid("%v", err).WithHint("write select like {name: %s}", field.Name))
		}
	}
	return nil
}
