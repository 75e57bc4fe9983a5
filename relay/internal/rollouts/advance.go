package rollouts

import (
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// maxFetching is how many bots of a rollout are told to download at once.
	maxFetching = 400
	// stallTime is how long a wave waits for a bot that makes no progress, and for word of one that should have ended its probation.
	stallTime = 10 * time.Minute
	// Finished rollouts are forgotten, oldest first, while there are more than this many, or they name more bots than this in all.
	maxRollouts, maxMembers = 200, 1_000_000
	maxDetail               = 600
	// maxWaitingTrials is how many bots of a wave may be sent a revision and answer that they wait, before no
	// other stands in for them. Otherwise a fleet whose windows are all shut would end up in the first wave.
	maxWaitingTrials = 3
	// goneDetail is why a bot that has left the fleet is skipped.
	goneDetail = "it was revoked or removed"
)

// setLocked moves a bot to a state, and halts the rollout if that is one failure too many.
func (s *Service) setLocked(m *member, state fleet.UpgradeState, detail string) {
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
	m.State, m.Detail, r.progressed = state, detail, true
	m.markDirty()
	if state == before {
		return
	}
	// A failure that has been put right leaves no allowance for another.
	if before.Failure() && r.Forgiven > r.failures() {
		r.Forgiven, r.dirty = r.failures(), true
	}
	if r.IsUpgrade() {
		if m.ordered && (state.Ended() || before.Swapping()) {
			s.stale = append(s.stale, m.Bot)
		}
		s.noteUpgrade(m)
	}
	if state.Failure() && (r.moving() || r.State == fleet.RolloutPaused) && r.hasTooManyFailures() {
		r.Reason = fmt.Sprintf("%s: %s: %s", m.Bot, state, detail)
		told := r.Reason
		if r.Kind == fleet.RolloutConfig {
			told = m.Bot + ": " + string(state) // the rest can tell of a stream that a follower of events may not see
		}
		s.turnLocked(r, fleet.RolloutHalted, fleet.EventRolloutHalted, "", told)
	}
}

// turnLocked changes a rollout's state, and withdraws the orders of its bots if that stops it.
func (s *Service) turnLocked(r *rollout, state fleet.RolloutState, event, by, detail string) {
	r.State, r.dirty = state, true
	for _, m := range r.members {
		s.withdrawIfStoppedLocked(m)
	}
	s.Events.Note(fleet.Event{Type: event, By: by, Detail: r.ID + ": " + detail})
}

func (s *Service) giveLocked(m *member, now time.Time) {
	if m.rollout.moving() {
		m.moved = now
		s.setOrderedLocked(m, true)
	}
}

func (s *Service) withdrawIfStoppedLocked(m *member) {
	if m.ordered && !m.rollout.moving() && !m.State.Ended() && m.mayBeWithdrawn() {
		s.setOrderedLocked(m, false)
	}
}

func (s *Service) setOrderedLocked(m *member, ordered bool) {
	m.ordered = ordered
	s.stale = append(s.stale, m.Bot)
	if !m.rollout.IsUpgrade() {
		m.markDirty()
	}
}

// noteProgress makes an event for each rollout whose bots have changed state since it was last called.
func (s *Service) noteProgress() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.rollouts {
		if r.progressed {
			r.progressed = false
			s.Events.Note(fleet.Event{Type: fleet.EventRolloutProgress, Detail: r.ID + ": " + r.Counts.String()})
		}
	}
}

// advanceLocked brings the bots' states up to date, gives orders, and ends as many waves as it can.
func (s *Service) advanceLocked(r *rollout, now time.Time) {
	wasBlocked := r.Blocked
	r.Blocked = false
	for again := true; again; {
		again = s.endWaveLocked(r, s.tendLocked(r, now), now)
	}
	r.progressed = r.progressed || r.Blocked != wasBlocked
}

// waveTally is how the present wave stands.
type waveTally struct {
	// deferred are its bots that cannot start now, and declined those of them that were ordered to and said so.
	deferred, declined int
	// standIn is a bot of a later wave that could start, if there is one.
	standIn *member
}

// tendLocked refreshes each open member, and gives orders to those whose wave has come.
func (s *Service) tendLocked(r *rollout, now time.Time) (tally waveTally) {
	var queued []*member
	fetching := 0
	r.awaited, r.freed = 0, 0
	for _, m := range r.open {
		active := s.refreshLocked(m, now)
		s.withdrawIfStoppedLocked(m)
		if tally.standIn == nil && active && m.Wave > r.Wave && m.State == fleet.UpgradePending {
			tally.standIn = m
		}
		if m.State.Ended() || m.Wave > r.Wave {
			continue
		}
		if active {
			r.awaited++
		} else if m.Wave == r.Wave {
			tally.deferred++
			if !r.IsUpgrade() && m.State == fleet.UpgradeWaiting && !m.heard.IsZero() {
				tally.declined++
			}
		}
		switch {
		case m.ordered && active && !m.State.Swapping():
			fetching++
		case !m.ordered && active:
			queued = append(queued, m)
		case !m.ordered:
			s.giveLocked(m, now) // so that it starts when it can, and its shell finds the order even if the bot is broken
		}
	}
	r.open = slices.DeleteFunc(r.open, func(m *member) bool { return m.State.Ended() })
	room := min(len(queued), max(maxFetching-fetching, 0))
	for _, m := range queued[:room] {
		s.giveLocked(m, now)
	}
	r.queued = len(queued) - room
	return tally
}

