package cli

import (
	"context"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/deployment"
)

func (a *App) relayResumeCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "resume", Short: "End the hold that follows a restore or a repair",
		Long: `After a restore or a repair the relay is held. It serves only the admin that was made then, sends its bots
nothing, and deletes nothing. This shows the revocations that bots have handed back, and what going on
would delete or take back, and asks before it ends the hold.

Apply your latest fleet file first. For up to 20 seconds after the relay's start, it waits for the bots to link.
Bots that were enrolled after the backup ask to be let in again. Run it again for those that ask later.`,
		Example: "  edgectl relay resume\n  edgectl relay resume --yes",
		Args:    takes(0, 0),
		RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.resumeRelay(ctx, c, yes)
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (a *App) resumeRelay(ctx context.Context, c *client.Client, yes bool) error {
	stop := a.Screen.Progress(func() string { return "Waiting for the bots to link, and to hand back their revocations" })
	report, err := c.Hold(ctx)
	stop()
	if err != nil {
		return err
	}
	if report.Hold == nil && len(report.Returning) == 0 {
		return show(a, report, func() { a.Screen.Out.Linef("The relay is not held.") })
	}
	if !a.json() || !yes {
		for _, line := range describeHold(report) {
			a.Screen.Notef("%s", line)
		}
	}
	if !yes {
		if err := a.confirmResume(ctx); err != nil {
			return err
		}
	}
	if report, err = c.Resume(ctx); err != nil {
		return err
	}
	return show(a, report, func() {
		if report.Hold != nil {
			a.Screen.Out.Linef("Resumed. The relay serves everyone again.")
		}
		if len(report.Returning) > 0 {
			a.Screen.Out.Linef("Let in again: %s", phrase.Names(report.Returning, 40))
		}
	})
}

func (a *App) confirmResume(ctx context.Context) error {
	if !a.Screen.Interactive() {
		return fleet.Problemf(http.StatusPreconditionRequired, "this would resume the relay").WithHint("nothing was changed; add --yes to go ahead")
	}
	yes, err := a.Screen.Confirm(ctx, "Resume?")
	if yes || err != nil {
		return err
	}
	a.Screen.Notef("Nothing was changed.")
	return exitError(ExitFailed)
}

func describeHold(r *fleet.HoldReport) []string {
	readmit := fmt.Sprintf("let in again %s that the store has lost: %s", phrase.Count(len(r.Returning), "bot"), phrase.Names(r.Returning, 40))
	if r.Hold == nil {
		return []string{"The relay is not held. This would " + readmit}
	}
	lines := []string{
		fmt.Sprintf("The relay is held, since it was %s.", r.Hold.Reason),
		fmt.Sprintf("Bots: %d linked, %d away. Revocations were checked against %s.", r.Linked, r.Away, phrase.Count(r.Witnesses, "bot")),
	}
	switch {
	case len(r.Hold.Revoked) > 0:
		lines = append(lines, "Revoked again: "+phrase.Names(r.Hold.Revoked, 40))
	case r.Witnesses == 0:
		lines = append(lines, "No bot could say who was revoked meanwhile. Check `edgectl access` and `edgectl bots`, and revoke them again first.")
	default:
		lines = append(lines, "They knew of none that the relay had lost.")
	}
	lines = append(lines, "Resuming would:", "- serve "+phrase.Names(r.Identities, 40))
	if len(r.Returning) > 0 {
		lines = append(lines, "- "+readmit)
	}
	for _, taken := range r.TakenBack {
		line := fmt.Sprintf("- take back the %s of %s (%s)", taken.What, phrase.Count(len(taken.Bots), "bot"), phrase.Names(taken.Bots, 10))
		if taken.Revision > 0 {
			line += fmt.Sprintf(": they run revision %d of the fleet file, and this relay's revision %d differs", taken.Revision, r.Revision)
		}
		if taken.What == deployment.Document {
			line += ": they all go back at once, with no waves, to the files that this relay has for them"
		}
		lines = append(lines, line)
	}
	for _, old := range r.LakeDeletions {
		lines = append(lines, fmt.Sprintf("- DELETE from the lake %s (lake_retain: %s)", describeOverdue(old), old.Keep))
	}
	for _, old := range r.StreamDeletions {
		lines = append(lines, fmt.Sprintf("- drop from the stream, once its readers have them, %s (retain: %s)", describeOverdue(old), old.Keep))
	}
	if len(r.TakenBack)+len(r.LakeDeletions)+len(r.StreamDeletions) == 0 {
		return append(lines, "- delete nothing, and take nothing back from the bots that are linked")
	}
	return append(lines, "To keep any of that, first apply your latest fleet file, and put or push the rest again.")
}

func describeOverdue(old fleet.Overdue) string {
	return fmt.Sprintf("%s of %s, from %s to %s", phrase.Count(old.Rows, "record"), old.Stream, phrase.Time(old.From), phrase.Time(old.To))
}
