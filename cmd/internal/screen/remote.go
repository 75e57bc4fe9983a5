package screen

import (
	"io"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
)

// Remote returns a writer for a bot's output: the exact bytes into a pipe or a
// file, and with control characters made visible on a terminal. Close writes what it held back.
func (s *Stream) Remote() io.WriteCloser {
	if s.terminal {
		return &visible{w: s}
	}
	return exact{s}
}

type exact struct{ io.Writer }

func (exact) Close() error { return nil }

// visible is fleet.Printable for text that arrives in pieces.
type visible struct {
	w io.Writer
	// held is the start of a character or of a CRLF, which the next write may complete.
	held []byte
}

func (v *visible) Write(p []byte) (int, error) {
	text := append(v.held, p...)
	end := len(text) - unfinished(text)
	_, err := io.WriteString(v.w, fleet.Printable(string(text[:end])))
	v.held = append(text[:0], text[end:]...)
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (v *visible) Close() error {
	_, err := io.WriteString(v.w, fleet.Printable(string(v.held)))
	v.held = nil
	return err
}

// unfinished returns how many bytes at the end of text depend on what follows.
func unfinished(text []byte) int {
	for n := 1; n < utf8.UTFMax && n <= len(text); n++ {
		if tail := text[len(text)-n:]; utf8.RuneStart(tail[0]) {
			if string(tail) == "\r" || !utf8.FullRune(tail) {
				return n
			}
			break
		}
	}
	return 0
}
