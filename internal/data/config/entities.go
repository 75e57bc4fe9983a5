package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// OnChange is the `on` of a sink that takes every change.
const OnChange = "change"

// Tap asks the relay to keep a feed of what happens to the entities of a URI pattern. On is OnChange or a pattern's name.
type Tap struct {
	Kind string `json:"kind"`
	On   string `json:"on"`
}

func entitySections() []section {
	s := entries("entities", "entity", fleet.MaxEntityKinds, flow.CheckURIPattern,
		func(f *File) *map[string]Entry[flow.Spec] { return &f.Entities }, (*parser).entity)
	read, differences := s.read, s.diff
	s.read = func(p *parser, n *yaml.Node) {
		read(p, n)
		if p.Err() == nil {
			_, err := flow.New(p.file.EntitySpecs(), nil)
			if fault, ok := errors.AsType[*flow.SpecError](err); ok {
				p.Fail(descend(n, fault.Path), fault.Err)
			}
		}
	}
	s.diff = func(before, after *File) []fleet.Change {
		return noteRebuilds(differences(before, after), before, after)
	}
	s.uses = func(f *File) (uses []Use) {
		for _, kind := range sorted(f.Entities) {
			for _, stream := range f.Entities[kind].Spec.From {
				uses = append(uses, Use{Stream: stream})
			}
		}
		return uses
	}
	return []section{s}
}

// descend returns the deepest key that a path leads to in n.
func descend(n *yaml.Node, path []string) *yaml.Node {
	for pair := range slices.Chunk(n.Content, 2) {
		if n.Kind == yaml.MappingNode && len(path) > 0 && pair[0].Value == path[0] {
			if deeper := descend(pair[1], path[1:]); deeper != pair[1] {
				return deeper
			}
			return pair[0]
		}
	}
	return n
}

// EntitySpecs returns the specs by URI pattern.
func (f *File) EntitySpecs() map[string]flow.Spec {
	specs := map[string]flow.Spec{}
	for kind, e := range f.Entities {
		specs[kind] = e.Spec
	}
	return specs
}

// EntityStreams returns the streams that feed a URI pattern, or its members.
func (f *File) EntityStreams(kind string) []string { return flow.Streams(f.EntitySpecs(), kind) }

// noteRebuilds says of each change what becomes of the entities that there are.
func noteRebuilds(changes []fleet.Change, before, after *File) []fleet.Change {
	was, is := flow.Families(before.EntitySpecs()), flow.Families(after.EntitySpecs())
	for i := range changes {
		c := &changes[i]
		touched := map[string]bool{c.Name: true}
		for _, family := range was {
			if _, has := family[c.Name]; has {
				for kind := range family {
					touched[kind] = true
				}
			}
		}
		var built, streams []string
		verb := "builds"
		for _, family := range is {
			kinds := sorted(family)
			if !slices.ContainsFunc(kinds, func(kind string) bool { return touched[kind] }) ||
				slices.ContainsFunc(was, func(old map[string]flow.Spec) bool { return flow.Fingerprint(old) == flow.Fingerprint(family) }) {
				continue
			}
			for _, kind := range kinds {
				built, streams = append(built, kind), append(streams, family[kind].From...)
				if len(before.EntityStreams(kind)) > 0 {
					verb = "rebuilds"
				}
			}
		}
		if len(after.EntityStreams(c.Name)) == 0 {
			c.Lines = append(c.Lines, "! drops the entities of "+c.Name)
		} else if len(built) == 0 {
			c.Lines = append(c.Lines, "! keeps its entities, and rebuilds nothing")
		}
		slices.Sort(streams)
		if len(built) > 0 {
			note := "! " + verb + " " + strings.Join(built, ", ") + " from the records still held in " + strings.Join(slices.Compact(streams), ", ")
			if verb == "rebuilds" {
				note += "; state from older ones is lost"
			}
			c.Lines = append(c.Lines, note)
		}
	}
	return changes
}

// tap checks a sink's URI pattern and its `on`, and asks for its feed. A sink on an interval has no `on`, and no feed.
func (p *parser) tap(n *yaml.Node, sink, kind, on string) {
	patterns := append(sorted(p.file.Entities[kind].Spec.Patterns), OnChange)
	switch {
	case len(p.file.EntityStreams(kind)) == 0:
		p.Fail(n, fleet.Invalid("there are no entities %q", fleet.Clip(kind, 80)).WithHint("add them under `entities:`").Suggest(kind, sorted(p.file.Entities)))
	case on == "":
	case !slices.Contains(patterns, on):
		p.Fail(n, fleet.Invalid("%s has no pattern %q", kind, fleet.Clip(on, 80)).WithHint("`on` takes %s", strings.Join(patterns, ", ")))
	case p.file.Taps == nil:
		p.file.Taps = map[string]Tap{sink: {kind, on}}
	default:
		p.file.Taps[sink] = Tap{kind, on}
	}
}

