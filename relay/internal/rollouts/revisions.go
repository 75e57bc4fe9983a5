package rollouts

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Subject is a thing that has revisions: a deployment, a managed policy or the fleet file.
type Subject struct {
	Kind fleet.RolloutKind
	Name string
}

// Change is a stored revision that is to be rolled out.
type Change struct {
	Subject
	// Revision is above 0.
	Revision int
	// Target says for people which bots these are.
	Target string
	Bots   []*registry.Bot
	// Unchanged, if set, picks the bots that have nothing to do. They get the revision at once.
	Unchanged func(*registry.Bot) bool
	Pace      fleet.Pace
	// Probation is how much longer than usual a bot that is at work may be silent.
	Probation time.Duration
	// By is who made the revision. The rollout pauses if that identity is revoked.
	By string
	// Action is what an operator's grant must allow to steer the rollout. With none, only an admin who is not narrowed may.
	Action string
	// Document carries the revision. A bot that does not ask for it is too old. DocumentsOf, if set, names each bot's own instead.
	Document    string
	DocumentsOf func(*registry.Bot) []string
	// Before is the revision that bots have if the subject has no rollout yet.
	Before int
	// IsAgain starts it only in place of an aborted rollout of the same revision.
	IsAgain bool
}

// Start rolls a revision out, in place of the subject's last rollout. If that is of the same revision it changes
// nothing, so a service calls it at each start for what it may have stored just before a crash.
//
// Start, Retry and End send documents. Their caller must hold no lock that building one takes.
func (s *Service) Start(change Change) (*fleet.Rollout, error) {
	r, err := newRollout(change.Target, change.By, change.Pace)
	if err != nil {
		return nil, err
	}
	r.Kind, r.Name, r.Action, r.Document = change.Kind, change.Name, change.Action, change.Document
	r.Revision, r.Version, r.Completed = change.Revision, strconv.Itoa(change.Revision), change.Before
	r.ProbationTime = change.Probation
	if change.Probation > 0 {
		r.Probation = fleet.FormatDuration(change.Probation)
	}
	r.members = change.members()
	err = s.step(func() error {
		last := s.subjects[change.Subject]
		if last != nil && !change.replaces(last) {
			r = last
			return nil
		}
		s.inheritLocked(r, last)
		s.beginLocked(r, change.Pace)
		if s.Store.OnHold() {
			s.turnLocked(r, fleet.RolloutPaused, fleet.EventRolloutPaused, "", "the relay is on hold")
		}
		return s.finishRevocationsLocked()
	})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return r.brief(), nil
}

func (c *Change) replaces(last *rollout) bool {
	if c.IsAgain {
		return last.Revision == c.Revision && last.State == fleet.RolloutAborted
	}
	return last.Revision != c.Revision
}

// members calls the change's functions, so no lock is held.
func (c *Change) members() (members []*member) {
	for _, bot := range c.Bots {
		if bot.State().Gone() {
			continue
		}
		m := &member{Upgrade: fleet.Upgrade{Bot: bot.Name, State: fleet.UpgradePending}}
		if c.Unchanged != nil && c.Unchanged(bot) {
			m.State = fleet.UpgradeCurrent
		} else if c.DocumentsOf != nil {
			m.documents = c.DocumentsOf(bot)
		}
		members = append(members, m)
	}
	return members
}

// inheritLocked supersedes last, which may be nil, and notes in r what each bot has. So r alone says what any bot should have.
func (s *Service) inheritLocked(r, last *rollout) {
	if last == nil {
		last = &rollout{header: header{Completed: r.Completed}}
	} else {
		s.supersedeLocked(last, r.By, "by revision "+r.Version)
	}
	r.Completed = last.Completed
	// A bot that the new revision is not for must not fall back to the completed one meanwhile.
	others := maps.Clone(last.named)
	for _, m := range r.members {
		delete(others, m.Bot)
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		if last.revisionOf(name) != last.Completed {
			r.members = append(r.members, &member{Upgrade: fleet.Upgrade{Bot: name, State: fleet.UpgradeCurrent, Detail: "the revision asks nothing of it"}})
		}
	}
	for _, m := range r.members {
		had := last.revisionOf(m.Bot)
		// One that failed at this very revision must wait for its wave again.
		if before := last.named[m.Bot]; had == r.Revision && before != nil && m.State != fleet.UpgradeCurrent {
			had = before.earlierRevision()
		}
		if had != 0 {
			m.From = strconv.Itoa(had)
		}
		if m.State == fleet.UpgradeCurrent {
			m.ordered = true
			s.stale = append(s.stale, m.Bot)
		}
	}
}

