package service

import (
	"os"
	"runtime"
	"syscall"

	"github.com/edgectl/edgectl/internal/supervision"
)

// BotSpec names the bot's service.
func BotSpec() Spec {
	return Spec{
		Name: "edgectl-bot", Description: "edgectl bot, through which this machine is managed",
		KeepsDaemons: true, Spare: supervision.Executable(""),
	}
}

// Shell is a running shell that a service manager has started, and will start again when it ends.
type Shell struct {
	pid     int
	manager manager
}

// ParentShell returns this process's parent if that is the installed service of the bot in dir, and otherwise nil.
func ParentShell(dir string) *Shell {
	spec := BotSpec()
	spec.User = os.Geteuid() > 0
	s, err := Open(spec)
	if err != nil || s.Dir() != dir || !s.manager.runs(os.Getppid()) {
		return nil
	}
	return &Shell{os.Getppid(), s.manager}
}

// UpdateDefinition mends what an earlier version's installation got wrong. It stops nothing.
func (s *Shell) UpdateDefinition() error { return s.manager.keepDaemons() }

// Restart ends the shell, so that its manager starts it from its file.
func (s *Shell) Restart() error {
	process, err := os.FindProcess(s.pid)
	if err != nil {
		return err
	}
	if runtime.GOOS == "windows" {
		return process.Kill() // a service that is asked to stop is not started again
	}
	return process.Signal(syscall.SIGTERM)
}
