package rollouts

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// newRollout returns a running rollout that has no subject and no bots yet.
func newRollout(target, by string, pace fleet.Pace) (*rollout, error) {
	if err := pace.Check(); err != nil {
		return nil, err
	}
	r := &rollout{}
	r.SoakTime, _ = pace.SoakTime() // it has been checked
	r.Rollout = fleet.Rollout{
		ID: strings.ToLower(rand.Text()[:10]), Target: fleet.Clip(target, 1<<10), State: fleet.RolloutRunning,
		By: by, Created: time.Now().UTC(), Wave: 1, MaxFailures: pace.MaxFailures, Soak: pace.Soak,
	}
	return r, nil
}

// CheckPace returns an error unless a rollout to these bots could go at this pace.
func (s *Service) CheckPace(caller *gateway.Caller, pace fleet.Pace, bots []*registry.Bot) error {
	if err := pace.Check(); err != nil || pace.Canary == "" || len(bots) == 0 {
		return err
	}
	if _, err := s.Registry.Match(pace.Canary, registry.SeenBy(caller)); err != nil {
		return err
	}
	if !slices.ContainsFunc(bots, canaryTest(pace)) {
		return fleet.Invalid("no bot of the canary %q is in the target", fleet.Clip(pace.Canary, 80)).WithHint("a canary is one of the bots that would change")
	}
	return nil
}

// canaryTest returns the test of whether a bot is one of the canaries of a pace that has been checked.
func canaryTest(pace fleet.Pace) func(*registry.Bot) bool {
	target, err := fleet.ParseTarget(pace.Canary)
	return func(bot *registry.Bot) bool {
		return pace.Canary != "" && err == nil && target.Match(&bot.State().View)
	}
}

// The order in which bots are put in waves. Those that cannot start soon would show nothing, so they go last.
const (
	rankCurrent = iota
	rankCanary
	rankReady
	rankHeld
	rankAway
)

func (s *Service) rankLocked(m *member, isCanary func(*registry.Bot) bool) int {
	if m.State == fleet.UpgradeCurrent {
		return rankCurrent
	}
	bot := s.Registry.Bot(m.Bot)
	if bot == nil {
		return rankAway
	}
	state := bot.State()
	obstacle, _ := s.obstacleLocked(m, bot)
	switch {
	case isCanary(bot):
		return rankCanary
	case obstacle == fleet.UpgradeNoShell, obstacle == fleet.UpgradeTooOld, !state.Online && time.Since(state.AwaySince) >= s.Patience:
		return rankAway
	case obstacle == fleet.UpgradeWaiting, !state.Online:
		return rankHeld
	}
	return rankReady
}

// planLocked puts the members of a new rollout in waves.
func (s *Service) planLocked(r *rollout, pace fleet.Pace) {
	isCanary := canaryTest(pace)
	var ranked [rankAway + 1][]*member
	for _, m := range r.members {
		m.rollout = r
		rank := s.rankLocked(m, isCanary)
		ranked[rank] = append(ranked[rank], m)
	}
	r.members = slices.Concat(ranked[:]...)
	waiting, canaries := r.members[len(ranked[rankCurrent]):], len(ranked[rankCanary])
	present := cmp.Or(len(waiting)-len(ranked[rankAway]), len(waiting))
	ends, _ := pace.WaveEnds(present) // newRollout has checked it
	// The wave that reaches all who are present is the last, and takes in those who are not.
	ends = slices.DeleteFunc(ends, func(end int) bool { return end >= present || end <= canaries })
	reached := 0
	for _, end := range slices.Concat([]int{canaries}, ends, []int{len(waiting)}) {
		if end > reached {
			r.Waves++
		}
		for ; reached < end; reached++ {
			waiting[reached].Wave = r.Waves
		}
	}
	r.Waves, r.Total, r.Canaries = max(r.Waves, 1), len(r.members), canaries > 0
}

// beginLocked plans a new rollout, adds it, and audits what its bots had before.
func (s *Service) beginLocked(r *rollout, pace fleet.Pace) {
	event := fleet.Event{Type: fleet.EventRolloutStarted, By: r.By, Detail: r.ID + ": to " + r.Title()}
	had := "revision"
	if r.IsUpgrade() {
		had = "version"
	}
	names := make([]string, len(r.members))
	for i, m := range r.members {
		names[i] = m.Bot
		event.Before = append(event.Before, map[string]string{had: m.From})
	}
	s.planLocked(r, pace)
	if n := len(s.rollouts); n > 0 {
		r.Serial = s.rollouts[n-1].Serial + 1
	}
	s.adoptLocked(r)
	if len(names) == 0 {
		s.Events.Note(event)
		return
	}
	s.Events.NoteChange(event.About(names...))
}
