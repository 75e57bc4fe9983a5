//go:build unix

package tui_test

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

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const enter, esc, tab, clearLine = "\r", "\x1b[27u", "\t", "\x15"

// terminal is the built binary on a pseudo-terminal, with an emulator to read its screen.
type terminal struct {
	t             *testing.T
	cmd           *exec.Cmd
	master, slave *os.File
	before        term.State
	wait          func() error

	mu     sync.Mutex
	screen *vt.Emulator
	raw    bytes.Buffer
}

func start(t *testing.T, env []string, args ...string) *terminal {
	t.Helper()
	master, slave, err := pty.Open()
	testfleet.Check(t, err)
	state, err := term.GetState(int(slave.Fd()))
	testfleet.Check(t, err)
	x := &terminal{t: t, cmd: exec.Command(testfleet.Binary(t), args...), master: master, slave: slave, before: *state, screen: vt.NewEmulator(80, 24)}
	x.resize(80, 24)
	x.cmd.Env = append(append(os.Environ(), "TERM=xterm-256color", "NO_COLOR=", "TMUX="), env...)
	x.cmd.Stdin, x.cmd.Stdout, x.cmd.Stderr = slave, slave, slave
	x.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	testfleet.Check(t, x.cmd.Start())
	x.wait = sync.OnceValue(x.cmd.Wait)
	go func() { _, _ = io.Copy(x, master) }()
	go func() { _, _ = io.Copy(io.Discard, x.screen) }() // it is a terminal that answers no query
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the screen:\n%s", x.text())
		}
		_ = x.cmd.Process.Signal(syscall.SIGTERM)
		_ = x.wait()
		_, _ = master.Close(), slave.Close()
	})
	return x
}

// open starts the TUI as the fleet's admin.
func open(f *testfleet.Fleet, env ...string) *terminal {
	return openWith(f, string(f.Config.Operator), env...)
}

func openWith(f *testfleet.Fleet, config string, env ...string) *terminal {
	x := start(f.T.(*testing.T), append(env, "EDGECTL_CONFIG="+config), "tui")
	x.see("● live")
	return x
}

func openAs(f *testfleet.Fleet, grant fleet.Grant) *terminal {
	invite, err := f.Invite(f.T.Context(), fleet.InviteRequest{Grant: grant})
	testfleet.Check(f.T, err)
	config := f.T.TempDir()
	c, err := client.Login(f.T.Context(), invite.Token, client.Options{Config: config})
	testfleet.Check(f.T, err)
	testfleet.Check(f.T, c.Close())
	return openWith(f, config)
}

func (x *terminal) Write(p []byte) (int, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.raw.Write(p)
	return x.screen.Write(p)
}

func (x *terminal) resize(width, height int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.screen.Resize(width, height)
	testfleet.Check(x.t, pty.Setsize(x.slave, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}))
}

func (x *terminal) text() string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.screen.String()
}

// written returns every byte that has reached the terminal.
func (x *terminal) written() string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.raw.String()
}

func (x *terminal) press(keys ...string) {
	x.t.Helper()
	_, err := x.master.WriteString(strings.Join(keys, ""))
	testfleet.Check(x.t, err)
}

// see waits until the screen matches every pattern at once, and returns the last one's groups.
func (x *terminal) see(patterns ...string) (groups []string) {
	x.t.Helper()
	testfleet.Await(x.t, "the screen to show "+strings.Join(patterns, " and "), func() bool {
		text := x.text()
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

// gone waits until the screen no longer matches.
func (x *terminal) gone(pattern string) {
	x.t.Helper()
	testfleet.Await(x.t, "the screen to lose "+pattern, func() bool { return !regexp.MustCompile(pattern).MatchString(x.text()) })
}

func (x *terminal) lacks(pattern string) {
	x.t.Helper()
	if found := regexp.MustCompile(pattern).FindString(x.text()); found != "" {
		x.t.Fatalf("the screen shows %q", found)
	}
}

// exits waits for an exit code, and for the terminal to be as it was.
func (x *terminal) exits(code int) {
	x.t.Helper()
	_ = x.wait()
	if x.cmd.ProcessState.ExitCode() != code {
		x.t.Fatalf("it ended with %v, not %d", x.cmd.ProcessState, code)
	}
	testfleet.Await(x.t, "the main screen and the cursor", func() bool {
		x.mu.Lock()
		defer x.mu.Unlock()
		return !x.screen.IsAltScreen() && !x.screen.CursorHidden()
	})
	if after, err := term.GetState(int(x.master.Fd())); err != nil || *after != x.before {
		x.t.Fatalf("the terminal's modes were not restored: %v", err)
	}
}
