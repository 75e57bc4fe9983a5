package deploy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	activateTimeout = 5 * time.Minute
	checkTimeout    = time.Minute
	// outputFile has what the last action that failed printed, for the machine's owner.
	outputFile = "failed-output.txt"
)

var errNoJournal = errors.New("the bot cannot write to its journal")

// request returns the run of a call, or why the bot would refuse it.
func (w *worker) request(call *deployment.Call) (*wire.Action, error) {
	args, err := fleet.NewArgs(call.Args)
	if err != nil {
		return nil, err
	}
	asked := &wire.Action{Name: call.Action, Args: args, By: fleet.ByDeployment + w.name, Keep: wire.MaxLocalOutput}
	if err := w.host.Executor.Admit(asked); err != nil {
		return nil, err
	}
	action, err := w.host.Executor.Lookup(asked.Name)
	if err != nil {
		return nil, err
	}
	asked.ID, asked.ReadOnly = fleet.NewRunID().LocalTo(w.host.Name), action.ReadOnly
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
	started := time.Now()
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
	return &runError{role: role, asked: asked, started: started, result: result.Result}
}

// runError is an action that did not succeed. Its text has none of the action's own words, which may quote a file.
type runError struct {
	role    string
	asked   *wire.Action
	started time.Time
	result  fleet.Result
}

func (e *runError) Error() string {
	return fmt.Sprintf("%s (%s) %s", e.role, e.asked.Name, ending(&e.result, e.asked.Timeout))
}

// explain returns the text of a verdict. If that is a run's, the run goes to the relay's
// history, where its output can be read, unless that could quote a file made from vars.
func (w *worker) explain(verdict error, hasSecret bool) string {
	failed, isRun := errors.AsType[*runError](verdict)
	if !isRun {
		return verdict.Error()
	}
	result := failed.result
	output := fmt.Sprintf("%v at %s: %s\n%s\n%s\n", failed, failed.started.Format(time.RFC3339), result.Error, result.Stdout, result.Stderr)
	_ = os.WriteFile(filepath.Join(w.dir, outputFile), []byte(output), 0o600) // it is only a help
	if hasSecret {
		result = fleet.Result{
			Status: result.Status, ExitCode: result.ExitCode, DurationMS: result.DurationMS,
			Error: fmt.Sprintf("its output could quote vars, so it is only in %s in the bot's folder", path.Join(Folder, w.name, outputFile)),
		}
	}
	w.host.LocalRuns.Add(failed.asked, failed.started, result)
	return fmt.Sprintf("%v; see: edgectl runs show %s", failed, failed.asked.ID)
}

// hasSecret reports whether a file of the committed set, or of the one on trial, is made from vars.
func (w *worker) hasSecret() bool {
	return slices.ContainsFunc([]*set{w.committed.Load(), w.onTrial.Load()}, func(s *set) bool {
		return s != nil && slices.ContainsFunc(s.Entries, func(e entry) bool { return e.Secret })
	})
}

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
