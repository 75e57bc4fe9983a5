// Package screen owns the CLI's three streams: what a terminal may be shown, and
// how tables, JSON, questions and progress look. Only Stream.Write passes text on as it is.
package screen

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/edgectl/edgectl/fleet"
)

// Screen is where a command reads and writes. Results go to Out, and progress and hints to Err.
type Screen struct {
	Out, Err *Stream
	in       io.Reader
	// beforeExit restores the terminal, if a command has changed its modes.
	beforeExit atomic.Pointer[func()]

	mu       sync.Mutex // orders what reaches the terminal
	progress bool       // the last line is a progress line
	midline  bool       // the cursor follows text
}

// New returns a screen on these streams, each of which may be a terminal.
func New(in io.Reader, out, err io.Writer) *Screen {
	s := &Screen{in: in}
	s.Out, s.Err = &Stream{screen: s, w: out}, &Stream{screen: s, w: err}
	s.Out.fd, s.Out.terminal = terminal(out)
	s.Err.fd, s.Err.terminal = terminal(err)
	return s
}

func terminal[T any](stream T) (fd int, is bool) {
	if f, ok := any(stream).(*os.File); ok {
		return int(f.Fd()), term.IsTerminal(int(f.Fd()))
	}
	return 0, false
}

// In returns standard input, and whether a person is typing it.
func (s *Screen) In() (in io.Reader, keyboard bool) {
	_, keyboard = terminal(s.in)
	return s.in, keyboard
}

// Notef writes a line of progress or advice to Err.
func (s *Screen) Notef(format string, args ...any) {
	s.mu.Lock()
	if s.midline && s.Err.terminal {
		format = "\n" + format
	}
	s.mu.Unlock()
	s.Err.Linef(format, args...)
}

// Interactive reports whether there is a person to ask.
func (s *Screen) Interactive() bool {
	_, keyboard := terminal(s.in)
	return keyboard && s.Err.terminal
}

// Confirm asks a question whose answer is no unless it is y or yes.
func (s *Screen) Confirm(ctx context.Context, question string) (bool, error) {
	fmt.Fprint(s.Err, fleet.Printable(question), " [y/N] ")
	line, err := await(ctx, func() ([]byte, error) {
		line, _ := bufio.NewReader(s.in).ReadBytes('\n') // no answer is a no
		return line, nil
	})
	s.mu.Lock()
	s.midline = !strings.HasSuffix(string(line), "\n")
	s.mu.Unlock()
	answer := strings.ToLower(strings.TrimSpace(string(line)))
	return answer == "y" || answer == "yes", err
}

// ReadAll returns up to limit bytes of standard input.
func (s *Screen) ReadAll(ctx context.Context, limit int64) ([]byte, error) {
	return await(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(s.in, limit)) })
}

// await lets Ctrl-C end a read that cannot itself be interrupted.
func await(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

const eraseLine = "\r\x1b[K"

// Progress keeps what line returns at the foot of the terminal, from a second
// after the call until stop. It shows nothing if Out goes elsewhere, since a pager may then own the terminal.
func (s *Screen) Progress(line func() string) (stop func()) {
	if !s.Out.terminal || !s.Err.styled() {
		return func() {}
	}
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for wait := time.Second; ; wait = time.Second / 5 {
			select {
			case <-done:
				s.draw("")
				return
			case <-time.After(wait):
				s.draw(Fit(fleet.PrintableLine(line()), s.Err.Width()-1))
			}
		}
	})
	return sync.OnceFunc(func() { close(done); drawing.Wait() })
}

func (s *Screen) draw(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.midline && (s.progress || line != "") {
		fmt.Fprint(s.Err.w, eraseLine, line)
		s.progress = line != ""
	}
}
