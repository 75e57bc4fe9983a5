package schedules

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/schedule"
	"github.com/edgectl/edgectl/internal/digest"
)

const (
	// admitEvery is how often a schedule is held against the owner's policy, so that a refusal shows before it is due.
	admitEvery = 2 * time.Second
	maxError   = 500
)

// scheduler runs a bot's schedules. A due time is in the store, with its run, before that run starts.
type scheduler struct {
	host    *host.Host
	workers *workers
	store   *store
	active  map[string]*active
	// admitted is when the schedules were last held against the policy.
	admitted time.Time
}

// active is a schedule of the present document.
type active struct {
	digest string
	spec   schedule.Spec
	// timetable is nil if the entry cannot be used, and invalid then says why.
	timetable *schedule.Timetable
	invalid   error
	// refusal is why the executor would not run it now.
	refusal error
}

func openScheduler(h *host.Host) (*scheduler, error) {
	store, err := openStore(h)
	return &scheduler{host: h, store: store}, err
}

// apply puts a document's schedules into effect. A run that is under way goes on.
func (s *scheduler) apply(entries map[string]json.RawMessage, refusal error) {
	s.active = map[string]*active{}
	s.admitted = time.Time{}
	for name, data := range entries {
		if fleet.CheckScheduleName(name) != nil {
			continue
		}
		a := &active{digest: digest.Short(data)}
		s.active[name] = a
		a.spec, a.invalid = decode[schedule.Spec](data, refusal)
		if a.invalid == nil {
			a.timetable, a.invalid = a.spec.Timetable(name, s.host.Name, time.Local)
		}
	}
	for name, r := range s.store.Schedules {
		if s.active[name] == nil && r.Timing != "" {
			// Its ledger stays, so that to take a schedule away and bring it back repeats nothing.
			r.Timing, r.Removed = "", time.Now().UTC()
			s.store.unsaved = true
		}
	}
	s.store.forgetRemoved()
}

// resume takes up the runs that had not ended when the bot stopped. The executor knows which of them had begun.
func (s *scheduler) resume() {
	for _, r := range s.store.Schedules {
		if r.Pending != nil {
			r.Pending.Restarts++
			s.store.unsaved = true
		}
	}
}

// look starts what is due, and returns how soon to look again.
func (s *scheduler) look() time.Duration {
	s.admit()
	now := time.Now()
	wait := idle
	for name, a := range s.active {
		if a.timetable == nil {
			continue
		}
		r := s.advance(name, a, now)
		wait = min(wait, lookEvery)
		if next, _ := r.Ledger.Next(a.timetable, now); next.After(now) {
			wait = min(wait, next.Sub(now))
		}
	}
	if s.store.save() != nil {
		return lookEvery
	}
	for name, r := range s.store.Schedules {
		if r.Pending != nil && !r.Pending.launched {
			s.launch(name, r, now)
		}
	}
	return wait - time.Since(now)
}

func (s *scheduler) admit() {
	if time.Since(s.admitted) < admitEvery {
		return
	}
	s.admitted = time.Now()
	for name, a := range s.active {
		if a.invalid == nil {
			a.refusal = s.host.Executor.Admit(request(a.spec.Call, fleet.RunID{}, fleet.BySchedule+name, fleet.ChangeTimeout))
		}
	}
}

// advance brings a schedule's record up to now, and gives it a pending run if one is due.
func (s *scheduler) advance(name string, a *active, now time.Time) *record {
	r := s.store.Schedules[name]
	if r == nil {
		r = &record{}
		s.store.Schedules[name] = r
	}
	// A schedule that is new, or has other times, counts from now: it does not make up for this morning.
	if timing := a.spec.Cron + " " + a.spec.Timezone; r.Timing != timing {
		r.Timing, r.Removed = timing, time.Time{}
		r.Ledger.Begin(now)
		s.store.unsaved = true
	}
	// While nothing can be stored, or a run from before a restart is settled, due times are left to be made up for.
	if s.store.failure != nil || r.Pending != nil && r.Pending.Restarts > 0 {
		return r
	}
	due, changed := r.Ledger.Advance(a.timetable, now, r.Pending != nil)
	s.store.unsaved = s.store.unsaved || changed
	if !due.IsZero() {
		r.Pending = &pending{ID: fleet.NewRunID().LocalTo(s.host.Name), Due: due, Started: now, Call: a.spec.Call}
	}
	return r
}

// launch runs a pending run that is in the store.
func (s *scheduler) launch(name string, r *record, now time.Time) {
	p := r.Pending
	p.launched = true
	if p.Restarts == 0 {
		p.Started = now
	}
	asked := request(p.Call, p.ID, fleet.BySchedule+name, fleet.ChangeTimeout)
	asked.Due = p.Due
	// A run that was held up by a stop or a full disk may no longer be wanted.
	a := s.active[name]
	wanted := a != nil && a.timetable != nil && !a.timetable.TooLate(p.Due, now)
	started, restarts := p.Started, p.Restarts
	s.host.Log.Info("a schedule is due", "schedule", name, "due", p.Due, "run", p.ID)
	s.workers.start(func() func() {
		run := s.host.Executor.Local
		if !wanted {
			run = s.host.Executor.Abandon
		}
		result := run(asked, restarts)
		if result == nil {
			return func() {} // the bot is stopping, and takes it up at its next start
		}
		s.host.LocalRuns.Add(asked, started, result.Result)
		return func() { s.finish(r, &result.Result) }
	})
}

func (s *scheduler) finish(r *record, result *fleet.Result) {
	p := r.Pending
	r.Pending = nil
	r.Last = &fleet.ScheduledRun{ID: p.ID, Due: p.Due, Started: p.Started.UTC(), Status: result.Status}
	r.LastError = ""
	if result.Status != fleet.OK {
		r.LastError = fleet.Clip(result.Error, maxError)
	}
	s.store.unsaved = true
	_ = s.store.save() // the next look tries again, and the executor remembers how the run ended
	s.host.Executor.Forget(p.ID)
}

// status returns what the relay is told, or nil if there are no schedules.
func (s *scheduler) status() []byte {
	if len(s.active) == 0 {
		return nil
	}
	statuses := map[string]schedule.Status{}
	for name := range s.active {
		statuses[name] = s.statusOf(name)
	}
	data, _ := json.Marshal(statuses) // it is plain data
	return data
}

func (s *scheduler) statusOf(name string) schedule.Status {
	a, r := s.active[name], s.store.Schedules[name]
	status := schedule.Status{Spec: a.digest, State: fleet.ScheduleWaiting}
	if r != nil {
		status.Last, status.Missed, status.Error = r.Last, r.Ledger.Missed, r.LastError
	}
	if a.timetable != nil {
		next, repeats := r.Ledger.Next(a.timetable, time.Now())
		status.Next = &next
		if repeats {
			status.Error = fmt.Sprintf("its clock has been here before, so the due times until %s have had their runs", next.Format(time.RFC3339))
		}
	}
	if refusal := cmp.Or(a.invalid, s.store.failure, a.refusal); refusal != nil {
		status.State, status.Error = fleet.ScheduleRefused, fleet.Clip(refusal.Error(), maxError)
	} else if r.Pending != nil {
		status.State = fleet.ScheduleRunning
	}
	return status
}
