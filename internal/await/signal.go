package await

import "sync"

// Signal wakes all who wait for a change. Its zero value is ready for use, and
// it costs no memory while nobody waits.
//
// No change is missed if a waiter calls Next before it looks at the state, or
// under the lock that guards the state, and Raise follows each change.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Raise closes.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Raise wakes all who are waiting.
func (s *Signal) Raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}
