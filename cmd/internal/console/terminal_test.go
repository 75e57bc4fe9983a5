//go:build unix

package console_test

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/charmbracelet/x/vt"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testterm"
)

// shop is a fleet whose bot, till, allows consoles.
type shop struct {
	t     *testing.T
	admin *client.Client
	env   []string
}

func ownAccount(t *testing.T) string {
	own, err := user.Current()
	tf.Check(t, err)
	return own.Username
}

func startShop(t *testing.T) (*shop, *tf.Fleet) {
	t.Parallel()
	tf.Binary(t)
	f := tf.Start(t)
	f.AddBot(tf.BotSpec{Name: "till", Policy: "allow: {console: [" + ownAccount(t) + "]}"})
	return &shop{t, f.Client, []string{"EDGECTL_CONFIG=" + string(f.Config.Operator)}}, f
}

func (s *shop) terminal(args ...string) *testterm.Terminal {
	s.t.Helper()
	return testterm.Start(s.t, s.env, args...)
}

// script opens a console that runs text, and waits until that has printed "ready".
func (s *shop) script(text string, flags ...string) *testterm.Terminal {
	s.t.Helper()
	x := s.terminal(append(append([]string{"console", "till"}, flags...), "--", "sh", "-c", text)...)
	x.See("ready")
	return x
}

func (s *shop) newest() fleet.Console {
	s.t.Helper()
	consoles, err := s.admin.Consoles(s.t.Context(), fleet.Filter{})
	tf.Check(s.t, err)
	if len(consoles) == 0 {
		s.t.Fatal("there is no console")
	}
	return consoles[len(consoles)-1]
}

func (s *shop) awaitNewest(what string, done func(fleet.Console) bool) {
	s.t.Helper()
	tf.Await(s.t, "the console to be "+what, func() bool { return done(s.newest()) })
}

func isEnded(c fleet.Console) bool    { return c.Ended != nil }
func isDetached(c fleet.Console) bool { return c.Ended == nil && !c.Attached }

func awaitWritten(t *testing.T, x *testterm.Terminal, parts ...string) {
	t.Helper()
	for _, part := range parts {
		tf.Await(t, "the terminal to be sent "+fleet.PrintableLine(part), func() bool { return strings.Contains(x.Written(), part) })
	}
}

func TestAConsoleHasTheTerminalsSizeItsSignalsAndTheExitCode(t *testing.T) {
	s, _ := startShop(t)
	x := s.script(`trap 'echo size $(stty size)' WINCH; trap 'exit 7' INT; echo ready $TERM $(stty size); while :; do sleep 0.1; done`)
	x.See(`on till. This console is recorded. For help: Enter ~\?`, "ready xterm-256color 24 80")
	x.Resize(100, 30)
	x.See("size 30 100")
	x.Press("\x03")
	x.Exits(7)
}

func TestViEditsAFile(t *testing.T) {
	vi := testnet.Need(t, "vi")
	s, _ := startShop(t)
	file := tf.Write(t, filepath.Join(t.TempDir(), "prices"), "tea\n")
	x := s.terminal("console", "till", "--", vi, "-n", "-u", "NONE", "-i", "NONE", file)
	x.See(`(?m)^tea\s*\n~`)
	x.Press("A costs 2")
	x.See("tea costs 2")
	x.Press("\x1b", ":wq\r")
	x.Exits(0)
	if got := tf.Read(file); got != "tea costs 2\n" {
		t.Errorf("the file has %q", got)
	}
}

func TestTopIsDrawnAgainForOneWhoComesBack(t *testing.T) {
	top := testnet.Need(t, "top")
	s, _ := startShop(t)
	// It would not draw again by itself.
	x := s.terminal("console", "till", "--", top, "-d", "3600")
	x.See("load average", "PID")
	x.Press("~d")
	x.Exits(255)
	id := x.See(`edgectl consoles attach (\w+)`)[1]
	s.awaitNewest("detached", isDetached)

	x = s.terminal("consoles", "attach", id)
	x.See("load average", "PID")
	s.terminal("consoles", "end", id).Exits(0)
	x.Exits(255)
	x.See("the console was ended: ended by")
}

func TestTheEscapeKey(t *testing.T) {
	s, _ := startShop(t)
	const echo = `echo ready; while read -r line; do echo "got <$line>"; done`
	x := s.script(echo)
	x.Press("~?")
	x.See(`~\. ends the console, ~d detaches`)
	x.Press("~~.\r", "a~.\r", "~x\r")
	x.See(`got <~\.>`, `got <a~\.>`, "got <~x>")
	x.Press("~.")
	x.Exits(255)
	s.awaitNewest("ended", isEnded)

	x = s.script(echo, "--escape", "none")
	x.Press("~.\r")
	x.See(`got <~\.>`)
	x.Press("\x04")
	x.Exits(0)

	x = s.script(echo, "--escape", "^]")
	x.Press("~.\r")
	x.See(`got <~\.>`)
	x.Press("\x1dd")
	x.Exits(255)
	s.awaitNewest("detached", isDetached)
}

func TestTheEscapeKeyIsHeardBehindInputThatNobodyReads(t *testing.T) {
	s, _ := startShop(t)
	x := s.script(`stty raw -echo; echo ready; exec sleep 600`)
	x.Press(strings.Repeat("x", 3<<20), "\r~.")
	x.Exits(255)
	s.awaitNewest("ended", isEnded)
}

