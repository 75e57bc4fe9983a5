// Package queues owns groups of workers: which of them has which record, what
// is tried again and when, and the replies to requests.
//
// A group is a reader of a stream. Its state is the last record that it has taken,
// and those up to there that are not finished, so it does not grow with the backlog.
package queues

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// Service is the groups of all streams.
type Service struct {
	streams *streams.Service
	replies replies

	mu     sync.Mutex
	groups map[name]*group
	closed bool
}

type name struct{ stream, group string }

// Open reads the groups.
func Open(from *streams.Service) (*Service, error) {
	s := &Service{streams: from, groups: map[name]*group{}, replies: replies{held: map[string]*exchange{}}}
	for _, reader := range from.Readers(streams.GroupReader) {
		g, err := s.openGroup(reader)
		if err != nil {
			s.Close()
			return nil, fmt.Errorf("read %s of the stream %s: %w", reader.Name, reader.Stream, err)
		}
		s.groups[g.name] = g
	}
	return s, nil
}

// Close saves each group.
func (s *Service) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, g := range s.groups {
		g.close(gateway.Stopping())
	}
}

// group returns the named group, and makes it if need be.
func (s *Service) group(n name, fromEnd bool) (*group, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, gateway.Stopping()
	} else if g := s.groups[n]; g != nil {
		return g, nil
	}
	reader, err := s.streams.Reader(n.stream, streams.GroupReader+n.group)
	if err == nil && fromEnd {
		last, _ := reader.End()
		err = reader.Commit(last, nil)
	}
	if err != nil {
		return nil, err
	}
	g, err := s.openGroup(reader)
	if err == nil {
		s.groups[n] = g
	}
	return g, err
}

// List returns the groups of a stream, or with "" of all, that the caller may see.
func (s *Service) List(caller *gateway.Caller, stream string) []fleet.Group {
	s.mu.Lock()
	groups := slices.Collect(maps.Values(s.groups))
	s.mu.Unlock()
	list := []fleet.Group{}
	for _, g := range groups {
		if (stream == "" || stream == g.stream) && streams.AllowWhole(caller, g.stream) == nil {
			list = append(list, g.describe())
		}
	}
	slices.SortFunc(list, func(a, b fleet.Group) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Name, b.Name))
	})
	return list
}

func (s *Service) delete(caller *gateway.Caller, n name) (fleet.Group, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[n]
	if g == nil || s.closed {
		return fleet.Group{}, fleet.NotFound("the stream %q has no group %q", fleet.Clip(n.stream, 80), fleet.Clip(n.group, 80)).
			WithHint("`edgectl streams groups` lists them")
	}
	was := g.describe()
	g.close(fleet.NotFound("%s deleted the group %s of %s", caller.By, n.group, n.stream))
	delete(s.groups, n)
	event := fleet.Event{
		Type: fleet.EventGroupDeleted, By: caller.By, Detail: fmt.Sprintf("%s of %s, with %d records unfinished", n.group, n.stream, was.Lag),
	}
	if err := s.streams.Events.Record(event); err != nil {
		return was, err
	}
	return was, g.reader.Delete()
}
