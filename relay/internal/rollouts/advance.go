package rollouts

import (
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

const (
	// maxFetching is how many bots of a rollout are told to download at once.
	maxFetching = 400
	// stallTime is how long a wave waits for a bot that makes no progress, and for word of one that should have ended its probation.
	stallTime = 10 * time.Minute
	// Finished rollouts are forgotten, oldest first, while there are more than this many, or they name more bots than this in all.
	maxRollouts, maxMembers = 200, 1_000_000
	maxDetail               = 600
)

// header is what the store holds of a rollout, apart from its bots.
type header struct {
	Format int `json:"format"`
	fleet.Rollout
	Serial        uint64        `json:"serial"`
	ProbationTime time.Duration `json:"probation_time"`
	SoakTime      time.Duration `json:"soak_time"`
	// Canaries is true if its first wave's bots were named, so that no other may stand in for them.
	Canaries bool `json:"canaries,omitempty"`
	// Forgiven is how many had failed when it was last resumed.
	Forgiven int `json:"forgiven"`
	// ResumedBy is who last resumed it.
	ResumedBy string `json:"resumed_by,omitempty"`
	// SoakLeft is how much of the present soak was left when this was stored.
	SoakLeft time.Duration `json:"soak_left,omitempty"`
}

type rollout struct {
	header
	members []*member
	named   map[string]*member
	// open are the members that had not ended at the last step.
	open []*member
	// What the next step must write, and whether it must say that there is progress.
	dirty, progressed bool
	dirtyPages        map[int]bool
	soakEnds          time.Time
}

// member is one bot's place in a rollout.
type member struct {
	fleet.Upgrade
	rollout *rollout
	index   int
	ordered bool
	// heard is when its shell last reported, and moved when it was ordered or last got further.
	heard, moved time.Time
	check        *check
}

func (r *rollout) moving() bool {
	return r.State == fleet.RolloutRunning || r.State == fleet.RolloutDone
}

func (r *rollout) failures() int { return r.Counts.Sum(fleet.UpgradeState.Failure) }

// adopt makes r the latest rollout of its bots.
func (s *Service) adopt(r *rollout) {
	r.Counts, r.named, r.open, r.dirtyPages = fleet.UpgradeCounts{}, map[string]*member{}, slices.Clone(r.members), map[int]bool{}
	for i, m := range r.members {
		m.rollout, m.index, m.moved = r, i, time.Now()
		if m.State.Swapping() || m.State == fleet.UpgradeDownloading {
			m.ordered, m.heard = true, m.moved
		}
		r.Counts[m.State]++
		if before := s.latest[m.Bot]; before != nil && before.ordered {
			s.stale = append(s.stale, m.Bot)
		}
		r.named[m.Bot], s.latest[m.Bot] = m, m
	}
	r.resumeSoak(time.Now())
	s.rollouts = append(s.rollouts, r)
}

// set moves a bot to a state, and halts the rollout if that is one failure too many.
func (s *Service) set(m *member, state fleet.UpgradeState, detail string) {
	r, before := m.rollout, m.State
	detail = fleet.Clip(detail, maxDetail)
	if state == before && detail == m.Detail {
		return
	}
	r.Counts[before]--
	if r.Counts[before] == 0 {
		delete(r.Counts, before)
	}
	r.Counts[state]++
	m.State, m.Detail, r.progressed, r.dirtyPages[m.index/pageSize] = state, detail, true, true
	if state == before {
		return
	}
	if m.ordered && (state.Ended() || before.Swapping()) {
		s.stale = append(s.stale, m.Bot)
	}
	event := fleet.Event{Type: fleet.EventBotUpgradeFailed, Bot: m.Bot, Detail: r.ID + ": " + r.Version + ": " + detail}
	switch {
	case state == fleet.UpgradeDone:
		event.Type, event.Detail = fleet.EventBotUpgraded, r.ID+": from "+m.From+" to "+r.Version
	case state == fleet.UpgradeRolledBack:
		event.Type = fleet.EventBotRolledBack
	case !state.Failure():
		return
	}
	s.Events.Note(event)
	if state.Failure() && (r.moving() || r.State == fleet.RolloutPaused) && r.failures()-r.Forgiven > r.MaxFailures {
		r.Reason = fmt.Sprintf("%s: %s: %s", m.Bot, state, detail)
		s.turn(r, fleet.RolloutHalted, fleet.EventRolloutHalted, "", r.Reason)
	}
}

// turn changes a rollout's state, which gives or withdraws the orders of its bots.
func (s *Service) turn(r *rollout, state fleet.RolloutState, event, by, detail string) {
	r.State, r.dirty = state, true
	for _, m := range r.open {
		if m.ordered && !m.State.Swapping() && !r.moving() {
			m.ordered, s.stale = false, append(s.stale, m.Bot)
		}
	}
	s.Events.Note(fleet.Event{Type: event, By: by, Detail: r.ID + ": " + detail})
}

// advance brings the bots' states up to date, gives orders, and ends the wave if it can.
func (s *Service) advance(r *rollout, now time.Time) {
	blocked := r.Blocked
	for r.Blocked = false; s.advanceWave(r, now); {
	}
	if r.progressed || r.Blocked != blocked {
		r.progressed = false
		s.Events.Note(fleet.Event{Type: fleet.EventRolloutProgress, Detail: r.ID + ": " + r.Counts.String()})
	}
}

func (s *Service) advanceWave(r *rollout, now time.Time) (again bool) {
	var queued []*member
	var standIn *member
	awaited, deferred, fetching := 0, 0, 0
	r.open = slices.DeleteFunc(r.open, func(m *member) bool {
		active := s.refresh(m, now)
		if standIn == nil && active && m.Wave > r.Wave && m.State == fleet.UpgradePending {
			standIn = m
		}
		if m.State.Ended() || m.Wave > r.Wave {
			return m.State.Ended()
		}
		if active {
			awaited++
		} else if m.Wave == r.Wave {
			deferred++
		}
		switch {
		case m.ordered && active && !m.State.Swapping():
			fetching++
		case !m.ordered && active:
			queued = append(queued, m)
		case !m.ordered:
			s.give(m, now) // so that it starts when it can, and its shell finds the order even if the bot is broken
		}
		return false
	})
	for _, m := range queued[:min(len(queued), max(maxFetching-fetching, 0))] {
		s.give(m, now)
	}
	if r.State != fleet.RolloutRunning || awaited > 0 {
		return false
	}
	if r.Wave >= r.Waves {
		s.turn(r, fleet.RolloutDone, fleet.EventRolloutDone, "", r.Counts.String())
		return false
	}
	// A wave in which nobody has been able to try the version has shown nothing, so a bot of a later wave tries it.
	if deferred > 0 && !slices.ContainsFunc(r.members, func(m *member) bool { return m.Wave == r.Wave && m.State == fleet.UpgradeDone }) {
		r.Blocked = standIn == nil || r.Canaries && r.Wave == 1
		if !r.Blocked {
			standIn.Wave, r.dirtyPages[standIn.index/pageSize], r.progressed = r.Wave, true, true
		}
		return !r.Blocked
	}
	if r.soaking(now) {
		return false
	}
	r.Wave, r.SoakUntil = r.Wave+1, time.Time{}
	s.turn(r, r.State, fleet.EventRolloutWave, "", fmt.Sprintf("wave %d of %d", r.Wave, r.Waves))
	return true
}

func (s *Service) give(m *member, now time.Time) {
	if m.rollout.moving() {
		m.ordered, m.moved, s.stale = true, now, append(s.stale, m.Bot)
	}
}

// refresh sets what can be known of a bot without its shell's word, and reports whether its wave should wait for it.
func (s *Service) refresh(m *member, now time.Time) (active bool) {
	r, bot := m.rollout, s.Registry.Bot(m.Bot)
	ready, known := s.ready[m.Bot]
	stalled := m.ordered && now.Sub(m.moved) > stallTime
	switch {
	case m.State.Ended():
	case bot == nil || bot.State().Gone():
		s.set(m, fleet.UpgradeSkipped, "it was revoked or removed")
	case m.State.Swapping():
		if now.Sub(m.heard) > r.ProbationTime+stallTime {
			s.set(m, fleet.UpgradeFailed, "nothing has been heard from it since it began to install the version")
		}
		return true
	case s.latest[m.Bot] != m:
		s.set(m, fleet.UpgradeSkipped, "a later rollout took it over")
	case r.State == fleet.RolloutAborted:
		s.set(m, fleet.UpgradeSkipped, "the rollout was aborted")
	case m.ordered && m.State == fleet.UpgradeDownloading && now.Sub(m.heard) < s.Patience+time.Minute:
		return !stalled
	case m.ordered && m.State == fleet.UpgradeWaiting && !m.heard.IsZero() && (bot.State().Online || now.Sub(m.heard) < stallTime):
		return ready.Hold == "" && !stalled // its shell has said why
	case !bot.State().Online:
		if now.Sub(bot.State().AwaySince) < s.Patience {
			return true
		}
		m.moved = now
		s.set(m, fleet.UpgradeOffline, "")
	case known && !ready.Shell:
		m.moved = now
		s.set(m, fleet.UpgradeNoShell, "it runs with no shell, as `bot run` does; `bot install` or `bot shell` gives it one")
	case ready.Hold != "":
		m.moved = now
		s.set(m, fleet.UpgradeWaiting, ready.Hold)
	case stalled:
		s.set(m, fleet.UpgradeWaiting, "its shell has not asked for the order")
	default:
		s.set(m, fleet.UpgradePending, "")
		return true
	}
	return false
}

// prune forgets the oldest finished rollout if there are too many, and returns it.
func (s *Service) prune() *rollout {
	members := 0
	for _, r := range s.rollouts {
		members += len(r.members)
	}
	i := slices.IndexFunc(s.rollouts, func(r *rollout) bool { return len(r.open) == 0 && r.State != fleet.RolloutRunning })
	if i < 0 || i == len(s.rollouts)-1 || len(s.rollouts) <= maxRollouts && members <= maxMembers || s.Store.OnHold() {
		return nil
	}
	r := s.rollouts[i]
	s.rollouts = slices.Delete(s.rollouts, i, i+1)
	for _, m := range r.members {
		if s.latest[m.Bot] == m {
			delete(s.latest, m.Bot)
		}
	}
	return r
}
