package knowledge

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/fleetfile"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// maxOtherViews bounds the views that are kept for other revisions of the fleet file. Each dry run asks for one.
const maxOtherViews = 16

// viewUnder returns the stored names as they are under a revision of the fleet file, which need not be the present one.
func (s *Service) viewUnder(plan *config.Plan) *view {
	s.mu.Lock()
	defer s.mu.Unlock()
	if plan.File == s.view.file {
		return s.view
	}
	if s.otherViews[plan.File] == nil {
		if len(s.otherViews) >= maxOtherViews {
			clear(s.otherViews)
		}
		s.otherViews[plan.File] = newView(s.view.items, plan.File)
	}
	return s.otherViews[plan.File]
}

// viewFor returns the view under the revision of the fleet file that has reached a bot.
func (s *Service) viewFor(bot *registry.Bot) *view { return s.viewUnder(s.FleetFile.PlanFor(bot)) }

// rulesPart has the fleet file's rollouts wait for rules.
func (s *Service) rulesPart() fleetfile.Part {
	return fleetfile.Part{
		Document: rule.Document,
		Differs: func(before, after *config.Plan, bot *fleet.Bot) bool {
			return !bytes.Equal(s.ruleSlice(before, bot), s.ruleSlice(after, bot))
		},
		Outcome: s.rulesOutcome,
	}
}

func (s *Service) rulesUnder(plan *config.Plan, bot *fleet.Bot) []string {
	return s.viewUnder(plan).rulesMatching(bot)
}

func (s *Service) ruleSlice(plan *config.Plan, bot *fleet.Bot) []byte {
	return plan.RuleSlice(s.rulesUnder(plan, bot))
}

func (s *Service) rulesOutcome(before, after *config.Plan, bot *registry.Bot, status []byte) (fleet.UpgradeState, string) {
	var said []rule.Status
	_ = json.Unmarshal(status, &said) // what cannot be read is not known
	view := &bot.State().View
	had, has := s.rulesUnder(before, view), s.rulesUnder(after, view)
	revision := documents.Revision(after.RuleSlice(has))
	for _, name := range has {
		if slices.Contains(had, name) && bytes.Equal(before.RuleSlice([]string{name}), after.RuleSlice([]string{name})) {
			continue
		}
		// Version 0.1.0 does not say which document it speaks of, so its word is taken as it comes.
		i := slices.IndexFunc(said, func(r rule.Status) bool { return r.Name == name && (r.Document == revision || r.Document == "") })
		if i < 0 {
			return fleet.UpgradeInstalling, ""
		}
		if said[i].State == "refused" {
			// The cause can quote the arguments of the rule's action, which not all who see a rollout may read.
			return fleet.UpgradeRefused, "the rule " + name + " was refused; `edgectl rules` says why"
		}
	}
	return fleet.UpgradeApplied, ""
}
