package fleetfile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/rollouts"
)

// subject is the fleet file, as rollouts know it. It has a rollout only while its present revision's pacing names one.
var subject = rollouts.Subject{Kind: fleet.RolloutConfig}

// pacing says how a revision reaches the bots. It is zero for one that they all get at once.
type pacing struct {
	// Rollout is the revision whose rollout brings it: its own number, or that of an earlier one with the same documents.
	Rollout int `json:"rollout"`
	// Pace is set if the rollout is its own.
	Pace fleet.Pace `json:"pace,omitzero"`
}

// Part is one of the documents in which a bot gets its share of the fleet file.
type Part struct {
	Document string
	// Differs reports whether the bot's document is another under after.
	Differs func(before, after *config.Plan, bot *fleet.Bot) bool
	// Outcome judges the status of a bot that holds its document of after. It returns UpgradeInstalling until the bot
	// has tried it, and then UpgradeApplied, or a failure with its cause. What was so under before is no failure.
	Outcome func(before, after *config.Plan, bot *registry.Bot, status []byte) (state fleet.UpgradeState, detail string)
}

// AddPart has rollouts of the fleet file wait for a document, which must be built from PlanFor,
// and whose Heard must call Heard. It is called before Resume.
func (s *Service) AddPart(part Part) { s.parts = append(s.parts, part) }

// PlanFor returns the revision that a bot should have: the present one, unless its rollout has yet to reach the bot.
func (s *Service) PlanFor(bot *registry.Bot) *config.Plan { return s.inForceFor(bot.Name).Plan }

func (s *Service) inForceFor(bot string) *inForce {
	present := s.current.Load()
	if present.earlier == nil {
		return present
	}
	revision := s.Rollouts.Revision(subject, bot)
	if revision == 0 {
		revision = present.beforeRollouts
	}
	if earlier := present.earlier[revision]; earlier != nil {
		return earlier
	}
	return present
}

// keepEarlier gives a revision that has a rollout the earlier ones that bots have until it reaches them.
func (s *Service) keepEarlier(next *inForce, p pacing) {
	next.rolledOut = p.Rollout
	previous := next.Revision - 1
	if s.Rollouts.Latest(subject) == nil {
		next.beforeRollouts = previous
	}
	next.earlier = map[int]*inForce{0: newInForce(&revision{File: &config.File{}})}
	for _, number := range append(s.Rollouts.InUse(subject), previous) {
		if stored, err := s.find(number); err == nil && number < next.rolledOut {
			next.earlier[number] = newInForce(stored)
		}
	}
}

// changedParts returns those of a bot's documents that differ between two revisions.
func (s *Service) changedParts(before, after *config.Plan, bot *registry.Bot) []Part {
	view := &bot.State().View
	return slices.DeleteFunc(slices.Clone(s.parts), func(part Part) bool { return !part.Differs(before, after, view) })
}

// changedDocuments returns the bots that would get other documents under next than they are now served, and the names of those.
func (s *Service) changedDocuments(next *config.Plan) (bots []*registry.Bot, documents map[string][]string) {
	documents = map[string][]string{}
	for _, bot := range s.Registry.All() {
		if bot.State().Gone() {
			continue
		}
		for _, part := range s.changedParts(s.PlanFor(bot), next, bot) {
			documents[bot.Name] = append(documents[bot.Name], part.Document)
		}
		if documents[bot.Name] != nil {
			bots = append(bots, bot)
		}
	}
	return bots, documents
}

// pacingOf checks the pace that is asked for, and says how next would reach the bots.
func (s *Service) pacingOf(caller *gateway.Caller, asked fleet.Pace, next *config.Plan) (pacing, error) {
	present := s.current.Load()
	if !asked.IsZero() {
		bots, _ := s.changedDocuments(next)
		if err := s.Rollouts.CheckPace(caller, asked, bots); err != nil || len(bots) == 0 {
			return pacing{}, err
		}
		if s.Store.OnHold() {
			return pacing{}, fleet.Conflict("the relay is held, so bots that waited for their wave would go back to the backup's fleet file").
				WithHint("apply the file that the bots already have, with no --waves, --canary, --soak or --max-failures")
		}
		if len(present.Diff(next.File)) > 0 {
			return pacing{Rollout: next.Revision, Pace: asked}, nil
		}
	}
	// A change of a sink or a deployment must not let loose what a rollout is holding back.
	differs := func(bot *registry.Bot) bool { return len(s.changedParts(present.Plan, next, bot)) > 0 }
	if present.rolledOut == 0 || slices.ContainsFunc(s.Registry.All(), differs) {
		return pacing{}, nil
	}
	return pacing{Rollout: present.rolledOut}, nil
}

