package rollouts

import (
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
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

	// The rest is for all kinds but upgrades. Revision is Version as a number.
	Revision int `json:"revision,omitempty"`
	// Completed is the subject's newest revision whose rollout has been done. Bots that are not members have it.
	Completed int `json:"completed,omitempty"`
	// Document is what a bot must ask for to take the revision.
	Document string `json:"document,omitempty"`
	// SubjectEnded is true once the subject has been removed.
	SubjectEnded bool `json:"subject_ended,omitempty"`
}

type rollout struct {
	header
	members []*member
	named   map[string]*member
	// open are the members that had not ended at the last step.
	open []*member
	// What the next step must write, and whether there is progress to tell of.
	dirty, progressed bool
	dirtyPages        map[int]bool
	soakEnds          time.Time
	// assigned is true once a step has published what it gives to whom.
	assigned bool
	// The last step left awaited bots to end the wave and queued ones without an order. freed have stopped fetching since.
	awaited, queued, freed int
}

// member is one bot's place in a rollout.
type member struct {
	fleet.Upgrade
	rollout *rollout
	index   int
	// ordered is true while the bot is told to install the version. With a revision it stays true for as long as the bot is served that.
	ordered bool
	// documents, if there are any, are what this bot must ask for in place of the rollout's document.
	documents []string
	// heard is when it last reported, and moved when it was ordered or last got further.
	heard, moved time.Time
	check        *check
}

func (r *rollout) subject() Subject { return Subject{r.Kind, r.Name} }

func (r *rollout) moving() bool {
	return r.State == fleet.RolloutRunning || r.State == fleet.RolloutDone
}

func (r *rollout) failures() int { return r.Counts.Sum(fleet.UpgradeState.Failure) }

func (r *rollout) hasTooManyFailures() bool { return r.failures()-r.Forgiven > r.MaxFailures }

// markDirty has the next step store the member.
func (m *member) markDirty() { m.rollout.dirtyPages[m.index/pageSize] = true }

// mayBeWithdrawn reports whether the bot can still be kept from starting. A shell asks once more before it
// swaps. A bot that has been sent a revision does not, so only one that is known to wait can be stopped.
func (m *member) mayBeWithdrawn() bool {
	if m.rollout.IsUpgrade() {
		return !m.State.Swapping()
	}
	return m.State == fleet.UpgradeWaiting || m.State == fleet.UpgradeOffline || m.State == fleet.UpgradeTooOld
}

// adoptLocked makes r the latest upgrade of its bots, or the newest rollout of its subject.
func (s *Service) adoptLocked(r *rollout) {
	r.Counts, r.named, r.open, r.dirtyPages = fleet.UpgradeCounts{}, map[string]*member{}, slices.Clone(r.members), map[int]bool{}
	for i, m := range r.members {
		m.rollout, m.index, m.moved = r, i, time.Now()
		if m.State.Swapping() || m.State == fleet.UpgradeDownloading {
			m.ordered, m.heard = true, m.moved
		}
		r.Counts[m.State]++
		r.named[m.Bot] = m
	}
	r.resumeSoak(time.Now())
	s.rollouts = append(s.rollouts, r)
	switch {
	case r.IsUpgrade():
		r.Kind, r.Action = fleet.RolloutUpgrade, upgradeAction // version 0.1.0 stored neither
		for _, m := range r.members {
			if before := s.latest[m.Bot]; before != nil && before.ordered {
				s.stale = append(s.stale, m.Bot)
			}
			s.latest[m.Bot] = m
		}
	case r.SubjectEnded:
		delete(s.subjects, r.subject())
	default:
		s.subjects[r.subject()] = r
	}
}

// pruneLocked forgets the oldest finished rollout if there are too many, and returns it. A subject's
// newest says which revision each bot has, so it is neither forgotten nor counted.
func (s *Service) pruneLocked() *rollout {
	isNewest := func(r *rollout) bool { return s.subjects[r.subject()] == r }
	count, members := 0, 0
	for _, r := range s.rollouts {
		if !isNewest(r) {
			count++
			members += len(r.members)
		}
	}
	if count <= maxRollouts && members <= maxMembers || s.Store.OnHold() {
		return nil
	}
	i := slices.IndexFunc(s.rollouts, func(r *rollout) bool {
		return len(r.open) == 0 && r.State != fleet.RolloutRunning && !isNewest(r)
	})
	if i < 0 || i == len(s.rollouts)-1 {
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
