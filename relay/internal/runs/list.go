package runs

import (
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// list returns the newest runs that pass the filter, oldest first.
func (s *Service) list(caller *gateway.Caller, filter fleet.Filter) ([]fleet.Run, error) {
	var target fleet.Target
	if filter.Bots != "" {
		var err error
		target, err = fleet.ParseTarget(filter.Bots)
		if err != nil {
			return nil, err
		}
		if err := s.Registry.CheckFilter(caller, filter.Bots); err != nil {
			return nil, err
		}
	}
	<-s.group.Flushed() // a run joins the history once it is stored
	s.mu.Lock()
	order := slices.Clone(s.history.order)
	s.mu.Unlock()

	// The history can be long, so it is filtered without the lock. That reads only what never changes.
	found := []fleet.Run{}
	for _, slot := range slices.Backward(order) {
		if len(found) == filter.Limit {
			break
		}
		asked := &slot.run.spec
		if !filter.Covers(asked.Created) {
			continue
		}
		indexes, ok := s.visibleJobs(caller, asked)
		if !ok || filter.Bots != "" && !s.matchesAnyBot(asked, indexes, target) {
			continue
		}
		s.mu.Lock()
		if !slot.staleLocked() {
			snap := slot.run.snapshotLocked(caller, indexes)
			snap.Counts = snap.counts()
			found = append(found, snap.Run)
		}
		s.mu.Unlock()
	}
	slices.SortFunc(found, func(a, b fleet.Run) int { return a.Created.Compare(b.Created) })
	return found, nil
}

// matchesAnyBot reports whether the target picks one of the run's bots. If indexes is not nil, only those count.
func (s *Service) matchesAnyBot(r *spec, indexes []int, target fleet.Target) bool {
	matches := func(name string) bool {
		if bot := s.Registry.View(name); bot != nil {
			return target.Match(bot)
		}
		return target.Match(&fleet.Bot{Name: name}) // it has been removed
	}
	if indexes == nil {
		return slices.ContainsFunc(r.Bots, matches)
	}
	return slices.ContainsFunc(indexes, func(i int) bool { return matches(r.Bots[i]) })
}
