//go:build !windows

package console

import (
	"os"
	"os/signal"
	"syscall"
)

// notifyContinued says when the process runs again after it was stopped.
func notifyContinued(to chan<- os.Signal) { signal.Notify(to, syscall.SIGCONT) }
