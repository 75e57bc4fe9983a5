package fleetfile

import (
	"encoding/json"

	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Revision returns the number of the revision in force.
func (s *Service) Revision() int { return s.current.Load().Revision }

// CompareCollectors returns the revision that a bot says it runs, and whether the one in force gives it the same under another number.
func (s *Service) CompareCollectors(bot *registry.Bot) (revision int, same bool) {
	held, _ := s.Documents.Held(bot, config.Document)
	var report config.Report
	_ = json.Unmarshal(held.Status, &report) // a bot that says nothing sound has another
	slice := s.PlanFor(bot).Slice(&bot.State().View)
	if slice != nil {
		slice.Revision = report.Revision
	}
	return report.Revision, documents.Revision(slice.Encode()) == held.Revision
}
