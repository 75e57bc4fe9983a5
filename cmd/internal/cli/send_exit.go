package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/report"
	"github.com/edgectl/edgectl/fleet"
)

const exitCodeFlag = "exit-code"

// remoteExitError ends a send that has --exit-code, and has reported its run.
type remoteExitError int

func (e remoteExitError) Error() string { return fmt.Sprintf("remote exit code %d", int(e)) }

// Unwrap tells App.exit that there is nothing more to say.
func (e remoteExitError) Unwrap() error { return exitError(e) }

func highestExitCode(run *fleet.Run) int {
	highest := 0
	for i := range run.Results {
		highest = max(highest, report.ExitCode(&run.Results[i]))
	}
	return highest
}

// wantsRemoteExitCode reports whether a command line has --exit-code. It also
// looks at the words, since parsing stops at a bad flag that comes before it.
func wantsRemoteExitCode(cmd *cobra.Command, args []string) bool {
	wanted, err := cmd.Flags().GetBool(exitCodeFlag)
	if err != nil {
		return false // the command has no such flag
	}
	if dash := slices.Index(args, "--"); dash >= 0 {
		args = args[:dash]
	}
	return wanted || slices.Contains(args, "--"+exitCodeFlag)
}

// exitAsRemote is exit under --exit-code, where no failure of edgectl's own may pass for the remote command's.
func (a *App) exitAsRemote(err error) int {
	code := a.exit(err)
	_, isRemote := errors.AsType[remoteExitError](err)
	if code == ExitDone || code == ExitInterrupted || isRemote && a.Screen.Out.Failure() == nil {
		return code
	}
	return report.NoExitCode
}
