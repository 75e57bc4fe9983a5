//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"edgectl": main})
}

// TestScripts runs testdata/*.txtar. Relay, bots and CLI are each a process of the
// real program. Beside testscript's own commands, a script has:
//
//	relay [FLAG]...                 start a relay on loopback, named relay; its address is $RELAY
//	bot NAME [LABELS] [FLAG]...     enrol and start a bot in the folder NAME, and wait until it is online
//	exits CODE COMMAND...           run a command, and check its exit code
//	eventually PATTERN COMMAND...   run a command until its output matches
//	json PATH VALUE                 check a value in stdout, such as results.0.status; # is a length
//	capture VAR [PATTERN]           set a variable to stdout, or to the pattern's group
//	start NAME COMMAND...           start a process that writes NAME.out and NAME.err
//	terminal NAME COMMAND...        the same on a terminal of 80 columns, all in NAME.out
//	type NAME TEXT                  type on its terminal; TEXT takes Go's escapes
//	await FILE PATTERN              wait until a file matches
//	signal NAME INT|TERM|KILL|STOP|CONT
//	ended NAME CODE                 wait for it, check its exit code, and take its stdout and stderr
func TestScripts(t *testing.T) {
	testnet.Slow(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("EDGECTL_CONFIG", env.WorkDir+"/config")
			env.Setenv("HOME", env.WorkDir+"/home")
			env.Setenv("TERM", "xterm")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			s := &session{address: func() string { return testnet.FreeAddress(t) }, processes: map[string]*process{}, variables: []string{"EDGECTL_TOKEN", "NO_COLOR"}}
			for _, pair := range env.Vars {
				name, _, _ := strings.Cut(pair, "=")
				s.variables = append(s.variables, name)
			}
			env.Values[sessionKey{}] = s
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"relay": command(0, (*session).relay), "bot": command(1, (*session).bot),
			"exits": command(2, (*session).exits), "eventually": command(2, (*session).eventually),
			"json": command(2, (*session).json), "capture": command(1, (*session).capture),
			"start": command(2, (*session).start), "terminal": command(2, (*session).terminal),
			"type": command(2, (*session).typeIn), "await": command(2, (*session).await),
			"signal": command(2, (*session).signal), "ended": command(2, (*session).ended),
		},
	})
}

// patience bounds each wait. It is only reached when a test fails.
const patience = 2 * time.Minute

type sessionKey struct{}

// session is one script's processes.
type session struct {
	*testscript.TestScript
	address   func() string
	variables []string
	processes map[string]*process
}

type process struct {
	cmd      *exec.Cmd
	keyboard io.Writer
	done     chan struct{}
}

func command(least int, run func(*session, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < least {
			ts.Fatalf("this command takes %d or more arguments, and no !", least)
		}
		s := ts.Value(sessionKey{}).(*session)
		s.TestScript = ts
		run(s, args)
	}
}

func (s *session) relay(flags []string) {
	s.start(slices.Concat([]string{"relay", "edgectl", "relay", "serve", "--data", "data", "--listen", s.address()}, flags))
	const listening = `Listening on +(\S+)\n`
	s.await([]string{"relay.err", listening})
	s.Setenv("RELAY", regexp.MustCompile(listening).FindStringSubmatch(s.ReadFile("relay.err"))[1])
}

func (s *session) bot(args []string) {
	name, flags, enroll := args[0], args[1:], []string{"enroll", args[0]}
	if len(flags) > 0 && !strings.HasPrefix(flags[0], "-") {
		enroll, flags = append(enroll, "--label", flags[0]), flags[1:]
	}
	s.Check(s.Exec("edgectl", enroll...))
	s.start(slices.Concat([]string{name, "edgectl", "bot", "run", "--dir", name, "--token", strings.TrimSpace(s.ReadFile("stdout"))}, flags))
	s.eventually([]string{"online", "edgectl", "bots", name})
}

func (s *session) exits(args []string) {
	code := 0
	err := s.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		s.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		s.Fatalf("the exit code is %d, not %s", code, args[0])
	}
}

func (s *session) poll(pattern string, read func() string) {
	matcher := regexp.MustCompile("(?m)" + pattern)
	for deadline, pause := time.Now().Add(patience), 10*time.Millisecond; ; pause = min(2*pause, time.Second/2) {
		text := read()
		if matcher.MatchString(text) {
			return
		} else if time.Now().After(deadline) {
			s.Fatalf("%#q never matched:\n%s", pattern, text)
		}
		time.Sleep(pause)
	}
}

func (s *session) eventually(args []string) {
	s.poll(args[0], func() string {
		_ = s.Exec(args[1], args[2:]...)
		return s.ReadFile("stdout")
	})
}

