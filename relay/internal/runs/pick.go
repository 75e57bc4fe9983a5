package runs

import (
	"cmp"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// What counts against a bot when one is picked. Each outweighs all those before it together.
const (
	penaltyAway = 1 << iota
	penaltyWouldRefuse
	penaltyGone
)

// pickBotLocked returns the least busy bot that can take the run, or else the one most likely to return.
func (s *Service) pickBotLocked(p *plan) *registry.Bot {
	s.pickOffset = (s.pickOffset + 1) % fleet.MaxBots
	first := s.pickOffset % len(p.bots)
	rotated := slices.Concat(p.bots[first:], p.bots[:first])
	return slices.MinFunc(rotated, func(a, b *registry.Bot) int {
		aPenalty, aTieBreak := s.rankLocked(p, a)
		bPenalty, bTieBreak := s.rankLocked(p, b)
		return cmp.Or(cmp.Compare(aPenalty, bPenalty), cmp.Compare(aTieBreak, bTieBreak))
	})
}

// rankLocked says how poor a choice a bot is. Among linked bots the one with the
// fewest tasks has the lowest tieBreak, and among the others the one that left last.
func (s *Service) rankLocked(p *plan, bot *registry.Bot) (penalty int, tieBreak int64) {
	state := bot.State()
	action := state.Catalog.Action(p.Action)
	if action == nil || action.Refusal != "" || state.Clone && !p.ReadOnly {
		penalty += penaltyWouldRefuse
	}
	if state.Gone() {
		penalty += penaltyGone
	}
	b := s.bots[bot]
	if b == nil || b.link == nil {
		return penalty + penaltyAway, -state.AwaySince.Unix()
	}
	return penalty, int64(len(b.tasks))
}
