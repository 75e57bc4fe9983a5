package deployments

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const cannotDeploy = "it cannot take deployments: its version is too old, or it was built without that part; upgrade it"

// lacksPart reports whether a bot did not list deployments among what it takes, when it last linked.
func lacksPart(bot *registry.State) bool {
	return bot.View.Version != "" && !slices.Contains(bot.Report.Documents, deployment.Document)
}

// summary is a deployment that is being described to one caller.
type summary struct {
	fleet.Deployment
	rollout *fleet.Rollout
}

func (s *Service) summaryOf(caller *gateway.Caller, v *version) *summary {
	sum := &summary{rollout: s.Rollouts.Latest(subjectOf(v.Name))}
	sum.Deployment = fleet.Deployment{
		Name: v.Name, Revision: v.Revision, Target: v.Entry.Bots, Changed: v.Time, By: v.By,
		Paths: slices.Sorted(maps.Keys(v.Entry.Spec.Files)), Counts: fleet.DeploymentCounts{},
	}
	if sum.rollout != nil {
		sum.Rollout = sum.rollout.ID
	}
	if caller.Bots != "" {
		sum.Target = "" // it may name bots that the caller does not see
	}
	return sum
}

// describeAll returns the deployments that have a bot which the caller sees, or if it sees every bot, all of them.
// With a name it returns only that one, and with its bots.
func (s *Service) describeAll(caller *gateway.Caller, name string) []fleet.Deployment {
	latest, summaries := s.current.Load().latest, map[string]*summary{}
	for _, v := range latest {
		if name == "" || v.Name == name {
			summaries[v.Name] = s.summaryOf(caller, v)
		}
	}
	for _, bot := range s.Registry.All() {
		state := bot.State()
		if !caller.Sees(&state.View) {
			continue
		}
		for _, a := range s.assignments(state) {
			sum := summaries[a.latest.Name]
			if sum == nil {
				continue
			}
			row := s.statusOf(bot, state, &a, sum)
			sum.Total++
			sum.Counts[row.State]++
			if name != "" {
				sum.Bots = append(sum.Bots, row)
			}
		}
	}
	all := []fleet.Deployment{}
	for _, v := range latest {
		if sum := summaries[v.Name]; sum != nil && (sum.Total > 0 || caller.Bots == "") {
			all = append(all, sum.Deployment)
		}
	}
	return all
}

func (s *Service) show(caller *gateway.Caller, name string) (*fleet.Deployment, error) {
	found := s.describeAll(caller, name)
	if len(found) == 0 {
		return nil, s.notFound(caller, name)
	}
	if found[0].Bots == nil {
		found[0].Bots = []fleet.DeployedBot{}
	}
	return &found[0], nil
}

func (s *Service) notFound(caller *gateway.Caller, name string) error {
	problem := fleet.NotFound("there is no deployment %q", fleet.Clip(name, 80)).WithHint("`edgectl deployments` lists them")
	if caller.Bots == "" {
		return problem.Suggest(name, slices.Collect(maps.Keys(s.current.Load().versions)))
	}
	return problem
}

// statusOf says where a bot stands with the newest revision.
func (s *Service) statusOf(bot *registry.Bot, state *registry.State, a *assignment, sum *summary) fleet.DeployedBot {
	result, report := s.outcomeOf(bot, state, a), s.reportOf(bot, sum.Name)
	place, _ := s.Rollouts.Place(subjectOf(sum.Name), bot.Name)
	row := fleet.DeployedBot{Bot: bot.Name, State: fleet.DeploymentPending, Revision: report.Running, Drift: append([]string{}, report.Drift...)}
	if report.State == "" && place.State.OK() {
		row.Revision = a.latest.Revision
	}
	// While the relay can give no order, the bot keeps to the last that it had.
	isAboutLatest := report.Revision == a.latest.Revision && (report.Order == result.id || a.latest.fault != nil)
	switch {
	case result.refusal != "" && (a.clash != nil || a.served == a.latest):
		row.State, row.Error = fleet.DeploymentRefused, result.refusal
	case lacksPart(state):
		row.State, row.Error = fleet.DeploymentRefused, cannotDeploy
	case isAboutLatest:
		row.State, row.Error = fleet.DeploymentState(report.State), report.Error
	case place.State == fleet.UpgradeRolledBack && report.State == "":
		row.State, row.Error = fleet.DeploymentRolledBack, place.Detail
	case place.State == fleet.UpgradeRefused && report.State == "":
		row.State, row.Error = fleet.DeploymentRefused, place.Detail
	case a.served != a.latest:
		row.Error = waitsFor(sum.rollout)
	}
	if !state.Online && !row.State.Failure() {
		row.State = fleet.DeploymentOffline
	}
	row.Error = cmp.Or(row.Error, a.latest.whyOnHold())
	return row
}

// waitsFor says why a bot has not been given the newest revision, unless its turn is still to come.
func waitsFor(r *fleet.Rollout) string {
	switch {
	case r == nil, r.State == fleet.RolloutRunning, r.State == fleet.RolloutDone:
		return ""
	}
	return fmt.Sprintf("rollout %s is %s", r.ID, r.State)
}