// endWaveLocked ends the present wave if it can, and reports whether there are now more bots to order.
func (s *Service) endWaveLocked(r *rollout, tally waveTally, now time.Time) (again bool) {
	if r.State != fleet.RolloutRunning || r.awaited > 0 {
		return false
	}
	if r.Wave >= r.Waves {
		r.Completed = r.Revision
		s.turnLocked(r, fleet.RolloutDone, fleet.EventRolloutDone, "", r.Counts.String())
		return false
	}
	// A wave in which nobody has been able to try the version has shown nothing, so a bot of a later wave tries it.
	hasTried := func(m *member) bool { return m.Wave == r.Wave && m.State.OK() }
	if tally.deferred > 0 && !slices.ContainsFunc(r.members, hasTried) {
		r.Blocked = tally.standIn == nil || r.Canaries && r.Wave == 1 || tally.declined >= maxWaitingTrials
		if !r.Blocked {
			tally.standIn.Wave, r.progressed = r.Wave, true
			tally.standIn.markDirty()
		}
		return !r.Blocked
	}
	if r.soaking(now) {
		return false
	}
	r.Wave, r.SoakUntil = r.Wave+1, time.Time{}
	s.turnLocked(r, r.State, fleet.EventRolloutWave, "", fmt.Sprintf("wave %d of %d", r.Wave, r.Waves))
	return true
}

// refreshLocked sets what can be known of a bot without its word, and reports whether its wave should wait for it.
func (s *Service) refreshLocked(m *member, now time.Time) (active bool) {
	if m.State.Ended() {
		return false
	}
	r, bot := m.rollout, s.Registry.Bot(m.Bot)
	if bot == nil || bot.State().Gone() {
		s.setLocked(m, fleet.UpgradeSkipped, goneDetail)
		return false
	}
	state := bot.State()
	obstacle, why := s.obstacleLocked(m, bot)
	stalled := m.ordered && now.Sub(m.moved) > stallTime
	switch {
	case !r.IsUpgrade() && s.subjects[r.subject()] != r:
		s.setLocked(m, fleet.UpgradeSkipped, "the rollout was superseded")
	case m.State.Swapping():
		if now.Sub(m.heard) > r.ProbationTime+stallTime {
			s.setLocked(m, fleet.UpgradeFailed, "nothing has been heard from it since it began to install "+r.Title())
		}
		return true
	case r.IsUpgrade() && s.latest[m.Bot] != m:
		s.setLocked(m, fleet.UpgradeSkipped, "a later rollout took it over")
	case r.State == fleet.RolloutAborted && (!m.ordered || r.IsUpgrade()):
		s.setLocked(m, fleet.UpgradeSkipped, "the rollout was aborted")
	case m.ordered && m.State == fleet.UpgradeDownloading && r.IsUpgrade() && now.Sub(m.heard) < s.Patience+time.Minute,
		m.ordered && m.State == fleet.UpgradeDownloading && !r.IsUpgrade() && state.Online:
		return !stalled
	case m.ordered && m.State == fleet.UpgradeWaiting && !m.heard.IsZero() && (state.Online || now.Sub(m.heard) < stallTime):
		// It has said why. A shell also waits for what soon passes, such as the end of a long action.
		return r.IsUpgrade() && s.ready[m.Bot].Hold == "" && !stalled
	case !state.Online:
		if now.Sub(state.AwaySince) < s.Patience {
			return true
		}
		m.moved = now
		s.setLocked(m, fleet.UpgradeOffline, "")
	case obstacle != "":
		m.moved = now
		s.setLocked(m, obstacle, why)
	case stalled && r.IsUpgrade():
		s.setLocked(m, fleet.UpgradeWaiting, "its shell has not asked for the order")
	case stalled:
		s.setLocked(m, fleet.UpgradeWaiting, "it has not said what it makes of the revision")
	default:
		s.setLocked(m, fleet.UpgradePending, "")
		return true
	}
	return false
}

// obstacleLocked returns the state of a bot that is known to be unable to start, and why. It is "" for any other.
func (s *Service) obstacleLocked(m *member, bot *registry.Bot) (state fleet.UpgradeState, why string) {
	r := m.rollout
	ready, known := s.ready[m.Bot]
	if r.IsUpgrade() && known && !ready.Shell {
		return fleet.UpgradeNoShell, "it runs with no shell, as `bot run` does; `bot install` or `bot shell` gives it one"
	}
	documents := m.documents
	if len(documents) == 0 && r.Document != "" {
		documents = []string{r.Document}
	}
	for _, name := range documents {
		if s.Documents.Ignores(bot, name) {
			return fleet.UpgradeTooOld, "its program does not ask for " + name + "; upgrade it, or build a custom bot with that part"
		}
	}
	if ready.Hold != "" && (r.IsUpgrade() || r.Kind == fleet.RolloutDeployment) {
		return fleet.UpgradeWaiting, ready.Hold
	}
	return "", ""
}
