package store

import "time"

// TrueTime returns when something was really written, if it bears a time that the machine's clock gave during a jump.
func (s *Store) TrueTime(written time.Time) time.Time {
	e := &s.expiry
	e.mu.Lock()
	defer e.mu.Unlock()
	wall := e.readLocked()
	return e.clock.trueTime(written, wall)
}
