package streams

// Measures is what monitoring needs to know of a stream, beside what List says.
type Measures struct {
	// Full is set while it refuses records for want of room.
	Full bool
	// DeadLetters counts all that it has had, also those that it no longer holds.
	DeadLetters uint64
}

// Measure returns zeros for a stream that does not exist.
func (s *Service) Measure(name string) (m Measures) {
	if j := s.journal(name); j != nil {
		j.mu.Lock()
		m.Full = j.full != nil
		j.mu.Unlock()
	}
	if dead := s.journal(name + deadSuffix); dead != nil {
		dead.mu.Lock()
		m.DeadLetters = dead.span.after.Records
		dead.mu.Unlock()
	}
	return m
}
