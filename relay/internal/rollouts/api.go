package rollouts

import (
	"context"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// IDParam is the rollout that a path names.
type IDParam struct {
	ID string `path:"id"`
}

type showInput struct {
	IDParam
	Brief bool `query:"brief" doc:"Leave out its bots."`
}

// Mount adds the routes of rollouts.
func (s *Service) Mount(g *gateway.Gateway) {
	g.Raw(gateway.Route{Pattern: "POST " + release.SyncPath, Need: gateway.Bot}, s.serveShell)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/rollouts", Need: gateway.Viewer, ID: "list-rollouts", Summary: "List rollouts"}, s.list)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/rollouts/{id}", Need: gateway.Viewer, ID: "get-rollout", Summary: "Show a rollout"},
		func(_ context.Context, caller *gateway.Caller, in *showInput) (*fleet.Rollout, error) {
			return s.show(caller, in.ID, !in.Brief)
		})
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/rollouts", Need: gateway.Operator, ID: "start-rollout", Summary: "Move bots to a version, in waves"},
		func(_ context.Context, caller *gateway.Caller, in *struct{ Body fleet.RolloutRequest }) (*fleet.Rollout, error) {
			r, err := s.startUpgrade(caller, &in.Body)
			if err != nil {
				return nil, err
			}
			return s.show(caller, r.ID, true)
		})
	for _, v := range verbs {
		gateway.Handle(g, gateway.Route{Pattern: "POST /v1/rollouts/{id}/" + v.name, Need: gateway.Operator, ID: v.name + "-rollout", Summary: v.summary},
			func(_ context.Context, caller *gateway.Caller, in *IDParam) (*fleet.Rollout, error) {
				if err := s.step(func() error { return s.steerLocked(caller, in.ID, v) }); err != nil {
					return nil, err
				}
				return s.show(caller, in.ID, true)
			})
	}
}

// verb is a way to steer a rollout.
type verb struct {
	name, summary, event string
	to                   fleet.RolloutState
	from                 []fleet.RolloutState
}

var verbs = []verb{
	{"pause", "Start no more of a rollout's bots", fleet.EventRolloutPaused, fleet.RolloutPaused, []fleet.RolloutState{fleet.RolloutRunning, fleet.RolloutDone}},
	{"resume", "Go on with a paused or halted rollout", fleet.EventRolloutResumed, fleet.RolloutRunning, []fleet.RolloutState{fleet.RolloutPaused, fleet.RolloutHalted}},
	{"abort", "End a rollout for good", fleet.EventRolloutAborted, fleet.RolloutAborted, []fleet.RolloutState{
		fleet.RolloutRunning, fleet.RolloutPaused, fleet.RolloutHalted, fleet.RolloutDone,
	}},
}

// startHints say how another rollout of each kind is started.
var startHints = map[fleet.RolloutKind]string{
	fleet.RolloutUpgrade:    "`edgectl upgrade` starts another, also to go back",
	fleet.RolloutDeployment: "`edgectl apply` starts another for a new revision, and `edgectl deployments retry NAME` for one that was aborted",
	fleet.RolloutPolicy:     "`edgectl policy push` starts another, also to go back",
	fleet.RolloutConfig:     "`edgectl apply --waves` starts another, and `edgectl config rollback` goes back",
}

func (s *Service) maySteerLocked(caller *gateway.Caller, r *rollout, verb string) error {
	view := s.viewLocked(caller, r, false)
	switch {
	case view == nil || view.Total < r.Total:
		return fleet.Denied("to %s a rollout needs the operator role for all of its bots", verb)
	case r.Action == "" && !caller.Meets(gateway.Owner):
		return fleet.Denied("to %s the rollout of %s needs %s", verb, r.Title(), gateway.Owner)
	case r.Action != "" && !caller.MayUse(r.Action):
		return caller.CheckUse(r.Action)
	}
	return caller.CheckAdmitted()
}

