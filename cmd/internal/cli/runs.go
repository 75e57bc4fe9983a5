package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/report"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// cancelWait is how long `runs cancel` waits for the bots to confirm.
const cancelWait = 10 * time.Second

func (a *App) runsCommand() *cobra.Command {
	var filter fleet.Filter
	cmd := &cobra.Command{
		Use:     "runs",
		Short:   "List runs, or follow, cancel or retry one",
		Example: "  edgectl runs --bots shop-17 --since 2h\n  edgectl runs --by schedule:nightly-close",
		RunE:    a.remote(func(ctx context.Context, c *client.Client, _ []string) error { return a.listRuns(ctx, c, filter) }),
	}
	a.filterFlags(cmd, &filter)
	cmd.Flags().StringVar(&filter.By, "by", "", "only the runs of this `SENDER`: an identity's name, bot:NAME, schedule:NAME, rule:NAME or deploy:NAME")
	completeFlag(cmd, "by", a.completeIdentities)

	var o sendOptions
	retry := a.runCommand("retry ID", "Send a run again to the bots where it did not succeed", func(ctx context.Context, c *client.Client, id fleet.RunID) error {
		return a.dispatch(ctx, &o, "the retry", func(r client.Request) (*fleet.Run, error) { return c.Retry(ctx, id, r) })
	})
	o.addRunFlags(retry)

	var reveal bool
	show := a.runCommand("show ID", "Show a run as it stands", func(ctx context.Context, c *client.Client, id fleet.RunID) error {
		return a.showRun(ctx, c, id, reveal)
	})
	show.Example += "\n" + show.Example + " --reveal -o json | jq -j .revealed.stdin"
	show.Flags().BoolVar(&reveal, "reveal", false, "also show the arguments as they were sent; for admins, and audited")
	return parent(cmd,
		show,
		a.runCommand("wait ID", "Wait for a run's results; Ctrl-C leaves it running", a.waitRun),
		a.runCommand("cancel ID", "End a run, and say what the bots confirm", a.cancelRun),
		retry,
	)
}

func (a *App) runCommand(use, short string, run func(context.Context, *client.Client, fleet.RunID) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Example: exampleOf("runs", use, "ID", "wjn28m32tvj5uhsp"),
		Args: takes(1, 1), ValidArgsFunction: first(a.completeRuns),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			id, err := fleet.ParseRunID(args[0])
			if err != nil {
				return err
			}
			return run(ctx, c, id)
		}),
	}
}

func commandLine(run *fleet.Run) string { return strings.TrimSpace(run.Action + " " + run.Args) }

func (a *App) listRuns(ctx context.Context, c *client.Client, filter fleet.Filter) error {
	runs, err := c.Runs(ctx, filter)
	if err != nil {
		return err
	}
	defer a.noteLimit(filter, len(runs))
	return listing[fleet.Run]{
		columns: []screen.Column{
			{Title: "ID"}, {Title: "SENT"}, {Title: "BY"}, {Title: "TARGET", Flexible: true},
			{Title: "ACTION", Flexible: true}, {Title: "RESULTS", Flexible: true},
		},
		row: func(r *fleet.Run) []string {
			return []string{r.ID.String(), phrase.Relative(r.Created), r.By, fleet.Clip(r.Target, 80), fleet.Clip(commandLine(r), 120), r.Counts.String()}
		},
		empty: "No runs.",
	}.show(a, runs)
}

func (a *App) showRun(ctx context.Context, c *client.Client, id fleet.RunID, reveal bool) error {
	get := c.Run
	if reveal {
		get = c.Reveal
	}
	run, err := get(ctx, id)
	if err != nil {
		return err
	}
	return show(a, run, func() {
		a.Screen.Out.Fields(
			screen.Field{Name: "Run", Value: run.ID.String()},
			screen.Field{Name: "Action", Value: commandLine(run)},
			screen.Field{Name: "Target", Value: run.Target},
			screen.Field{Name: "Sent", Value: phrase.Time(run.Created) + " by " + run.By},
		)
		a.Screen.Out.Linef("")
		report.Arguments(a.Screen.Out, run.Revealed)
		report.Stored(a.Screen.Out, run)
	})
}

func (a *App) waitRun(ctx context.Context, c *client.Client, id fleet.RunID) error {
	var live *report.Live
	var observer client.Observer
	if !a.json() {
		live = report.NewLive(a.Screen)
		observer = live.Observer()
	}
	run, err := c.Wait(ctx, id, observer)
	err = a.conclude(live, run, err)
	if errors.Is(err, context.Canceled) {
		a.Screen.Notef("The run goes on. To end it: edgectl runs cancel %s", id)
	}
	return err
}

func (a *App) cancelRun(ctx context.Context, c *client.Client, id fleet.RunID) error {
	run, err := c.Cancel(ctx, id)
	if err != nil {
		return err
	}
	if !run.Ended() {
		waiting, cancel := context.WithTimeout(ctx, cancelWait)
		defer cancel()
		// The cancel stands whether or not the wait succeeds, so what is known is reported.
		if later, _ := c.Wait(waiting, id, client.Observer{}); later != nil {
			run = later
		}
	}
	if err := show(a, run, func() { a.noteCancelled(run) }); err != nil || unsettled(run) == 0 {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return exitError(ExitFailed)
}
