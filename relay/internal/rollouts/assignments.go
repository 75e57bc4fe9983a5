package rollouts

import (
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/edgectl/edgectl/fleet"
)

// assignment says which revision of one subject each bot should have. It never changes.
type assignment struct {
	// completed is the revision of every bot that is not among the exceptions.
	completed  int
	exceptions map[string]int
	inUse      []int
}

// assignments are what documents are built from. They follow the store, so that no bot is sent a revision
// that a crash would take back, and they have a lock of their own, so that no link waits for a step.
type assignments struct {
	mu        sync.RWMutex
	bySubject map[Subject]*assignment
	listeners []func(Subject)
}

// earlierRevision returns what a member had when its rollout began, or 0.
func (m *member) earlierRevision() int {
	revision, _ := strconv.Atoi(m.From) // it is empty for none
	return revision
}

// revisionOf returns the revision that a subject's newest rollout gives to a bot.
func (r *rollout) revisionOf(bot string) int {
	m := r.named[bot]
	switch {
	case m == nil, m.State == fleet.UpgradeSkipped && m.Detail == goneDetail: // the name may be a new bot's by now
		return r.Completed
	case m.ordered:
		return r.Revision
	}
	return m.earlierRevision()
}

// assignmentOf returns what follows from a subject's newest rollout, or nil if it has none.
func assignmentOf(r *rollout) *assignment {
	if r == nil {
		return nil
	}
	a := &assignment{completed: r.Completed, exceptions: map[string]int{}}
	used := map[int]bool{r.Completed: true, r.Revision: true}
	for _, m := range r.members {
		revision := r.revisionOf(m.Bot)
		used[revision] = true
		if revision != r.Completed {
			a.exceptions[m.Bot] = revision
		}
		if !m.State.Ended() {
			used[m.earlierRevision()] = true // a pause may give it back
		}
	}
	delete(used, 0)
	a.inUse = slices.Sorted(maps.Keys(used))
	return a
}

// publish puts assignments into force, of which a nil one ends its subject. It reports
// whether that can change the revision of bots that are in no rollout.
func (as *assignments) publish(changed map[Subject]*assignment) (reachesAll bool) {
	for subject, next := range changed {
		before := as.of(subject)
		as.mu.Lock()
		if as.bySubject == nil {
			as.bySubject = map[Subject]*assignment{}
		}
		as.bySubject[subject] = next
		if next == nil {
			delete(as.bySubject, subject)
		}
		listeners := as.listeners
		as.mu.Unlock()

		after := as.of(subject)
		reachesAll = reachesAll || before.completed != after.completed || next == nil
		if before.completed != after.completed || !slices.Equal(before.inUse, after.inUse) {
			for _, listener := range listeners {
				listener(subject)
			}
		}
	}
	return reachesAll
}

// of returns an empty assignment for a subject that has none.
func (as *assignments) of(subject Subject) assignment {
	as.mu.RLock()
	defer as.mu.RUnlock()
	if a := as.bySubject[subject]; a != nil {
		return *a
	}
	return assignment{}
}

// Revision returns the revision of a subject that a bot should have, or 0 for none: that of the newest rollout that has
// reached it. A bot that is in none has the newest completed one, whose target is for the caller to check.
// It takes no lock under which anything else is called.
func (s *Service) Revision(subject Subject, bot string) int {
	a := s.assignments.of(subject)
	if revision, found := a.exceptions[bot]; found {
		return revision
	}
	return a.completed
}

// InUse returns, in order, the revisions of a subject that some bot is served or may yet be.
func (s *Service) InUse(subject Subject) []int { return slices.Clone(s.assignments.of(subject).inUse) }

// OnChange adds a listener that is told when a subject's revisions in use, or its newest completed one, have changed.
// Every rollout waits for it, and it must not call Start, Retry or End.
func (s *Service) OnChange(listener func(Subject)) {
	s.assignments.mu.Lock()
	defer s.assignments.mu.Unlock()
	s.assignments.listeners = append(s.assignments.listeners, listener)
}
