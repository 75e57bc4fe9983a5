package queues

import (
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

// DropErased has a stream's groups forget the erased records that wait for another attempt. One that is running may finish.
func (s *Service) DropErased(stream string) {
	s.mu.Lock()
	groups := slices.Collect(maps.Values(s.groups))
	s.mu.Unlock()
	for _, g := range groups {
		if g.stream == stream {
			g.dropErased()
		}
	}
}

func (g *group) dropErased() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, t := range slices.Clone(g.waiting) {
		if g.reader.IsErased(t.record.Seq) {
			g.dropLocked(t)
		}
	}
	g.LastError = "" // a worker may have quoted its record
	g.changed()
}

// EndDeleted ends the groups of streams that have been deleted, and tells their workers who did that.
func (s *Service) EndDeleted(by string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n, g := range s.groups {
		if g.reader.IsDeleted() && !s.closed {
			g.close(fleet.NotFound("%s deleted the stream %s", by, n.stream))
			delete(s.groups, n)
		}
	}
}
