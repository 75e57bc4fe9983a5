package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"github.com/edgectl/edgectl/fleet"
)

// The exit codes.
const (
	ExitDone        = 0
	ExitFailed      = 1
	ExitUsage       = 2
	ExitPartial     = 3
	ExitDenied      = 4
	ExitInterrupted = 130
)

// exitError ends a command that has already said why.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// exit says what went wrong, and returns the exit code.
func (a *App) exit(err error) int {
	if failure := a.Screen.Out.Failure(); errors.Is(failure, syscall.EPIPE) {
		return ExitFailed // the reader has left, as head does, and wants no message
	} else if failure != nil {
		err = failure
	}
	if err == nil {
		return ExitDone
	}
	if code, ok := errors.AsType[exitError](err); ok {
		return int(code)
	}
	if errors.Is(err, context.Canceled) {
		return ExitInterrupted
	}
	message := err.Error()
	if p, ok := errors.AsType[*fleet.Problem](err); ok && p.Hint != "" {
		message = strings.Replace(message, p.Error(), p.Detail, 1) + "\nhint: " + p.Hint
	}
	a.Screen.Notef("edgectl: %s", message)
	return exitCode(err)
}

func exitCode(err error) int {
	switch fleet.AsProblem(err).Status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity, http.StatusPreconditionRequired:
		return ExitUsage
	case http.StatusUnauthorized, http.StatusForbidden:
		return ExitDenied
	}
	return ExitFailed
}

// outcome is the end of a command that waited for a run.
func outcome(run *fleet.Run) error {
	switch {
	case run.OK():
		return nil
	case run.Counts[fleet.OK] > 0:
		return exitError(ExitPartial)
	}
	return exitError(ExitFailed)
}

// partly is the end of a command that worked on some bots and failed on others.
func partly(succeeded, failed int) error {
	switch {
	case failed == 0:
		return nil
	case succeeded > 0:
		return exitError(ExitPartial)
	}
	return exitError(ExitFailed)
}
