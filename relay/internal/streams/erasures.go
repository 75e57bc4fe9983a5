package streams

// Erasing reports whether a stream has an erasure that has not finished. Until then the lake's files may hold rows that are hidden.
func (s *Service) Erasing(name string) bool {
	j := s.journal(name)
	return j != nil && j.stored.Load().Erasure != nil
}

// Erasing is Service.Erasing for the reader's stream.
func (r *Reader) Erasing() bool { return r.journal.stored.Load().Erasure != nil }

// erasure is one that has not finished.
type erasure struct{}
