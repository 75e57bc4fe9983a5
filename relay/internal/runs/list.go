package runs

import (
	"cmp"
	"context"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// list returns the newest runs that pass the filter, in the order sent.
func (s *Service) list(ctx context.Context, caller *gateway.Caller, filter fleet.Filter) ([]fleet.Run, error) {
	l := &listing{service: s, caller: caller, filter: filter}
	if filter.Bots != "" {
		var err error
		l.target, err = fleet.ParseTarget(filter.Bots)
		if err != nil {
			return nil, err
		}
		if err := s.Registry.CheckFilter(caller, filter.Bots); err != nil {
			return nil, err
		}
	}
	<-s.group.Flushed() // a run joins the history once it is stored
	s.mu.Lock()
	pages := s.history.pages
	recent := make([]*run, 0, len(s.runs))
	for _, r := range s.runs {
		if r.seq != 0 {
			recent = append(recent, r)
		}
	}
	s.mu.Unlock()

	slices.SortFunc(recent, inOrderSent)
	l.add(recent)
	for _, p := range slices.Backward(pages) {
		if !l.wants(p.LastNumber) || p.Latest.Before(filter.Since) || !filter.Until.IsZero() && !p.Earliest.Before(filter.Until) {
			continue
		}
		runs, err := s.readPage(ctx, p, nil)
		if err != nil {
			return nil, err
		}
		l.add(runs)
	}
	found := make([]fleet.Run, len(l.found))
	for i, listed := range l.found {
		found[len(found)-1-i] = listed.Run
	}
	return found, nil
}

// listing gathers the newest runs that pass a filter.
type listing struct {
	service *Service
	caller  *gateway.Caller
	filter  fleet.Filter
	target  fleet.Target
	// found has the newest first.
	found []*listedRun
}

type listedRun struct {
	fleet.Run
	number uint64
}

// wants reports whether a run of that number is new enough to be listed.
func (l *listing) wants(number uint64) bool {
	return len(l.found) < l.filter.Limit || len(l.found) > 0 && number > l.found[len(l.found)-1].number
}

// add takes runs in the order sent. They are filtered without the lock, which reads only what never changes.
func (l *listing) add(runs []*run) {
	s := l.service
	before := len(l.found)
	var added []*listedRun
	for _, r := range slices.Backward(runs) {
		if len(added) == l.filter.Limit || !l.wants(r.Number) {
			break
		}
		if !l.filter.Covers(r.Created) || l.filter.By != "" && l.filter.By != r.By {
			continue
		}
		indexes, ok := s.visibleJobs(l.caller, &r.spec)
		if !ok || l.filter.Bots != "" && !s.matchesAnyBot(&r.spec, indexes, l.target) {
			continue
		}
		s.mu.Lock()
		snap := r.snapshotLocked(l.caller, indexes)
		s.mu.Unlock()
		snap.Counts = snap.counts()
		added = append(added, &listedRun{snap.Run, r.Number})
	}
	l.found = append(l.found, added...)
	if before > 0 && len(added) > 0 && added[0].number >= l.found[before-1].number {
		slices.SortStableFunc(l.found, func(a, b *listedRun) int { return cmp.Compare(b.number, a.number) })
		l.found = slices.CompactFunc(l.found, func(a, b *listedRun) bool { return a.ID == b.ID }) // a repair can leave a run in two pages
	}
	l.found = l.found[:min(len(l.found), l.filter.Limit)]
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
