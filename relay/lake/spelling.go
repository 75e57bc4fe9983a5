package lake

import (
	"maps"
	"net/http"
	"slices"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// maxSpellings bounds the names that are kept. A search that meets more is not warned of any.
const maxSpellings = 2000

// spelling finds a field that a condition names and no record has. That is nil in each, so
// a slip in it would pass for an answer. A nil one finds none.
type spelling struct {
	// unseen are the names that are not yet among known.
	unseen []string
	known  map[string]bool
}

func newSpelling(c *condition) *spelling {
	s := &spelling{known: map[string]bool{}}
	for _, path := range c.row.Paths() {
		// Whoever writes null means the nil that it gives.
		if !fleet.IsAddedField(path[0]) && path[0] != "null" {
			s.unseen = append(s.unseen, path[0])
		}
	}
	return s
}

func (s *spelling) seeRecord(record []byte) {
	if s == nil || len(s.unseen) == 0 {
		return
	}
	for key := range format.Fields(record) {
		if name := format.Unquote(key); !s.known[string(name)] {
			s.see(string(name))
		}
	}
}

func (s *spelling) seeColumns(c *columns) {
	if s == nil {
		return
	}
	if c.rest != 0 {
		s.unseen = nil // the rest may have any field
	}
	for _, col := range c.All[fixedColumns:] {
		s.see(col.Field)
	}
}

func (s *spelling) see(name string) {
	if len(s.known) >= maxSpellings {
		s.unseen = nil
		return
	}
	s.known[name] = true
	s.unseen = slices.DeleteFunc(s.unseen, func(unseen string) bool { return unseen == name })
}

// warning names the first such field, in a problem with the status 200. It is nil if there is none.
func (s *spelling) warning(stream string) error {
	if s == nil || len(s.unseen) == 0 || len(s.known) == 0 {
		return nil
	}
	name := s.unseen[0]
	problem := fleet.Problemf(http.StatusOK, "no record that was searched has a value for %s, so the condition took it for nil", fleet.PrintableLine(fleet.Clip(name, 200)))
	if near := fleet.Nearest(name, slices.Sorted(maps.Keys(s.known))); near != "" {
		return problem.WithHint("did you mean %s?", fleet.PrintableLine(near))
	}
	return problem.WithHint("text needs quotes, and `edgectl lake schema %s` lists the fields", stream)
}
