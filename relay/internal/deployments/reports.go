package deployments

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// maxError is how much of a bot's error is kept.
const maxError = 600

// progress is what the relay knows of one bot and one deployment. None of it is stored, since a bot reports on each new link.
type progress struct {
	outcome outcome
	// refusal is the relay's own that was last announced.
	refusal string
	// report is the bot's own word. Its State is empty if there has been none since the relay started.
	report deployment.Report
}

func (s *Service) progressLocked(bot *registry.Bot, name string) *progress {
	p := s.bots[bot][name]
	if p != nil {
		return p
	}
	p = &progress{}
	if bot.State().Gone() {
		return p
	}
	if s.bots[bot] == nil {
		s.bots[bot] = map[string]*progress{}
	}
	s.bots[bot][name] = p
	return p
}

func (s *Service) reportOf(bot *registry.Bot, name string) deployment.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.bots[bot][name]; p != nil {
		return p.report
	}
	return deployment.Report{}
}

// rolloutStates are what a rollout makes of each state that a bot can report.
var rolloutStates = map[deployment.State]fleet.UpgradeState{
	deployment.Pending: fleet.UpgradeWaiting, deployment.Downloading: fleet.UpgradeDownloading,
	deployment.Activating: fleet.UpgradeInstalling, deployment.Checking: fleet.UpgradeChecking,
	deployment.Current: fleet.UpgradeApplied, deployment.Drifted: fleet.UpgradeApplied,
	deployment.RolledBack: fleet.UpgradeRolledBack, deployment.Refused: fleet.UpgradeRefused,
}

// heard implements documents.Kind.Heard.
func (s *Service) heard(bot *registry.Bot, held documents.Held) {
	var reports deployment.Reports
	if json.Unmarshal(held.Status, &reports) != nil {
		return // a bot that has just started has nothing to say yet
	}
	s.dropUnreported(bot, reports)
	state := bot.State()
	for _, a := range s.assignments(state) {
		name := a.latest.Name
		report := bounded(reports[name])
		reached, isState := rolloutStates[report.State]
		if !isState {
			continue
		}
		result := s.outcomeOf(bot, state, &a)
		s.mu.Lock()
		p := s.progressLocked(bot, name)
		before := p.report
		p.report = report
		s.mu.Unlock()

		s.announce(bot.Name, name, &before, &report)
		if result.id == "" || result.id != report.Order {
			continue
		}
		if reached == fleet.UpgradeApplied && report.Unchanged {
			reached = fleet.UpgradeCurrent
		}
		s.Rollouts.Report(subjectOf(name), bot.Name, a.served.Revision, reached, report.Error)
	}
}

// dropUnreported forgets what a bot said of the deployments that it no longer has.
func (s *Service) dropUnreported(bot *registry.Bot, reports deployment.Reports) {
	c := s.current.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, p := range s.bots[bot] {
		if c.newest(name) == nil {
			delete(s.bots[bot], name)
		} else if _, has := reports[name]; !has {
			// It has now been heard, so whatever it says next is news.
			p.report = deployment.Report{State: deployment.Pending}
		}
	}
}

// bounded returns a report that is small, and safe to show.
func bounded(r deployment.Report) deployment.Report {
	paths := func(given []string) (kept []string) {
		for _, onBot := range given[:min(len(given), deployment.MaxDrift)] {
			kept = append(kept, fleet.Clip(fleet.PrintableLine(onBot), deployment.MaxPath))
		}
		return kept
	}
	r.Order, r.Error = strings.Clone(fleet.Clip(r.Order, 64)), strings.Clone(fleet.Clip(fleet.PrintableLine(r.Error), maxError))
	r.Drift, r.Repaired = paths(r.Drift), paths(r.Repaired)
	return r
}

func isDeployed(state deployment.State) bool {
	return state == deployment.Current || state == deployment.Drifted
}

// announce records what is new in a report.
func (s *Service) announce(bot, name string, before, now *deployment.Report) {
	note := func(event string, revision int, detail string) {
		s.Events.Note(fleet.Event{Type: event, Bot: bot, Detail: describe(name, revision, detail)})
	}
	if before.State == "" {
		// The first report since the relay started most often repeats the last, unless the rollout still waits for it.
		place, has := s.Rollouts.Place(subjectOf(name), bot)
		if !has || place.State.Ended() || now.Revision != s.Rollouts.Revision(subjectOf(name), bot) {
			return
		}
		before = &deployment.Report{Repairs: now.Repairs}
	}
	isNewOrder := before.Order != now.Order
	switch {
	case isDeployed(now.State) && !now.Unchanged && (isNewOrder || !isDeployed(before.State)):
		note(fleet.EventDeployed, now.Revision, "")
	case !isNewOrder && before.State == now.State:
	case now.State == deployment.RolledBack:
		note(fleet.EventDeploymentRolledBack, now.Revision, now.Error)
	case now.State == deployment.Refused:
		note(fleet.EventDeploymentRefused, now.Revision, now.Error)
	}
	// A quick repair can be over before the drift has been reported.
	isRepaired := now.Repairs > before.Repairs
	switch {
	case now.Drifted > before.Drifted:
		note(fleet.EventDeploymentDrifted, now.Running, somePaths(now.Drift, now.Drifted))
	case isRepaired && before.Drifted == 0:
		note(fleet.EventDeploymentDrifted, now.Running, somePaths(now.Repaired, len(now.Repaired)))
	}
	if isRepaired {
		note(fleet.EventDeploymentRepaired, now.Running, somePaths(now.Repaired, len(now.Repaired)))
	}
}

// describe returns the Detail of an event.
func describe(name string, revision int, detail string) string {
	return strings.TrimSuffix(fmt.Sprintf("%s: revision %d: %s", name, revision, detail), ": ")
}

func somePaths(paths []string, total int) string {
	const most = 3
	paths = paths[:min(len(paths), most)]
	if total > len(paths) {
		return fmt.Sprintf("%s and %d more", strings.Join(paths, ", "), total-len(paths))
	}
	return strings.Join(paths, ", ")
}
