package lake

import (
	"time"
)

// Measures is what is known of a stream's part of the lake without a look at its place.
type Measures struct {
	Files       int
	Rows, Bytes int64
	// Pending records have waited to be written for about Waited.
	Pending uint64
	Waited  time.Duration
	// Failing is set while the lake cannot be written. Faults counts the files that are damaged or missing.
	Failing bool
	Faults  int
}

// Measure reports false for a stream that the lake does not follow. It does no I/O.
func (s *Service) Measure(stream string) (m Measures, found bool) {
	s.mu.Lock()
	sl := s.lakes[stream]
	s.mu.Unlock()
	if sl == nil || s.Files == nil || sl.reader.IsDeleted() {
		return m, false
	}
	m.Pending, m.Faults = sl.pending(), len(sl.folderFaults())
	for _, f := range sl.catalog.during(everything) {
		if sl.isFaulty(f) {
			m.Faults++
		}
		if sum := f.readable(); sum != nil {
			m.Files++
			m.Rows += sum.Rows
			m.Bytes += sum.Size
		}
	}
	sl.state.Lock()
	defer sl.state.Unlock()
	m.Failing = sl.failure != nil
	if m.Pending > 0 && !sl.waiting.IsZero() {
		m.Waited = s.now().Sub(sl.waiting)
	}
	return m, true
}