func TestTheTerminalIsRestoredHoweverAConsoleIsLeft(t *testing.T) {
	s, _ := startShop(t)
	// With a handler here, a test that is run under nohup does not pass that on to its children.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	send := func(signals ...syscall.Signal) func(*testterm.Terminal) {
		return func(x *testterm.Terminal) {
			for _, one := range signals {
				tf.Check(t, x.Cmd.Process.Signal(one))
			}
		}
	}
	for _, way := range []struct {
		name  string
		leave func(*testterm.Terminal)
		code  int
		state func(fleet.Console) bool
	}{
		{"the program is killed", func(x *testterm.Terminal) { x.Press("\r") }, 137, isEnded},
		{"~.", func(x *testterm.Terminal) { x.Press("~.") }, 255, isEnded},
		{"~d", func(x *testterm.Terminal) { x.Press("~d") }, 255, isDetached},
		{"SIGTERM", send(syscall.SIGTERM), 130, isEnded},
		{"SIGTERM twice, as from timeout", send(syscall.SIGTERM, syscall.SIGTERM), 130, isEnded},
		{"SIGHUP", send(syscall.SIGHUP), 255, isDetached},
		{"SIGQUIT", send(syscall.SIGQUIT), 130, isEnded},
		{"two signals", send(syscall.SIGINT, syscall.SIGTERM), 130, nil},
	} {
		t.Log(way.name)
		x := s.script(`printf '\033[?1049h\033[?25l\033[?1000;1006h\033[?2004h\033[31mready'; read -r line; kill -9 $$`)
		way.leave(x)
		x.Exits(way.code)
		awaitWritten(t, x, "\x1b[?1049l", "\x1b[?1000l", "\x1b[?1006l", "\x1b[?2004l", "\x1b[?25h", "\x1b[m")
		if way.state != nil {
			s.awaitNewest("as "+way.name+" leaves it", way.state)
		}
	}
}

func TestTheTerminalIsRawAgainAfterAStopAndFg(t *testing.T) {
	bash := testnet.Need(t, "bash")
	s, _ := startShop(t)
	x := testterm.StartProgram(t, append(s.env, "PS1=local:", "HISTFILE="), exec.Command(bash, "--norc", "-i"))
	defer func() { _ = x.Cmd.Process.Signal(syscall.SIGHUP) }() // an interactive shell ignores the usual SIGTERM
	dir := t.TempDir()
	script := tf.Write(t, dir+"/script", `trap 'echo redrawn' WINCH; trap 'exit 7' INT; echo ready; while :; do sleep 0.1; done`)
	x.Press(fmt.Sprintf("sh -c 'echo $$ >%s/pid; exec %s console till -- sh %s'\r", dir, tf.Binary(t), script))
	x.See("ready")
	pid, err := strconv.Atoi(strings.TrimSpace(tf.Read(dir + "/pid")))
	tf.Check(t, err)
	tf.Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	x.See(`(?s)Stopped.*local:`)
	x.Press("fg; exit\r")
	x.See("redrawn")
	x.Press("\x03")
	x.ExitsWith(7)
}

func TestNothingIsUndoneIfNothingWasSet(t *testing.T) {
	s, _ := startShop(t)
	x := s.script(`echo ready; exec sleep 600`)
	x.Press("~d")
	x.Exits(255)
	x.See("Detached")
	if strings.Contains(x.Written(), "\x1b") {
		t.Errorf("the terminal was sent %q", x.Written())
	}
}

func TestAConsoleOutlivesAKilledRelay(t *testing.T) {
	t.Parallel()
	binary, dir, address := tf.Binary(t), t.TempDir(), tf.FreeAddress(t)
	config := filepath.Join(dir, "config")
	s := &shop{t: t, env: []string{"EDGECTL_CONFIG=" + config}}
	serve := []string{binary, "relay", "serve", "--data", filepath.Join(dir, "relay"), "--listen", address, "--recordings-quota", "50MB", "--recordings-retain", "1d"}
	relay := tf.Spawn(t, s.env, serve...)
	s.admin = tf.AwaitAdmin(t, config)
	token, err := s.admin.Enroll(t.Context(), fleet.TokenRequest{Name: "till"})
	tf.Check(t, err)
	tf.Spawn(t, nil, binary, "bot", "run", "--dir", filepath.Join(dir, "till"), "--transport", "h2", "--allow-console", ownAccount(t), "--token", token.Token)
	tf.Await(t, "the bot to link", func() bool {
		bots, _ := s.admin.Bots(t.Context(), "status=online")
		return len(bots) == 1
	})
	// The scripts end with their input, so that none outlives the bot.
	const script = `stty -echo; printf '\033[?1049h\nready\n'; while read -r line; do all="$all<$line>"; echo "got $all."; done`
	leaver, stayer := s.script(script), s.script(script)
	stayer.Press("before\r")
	stayer.See(`got <before>\.`)

	relay.Kill()
	stayer.Press("unnoticed\r")
	stayer.See("reconnecting")
	stayer.Press("meanwhile\r")
	stayer.Inspect(func(screen *vt.Emulator) {
		if !screen.IsAltScreen() {
			t.Error("the notice took the program's screen away")
		}
	})
	leaver.Press("~.")
	leaver.Exits(255)
	leaver.See(`has not confirmed`, `5\s*m\s*i\s*n\s*u\s*t\s*e\s*s`)

	tf.Spawn(t, s.env, serve...)
	stayer.Press("after\r")
	stayer.See("reconnected to till", `got <before><unnoticed><meanwhile><after>\.`)
	stayer.Press("\x04")
	stayer.Exits(0)
}
