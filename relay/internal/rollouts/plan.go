package rollouts

import (
	"cmp"
	"crypto/rand"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/releases"
)

const (
	maxWaves     = 100
	maxProbation = 24 * time.Hour
	// upgradeAction is what a role that is narrowed by actions must list to start and steer rollouts.
	upgradeAction = "upgrade"
)

func mayCheck(caller *gateway.Caller, action string) error {
	if action == "" {
		return nil
	}
	return caller.CheckUse(action)
}

// waveEnds returns how many of count bots have been reached by the end of each wave.
func waveEnds(waves string, count int) ([]int, error) {
	terms := strings.Split(waves, ",")
	if len(terms) > maxWaves {
		return nil, fleet.Invalid("%d waves is more than the limit of %d", len(terms), maxWaves)
	}
	var ends []int
	last := map[bool]float64{}
	for _, term := range terms {
		text, percent := strings.CutSuffix(strings.TrimSpace(term), "%")
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || !(n > 0) || percent && n > 100 || !percent && (n != math.Trunc(n) || n > fleet.MaxBots) {
			return nil, fleet.Invalid("%q is not the size of a wave", fleet.Clip(term, 40)).WithHint("write numbers of bots or percentages, such as %s", fleet.DefaultWaves)
		} else if n <= last[percent] {
			return nil, fleet.Invalid("the waves %s do not grow", fleet.Clip(waves, 80)).WithHint("each says how many bots have been reached by its end, as in 25%%,50%%,100%%")
		}
		last[percent] = n
		if percent {
			n = math.Ceil(n * float64(count) / 100)
		}
		ends = append(ends, min(int(n), count))
	}
	return ends, nil
}

// newHeader checks all of a request that does not depend on its bots.
func (s *Service) newHeader(caller *gateway.Caller, request *fleet.RolloutRequest) (h header, err error) {
	if err := cmp.Or(caller.CheckUse(upgradeAction), mayCheck(caller, request.Check)); err != nil {
		return h, err
	}
	if request.Check != "" {
		err = fleet.CheckActionName(request.Check)
	}
	h.ProbationTime = fleet.DefaultProbation
	if err == nil && request.Probation != "" {
		h.ProbationTime, err = fleet.ParseDuration(request.Probation)
	}
	if err == nil && request.Soak != "" {
		h.SoakTime, err = fleet.ParseDuration(request.Soak)
	}
	if err == nil {
		_, err = waveEnds(request.Waves, 0)
	}
	if err != nil {
		return h, err
	} else if h.ProbationTime > maxProbation || h.SoakTime > fleet.MaxWait {
		return h, fleet.Invalid("a probation is at most %s, and a soak %s", fleet.FormatDuration(maxProbation), fleet.FormatDuration(fleet.MaxWait))
	}
	published, err := s.Releases.Release(request.Version)
	if err != nil {
		return h, err
	}
	h.Rollout = fleet.Rollout{
		ID: strings.ToLower(rand.Text()[:10]), Target: fleet.Clip(request.Target, 1<<10), Version: published.Version, State: fleet.RolloutRunning,
		By: caller.By, Created: time.Now().UTC(), Wave: 1, MaxFailures: request.MaxFailures,
		Probation: fleet.FormatDuration(h.ProbationTime), Soak: request.Soak, Check: request.Check,
	}
	return h, nil
}

// The order in which bots are put in waves. Those that cannot start soon would show nothing, so they go last.
const (
	rankCurrent = iota
	rankCanary
	rankReady
	rankHeld
	rankAway
)

func (s *Service) rank(bot *registry.Bot, version string, canary bool) int {
	state, before := bot.State(), s.latest[bot.Name]
	ready, known := s.ready[bot.Name]
	switch {
	case release.Same(state.View.Version, version) && state.Online && (before == nil || !before.State.Swapping()):
		return rankCurrent
	case canary:
		return rankCanary
	case known && !ready.Shell || !state.Online && time.Since(state.AwaySince) >= s.Patience:
		return rankAway
	case ready.Hold != "" || !state.Online:
		return rankHeld
	}
	return rankReady
}

