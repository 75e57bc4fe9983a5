package rollouts

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// checkTime is the timeout of a rollout's check.
const checkTime = 5 * time.Minute

// check is a rollout's health check on one bot.
type check struct {
	done   bool
	failed string
}

// serveShell takes a shell's report, and answers with its order. The answer to
// fleet.UpgradeInstalling is its last chance to be stopped, so both happen under one lock.
func (s *Service) serveShell(w http.ResponseWriter, r *http.Request) error {
	var report release.Report
	if err := json.NewDecoder(io.LimitReader(r.Body, 1<<16)).Decode(&report); err != nil {
		return fleet.Invalid("the body is not a shell's report")
	}
	name := gateway.CallerOf(r.Context()).Name
	if bot := s.Registry.BotOf(gateway.CallerOf(r.Context())); bot != nil {
		bot.SetShellWarnings(report.Warnings)
	}
	desired := release.Desired{Rotations: s.Releases.Rotations()}
	s.mu.Lock()
	if from := s.findLocked(report.Rollout); from != nil && from.IsUpgrade() && from.named[name] != nil {
		m := from.named[name]
		s.reportedLocked(m, &report)
		if report.State == fleet.UpgradeChecking && m.Wave <= from.Wave && from.Check != "" {
			c := s.examineLocked(m)
			desired.Checking, desired.CheckFailed = !c.done, c.failed
		}
	}
	desired.Order, _ = s.orderLocked(name)
	s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(desired)
	return nil
}

func (s *Service) reportedLocked(m *member, report *release.Report) {
	r, state := m.rollout, report.State
	switch order, _ := s.orderLocked(m.Bot); {
	case m.Wave > r.Wave || m.State == fleet.UpgradeCurrent:
		return
	case m.State == fleet.UpgradeDone:
		// A crash counts against a version only while there are bots still to be spared it.
		if state != fleet.UpgradeFailed || r.State == fleet.RolloutDone || r.State == fleet.RolloutAborted {
			return
		}
	case m.State.Ended():
		// What was put down to silence, or passed over, gives way to the truth.
		if !state.Ended() || m.State != fleet.UpgradeFailed && m.State != fleet.UpgradeSkipped {
			return
		}
	case state == fleet.UpgradeDownloading || state == fleet.UpgradeInstalling:
		if order == nil || order.Rollout != r.ID || !r.moving() {
			m.ordered, state = false, fleet.UpgradePending
		}
	}
	notItsToSay := []fleet.UpgradeState{fleet.UpgradeCurrent, fleet.UpgradeSkipped, fleet.UpgradeOffline, fleet.UpgradeNoShell, fleet.UpgradeApplied, fleet.UpgradeTooOld}
	if !slices.Contains(fleet.UpgradeStates, state) || slices.Contains(notItsToSay, state) {
		return
	}
	m.heard = time.Now()
	if report.Fetched > m.Fetched {
		m.moved = m.heard
	}
	if state != fleet.UpgradeChecking && m.check != nil && m.check.done {
		m.check = nil
	}
	m.Fetched, m.Delta = max(report.Fetched, 0), report.Delta
	s.setLocked(m, state, report.Detail)
}

// examineLocked returns a bot's check, and starts it if need be.
func (s *Service) examineLocked(m *member) *check {
	if m.check != nil {
		return m.check
	}
	c, r := &check{}, m.rollout
	if s.ctx.Err() != nil {
		return c
	}
	m.check = c
	steward := r.steward()
	if !s.Registry.IsMember(steward) {
		c.done, c.failed = true, "the check "+r.Check+" was not run, since "+steward+" has been revoked"
		return c
	}
	s.tasks.Go(func() {
		result, err := s.Runs.SendAs(s.ctx, steward, m.Bot, r.Check, checkTime)
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case s.ctx.Err() != nil || err != nil && !fleet.AsProblem(err).Final(),
			err == nil && (result.Status == fleet.Offline || result.Status == fleet.Unknown):
			m.check = nil // that says nothing of the version, and the shell will ask again
		case err != nil:
			c.done, c.failed = true, "the check "+r.Check+" could not be run: "+err.Error()
		case result.Status != fleet.OK:
			// Its output stays in the run, and events.HideCheckError knows this sentence, since not all who see the rollout may read either.
			c.done, c.failed = true, "the check "+r.Check+" ended as "+string(result.Status)+": "+fleet.Clip(result.Error, 300)
		default:
			c.done = true
		}
	})
	return c
}