// key reads the expression of a URI pattern's one parameter, or of each by its name.
func (p *parser) key(n *yaml.Node, pattern string) map[string]string {
	names := flow.Parameters(pattern)
	if n.Kind == yaml.MappingNode || yamlfile.IsNull(n) {
		return p.expressions(n, "key")
	} else if len(names) != 1 {
		p.Fail(n, fleet.Invalid("%s has %d parameters, so its key must name each", fleet.Clip(pattern, 80), len(names)).WithHint("write it like {site: site_id, id: pump}"))
		return nil
	}
	return map[string]string{names[0]: p.filled(n, "key")}
}

func (p *parser) entity(key, n *yaml.Node) (e Entry[flow.Spec]) {
	s := &e.Spec
	p.Fields(n, "the entity "+key.Value, yamlfile.Keys{
		"from": func(n *yaml.Node) {
			p.Items(n, func(n *yaml.Node) {
				s.From = append(s.From, p.filled(n, "from"))
				if n.Value != fleet.EventsStream {
					p.Fail(n, fleet.CheckStreamName(n.Value))
				}
			})
			s.From = slices.Compact(slices.Sorted(slices.Values(s.From)))
		},
		"where":  p.textInto(&s.Where, "where"),
		"expire": p.durationInto(&s.Expire, "expire"),
		"key":    func(n *yaml.Node) { s.Key = p.key(n, key.Value) },
		"state":  func(n *yaml.Node) { s.State = p.expressions(n, "state") },
		"latest": p.mergeInto(&s.Merge),
		"limit": func(n *yaml.Node) {
			s.Limit, _ = strconv.Atoi(p.filled(n, "limit"))
			if s.Limit < 1 {
				p.Fail(n, fleet.Invalid("limit must be a whole number from 1 to %d", fleet.MaxEntities))
			}
		},
		"groups": func(n *yaml.Node) {
			s.Groups = mapping(p, n, "groups", func(group string, n *yaml.Node) map[string]string { return p.key(n, group) })
		},
		"windows":    func(n *yaml.Node) { s.Windows = mapping(p, n, "windows", p.window) },
		"patterns":   func(n *yaml.Node) { s.Patterns = mapping(p, n, "patterns", p.pattern) },
		"aggregates": func(n *yaml.Node) { s.Aggregates = mapping(p, n, "aggregates", p.aggregate) },
	})
	return e
}

func (p *parser) window(name string, n *yaml.Node) (w flow.Window) {
	p.Fields(n, "the window "+name, yamlfile.Keys{
		"of": p.textInto(&w.Of, "of"), "over": p.durationInto(&w.Over, "over"), "step": p.durationInto(&w.Step, "step"),
		"tumbling": func(n *yaml.Node) { w.Tumbling = p.Flag(n, "tumbling", n.Value) },
		"stats":    func(n *yaml.Node) { p.Items(n, func(n *yaml.Node) { w.Stats = append(w.Stats, p.filled(n, "stats")) }) },
	})
	return w
}

func (p *parser) patternKeys(to *flow.Pattern) yamlfile.Keys {
	return yamlfile.Keys{
		"when": p.textInto(&to.When, "when"), "for": p.durationInto(&to.For, "for"),
		"absent": p.durationInto(&to.Absent, "absent"), "cooldown": p.durationInto(&to.Cooldown, "cooldown"),
	}
}

func (p *parser) pattern(name string, n *yaml.Node) (pattern flow.Pattern) {
	if name == OnChange {
		p.Fail(n, fleet.Invalid("a pattern cannot be called %s, which a sink's `on` takes to mean every change", name).WithHint("rename it"))
	}
	p.Fields(n, "the pattern "+name, p.patternKeys(&pattern))
	return pattern
}

func (p *parser) aggregate(name string, n *yaml.Node) (a flow.Aggregate) {
	given := p.expressions(n, "the aggregate "+name)
	if len(given) != 1 {
		p.Fail(n, fleet.Invalid("the aggregate %s takes one of %s", name, strings.Join(flow.AggregateStats, ", ")).WithHint("as in {mean: speed}"))
	}
	for stat, of := range given {
		a = flow.Aggregate{Stat: stat, Of: of}
	}
	return a
}
