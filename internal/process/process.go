// Package process runs other programs for the bot, and answers for all that
// they start: a run that is ended leaves no process behind, nor does a crash.
package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/edgectl/edgectl/fleet"
)

// Command is a program to run. No shell reads it.
type Command struct {
	Argv []string
	// Dir is the working folder. Empty means the root of the file system.
	Dir string
	// Env holds NAME=value pairs to add to the bot's environment, of which
	// children get everything but EDGECTL_*.
	Env   []string
	Stdin []byte
	// Stdout and Stderr must not block past the end of the context, and may be
	// called at the same time. An error from either ends the run.
	Stdout, Stderr io.Writer
}

// StartError means that nothing ran. It names neither the program nor the
// folder, since either may come from a secret.
type StartError struct{ Err error }

func (e *StartError) Error() string { return e.Err.Error() }
func (e *StartError) Unwrap() error { return e.Err }

// ExitError means that the program ran, and failed.
type ExitError struct {
	// Code is the exit status, or 128 plus the number of the signal that ended the program.
	Code int
	text string
}

func (e *ExitError) Error() string { return e.text }

// Run runs c in a process group of its own, recorded under the bot's folder dir.
//
// If ctx ends first, Run ends the group, waits until it is gone, and returns
// ctx's error. A program that exits by itself may leave a daemon running.
func Run(ctx context.Context, dir string, c Command) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	cmd, err := c.prepare()
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	stdout, err := newPump(c.Stdout, failed)
	if err != nil {
		return &StartError{err}
	}
	stderr, err := newPump(c.Stderr, failed)
	if err != nil {
		return &StartError{errors.Join(err, stdout.inlet.Close())}
	}
	cmd.Stdout, cmd.Stderr = stdout.inlet, stderr.inlet
	g, err := c.start(dir, cmd)
	if err != nil {
		_, _ = stdout.inlet.Close(), stderr.inlet.Close()
		return c.startError(err)
	}
	defer g.Release()

	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err = <-exited:
		err = exitError(err)
	case <-ctx.Done():
		err = ctx.Err()
		g.end()
		<-exited
	case err = <-failed:
		err = cmp.Or(ctx.Err(), err)
		g.end()
		<-exited
	}
	stdout.drain()
	stderr.drain()
	if len(failed) > 0 {
		// The program got to its exit, but not all of its output arrived.
		g.end()
		return cmp.Or(ctx.Err(), <-failed)
	}
	return err
}

func (c *Command) prepare() (*exec.Cmd, error) {
	if len(c.Argv) == 0 || c.Argv[0] == "" {
		return nil, &StartError{errors.New("no program is named")}
	}
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...)
	cmd.Dir = c.Dir
	if c.Dir == "" {
		cmd.Dir = string(os.PathSeparator)
	}
	inherited := slices.DeleteFunc(cmd.Environ(), func(pair string) bool {
		const prefix = "EDGECTL_"
		return len(pair) > len(prefix) && strings.EqualFold(pair[:len(prefix)], prefix)
	})
	cmd.Env = slices.Concat(inherited, accountVariables(), c.Env)
	return cmd, nil
}

// accountVariables returns those that a login would have set, and that the bot was started without.
func accountVariables() (pairs []string) {
	account, err := user.Current()
	if err != nil || runtime.GOOS == "windows" {
		return nil
	}
	for name, value := range map[string]string{"HOME": account.HomeDir, "USER": account.Username, "LOGNAME": account.Username} {
		if os.Getenv(name) == "" && value != "" {
			pairs = append(pairs, name+"="+value)
		}
	}
	return pairs
}

func (c *Command) start(dir string, cmd *exec.Cmd) (*Group, error) {
	if len(c.Stdin) == 0 {
		return StartGroup(dir, cmd)
	}
	// Wait closes this pipe, so a program that never reads it holds nothing up.
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	go func() {
		_, _ = stdin.Write(c.Stdin)
		_ = stdin.Close()
	}()
	return StartGroup(dir, cmd)
}

func (c *Command) startError(err error) error {
	if info, statErr := os.Stat(c.Dir); c.Dir != "" && (statErr != nil || !info.IsDir()) {
		return &StartError{errors.New("its working folder does not exist")}
	}
	if e, ok := errors.AsType[*exec.Error](err); ok {
		return &StartError{e.Err}
	}
	e, ok := errors.AsType[*fs.PathError](err)
	if !ok {
		return &StartError{err}
	}
	if _, statErr := os.Stat(e.Path); statErr == nil && errors.Is(err, fs.ErrNotExist) {
		return &StartError{fleet.Invalid("its interpreter does not exist").
			WithHint("check its #! line, and that its lines do not end in CRLF")}
	}
	return &StartError{e.Err}
}

func exitError(err error) error {
	e, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	if status, ok := e.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return &ExitError{ExitCode(e.ProcessState), fmt.Sprintf("ended by signal %d (%s)", status.Signal(), status.Signal())}
	}
	return &ExitError{ExitCode(e.ProcessState), e.Error()}
}

// ExitCode returns a program's exit status, or 128 plus the number of the signal that ended it.
func ExitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	// Windows ends a crashed program with a code such as 0xC0000005. Signed, as its own shells
	// show it, the code fits the int of a 32-bit relay or client.
	return int(int32(state.ExitCode()))
}
