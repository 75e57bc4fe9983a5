package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// invoke runs an action, and turns whatever it does into a result.
func invoke(ctx context.Context, action *Action, call *Call) (result *wire.Result) {
	result = &wire.Result{ID: call.ID}
	started := time.Now()
	defer func() {
		if cause := recover(); cause != nil {
			result.Result = failed("the action panicked: %v", cause)
		}
		result.Error = fleet.Clip(result.Error, fleet.MaxError)
		result.ExitCode = call.ExitCode
		result.DurationMS = float64(time.Since(started)) / float64(time.Millisecond)
	}()
	output, err := action.Run(ctx, call)
	result.Result = outcome(ctx, action, output, err)
	return result
}

// outcome is the result of an action that has returned output and err.
func outcome(ctx context.Context, action *Action, output json.RawMessage, err error) fleet.Result {
	_, refused := errors.AsType[*RefusedError](err)
	switch {
	case refused:
		return fleet.Result{Status: fleet.Refused, Error: err.Error()}
	case err != nil && ctx.Err() != nil:
		return cutShort(ctx)
	case len(output) > fleet.MaxOutput:
		return failed("it ran, but its output has %d bytes, and the limit is %d", len(output), fleet.MaxOutput)
	case len(output) > 0 && !action.Instant && !json.Valid(output):
		return failed("it ran, but its output is not JSON")
	case err != nil:
		return fleet.Result{Status: fleet.Failed, Output: output, Error: err.Error()}
	}
	return fleet.Result{Status: fleet.OK, Output: output}
}

func failed(format string, args ...any) fleet.Result {
	return fleet.Result{Status: fleet.Failed, Error: fmt.Sprintf(format, args...)}
}

// cutShort is the result of a run whose context has ended.
func cutShort(ctx context.Context) fleet.Result {
	cause := context.Cause(ctx)
	switch {
	case errors.Is(cause, errCancelled):
		return fleet.Result{Status: fleet.Cancelled, Error: cause.Error()}
	case errors.Is(cause, errStopping):
		return fleet.Result{Status: fleet.Interrupted, Error: cause.Error()}
	}
	return fleet.Result{Status: fleet.Timeout, Error: "it was ended at its deadline"}
}

// interrupted is the result of a run that an earlier process began, and that is not run again.
func interrupted(id fleet.RunID) *wire.Result {
	return &wire.Result{ID: id, Result: fleet.Result{Status: fleet.Interrupted, Error: errStopping.Error()}}
}
