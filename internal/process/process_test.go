//go:build linux || darwin

package process

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// TestMain lets the test binary stand in for a bot, so that a test can crash one.
func TestMain(m *testing.M) {
	if dir := os.Getenv("TEST_BOT_DIR"); dir != "" {
		c := sh(os.Args[1])
		c.Stdout = os.Stdout
		fmt.Fprintln(os.Stderr, Run(context.Background(), dir, c))
		return
	}
	m.Run()
}

func sh(script string) Command { return Command{Argv: []string{"sh", "-c", script}} }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func alive(pid int) bool {
	p, err := readProc(pid)
	return err == nil && !p.dead
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

// pids reads n process ids, and sees to it that they end with the test.
func pids(t *testing.T, from io.Reader, n int) (all []int) {
	t.Helper()
	for lines := bufio.NewScanner(from); len(all) < n && lines.Scan(); {
		pid, err := strconv.Atoi(lines.Text())
		must(t, err)
		was, _ := readProc(pid)
		t.Cleanup(func() {
			if p, err := readProc(pid); err == nil && p.start == was.start {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		})
		all = append(all, pid)
	}
	if len(all) < n {
		t.Fatalf("got %d of %d pids", len(all), n)
	}
	return all
}

func records(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, recordDir, "*"))
	return paths
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAProgramGetsItsInputAndGivesItsOutputAndStatus(t *testing.T) {
	t.Setenv("EDGECTL_TOKEN", "secret")
	t.Setenv("PLAIN", "plain")
	var stdout, stderr bytes.Buffer
	dir := t.TempDir()
	c := sh(`cat; echo "$EDGECTL_TOKEN,$PLAIN,$ADDED,$PWD" >&2; exit 3`)
	c.Stdin, c.Env, c.Stdout, c.Stderr = bytes.Repeat([]byte("\x00\xff\r\n"), 1<<18), []string{"ADDED=added"}, &stdout, &stderr
	exit, _ := errors.AsType[*ExitError](Run(t.Context(), dir, c))
	if exit == nil || exit.Code != 3 || exit.Error() != "exit status 3" {
		t.Errorf("got %v", exit)
	}
	if !bytes.Equal(stdout.Bytes(), c.Stdin) || stderr.String() != ",plain,added,/\n" || len(records(dir)) > 0 {
		t.Errorf("got %d bytes, %q and the records %v", stdout.Len(), &stderr, records(dir))
	}
	exit, _ = errors.AsType[*ExitError](Run(t.Context(), dir, sh("kill -9 $$")))
	if exit == nil || exit.Code != 137 {
		t.Errorf("a signal gives %v", exit)
	}
}

func TestAFailureToStartSaysWhyWithoutNames(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/hunter2-crlf", []byte("#!/bin/sh\r\ntrue\r\n"), 0o755))
	must(t, os.WriteFile(dir+"/hunter2-data", nil, 0o644))
	for want, c := range map[string]Command{
		"no program":        {},
		"not found":         {Argv: []string{"hunter2"}, Stdin: []byte("x")},
		"no such file":      {Argv: []string{"/hunter2"}},
		"permission denied": {Argv: []string{dir + "/hunter2-data"}},
		"CRLF":              {Argv: []string{dir + "/hunter2-crlf"}},
		"working folder":    {Argv: []string{"true"}, Dir: "/hunter2"},
	} {
		err, _ := errors.AsType[*StartError](Run(t.Context(), dir, c))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || len(records(dir)) > 0 {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnEndedRunLeavesNoDescendant(t *testing.T) {
	const sleeper = `sh -c 'echo $$; exec sleep 600'`
	scripts := map[string]string{
		"grandchild":      `(` + sleeper + ` & wait) & wait`,
		"orphan":          `(` + sleeper + ` &); sleep 600`,
		"deaf to SIGTERM": `(trap '' TERM; ` + sleeper + `) & wait`,
		"stopped":         `sh -c 'echo $$; kill -STOP $$' & wait`,
	}
	if runtime.GOOS == "linux" {
		scripts["its own group"] = `(` + testnet.Need(t, "timeout") + ` 600 ` + sleeper + ` &); sleep 600`
		scripts["its own session"] = testnet.Need(t, "setsid") + ` ` + sleeper + ` & wait`
	}
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			from, to := io.Pipe()
			c, dir, done := sh("echo $$; "+script), t.TempDir(), make(chan error)
			c.Stdout = to
			go func() { done <- Run(ctx, dir, c) }()
			started := pids(t, from, 2)
			cancel()
			if err := <-done; !errors.Is(err, context.Canceled) || alive(started[0]) || alive(started[1]) || len(records(dir)) > 0 {
				t.Errorf("got %v; alive: %v, %v", err, alive(started[0]), alive(started[1]))
			}
		})
	}
}

func TestAProgramIsAskedBeforeItIsKilled(t *testing.T) {
	// A busy machine can hold a program up for the whole of its grace.
	eventually(t, "a program has tidied up", func() bool {
		ctx, cancel := context.WithCancel(t.Context())
		var stdout bytes.Buffer
		c, began := sh(`trap 'echo tidied; exit' TERM; sleep 600 & echo >&2; wait`), time.Now()
		c.Stdout, c.Stderr = &stdout, writerFunc(func(p []byte) (int, error) { cancel(); return len(p), nil })
		err := Run(ctx, t.TempDir(), c)
		tidied := stdout.String() == "tidied\n"
		if !errors.Is(err, context.Canceled) || !tidied && time.Since(began) < grace {
			t.Fatalf("got %v, %q", err, &stdout)
		}
		return tidied
	})
}

func TestADaemonLivesOnWithoutHoldingTheRun(t *testing.T) {
	for _, daemon := range []string{"sleep 600", "yes >&2"} {
		var stdout bytes.Buffer
		dir := t.TempDir()
		c := sh(`exec 3<&0; ` + daemon + ` <&3 & echo $!`)
		c.Stdin, c.Stdout, c.Stderr = make([]byte, 1<<20), &stdout, io.Discard
		must(t, Run(t.Context(), dir, c))
		pid := pids(t, &stdout, 1)[0]
		must(t, Sweep(dir))
		if !alive(pid) {
			t.Errorf("%s was ended", daemon)
		}
	}
}

func TestASlowReaderLosesNothing(t *testing.T) {
	got, c := 0, sh("head -c 10000 /dev/zero")
	c.Stdout = writerFunc(func(p []byte) (int, error) {
		if got == 0 {
			time.Sleep(3 * linger) // the slowness under test
		}
		got += len(p)
		return len(p), nil
	})
	if err := Run(t.Context(), t.TempDir(), c); err != nil || got != 10000 {
		t.Errorf("got %d bytes, %v", got, err)
	}
}

func TestAWriterThatFailsEndsTheRun(t *testing.T) {
	full := errors.New("full")
	for _, script := range []string{"yes", "echo"} {
		c := sh(script)
		c.Stdout = writerFunc(func([]byte) (int, error) { return 0, full })
		if err := Run(t.Context(), t.TempDir(), c); !errors.Is(err, full) {
			t.Errorf("%s: got %v", script, err)
		}
	}
}

func TestSweepEndsWhatACrashLeft(t *testing.T) {
	for _, name := range []string{"with its leader", "with no environment", "without its leader", "not yet named in its record"} {
		t.Run(name, func(t *testing.T) {
			dir, script := t.TempDir(), `sleep 600 & echo $$; echo $!; wait`
			if name == "with no environment" {
				script = `exec env -i PATH="$PATH" sh -c '` + script + `'`
			}
			bot := exec.Command(os.Args[0], script)
			bot.Env = append(os.Environ(), "TEST_BOT_DIR="+dir)
			stdout, err := bot.StdoutPipe()
			must(t, err)
			must(t, bot.Start())
			started := pids(t, stdout, 2)
			eventually(t, "the group is recorded", func() bool {
				data, _ := os.ReadFile(records(dir)[0])
				return len(data) > 0
			})
			must(t, bot.Process.Kill())
			_ = bot.Wait()
			switch name {
			case "without its leader":
				must(t, syscall.Kill(started[0], syscall.SIGKILL))
				eventually(t, "the leader is gone", func() bool { return !alive(started[0]) })
				must(t, os.WriteFile(records(dir)[0], fmt.Appendln(nil, recordFormat, started[0], 0, bootID()), 0o600)) // even as a zombie
			case "not yet named in its record":
				must(t, os.Truncate(records(dir)[0], 0))
			}
			if !alive(started[1]) {
				t.Fatal("nothing was left to sweep")
			}
			must(t, Sweep(dir))
			if alive(started[0]) || alive(started[1]) || len(records(dir)) > 0 {
				t.Errorf("alive: %v, %v; records: %v", alive(started[0]), alive(started[1]), records(dir))
			}
		})
	}
}

func TestSweepSparesAProcessThatReusesThePid(t *testing.T) {
	other := exec.Command("sleep", "600")
	other.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(t, other.Start())
	defer func() { _, _ = other.Process.Kill(), other.Wait() }()
	p, err := readProc(other.Process.Pid)
	must(t, err)
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, recordDir), 0o700))
	for name, text := range map[string]string{
		"earlier":    fmt.Sprintln(recordFormat, p.pid, p.start-1, bootID()),
		"other-boot": fmt.Sprintln(recordFormat, p.pid, p.start, "0"),
		"cut":        fmt.Sprint(recordFormat, p.pid),
		"empty":      "",
		"newer":      fmt.Sprintln(recordFormat+1, p.pid, p.start, bootID()),
	} {
		must(t, os.WriteFile(filepath.Join(dir, recordDir, name), []byte(text), 0o600))
	}
	if err := Sweep(dir); !alive(p.pid) || len(records(dir)) != 1 || !strings.Contains(fmt.Sprint(err), "newer has format 2") {
		t.Errorf("got %v; alive: %v; records: %v", err, alive(p.pid), records(dir))
	}
}

func BenchmarkRun(b *testing.B) {
	dir := b.TempDir()
	b.Run("os/exec", func(b *testing.B) {
		for b.Loop() {
			_, err := exec.Command("true").Output()
			must(b, err)
		}
	})
	b.Run("process", func(b *testing.B) {
		for b.Loop() {
			must(b, Run(b.Context(), dir, Command{Argv: []string{"true"}}))
		}
	})
}

func TestACommandGetsTheAccountsVariablesThatTheBotLacks(t *testing.T) {
	account, err := user.Current()
	must(t, err)
	t.Setenv("HOME", "")
	t.Setenv("USER", "")
	t.Setenv("LOGNAME", "kept")
	var printed bytes.Buffer
	c := sh(`echo "$HOME $USER $LOGNAME"`)
	c.Stdout, c.Env = &printed, []string{"USER=asked"}
	must(t, Run(t.Context(), t.TempDir(), c))
	if want := account.HomeDir + " asked kept\n"; printed.String() != want {
		t.Errorf("got %q, want %q", &printed, want)
	}
}
