package config

import (
	"encoding/json"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
)

// section is one top-level key of the fleet file.
type section struct {
	key  string
	read func(p *parser, n *yaml.Node)
	show func(*File) string
	diff func(before, after *File) []fleet.Change
	// uses, if set, returns the streams that the entries read or write.
	uses func(*File) []Use
}

// Use is an entry's use of a stream. Bots is the target that may write to the stream because of it, if any.
type Use struct{ Stream, Bots string }

// sections are in the order that they are read, so each may refer to those before it.
func sections() []section {
	collectors := entries("collectors", "collector", fleet.MaxCollectors, fleet.CheckCollectorName,
		func(f *File) *map[string]Entry[Collector] { return &f.Collectors }, (*parser).collector)
	collectors.uses = func(f *File) (uses []Use) {
		for _, name := range sorted(f.Collectors) {
			uses = append(uses, Use{f.Collectors[name].Spec.Stream, f.Collectors[name].Bots})
		}
		return uses
	}
	return slices.Concat([]section{
		entries("connections", "connection", fleet.MaxCollectors, fleet.CheckConnectionName,
			func(f *File) *map[string]Entry[Connection] { return &f.Connections }, (*parser).connection),
		entries("streams", "stream", fleet.MaxStreams, fleet.CheckStreamName,
			func(f *File) *map[string]Entry[json.RawMessage] { return &f.Streams }, (*parser).stream),
		presenceSection(),
		collectors,
	}, entitySections(), sinkSections(), learningSections(), jobSections(), []section{deploymentSection()}, scheduleSections())
}

// entries makes the section that holds at most limit named things of one kind.
func entries[T any](key, kind string, limit int, checkName func(string) error,
	field func(*File) *map[string]Entry[T], read func(p *parser, key, n *yaml.Node) Entry[T]) section {
	return section{
		key: key,
		read: func(p *parser, n *yaml.Node) {
			named := map[string]Entry[T]{}
			*field(&p.file) = named
			p.Entries(n, key, func(name string, at, value *yaml.Node) {
				p.Fail(at, checkName(name))
				if len(named) == limit {
					p.Fail(at, fleet.Invalid("there are more than the limit of %d %s", limit, key).WithHint("remove some"))
				}
				entry := read(p, at, value)
				entry.Shown = lines(value) // after read, which masks secrets
				named[name] = entry
			})
		},
		show: func(f *File) string { return show(key, *field(f)) },
		diff: func(before, after *File) []fleet.Change { return diff(kind, *field(before), *field(after)) },
	}
}

// Uses returns each use of a stream in the file.
func (f *File) Uses() (uses []Use) {
	for _, s := range sections() {
		if s.uses != nil {
			uses = append(uses, s.uses(f)...)
		}
	}
	return uses
}
