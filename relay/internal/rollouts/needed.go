package rollouts

import (
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
)

// WhileUnneeded calls use unless an upgrade may yet give a bot this version. No rollout starts meanwhile.
func (s *Service) WhileUnneeded(version string, use func() error) error {
	s.stepping.Lock()
	defer s.stepping.Unlock()
	if id := s.upgradeTo(version); id != "" {
		return fleet.Conflict("rollout %s has bots that are yet to get %s", id, version).WithHint("wait for it, or first run `edgectl rollouts abort %s`", id)
	}
	return use()
}

// upgradeTo returns the id of a rollout in which some bot has still to come to the version, or "".
func (s *Service) upgradeTo(version string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.latest {
		if !m.State.Ended() && release.Same(m.rollout.Version, version) {
			return m.rollout.ID
		}
	}
	return ""
}