// rolloutWarnings tell of a rollout that has not reached every bot, to an admin who would leave it so or overtake it.
func (s *Service) rolloutWarnings(caller *gateway.Caller, request *fleet.ApplyRequest, next pacing) []string {
	r := s.Rollouts.Latest(subject)
	if r == nil || r.State == fleet.RolloutDone || !caller.Meets(gateway.Owner) {
		return nil
	}
	stands := fmt.Sprintf("rollout %s of revision %s is %s", r.ID, r.Version, r.State)
	switch {
	case next.Rollout == s.current.Load().rolledOut:
		return []string{stands + ", and the bots that it has not reached keep an earlier revision"}
	case request.IsZero() && request.Rollback == nil:
		return []string{stands + ", and without --waves every bot gets all of this file at once"}
	}
	return nil
}

// rollOut starts the rollout of a revision that is in force, if it has one of its own. If it has none at all, it ends the last.
func (s *Service) rollOut(r *revision) ([]fleet.Rollout, error) {
	if r.Pacing.Rollout == 0 {
		return nil, s.Rollouts.End(subject, r.By)
	}
	if r.Pacing.Pace.IsZero() {
		return nil, nil
	}
	present := s.current.Load()
	bots, documents := s.changedDocuments(present.Plan)
	started, err := s.Rollouts.Start(rollouts.Change{
		Subject: subject, Revision: present.Revision, Before: present.beforeRollouts, Pace: r.Pacing.Pace, By: r.By,
		Target: "the bots that it changes", Bots: bots, DocumentsOf: func(bot *registry.Bot) []string { return documents[bot.Name] },
	})
	if err != nil {
		return nil, err
	}
	return []fleet.Rollout{*started}, nil
}

// Resume does what a crash may have left undone between the storing of a revision and the start of its rollout.
func (s *Service) Resume() error {
	s.applying.Lock()
	defer s.applying.Unlock()
	_, err := s.rollOut(s.latest())
	return err
}

// Heard tells the fleet file's rollout how a bot is getting on, once that has said something of one of its parts.
func (s *Service) Heard(bot *registry.Bot) {
	present := s.current.Load()
	if present.earlier == nil || s.Rollouts.Revision(subject, bot.Name) != present.rolledOut {
		return
	}
	// Bots report for as long as they run, and the rollout wants no more of one once both are done.
	place, found := s.Rollouts.Place(subject, bot.Name)
	completed := s.Rollouts.Revision(subject, "") == present.rolledOut
	if !found || completed && place.State.OK() {
		return
	}
	from, _ := strconv.Atoi(place.From) // it is empty for none
	before := present.earlier[from]
	if before == nil {
		return
	}
	if state, detail := s.outcome(before.Plan, present.Plan, bot); state != fleet.UpgradePending {
		s.Rollouts.Report(subject, bot.Name, present.rolledOut, state, detail)
	}
}

// outcome is the worst that can be said of a bot's changed documents. It is UpgradePending while the bot lacks one.
func (s *Service) outcome(before, after *config.Plan, bot *registry.Bot) (fleet.UpgradeState, string) {
	worst := fleet.UpgradeApplied
	for _, part := range s.changedParts(before, after, bot) {
		held, current := s.Documents.Current(bot, part.Document)
		if !current {
			worst = fleet.UpgradePending
			continue
		}
		if held.Revision == "" {
			continue // it has nothing left to run
		}
		state, detail := part.Outcome(before, after, bot, held.Status)
		if state.Failure() {
			return state, detail
		}
		if !state.OK() && worst.OK() {
			worst = state
		}
	}
	return worst, ""
}

// collectorsPart is the document of a bot's collectors and connections.
var collectorsPart = Part{
	Document: config.Document,
	Differs: func(before, after *config.Plan, bot *fleet.Bot) bool {
		return !before.Slice(bot).Same(after.Slice(bot))
	},
	Outcome: collectorsOutcome,
}

func collectorsOutcome(before, after *config.Plan, bot *registry.Bot, status []byte) (fleet.UpgradeState, string) {
	var report config.Report
	view := &bot.State().View
	had, has := before.Slice(view), after.Slice(view)
	if json.Unmarshal(status, &report) != nil || report.Revision != after.Revision || has == nil {
		return fleet.UpgradeInstalling, ""
	}
	outcome := fleet.UpgradeApplied
	for _, c := range report.Collectors[:min(len(report.Collectors), 2*fleet.MaxCollectors)] {
		if has.Collectors[c.Name] == nil || had != nil && had.Recipe(c.Name) == has.Recipe(c.Name) {
			continue
		}
		switch c.State {
		case fleet.CollectorRefused:
			return fleet.UpgradeRefused, "the collector " + c.Name + ": " + c.Error
		case fleet.CollectorFailing:
			return fleet.UpgradeFailed, "the collector " + c.Name + ": " + c.Error
		case fleet.CollectorStarting:
			outcome = fleet.UpgradeInstalling
		}
	}
	return outcome, ""
}