// plan puts the bots in waves. It changes nothing.
func (s *Service) plan(r *rollout, request *fleet.RolloutRequest, bots, canaries []*registry.Bot) error {
	ranks, counts := map[string]int{}, map[int]int{}
	for _, bot := range canaries {
		ranks[bot.Name] = rankCanary
	}
	var changed []string
	for _, bot := range bots {
		if m := s.latest[bot.Name]; m != nil && m.rollout.State == fleet.RolloutRunning && !m.State.Ended() {
			return fleet.Conflict("%s is in rollout %s, which is running", bot.Name, m.rollout.ID).
				WithHint("wait for it, or first run `edgectl rollouts abort %s`", m.rollout.ID)
		}
		rank := s.rank(bot, r.Version, ranks[bot.Name] == rankCanary)
		ranks[bot.Name] = rank
		counts[rank]++
		m := &member{Upgrade: fleet.Upgrade{Bot: bot.Name, From: bot.State().View.Version, State: fleet.UpgradeCurrent}}
		r.members = append(r.members, m)
		if rank != rankCurrent {
			m.State = fleet.UpgradePending
		}
		if rank != rankCurrent && !bot.State().Gone() {
			changed = append(changed, bot.Name)
		}
	}
	if len(changed) > 1 && !request.Yes {
		return releases.Unconfirmed("the upgrade to "+r.Version, changed)
	}
	slices.SortStableFunc(r.members, func(a, b *member) int { return cmp.Compare(ranks[a.Bot], ranks[b.Bot]) })
	pending := len(bots) - counts[rankCurrent]
	present := cmp.Or(pending-counts[rankAway], pending)
	ends, err := waveEnds(request.Waves, present)
	if err != nil {
		return err
	}
	// The wave that reaches all who are present is the last, and takes in those who are not.
	ends = slices.DeleteFunc(ends, func(end int) bool { return end >= present || end <= counts[rankCanary] })
	reached, waiting := 0, r.members[counts[rankCurrent]:]
	for _, end := range slices.Concat([]int{counts[rankCanary]}, ends, []int{len(waiting)}) {
		if end > reached {
			r.Waves++
		}
		for ; reached < end; reached++ {
			waiting[reached].Wave = r.Waves
		}
	}
	r.Waves, r.Total, r.Canaries = max(r.Waves, 1), len(r.members), counts[rankCanary] > 0
	return nil
}

func (s *Service) start(caller *gateway.Caller, request *fleet.RolloutRequest) (*rollout, error) {
	request.Waves = cmp.Or(request.Waves, fleet.DefaultWaves)
	h, err := s.newHeader(caller, request)
	if err != nil {
		return nil, err
	}
	bots, err := s.Registry.Match(request.Target, registry.SeenBy(caller))
	if err != nil {
		return nil, err
	}
	var canaries []*registry.Bot
	if request.Canary != "" {
		if canaries, err = s.Registry.Match(request.Canary, registry.SeenBy(caller)); err != nil {
			return nil, err
		}
		canaries = slices.DeleteFunc(canaries, func(canary *registry.Bot) bool {
			_, found := slices.BinarySearchFunc(bots, canary, func(a, b *registry.Bot) int { return cmp.Compare(a.Name, b.Name) })
			return !found
		})
		if len(canaries) == 0 {
			return nil, fleet.Invalid("no bot of the canary %q is in the target", fleet.Clip(request.Canary, 80))
		}
	}
	unknown := cmp.Or(s.Registry.UnknownLabels(caller, request.Target), s.Registry.UnknownLabels(caller, request.Canary))
	if unknown != nil && !request.AllowUnknownLabels {
		return nil, fleet.RefuseUnknownLabels(unknown)
	}
	r := &rollout{header: h}
	return r, s.step(func() error {
		if err := caller.CheckAdmitted(); err != nil {
			return err
		}
		if len(s.rollouts) >= 10*maxRollouts {
			return fleet.Conflict("%d rollouts are unfinished, which is the limit", len(s.rollouts)).WithHint("abort those whose bots will not return")
		}
		if err := s.plan(r, request, bots, canaries); err != nil {
			return err
		}
		if n := len(s.rollouts); n > 0 {
			r.Serial = s.rollouts[n-1].Serial + 1
		}
		s.adopt(r)
		event, names := fleet.Event{Type: fleet.EventRolloutStarted, By: caller.By, Detail: r.ID + ": to " + r.Version}, make([]string, len(bots))
		for i, bot := range bots {
			names[i] = bot.Name
			event.Before = append(event.Before, map[string]string{"version": r.named[bot.Name].From})
		}
		s.Events.NoteChange(event.About(names...))
		return nil
	})
}
