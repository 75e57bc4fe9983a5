package rollouts

import (
	"cmp"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// steward returns who last set the rollout going.
func (r *rollout) steward() string { return cmp.Or(r.ResumedBy, r.By) }

// pauseOrphansLocked pauses each rollout that could still give an order and whose steward has been revoked.
func (s *Service) pauseOrphansLocked(revoked func(name string) bool, by string) (paused []fleet.EndedWork) {
	for _, r := range s.rollouts {
		name := r.steward()
		if r.moving() && r.Counts.Sum(fleet.UpgradeState.Ended) < len(r.members) && revoked(name) {
			r.Reason = name + ", who set it going, has been revoked"
			s.turnLocked(r, fleet.RolloutPaused, fleet.EventRolloutPaused, by, r.Reason)
			paused = append(paused, fleet.EndedWork{Kind: "rollout", ID: r.ID, Outcome: "paused"})
		}
	}
	return paused
}

func (s *Service) onRevoke(name, by string) (paused []fleet.EndedWork) {
	_ = s.step(func() error { // a failed write stops the relay, and its next start pauses them
		paused = s.pauseOrphansLocked(func(steward string) bool { return steward == name }, by)
		return nil
	})
	return paused
}

// finishRevocationsLocked does at a start what a crash kept onRevoke from doing.
func (s *Service) finishRevocationsLocked() error {
	s.pauseOrphansLocked(func(name string) bool { return !s.Registry.IsMember(name) }, registry.RevokedWhileDown)
	return nil
}
