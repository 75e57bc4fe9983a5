package config

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

// hop is a way by which a sink takes the records of one stream to another.
type hop struct {
	sink, to string
	// through names what lies between the two.
	through []string
}

// sinkCycle returns an error, keyed by one of its sinks, if a record could come back to its own stream.
func (f *File) sinkCycle() error {
	hops := map[string][]hop{}
	for _, name := range sorted(f.Sinks) {
		s := f.Sinks[name].Spec
		for _, from := range f.SinkStreams(&s) {
			hops[from] = append(hops[from], f.hopsOf(name, &s)...)
		}
	}
	var path []string
	// entered has where each stream on the path is in it, and -1 for one that leads to no cycle.
	entered := map[string]int{}
	var visit func(stream string) error
	visit = func(stream string) error {
		start := len(path)
		entered[stream] = start
		for _, h := range hops[stream] {
			path = append(append(path[:start], stream), h.through...)
			if back, seen := entered[h.to]; seen && back >= 0 {
				return connector.BadKey(h.sink, fleet.Invalid("records would go round for ever: %s → %s", strings.Join(path[back:], " → "), h.to).
					WithHint("let the sink %s write somewhere else", h.sink))
			} else if !seen {
				if err := visit(h.to); err != nil {
					return err
				}
			}
		}
		entered[stream] = -1
		return nil
	}
	for _, stream := range sorted(hops) {
		if _, seen := entered[stream]; !seen {
			path = nil
			if err := visit(stream); err != nil {
				return err
			}
		}
	}
	return nil
}

// hopsOf also finds a collector that reads, on the same connection, the very topic or queue that a sink writes.
func (f *File) hopsOf(name string, s *Sink) (hops []hop) {
	through := []string{"sink " + name}
	if s.FromEntities() {
		through = []string{s.From, through[0]}
	}
	if s.Stream != "" {
		return []hop{{name, s.Stream, through}}
	}
	var written struct{ Topic, Queue string }
	_ = json.Unmarshal(s.Target, &written) // it has been checked
	for _, collector := range sorted(f.Collectors) {
		c := f.Collectors[collector].Spec
		var read struct {
			Topics connector.List
			Queue  string
		}
		if slices.Contains(c.Connections, s.Connection) && json.Unmarshal(c.Source, &read) == nil &&
			(slices.Contains(read.Topics, written.Topic) || read.Queue != "" && read.Queue == written.Queue) {
			hops = append(hops, hop{name, c.Stream, slices.Concat(through, []string{"collector " + collector})})
		}
	}
	return hops
}
