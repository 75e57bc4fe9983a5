//go:build unix

// Package testterm runs a program on a pseudo-terminal, and reads its screen.
package testterm

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// Terminal is a program on a pseudo-terminal, with an emulator to read its screen.
type Terminal struct {
	t             *testing.T
	Cmd           *exec.Cmd
	Master, slave *os.File
	before        term.State
	wait          func() error

	mu     sync.Mutex
	screen *vt.Emulator
	raw    bytes.Buffer
}

// Start runs the built binary, with env added to the test's environment.
func Start(t *testing.T, env []string, args ...string) *Terminal {
	t.Helper()
	return StartProgram(t, env, exec.Command(testfleet.Binary(t), args...))
}

// StartProgram runs cmd on a terminal of 80x24.
func StartProgram(t *testing.T, env []string, cmd *exec.Cmd) *Terminal {
	t.Helper()
	master, slave, err := pty.Open()
	testfleet.Check(t, err)
	state, err := term.GetState(int(slave.Fd()))
	testfleet.Check(t, err)
	x := &Terminal{t: t, Cmd: cmd, Master: master, slave: slave, before: *state, screen: vt.NewEmulator(80, 24)}
	x.Resize(80, 24)
	x.Cmd.Env = append(append(os.Environ(), "TERM=xterm-256color", "NO_COLOR=", "TMUX="), env...)
	x.Cmd.Stdin, x.Cmd.Stdout, x.Cmd.Stderr = slave, slave, slave
	x.Cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	testfleet.Check(t, x.Cmd.Start())
	x.wait = sync.OnceValue(x.Cmd.Wait)
	go func() { _, _ = io.Copy(x, master) }()
	go func() { _, _ = io.Copy(io.Discard, x.screen) }() // it is a terminal that answers no query
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the screen:\n%s", x.Text())
		}
		_ = x.Cmd.Process.Signal(syscall.SIGTERM)
		_ = x.wait()
		_, _ = master.Close(), slave.Close()
	})
	return x
}

func (x *Terminal) Write(p []byte) (int, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.raw.Write(p)
	return x.screen.Write(p)
}

// Resize changes the size of the window.
func (x *Terminal) Resize(width, height int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.screen.Resize(width, height)
	testfleet.Check(x.t, pty.Setsize(x.slave, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}))
}

// Text returns what the screen shows.
func (x *Terminal) Text() string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.screen.String()
}

// Written returns every byte that has reached the terminal.
func (x *Terminal) Written() string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.raw.String()
}

// Press types keys.
func (x *Terminal) Press(keys ...string) {
	x.t.Helper()
	_, err := x.Master.WriteString(strings.Join(keys, ""))
	testfleet.Check(x.t, err)
}

// See waits until the screen matches every pattern at once, and returns the last one's groups.
func (x *Terminal) See(patterns ...string) (groups []string) {
	x.t.Helper()
	testfleet.Await(x.t, "the screen to show "+strings.Join(patterns, " and "), func() bool {
		text := x.Text()
		for _, pattern := range patterns {
			groups = regexp.MustCompile(pattern).FindStringSubmatch(text)
			if groups == nil {
				return false
			}
		}
		return true
	})
	return groups
}

// Gone waits until the screen no longer matches.
func (x *Terminal) Gone(pattern string) {
	x.t.Helper()
	testfleet.Await(x.t, "the screen to lose "+pattern, func() bool { return !regexp.MustCompile(pattern).MatchString(x.Text()) })
}

// Lacks fails the test if the screen matches now.
func (x *Terminal) Lacks(pattern string) {
	x.t.Helper()
	if found := regexp.MustCompile(pattern).FindString(x.Text()); found != "" {
		x.t.Fatalf("the screen shows %q", found)
	}
}

// ExitsWith waits for an exit code.
func (x *Terminal) ExitsWith(code int) {
	x.t.Helper()
	_ = x.wait()
	if x.Cmd.ProcessState.ExitCode() != code {
		x.t.Fatalf("it ended with %v, not %d", x.Cmd.ProcessState, code)
	}
}

// Exits waits for an exit code, and for the terminal to be as it was.
func (x *Terminal) Exits(code int) {
	x.t.Helper()
	x.ExitsWith(code)
	testfleet.Await(x.t, "the main screen and the cursor", func() bool {
		x.mu.Lock()
		defer x.mu.Unlock()
		return !x.screen.IsAltScreen() && !x.screen.CursorHidden()
	})
	if after, err := term.GetState(int(x.Master.Fd())); err != nil || *after != x.before {
		x.t.Fatalf("the terminal's modes were not restored: %v", err)
	}
}

// Inspect calls look with the emulator, to which nothing is written meanwhile.
func (x *Terminal) Inspect(look func(*vt.Emulator)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	look(x.screen)
}
