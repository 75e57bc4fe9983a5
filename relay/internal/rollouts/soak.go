package rollouts

import "time"

// soakSaveEvery is how often the rest of a soak is stored. A crash makes a soak longer by up to this much.
const soakSaveEvery = time.Minute

// soaking starts the wait between two waves if it has not begun, and reports whether it goes on. A soak is
// time that the relay has spent running, so no jump of the clock skips it or draws it out. SoakUntil is only for show.
func (r *rollout) soaking(now time.Time) bool {
	if r.SoakTime == 0 {
		return false
	}
	if r.SoakUntil.IsZero() {
		r.soakEnds = now.Add(r.SoakTime)
	}
	left := r.soakEnds.Sub(now)
	until := now.UTC().Add(left)
	if moved := r.SoakUntil.IsZero() || until.Sub(r.SoakUntil).Abs() > time.Second; moved || r.SoakLeft-left > soakSaveEvery {
		r.SoakUntil, r.SoakLeft, r.dirty = until, left, true
		r.progressed = r.progressed || moved
	}
	return left > 0
}

// resumeSoak goes on with a stored soak. Version 0.1.0 stored only its end.
func (r *rollout) resumeSoak(now time.Time) {
	left := r.SoakLeft
	if left == 0 {
		left = min(r.SoakUntil.Sub(now), r.SoakTime)
	}
	r.soakEnds = now.Add(left)
}

// saveSoaksLocked has the next step store exactly what is left of each soak.
func (s *Service) saveSoaksLocked() error {
	for _, r := range s.rollouts {
		if !r.SoakUntil.IsZero() {
			r.SoakLeft, r.dirty = time.Until(r.soakEnds), true
		}
	}
	return nil
}
