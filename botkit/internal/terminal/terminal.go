// Package terminal runs a console's program: as one of the machine's accounts, in the
// environment that a login would give it, on a pseudo-terminal or on plain pipes.
package terminal

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/process"
)

// Size is a terminal's size, in characters. A side that is 0 is that of 80 by 24.
type Size struct{ Columns, Rows uint16 }

func (s Size) orDefault() Size { return Size{cmp.Or(s.Columns, 80), cmp.Or(s.Rows, 24)} }

// Spec says what to run, and as whom.
type Spec struct {
	// BotDir is the bot's folder. The processes are recorded there, so that a bot that was killed ends them as it starts again.
	BotDir  string
	Account string
	// Argv is run as given, and its program is found on the account's PATH. Empty means the account's login shell.
	Argv []string
	// Plain gives the program pipes, and no terminal.
	Plain bool
	// Term is the value of TERM. If it cannot be the name of a terminal, xterm is used.
	Term string
	Size Size
	// Env holds NAME=value pairs to add. They do not replace the account's own variables.
	Env []string
}

var termName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]{0,63}$`)

// environment returns the program's variables, given those of its account. Of two with one name, the later counts.
func (s *Spec) environment(ofAccount []string) []string {
	env := append([]string{}, s.Env...)
	switch {
	case s.Plain:
	case termName.MatchString(s.Term):
		env = append(env, "TERM="+s.Term)
	default:
		env = append(env, "TERM=xterm")
	}
	return append(env, ofAccount...)
}

func (s *Spec) check() error {
	if s.Account == "" {
		return fleet.Invalid("no account is named")
	}
	if len(s.Argv) > 0 && s.Argv[0] == "" {
		return fleet.Invalid("no program is named")
	}
	if strings.ContainsRune(s.Account+strings.Join(s.Argv, "")+strings.Join(s.Env, ""), 0) {
		return fleet.Invalid("an account, an argument or a variable cannot hold a zero byte")
	}
	return nil
}

// device is the bot's end of what the program reads and writes: a terminal, or pipes.
type device interface {
	io.Writer
	// outputs returns the program's output, and its errors if they are apart.
	outputs() (output, errors io.Reader)
	closeInput() error
	resize(Size) error
	// programExited unblocks Write, and lets the outputs end.
	programExited()
	// close unblocks everything. It may be called twice.
	close()
}

// program is what the system's part of this package has started.
type program struct {
	leader *os.Process
	group  *process.Group
	device device
}

// Process is a console's running program. Its methods may be called at the same time.
type Process struct {
	program
	output, errors *output // errors is nil on a terminal

	exitCode int // it is set before exited is closed
	exited   chan struct{}
	hangUp   func()
	hungUp   chan struct{}
	freed    chan struct{}
}

// Start starts the program. An error means that nothing ran; one that the caller or the machine's owner can mend is a *fleet.Problem.
// The caller must then either read the outputs to their end or call HangUp.
func Start(spec Spec) (*Process, error) {
	if err := spec.check(); err != nil {
		return nil, err
	}
	started, err := start(&spec)
	if err != nil {
		return nil, err
	}
	p := &Process{program: started, exited: make(chan struct{}), hungUp: make(chan struct{}), freed: make(chan struct{})}
	p.hangUp = sync.OnceFunc(func() { close(p.hungUp) })
	stdout, stderr := p.device.outputs()
	p.output = newOutput(stdout, p.exited)
	if stderr != nil {
		p.errors = newOutput(stderr, p.exited)
	}
	go p.awaitExit()
	go p.freeWhenOver()
	return p, nil
}

func (p *Process) awaitExit() {
	p.exitCode = -1
	if state, err := p.leader.Wait(); err == nil {
		p.exitCode = process.ExitCode(state)
	}
	p.device.programExited()
	close(p.exited)
}

func (p *Process) freeWhenOver() {
	defer close(p.freed)
	defer p.group.Release()
	for _, ended := range p.outputEnds() {
		select {
		case <-ended:
		case <-p.hungUp:
			p.group.HangUp(p.device.close)
			return
		}
	}
	p.device.close()
}

func (p *Process) outputEnds() []chan struct{} {
	if p.errors == nil {
		return []chan struct{}{p.output.ended}
	}
	return []chan struct{}{p.output.ended, p.errors.ended}
}

// Output returns what the program writes. On a terminal it ends once the program has exited and all that
// it wrote has been read. Pipes, as with ssh, also wait for every child that still holds them.
func (p *Process) Output() io.Reader { return p.output }

// Errors returns the program's standard error if it is on pipes, and otherwise nil.
func (p *Process) Errors() io.Reader {
	if p.errors == nil {
		return nil
	}
	return p.errors
}

// Write gives the program input. It blocks while the program reads none, until that exits or is hung up on.
func (p *Process) Write(input []byte) (int, error) { return p.device.Write(input) }

// CloseInput closes the program's standard input if that is a pipe. A terminal's input has no end.
func (p *Process) CloseInput() error { return p.device.closeInput() }

// Resize changes the size of the terminal, if there is one.
func (p *Process) Resize(size Size) error { return p.device.resize(size.orDefault()) }

// HangUp begins to end the program and all that it started: with SIGHUP, and after a short grace by force.
// Output that is still unread is lost. Once the outputs have ended it does nothing, so a daemon that the program left lives on.
func (p *Process) HangUp() { p.hangUp() }

// Wait returns the exit code, which is 128 plus the signal's number if one ended the program.
// After HangUp it returns only when every process is gone. It takes nothing from output that is still unread.
func (p *Process) Wait() (exitCode int) {
	<-p.exited
	for _, ended := range p.outputEnds() {
		if !isClosed(ended) && !isClosed(p.hungUp) {
			return p.exitCode
		}
	}
	<-p.freed
	return p.exitCode
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// output turns every way in which a device can end into io.EOF, and holds that back until the program has exited.
type output struct {
	from   io.Reader
	exited <-chan struct{}
	ended  chan struct{}
}

func newOutput(from io.Reader, exited <-chan struct{}) *output {
	return &output{from, exited, make(chan struct{})}
}

func (o *output) Read(buf []byte) (int, error) {
	if isClosed(o.ended) {
		return 0, io.EOF
	}
	n, err := o.from.Read(buf)
	if n > 0 || err == nil {
		return n, nil
	}
	<-o.exited
	close(o.ended)
	return 0, io.EOF
}

// shown returns a name that came from outside as it may appear in an error.
func shown(name string) string { return fleet.PrintableLine(fleet.Clip(name, 200)) }

// cannotRun explains why the account's program did not start.
func cannotRun(name, account string, cause error) error {
	isMissing := errors.Is(cause, exec.ErrNotFound) || errors.Is(cause, fs.ErrNotExist)
	if isMissing && strings.Contains(name, " ") {
		return fleet.NotFound("there is no program `%s`, with spaces in its name", shown(name)).
			WithHint("no shell reads the command: leave the quotes out, or put `sh -c` before them")
	}
	if errors.Is(cause, exec.ErrNotFound) {
		return fleet.NotFound("there is no program %s on the PATH of %s", shown(name), shown(account)).
			WithHint("give its full path; no shell reads the command, so each argument is a word of its own")
	}
	// The outer errors only repeat the name.
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	return fleet.Conflict("%s cannot be run as %s: %v", shown(name), shown(account), cause)
}

// notOwnAccount refuses an account that the bot has no means to become.
func notOwnAccount(asked, own, because string) error {
	return fleet.Conflict("a console cannot run as %s: %s, so it offers only its own account, %s", shown(asked), because, shown(own)).
		WithHint("the machine's owner can list %s under allow.console", shown(own))
}
