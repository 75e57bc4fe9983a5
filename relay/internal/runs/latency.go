package runs

import "time"

// Timer is told the seconds from an action's dispatch to a bot until its result could be given to the sender.
// It is called under the service's lock, so it must not wait.
type Timer func(readOnly bool, seconds float64)

// Time sets the service's timer.
func (s *Service) Time(timer Timer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = timer
}

// observeLocked leaves out a task that was never dispatched, or that was before this start, since those say nothing of the present speed.
func (s *Service) observeLocked(t *task) {
	if s.timer != nil && !t.dispatched.Before(s.started) {
		s.timer(t.run.ReadOnly, max(time.Since(t.dispatched), 0).Seconds())
	}
}
