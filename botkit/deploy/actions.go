package deploy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	activateTimeout = 5 * time.Minute
	checkTimeout    = time.Minute
	// outputFile has what the last action that failed printed, up to keptOutput of each stream.
	// It may quote a file, so it is for the machine's owner, and reaches no log and no relay.
	outputFile = "failed-output.txt"
	keptOutput = 64 << 10
)

var errNoJournal = errors.New("the bot cannot write to its journal")

// request returns the run of a call, or why the bot would refuse it.
func (w *worker) request(call *deployment.Call) (*wire.Action, error) {
	args, err := fleet.NewArgs(call.Args)
	if err != nil {
		return nil, err
	}
	asked := &wire.Action{Name: call.Action, Args: args, By: "deployment:" + w.name, Keep: keptOutput}
	action, err := w.host.Executor.Offered(asked)
	if err != nil {
		return nil, err
	}
	asked.ID, asked.ReadOnly = fleet.NewRunID(), action.ReadOnly
	return asked, nil
}

// admit returns why the bot would refuse a call, which may be nil.
func (w *worker) admit(call *deployment.Call) error {
	if call == nil {
		return nil
	}
	_, err := w.request(call)
	return err
}

func (w *worker) admitCalls(o *deployment.Order) error {
	if err := w.admit(o.Activate); err != nil {
		return fmt.Errorf("activate: %w", err)
	}
	if err := w.admit(o.Check); err != nil {
		return fmt.Errorf("check: %w", err)
	}
	return nil
}

func (w *worker) activate(ctx context.Context, call *deployment.Call) error {
	if call == nil {
		return nil
	}
	if err := w.enter(ctx); err != nil {
		return err
	}
	return w.call(ctx, "activate", call, activateTimeout)
}

// call runs an action as a deployment's activate or check, which role names.
func (w *worker) call(ctx context.Context, role string, call *deployment.Call, timeout time.Duration) error {
	asked, err := w.request(call)
	if err != nil {
		return fmt.Errorf("%s: %w", role, err)
	}
	asked.Timeout = timeout
	result := w.host.Executor.Local(asked, 0)
	w.host.Executor.Forget(asked.ID) // the state, not the journal, decides what is run again
	w.reached(role)
	if result == nil {
		<-ctx.Done()
		return ctx.Err()
	}
	if result.Status == fleet.OK {
		return nil
	}
	if result.Status == fleet.Refused && w.host.Executor.RetryJournal() != nil {
		return fmt.Errorf("%s (%s) cannot start: %w", role, call.Action, errNoJournal)
	}
	output := fmt.Sprintf("%s (%s) at %s: %s\n%s\n%s\n", role, call.Action, time.Now().Format(time.RFC3339), result.Error, result.Stdout, result.Stderr)
	_ = os.WriteFile(filepath.Join(w.dir, outputFile), []byte(output), 0o600) // it is only a help
	return errors.New(role + " (" + call.Action + ") " + ending(&result.Result, timeout))
}

// ending says how a run ended in none of the action's own words.
func ending(result *fleet.Result, timeout time.Duration) string {
	switch {
	case result.Status == fleet.Timeout:
		return fmt.Sprintf("did not end within %v", timeout)
	case result.Status == fleet.Failed && result.ExitCode != nil:
		return fmt.Sprintf("failed with exit code %d", *result.ExitCode)
	case result.Status == fleet.Failed:
		return "failed"
	}
	return "was " + string(result.Status)
}