// supersedeLocked ends a rollout that is under way. The next step skips the bots that it had not finished with.
func (s *Service) supersedeLocked(r *rollout, by, detail string) {
	if r.State == fleet.RolloutRunning || r.State == fleet.RolloutPaused || r.State == fleet.RolloutHalted {
		r.SoakUntil = time.Time{}
		s.turnLocked(r, fleet.RolloutSuperseded, fleet.EventRolloutSuperseded, by, detail)
	}
}

// End forgets which revision of a subject each bot has, and supersedes its rollout if that is under way.
func (s *Service) End(subject Subject, by string) error {
	return s.step(func() error {
		if r := s.subjects[subject]; r != nil {
			s.supersedeLocked(r, by, r.Title()+" is no longer wanted")
			r.SubjectEnded, r.dirty = true, true
			delete(s.subjects, subject)
		}
		return nil
	})
}

// Report takes a bot's word on how it is getting on with a revision. It never waits for the disk, and
// ignores what is not about the subject's newest rollout, or is from a bot that this has not reached.
func (s *Service) Report(subject Subject, bot string, revision int, state fleet.UpgradeState, detail string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.subjects[subject]
	if r == nil || r.Revision != revision {
		return
	}
	m := r.named[bot]
	if m == nil || !m.ordered || !m.accepts(state) {
		return
	}
	before := m.State
	m.heard = time.Now()
	if state != before || detail != m.Detail {
		m.moved = m.heard
	}
	s.setLocked(m, state, detail)
	if state != before && r.countReport(before, state) {
		s.stepSoon()
	}
}

// accepts reports whether a bot's word that it is in this state changes the member.
func (m *member) accepts(state fleet.UpgradeState) bool {
	working := state.Swapping() || state == fleet.UpgradeDownloading || state == fleet.UpgradeWaiting
	switch {
	case m.Wave == 0 || m.State == fleet.UpgradeSkipped:
		return false
	case m.State.OK():
		// A late failure counts against a revision only while there are bots still to be spared it.
		return state.Failure() && m.rollout.Completed != m.rollout.Revision
	case m.State.Failure():
		return state.OK() || state.Failure()
	}
	return working || state.Ended()
}

// countReport counts a member's change of state, and reports whether a step now has something to do.
// A step visits every open member, so one for each report would make a large rollout quadratic.
func (r *rollout) countReport(before, after fleet.UpgradeState) (urgent bool) {
	if after.Ended() || after == fleet.UpgradeWaiting {
		r.awaited--
	}
	if after != fleet.UpgradeDownloading && (before == fleet.UpgradePending || before == fleet.UpgradeDownloading) {
		r.freed++
	}
	halted := r.dirty && r.State == fleet.RolloutHalted
	return halted || r.State == fleet.RolloutRunning && (r.awaited <= 0 || r.queued > 0 && r.freed >= maxFetching/2)
}

// Retry has a subject's newest rollout wait again for those of these bots that have failed. If the caller may
// steer it, one that their failures had halted goes on. Telling the bots to try again is the caller's to do.
func (s *Service) Retry(caller *gateway.Caller, subject Subject, bots []string) error {
	return s.step(func() error {
		r := s.subjects[subject]
		if r == nil {
			return nil
		}
		retried := 0
		for _, name := range bots {
			if m := r.named[name]; m != nil && m.State.Failure() {
				m.heard, m.moved = time.Time{}, time.Now()
				s.setLocked(m, fleet.UpgradePending, "")
				retried++
			}
		}
		r.open = slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return m.State.Ended() })
		mayGoOn := r.State == fleet.RolloutDone || r.State == fleet.RolloutHalted && !r.hasTooManyFailures()
		if retried > 0 && mayGoOn && s.maySteerLocked(caller, r, "resume") == nil {
			r.Reason, r.ResumedBy = "", caller.By
			s.turnLocked(r, fleet.RolloutRunning, fleet.EventRolloutResumed, caller.By, r.Counts.String())
		}
		return nil
	})
}

// brief returns a copy of the rollout without its bots.
func (r *rollout) brief() *fleet.Rollout {
	view := r.Rollout
	view.Counts = maps.Clone(r.Counts)
	return &view
}

// Latest returns a subject's newest rollout without its bots, or nil. Its counts and its reason are of all bots, whoever asks.
func (s *Service) Latest(subject Subject) *fleet.Rollout {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.subjects[subject]; r != nil {
		return r.brief()
	}
	return nil
}

// Place returns how a bot stands in a subject's newest rollout, if it is in it.
func (s *Service) Place(subject Subject, bot string) (place fleet.Upgrade, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.subjects[subject]; r != nil && r.named[bot] != nil {
		return r.named[bot].Upgrade, true
	}
	return place, false
}

// Subjects returns those of a kind that have a rollout and have not been ended.
func (s *Service) Subjects(kind fleet.RolloutKind) []Subject {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.subjects)), func(subject Subject) bool { return subject.Kind != kind })
}
