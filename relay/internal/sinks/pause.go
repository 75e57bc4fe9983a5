package sinks

import (
	"maps"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/internal/data/config"
)

// Pause stops the sinks that pick is true of while it calls do. They drop what they have in hand, and then read on from
// their places. plan is the one in force.
func (s *Service) Pause(plan *config.Plan, pick func(*config.Sink) bool, do func() error) error {
	s.applying.Lock()
	defer s.applying.Unlock()
	if s.closed {
		return do()
	}
	next := maps.Clone(s.running)
	paused := slices.DeleteFunc(slices.Collect(maps.Values(next)), func(k *sink) bool { return !pick(&k.spec) })
	var stopping sync.WaitGroup
	for _, k := range paused {
		stopping.Go(k.stop)
	}
	stopping.Wait()
	err := do()
	for _, old := range paused {
		was, k := old.report(), s.start(plan, old.name)
		k.update(func() {
			k.status.Sent += was.Sent
			k.status.Dropped += was.Dropped
			k.status.Dead += was.Dead
			k.status.Missed += was.Missed
			if k.status.Last == nil {
				k.status.Last = was.Last
			}
		})
		next[k.name] = k
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = next
	return err
}
