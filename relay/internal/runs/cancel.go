package runs

import (
	"cmp"
	"maps"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// earlyCancel is the cancel of a run that had not arrived. The run may still be on its way, on an older session.
type earlyCancel struct {
	by string
	id fleet.RunID
}

// earlyCancelTime is how long an earlyCancel is remembered.
const earlyCancelTime = 5 * time.Minute

// cancelLocked asks for a run to end. Bots hear of it only once that is on disk,
// so that a relay which restarts does not send the run again.
func (s *Service) cancelLocked(r *run, by string) {
	if r.cancelledBy != "" || r.tasks == 0 {
		return
	}
	r.cancelledBy = cmp.Or(by, "the relay")
	r.cancelStored = !r.Durable // any other run does not wait for the disk
	if r.logged() {
		s.recordLocked(entry{run: r, frame: &cancelEntry{ID: r.ID, By: r.cancelledBy}}, writeNow)
	}
	s.scheduleRunLocked(r)
}

func (s *Service) rememberEarlyCancelLocked(by string, id fleet.RunID) {
	if len(s.earlyCancels) < maxOpenRuns {
		s.earlyCancels[earlyCancel{by, id}] = time.Now()
	}
}

func (s *Service) expireEarlyCancelsLocked() {
	maps.DeleteFunc(s.earlyCancels, func(_ earlyCancel, at time.Time) bool { return time.Since(at) > earlyCancelTime })
}
