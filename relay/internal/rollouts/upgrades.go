package rollouts

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/releases"
)

const (
	maxProbation = 24 * time.Hour
	// upgradeAction is what a role that is narrowed by actions must list to start and steer upgrades.
	upgradeAction = "upgrade"
)

func mayCheck(caller *gateway.Caller, action string) error {
	if action == "" {
		return nil
	}
	return caller.CheckUse(action)
}

// newUpgrade checks all of a request that does not depend on its bots.
func (s *Service) newUpgrade(caller *gateway.Caller, request *fleet.RolloutRequest) (*rollout, error) {
	if err := cmp.Or(caller.CheckUse(upgradeAction), mayCheck(caller, request.Check)); err != nil {
		return nil, err
	}
	if request.Check != "" {
		if err := fleet.CheckActionName(request.Check); err != nil {
			return nil, err
		}
	}
	r, err := newRollout(request.Target, caller.By, request.Pace())
	if err != nil {
		return nil, err
	}
	r.ProbationTime = fleet.DefaultProbation
	if request.Probation != "" {
		if r.ProbationTime, err = fleet.ParseDuration(request.Probation); err != nil {
			return nil, err
		}
	}
	if r.ProbationTime > maxProbation {
		return nil, fleet.Invalid("a probation is at most %s", fleet.FormatDuration(maxProbation))
	}
	published, err := s.Releases.Release(request.Version)
	if err != nil {
		return nil, err
	}
	r.Kind, r.Action, r.Version = fleet.RolloutUpgrade, upgradeAction, published.Version
	r.Probation, r.Check = fleet.FormatDuration(r.ProbationTime), request.Check
	return r, nil
}

func (s *Service) startUpgrade(caller *gateway.Caller, request *fleet.RolloutRequest) (*rollout, error) {
	r, err := s.newUpgrade(caller, request)
	if err != nil {
		return nil, err
	}
	bots, err := s.Registry.Match(request.Target, registry.SeenBy(caller))
	if err != nil {
		return nil, err
	}
	if err := s.CheckPace(caller, request.Pace(), bots); err != nil {
		return nil, err
	}
	unknown := cmp.Or(s.Registry.UnknownLabels(caller, request.Target), s.Registry.UnknownLabels(caller, request.Canary))
	if unknown != nil && !request.AllowUnknownLabels {
		return nil, fleet.RefuseUnknownLabels(unknown)
	}
	return r, s.step(func() error {
		if err := caller.CheckAdmitted(); err != nil {
			return err
		}
		if _, err := s.Releases.Release(r.Version); err != nil {
			return err // it has just been removed
		}
		if n := len(s.rollouts) - len(s.subjects); n >= 10*maxRollouts {
			return fleet.Conflict("%d rollouts are unfinished, which is the limit", n).WithHint("abort those whose bots will not return")
		}
		if err := s.enlistLocked(r, bots, request.Yes); err != nil {
			return err
		}
		s.beginLocked(r, request.Pace())
		return nil
	})
}

// enlistLocked makes the bots members of a new upgrade. It changes nothing else.
func (s *Service) enlistLocked(r *rollout, bots []*registry.Bot, confirmed bool) error {
	var changed []string
	for _, bot := range bots {
		state, before := bot.State(), s.latest[bot.Name]
		if before != nil && before.rollout.State == fleet.RolloutRunning && !before.State.Ended() {
			return fleet.Conflict("%s is in rollout %s, which is running", bot.Name, before.rollout.ID).
				WithHint("wait for it, or first run `edgectl rollouts abort %s`", before.rollout.ID)
		}
		m := &member{Upgrade: fleet.Upgrade{Bot: bot.Name, From: state.View.Version, State: fleet.UpgradePending}}
		r.members = append(r.members, m)
		if release.Same(m.From, r.Version) && state.Online && (before == nil || !before.State.Swapping()) {
			m.State = fleet.UpgradeCurrent
		} else if !state.Gone() {
			changed = append(changed, bot.Name)
		}
	}
	if len(changed) > 1 && !confirmed {
		return releases.Unconfirmed("the upgrade to "+r.Version, changed)
	}
	return nil
}

// noteUpgrade makes an event of how a bot's upgrade has ended, if it has.
func (s *Service) noteUpgrade(m *member) {
	r := m.rollout
	event := fleet.Event{Type: fleet.EventBotUpgradeFailed, Bot: m.Bot, Detail: r.ID + ": " + r.Version + ": " + m.Detail}
	switch {
	case m.State == fleet.UpgradeDone:
		event.Type, event.Detail = fleet.EventBotUpgraded, r.ID+": from "+m.From+" to "+r.Version
	case m.State == fleet.UpgradeRolledBack:
		event.Type = fleet.EventBotRolledBack
	case !m.State.Failure():
		return
	}
	s.Events.Note(event)
}

// orderLocked returns what a bot should install, and nils if nothing.
func (s *Service) orderLocked(bot string) (*release.Order, *fleet.Release) {
	m := s.latest[bot]
	if m == nil || !m.ordered || m.State.Ended() || !m.rollout.moving() && !m.State.Swapping() {
		return nil, nil
	}
	r := m.rollout
	published, err := s.Releases.Release(r.Version)
	if err != nil {
		return nil, nil
	}
	return &release.Order{Rollout: r.ID, Release: published.Manifest, Probation: r.ProbationTime, Check: r.Check != ""}, published
}

// Ordered returns the release that a bot has been told to install, or nil.
func (s *Service) Ordered(bot *registry.Bot) *fleet.Release {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, published := s.orderLocked(bot.Name)
	return published
}

// document is only a notice. The shell asks for the order itself, as it would if the bot were broken.
func (s *Service) document(bot *registry.Bot) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if order, _ := s.orderLocked(bot.Name); order != nil {
		return []byte(order.Rollout)
	}
	return nil
}

func (s *Service) heard(bot *registry.Bot, held documents.Held) {
	var ready release.Readiness
	if json.Unmarshal(held.Status, &ready) == nil {
		ready.Hold = fleet.Clip(ready.Hold, maxDetail)
		s.mu.Lock()
		defer s.mu.Unlock()
		if !bot.State().Gone() {
			s.ready[bot.Name] = ready
		}
	}
}

func (s *Service) forgetGone(bot *registry.Bot) {
	if bot.State().Gone() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.ready, bot.Name)
	}
}