func (s *Service) steerLocked(caller *gateway.Caller, id string, v verb) error {
	r, _, err := s.seenLocked(caller, id, false)
	if err != nil {
		return err
	}
	if err := s.maySteerLocked(caller, r, v.name); err != nil {
		return err
	}
	switch {
	case r.State == v.to:
		return nil
	case !slices.Contains(v.from, r.State) || r.State == fleet.RolloutDone && len(r.open) == 0:
		return fleet.Conflict("rollout %s is %s, so there is nothing to %s", r.ID, r.State, v.name).WithHint("%s", startHints[r.Kind])
	}
	if v.to == fleet.RolloutRunning {
		// Its checks are now sent in this caller's name.
		if err := mayCheck(caller, r.Check); err != nil {
			return err
		}
		if r.State == fleet.RolloutHalted {
			r.Forgiven = r.failures()
		}
		r.Reason, r.ResumedBy = "", caller.By
	}
	s.turnLocked(r, v.to, v.event, caller.By, r.Counts.String())
	return nil
}

func (s *Service) findLocked(id string) *rollout {
	for _, r := range slices.Backward(s.rollouts) {
		if strings.EqualFold(r.ID, id) {
			return r
		}
	}
	return nil
}

func (s *Service) seenLocked(caller *gateway.Caller, id string, withBots bool) (*rollout, *fleet.Rollout, error) {
	if r := s.findLocked(id); r != nil {
		if view := s.viewLocked(caller, r, withBots); view != nil {
			return r, view, nil
		}
	}
	return nil, nil, fleet.NotFound("there is no rollout %q", fleet.Clip(id, 80)).WithHint("`edgectl rollouts` lists them")
}

func (s *Service) show(caller *gateway.Caller, id string, withBots bool) (*fleet.Rollout, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, view, err := s.seenLocked(caller, id, withBots)
	return view, err
}

func (s *Service) saw(caller *gateway.Caller, r *rollout, m *member) bool {
	return caller.Saw(s.Registry.View(m.Bot), r.Created)
}

// concerns reports whether the caller sees any bot of a rollout.
func (s *Service) concerns(caller *gateway.Caller, id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.findLocked(id)
	return r != nil && slices.ContainsFunc(r.members, func(m *member) bool { return s.saw(caller, r, m) })
}

// viewLocked returns a rollout with only the bots that the caller sees, or nil if there are none.
func (s *Service) viewLocked(caller *gateway.Caller, r *rollout, withBots bool) *fleet.Rollout {
	view := r.brief()
	view.Reason = r.detailFor(caller, r.Reason)
	if caller.Bots == "" && !withBots {
		return view
	}
	view.Counts, view.Total = fleet.UpgradeCounts{}, 0
	for _, m := range r.members {
		if s.saw(caller, r, m) {
			view.Counts[m.State]++
			view.Total++
			if withBots {
				upgrade := m.Upgrade
				upgrade.Detail = r.detailFor(caller, upgrade.Detail)
				view.Bots = append(view.Bots, upgrade)
			}
		}
	}
	slices.SortStableFunc(view.Bots, func(a, b fleet.Upgrade) int { return a.Wave - b.Wave }) // one may have stood in for another
	if view.Total == 0 && caller.Bots != "" {
		return nil
	} else if view.Total < r.Total {
		view.Target, view.Reason = "", "" // either may name other bots
	}
	return view
}

// detailFor returns as much of what a bot said as the caller may read.
func (r *rollout) detailFor(caller *gateway.Caller, detail string) string {
	if r.Kind == fleet.RolloutConfig && len(caller.Streams) > 0 {
		return "" // it can tell of any stream's collectors
	}
	return events.HideCheckError(caller, detail)
}

func (s *Service) list(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]*fleet.Rollout, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []*fleet.Rollout{}
	for _, r := range s.rollouts {
		if view := s.viewLocked(caller, r, false); view != nil {
			list = append(list, view)
		}
	}
	return list, nil
}
