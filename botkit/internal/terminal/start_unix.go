//go:build linux || darwin

package terminal

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/edgectl/edgectl/fleet"
)

func start(spec *Spec) (program, error) {
	account, err := findAccount(spec.Account)
	if err != nil {
		return program{}, err
	}
	l, err := newLogin(spec, account)
	if err != nil {
		return program{}, err
	}
	if spec.Plain {
		return startOnPipes(spec, l)
	}
	return startOnTerminal(spec, l)
}

func newLogin(spec *Spec, a *account) (*login, error) {
	l := &login{Account: a, Env: spec.environment(a.variables()), argv: spec.Argv}
	if len(spec.Argv) > 0 {
		return l, nil
	}
	shell := filepath.Base(a.Shell)
	if shell == "nologin" || shell == "false" || shell == "true" {
		return nil, fleet.Conflict("the account %s has no login shell: it has %s", shown(a.Name), shown(a.Shell)).
			WithHint("name a program to run, as in `-- /bin/sh`")
	}
	// The dash tells a shell that it is a login shell.
	l.Shell, l.argv = true, []string{"-" + shell}
	return l, nil
}

func startOnPipes(spec *Spec, l *login) (program, error) {
	ours, theirs, err := openPipes()
	if err != nil {
		return program{}, fmt.Errorf("open pipes: %w", err)
	}
	defer closeAll(theirs...)
	for _, pipe := range theirs {
		// Linux lets only a pipe's owner open it again, as /dev/stdout. On macOS it has no owner.
		_ = pipe.Chown(l.Account.UID, -1)
	}
	return l.start(spec.BotDir, ours, theirs, nil)
}

func startOnTerminal(spec *Spec, l *login) (program, error) {
	t, err := openTerminal(spec.Size.orDefault())
	if err != nil {
		return program{}, fmt.Errorf("open a terminal: %w", err)
	}
	if l.Account.UID != os.Geteuid() {
		if err := t.slave.Chown(l.Account.UID, -1); err != nil {
			t.close()
			return program{}, fmt.Errorf("give the terminal to %s: %w", shown(l.Account.Name), err)
		}
	}
	return l.start(spec.BotDir, t, []*os.File{t.slave, t.slave, t.slave}, &syscall.SysProcAttr{Setctty: true})
}
