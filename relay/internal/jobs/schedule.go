package jobs

import (
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// bySchedule is who starts a scheduled run. No identity's name has a colon.
const bySchedule = "relay:schedule"

// due is when a job next runs. It is stored, so that a time that passes while the relay is down is made up for, once.
type due struct {
	Format   int       `json:"format"`
	Job      string    `json:"job"`
	Schedule string    `json:"schedule"`
	Timezone string    `json:"timezone"`
	Next     time.Time `json:"next"`
}

// reschedule brings the dues into line with the plan, with the lock held.
func (s *Service) reschedule(now time.Time) {
	for name, row := range s.dues {
		if s.plan.Jobs[name].Spec.Schedule == "" && s.dueTable.Delete(row.Revision) == nil {
			delete(s.dues, name)
		}
	}
	for name, entry := range s.plan.Jobs {
		if had := s.dues[name].Value; entry.Spec.Schedule != "" && (had == nil || had.Schedule != entry.Spec.Schedule || had.Timezone != entry.Spec.Timezone) {
			s.advance(name, now)
		}
	}
}

func (s *Service) advance(name string, now time.Time) {
	spec := s.plan.Jobs[name].Spec
	next, err := spec.Next(now)
	if err != nil {
		s.Log.Error("schedule a job", "job", name, "error", err)
		next = now.Add(fleet.MaxWait)
	}
	row := store.Row[due]{Value: &due{storeFormat, name, spec.Schedule, spec.Timezone, next}}
	if row.Revision, err = s.dueTable.Put(name, row.Value, s.dues[name].Revision); err != nil {
		s.stop()
	}
	s.dues[name] = row
}

func (s *Service) keepSchedules() {
	select {
	case <-s.Store.Resumed():
	case <-s.ctx.Done():
	}
	for s.ctx.Err() == nil {
		select {
		case <-time.After(s.startDue(time.Now())):
		case <-s.applied:
		case <-s.ctx.Done():
		}
	}
}

// startDue returns how long to wait, which is never so long that a change of the clock goes unnoticed.
func (s *Service) startDue(now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	wait := time.Minute
	for name, row := range s.dues {
		if s.isMisplaced(name, row.Value.Next, now) {
			s.advance(name, now)
		} else if !row.Value.Next.After(now) && s.ctx.Err() == nil {
			// The id comes from the time, so that a crash between the two writes starts no second run.
			id := fleet.KeyedRunID(bySchedule, name+row.Value.Next.UTC().String())
			if s.find(id) == nil {
				if _, err := s.start(name, bySchedule, id, false); err != nil {
					s.Events.Note(fleet.Event{Type: fleet.EventJobSkipped, Detail: fleet.AsProblem(err).Detail})
				}
			}
			s.advance(name, now)
		}
		wait = min(wait, s.dues[name].Value.Next.Sub(now))
	}
	return wait
}

// isMisplaced reports whether a job's next time was worked out by a clock that has since been put right.
// Then it is later than the schedule allows, or so long past that the job has run since.
func (s *Service) isMisplaced(name string, next, now time.Time) bool {
	if next.After(now) {
		spec := s.plan.Jobs[name].Spec
		soonest, err := spec.Next(now)
		return err == nil && next.After(soonest)
	}
	return slices.ContainsFunc(s.history[name], func(r *run) bool {
		return r.By == bySchedule && r.Started.After(next) && !r.Started.After(now)
	})
}
