package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) lakeCheckCommand() *cobra.Command {
	var mend, acceptLoss bool
	cmd := &cobra.Command{
		Use: "check [STREAM]", Short: "Find the lake's damaged and missing files, and mend them",
		Long: `It reads every byte of every file. --mend writes a harmed file again, from its parts that are whole and from what
its stream still holds. Where that is not all of it, it says what is gone: copy the file back from a backup, or give
--accept-loss. Until then searches of its times are partial, and jobs and training that read them fail.

The exit code is 1 while a fault is left.`,
		Example: `  edgectl lake check
  edgectl lake check app --mend
  edgectl lake check app --mend --accept-loss`,
		Args: takes(0, 1), ValidArgsFunction: first(a.completeStreamNames),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if acceptLoss && !mend {
				return fleet.Invalid("--accept-loss is for a mend").WithHint("add --mend")
			}
			var check *fleet.LakeCheck
			stop := a.Screen.Progress(func() string { return "Checking the lake" })
			if mend {
				check, err = c.MendLake(ctx, wordAt(args, 0), acceptLoss)
			} else {
				check, err = c.CheckLake(ctx, wordAt(args, 0))
			}
			stop()
			if err != nil {
				return err
			}
			return a.showLakeCheck(check)
		}),
	}
	cmd.Flags().BoolVar(&mend, "mend", false, "write harmed files again from their streams")
	cmd.Flags().BoolVar(&acceptLoss, "accept-loss", false, "with --mend, give up the rows that cannot be had again")
	return cmd
}

func (a *App) showLakeCheck(check *fleet.LakeCheck) error {
	outcomes := map[fleet.LakeOutcome]int{}
	for _, fault := range check.Faults {
		outcomes[fault.Outcome]++
	}
	left := outcomes[fleet.LakeMendable] + outcomes[fleet.LakeLost]
	err := show(a, check, func() {
		for _, fault := range check.Faults {
			a.Screen.Out.Linef("%s: %s; %s", fault.File, fault.Harm, describeOutcome(&fault))
		}
		a.Screen.Out.Linef("%s checked, %s left", phrase.Count(check.Files, "file"), phrase.Count(left, "fault"))
		if outcomes[fleet.LakeMendable] > 0 {
			a.Screen.Notef("hint: add --mend")
		} else if left > 0 {
			a.Screen.Notef("hint: copy what is gone back from a backup, or give it up with --mend --accept-loss")
		}
	})
	if err == nil && left > 0 {
		return exitError(ExitFailed)
	}
	return err
}

func describeOutcome(fault *fleet.LakeFault) string {
	gone := "an unknown number of its rows"
	if fault.Gone > 0 {
		gone = strconv.FormatInt(fault.Gone, 10) + " of its " + phrase.Count(fault.Rows, "row")
	}
	if fault.From != nil {
		gone += fmt.Sprintf(", from between %s and %s", phrase.Time(*fault.From), phrase.Time(*fault.To))
	} else {
		gone = phrase.Count(fault.Gone, "row") + " that left before the relay kept a list of its files, perhaps by an earlier lake_retain"
	}
	switch fault.Outcome {
	case fleet.LakeMendable:
		return "it can be mended with no loss"
	case fleet.LakeLost:
		return "gone: " + gone
	case fleet.LakeAccepted:
		return "given up: " + gone
	}
	return string(fault.Outcome)
}
