package screen

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/edgectl/edgectl/fleet"
)

// Stream is standard output or standard error.
type Stream struct {
	screen   *Screen
	w        io.Writer
	fd       int
	terminal bool
	failure  atomic.Pointer[error]
}

// Terminal reports whether a person is reading the stream.
func (s *Stream) Terminal() bool { return s.terminal }

// Unbounded is the Width of a stream that is not a terminal.
const Unbounded = math.MaxInt32

// Width returns the columns that a line may take.
func (s *Stream) Width() int {
	if s.terminal {
		if width, _, err := term.GetSize(s.fd); err == nil && width > 0 {
			return width
		}
	}
	return Unbounded
}

// Failure returns the first error of a write, so that each line need not be checked.
func (s *Stream) Failure() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Write passes p on as it is. It is not for text that came from a bot.
func (s *Stream) Write(p []byte) (int, error) {
	if screen := s.screen; s.terminal && len(p) > 0 {
		screen.mu.Lock()
		defer screen.mu.Unlock()
		if screen.progress {
			fmt.Fprint(screen.Err.w, eraseLine)
		}
		screen.progress, screen.midline = false, p[len(p)-1] != '\n'
	}
	n, err := s.w.Write(p)
	if err != nil {
		s.failure.CompareAndSwap(nil, &err)
	}
	return n, err
}

// Linef writes a line, with its control characters made visible.
func (s *Stream) Linef(format string, args ...any) {
	fmt.Fprintln(s, fleet.Printable(fmt.Sprintf(format, args...)))
}

// JSON writes v as one indented document.
func (s *Stream) JSON(v any) error { return s.encode(v, "  ") }

// JSONLine writes v as a line of JSON Lines.
func (s *Stream) JSONLine(v any) error { return s.encode(v, "") }

func (s *Stream) encode(v any, indent string) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	if s.terminal {
		_, err := io.WriteString(s, EscapeJSON(text.String()))
		return err
	}
	_, err := text.WriteTo(s)
	return err
}

// EscapeJSON escapes the characters that JSON allows in a string but a terminal would act on.
func EscapeJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r < utf8.RuneSelf-1 || fleet.Printable(string(r)) == string(r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return out.String()
}

// styled reports whether the stream understands escape sequences. On Windows only Windows Terminal is sure to.
func (s *Stream) styled() bool {
	return s.terminal && os.Getenv("TERM") != "dumb" && (runtime.GOOS != "windows" || os.Getenv("WT_SESSION") != "")
}

func (s *Stream) paint(code, text string) string {
	if code == "" || !s.styled() || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// Bold returns text in bold, if the stream shows styles.
func (s *Stream) Bold(text string) string { return s.paint("1", text) }

// Status returns a status in its colour, if the stream shows styles.
func (s *Stream) Status(word string) string {
	code := ""
	switch strings.TrimSpace(word) {
	case "ok", "online", "linked", "active", "current":
		code = "32"
	case "failed", "refused", "timeout", "interrupted", "revoked", "rolled-back":
		code = "31"
	case "offline", "expired", "unknown", "cancelled", "connecting", "stopped", "drifted":
		code = "33"
	}
	return s.paint(code, word)
}

// Nth returns text in the colour of the nth of several things, if the stream shows styles.
// None of the colours is red, and all can be read on light and dark terminals.
func (s *Stream) Nth(n int, text string) string {
	colours := [...]string{"36", "35", "32", "34", "33", "1;36", "1;35", "1;32", "1;34"}
	return s.paint(colours[n%len(colours)], text)
}
