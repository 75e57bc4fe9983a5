package config

import (
	"cmp"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

// ParseCollector is Parse for one collector and its stream, which are all that the result has. It reads
// nothing else of the file, so it needs none of the variables and files that the rest names.
func ParseCollector(fileName, text, name string, kinds connector.Kinds, vars Variables) (*File, error) {
	p := &parser{kinds: kinds, vars: vars, connections: map[string]*connector.Connection{}}
	root, err := p.root(fileName, text)
	if err != nil {
		return nil, err
	}
	collectors := p.entriesUnder(root, "collectors")
	found, has := collectors[name]
	if p.Err() != nil {
		return nil, p.Err()
	}
	if !has {
		names := sorted(collectors)
		return nil, fleet.Invalid("%s has no collector %q", fileName, fleet.Clip(name, 80)).
			WithHint("it has %s", cmp.Or(fleet.Clip(strings.Join(names, ", "), 200), "none")).Suggest(name, names)
	}
	p.Fail(found.key, fleet.CheckCollectorName(name))
	for connection := range p.entriesUnder(root, "connections") {
		p.connections[connection] = p.standInFor(found.value)
	}
	collector := p.collector(found.key, found.value)
	p.file.Collectors = map[string]Entry[Collector]{name: collector}
	if stream, has := p.entriesUnder(root, "streams")[collector.Spec.Stream]; has {
		p.file.Streams = map[string]Entry[json.RawMessage]{collector.Spec.Stream: p.stream(stream.key, stream.value)}
	}
	if p.Err() != nil {
		return nil, p.Err()
	}
	return &p.file, nil
}

// CollectorNames returns the names of the collectors in a fleet file, as far as it can be read.
func CollectorNames(text string) []string {
	p := &parser{}
	root, err := p.root("", text)
	if err != nil {
		return nil
	}
	return sorted(p.entriesUnder(root, "collectors"))
}

// unread is an entry that has not been checked.
type unread struct{ key, value *yaml.Node }

// entriesUnder returns the entries of one section, by name.
func (p *parser) entriesUnder(root *yaml.Node, section string) map[string]unread {
	named := map[string]unread{}
	p.Entries(root, "the fleet file", func(name string, _, n *yaml.Node) {
		if name == section {
			p.Entries(n, section, func(name string, key, value *yaml.Node) { named[name] = unread{key, value} })
		}
	})
	return named
}

// standInFor returns a connection that a collector's source accepts. The real one's URL may be all a variable.
func (p *parser) standInFor(collector *yaml.Node) *connector.Connection {
	standIn := &connector.Connection{}
	p.Entries(collector, "a collector", func(name string, _, _ *yaml.Node) {
		if kind, found := p.kinds.Find(name); found && len(kind.Schemes) > 0 {
			standIn.URL = kind.Schemes[0] + "://stand-in.invalid"
		}
	})
	return standIn
}