func (s *session) await(args []string) {
	s.poll(args[1], func() string {
		text, _ := os.ReadFile(s.MkAbs(args[0]))
		return string(text)
	})
}

func (s *session) json(args []string) {
	var value any
	s.Check(json.Unmarshal([]byte(s.ReadFile("stdout")), &value))
	for step := range strings.SplitSeq(args[0], ".") {
		found := false
		switch v := value.(type) {
		case map[string]any:
			value, found = v[step]
		case []any:
			if i, err := strconv.Atoi(step); err == nil && i < len(v) {
				value, found = v[i], true
			} else if step == "#" {
				value, found = len(v), true
			}
		}
		if !found {
			s.Fatalf("the JSON has no %s in %s", step, args[0])
		}
	}
	got, err := json.Marshal(value)
	s.Check(err)
	if string(got) != args[1] {
		s.Fatalf("%s is %s, not %s", args[0], got, args[1])
	}
}

func (s *session) capture(args []string) {
	pattern := `\A(.+)\n\z`
	if len(args) > 1 {
		pattern = "(?m)" + args[1]
	}
	match := regexp.MustCompile(pattern).FindStringSubmatch(s.ReadFile("stdout"))
	if match == nil {
		s.Fatalf("stdout does not match %#q", pattern)
	}
	s.Setenv(args[0], match[1])
}

func (s *session) create(name string) *os.File {
	f, err := os.Create(s.MkAbs(name))
	s.Check(err)
	s.Defer(func() { _ = f.Close() })
	return f
}

// launch starts a process with begin, which returns what to call once it has exited.
func (s *session) launch(args []string, begin func(*process) (drain func())) {
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{cmd: exec.CommandContext(ctx, args[1], args[2:]...), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.WaitDelay = s.MkAbs("."), 10*time.Second
	// A bot that is asked to stop also ends the commands that it started.
	p.cmd.Cancel = func() error {
		return errors.Join(p.cmd.Process.Signal(syscall.SIGCONT), p.cmd.Process.Signal(syscall.SIGTERM))
	}
	for _, name := range s.variables {
		p.cmd.Env = append(p.cmd.Env, name+"="+s.Getenv(name))
	}
	drain := begin(p)
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait()
		drain()
	}()
	s.processes[args[0]] = p
	s.Defer(func() { cancel(); <-p.done })
}

func (s *session) start(args []string) {
	s.launch(args, func(p *process) func() {
		p.cmd.Stdout, p.cmd.Stderr = s.create(args[0]+".out"), s.create(args[0]+".err")
		s.Check(p.cmd.Start())
		return func() {}
	})
}

func (s *session) terminal(args []string) {
	s.launch(args, func(p *process) func() {
		out, copied := s.create(args[0]+".out"), make(chan struct{})
		s.create(args[0] + ".err")
		terminal, err := pty.StartWithSize(p.cmd, &pty.Winsize{Rows: 24, Cols: 80})
		s.Check(err)
		p.keyboard = terminal
		go func() {
			defer close(copied)
			_, _ = io.Copy(out, terminal) // a terminal ends with an error
		}()
		return func() { <-copied; _ = terminal.Close() }
	})
}

func (s *session) process(name string) *process {
	if s.processes[name] == nil {
		s.Fatalf("no process is named %s", name)
	}
	return s.processes[name]
}

func (s *session) typeIn(args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	s.Check(err)
	_, err = io.WriteString(s.process(args[0]).keyboard, text)
	s.Check(err)
}

func (s *session) signal(args []string) {
	signals := map[string]os.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL, "STOP": syscall.SIGSTOP, "CONT": syscall.SIGCONT}
	s.Check(s.process(args[0]).cmd.Process.Signal(signals[args[1]]))
}

func (s *session) ended(args []string) {
	p := s.process(args[0])
	select {
	case <-p.done:
	case <-time.After(patience):
		s.Fatalf("%s did not end:\n%s%s", args[0], s.ReadFile(args[0]+".out"), s.ReadFile(args[0]+".err"))
	}
	stdout, stderr := strings.ReplaceAll(s.ReadFile(args[0]+".out"), "\r\n", "\n"), s.ReadFile(args[0]+".err")
	if code := strconv.Itoa(p.cmd.ProcessState.ExitCode()); code != args[1] {
		s.Fatalf("the exit code of %s is %s, not %s:\n%s%s", args[0], code, args[1], stdout, stderr)
	}
	_, _ = io.WriteString(s.Stdout(), stdout)
	_, _ = io.WriteString(s.Stderr(), stderr)
}
