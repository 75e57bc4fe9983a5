package deployments

import (
	"encoding/json"

	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// outdateIfHeld keeps a held relay from ever giving out a revision that is not the newest. What its rollouts
// remember is as old as the backup, so a bot that waits for its wave would go back to files that it has long left.
func (s *Service) outdateIfHeld(c *catalog) {
	if !s.Store.OnHold() {
		return
	}
	for name, versions := range c.versions {
		for _, v := range versions {
			if v != c.newest(name) {
				v.notes.outdate()
			}
		}
	}
}

// TakesBack reports whether a bot would get another order than its last, or lose a deployment, once the relay is resumed.
func (s *Service) TakesBack(bot *registry.Bot) bool {
	held, _ := s.Documents.Held(bot, deployment.Document)
	var reports deployment.Reports
	if json.Unmarshal(held.Status, &reports) != nil {
		return true // it has not said what it has
	}
	state := bot.State()
	for _, a := range s.assignments(state) {
		if id := s.outcomeOf(bot, state, &a).id; id != "" && id != reports[a.latest.Name].Order {
			return true
		}
		delete(reports, a.latest.Name)
	}
	return len(reports) > 0
}
