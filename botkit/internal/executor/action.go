package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// Action is a described action together with the code that carries it out.
type Action struct {
	fleet.Action
	// Instant is for a read-only action that never waits and writes no output. It
	// runs on the link's own goroutine, and is left out of the bot's log.
	Instant bool
	// Admit, if set, may refuse checked arguments before anything is journalled or run.
	Admit func(args fleet.Args) error
	// Run returns the action's JSON result, or nil. Once ctx ends it must stop
	// all that it started, and then return.
	Run func(ctx context.Context, call *Call) (json.RawMessage, error)
}

// repeatable reports whether the action may be run again when the bot has stopped during it.
func (a *Action) repeatable() bool { return a.Idempotent || a.ReadOnly }

// Call is one run of an action on this bot.
type Call struct {
	ID fleet.RunID
	// By is the identity that asked. A bot is written bot:NAME.
	By string
	// Due is the due time that a schedule's run is for, and otherwise zero.
	Due time.Time
	// Args have been checked against the action's parameters.
	Args fleet.Args
	// Stdout and Stderr reach the caller as they are written. A write waits for
	// a slow caller, but never past the end of the run's context.
	Stdout, Stderr io.Writer
	// ExitCode is set by an action that ran a process to its exit.
	ExitCode *int
	// Afterwards, if the action sets it, is called once the result is on disk.
	Afterwards func()
}

// RefusedError is returned by an action that declined before it did anything.
// The run's status is then refused rather than failed.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string { return e.Reason }

// Refuse returns a RefusedError.
func Refuse(format string, args ...any) error {
	return &RefusedError{Reason: fmt.Sprintf(format, args...)}
}
