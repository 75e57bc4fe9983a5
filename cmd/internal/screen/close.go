package screen

import "io"

// Close tells the reader of a pipe that no more will come, while the command goes on. A terminal stays open.
func (s *Stream) Close() error {
	if closer, ok := s.w.(io.Closer); ok && !s.terminal {
		return closer.Close()
	}
	return nil
}
