package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) rewindCommand() *cobra.Command {
	var (
		request fleet.RewindRequest
		yes     bool
	)
	cmd := &cobra.Command{
		Use:   "rewind NAME",
		Short: "Have a collector read its source again, once its parser is mended",
		Long: `Have a collector read its source again from the oldest that is still there, also if it was declared with
start: end. For files that includes their rotations. Each bot does so once, and one that is offline does when it returns.
Files, the journal, Kafka and SQL tables can be read again.

Records that the stream already has are repeated. To remove them first, use ` + "`edgectl streams erase`" + `.
It exits 3 if some of the bots are too old to rewind, and 1 if all are.`,
		Example:           "  edgectl collectors rewind web\n  edgectl collectors rewind web --bots shop-17 --yes",
		Args:              takes(1, 1),
		ValidArgsFunction: first(a.completeCollectors),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			return a.rewind(ctx, c, args[0], request, yes)
		}),
	}
	cmd.Flags().StringVar(&request.Bots, "bots", "", "only on the bots of this `TARGET`")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "say where it would happen, and change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	completeFlag(cmd, "bots", a.completeTarget)
	return cmd
}

func (a *App) completeCollectors(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	list := func(c *client.Client, ctx context.Context) ([]fleet.Collector, error) { return c.Collectors(ctx, "") }
	return lookUp(cmd, a, list, func(found candidates, c *fleet.Collector) { found[c.Name] = "into " + c.Stream }).offer("", typed)
}

func (a *App) rewind(ctx context.Context, c *client.Client, name string, request fleet.RewindRequest, yes bool) error {
	rewind, err := c.Rewind(ctx, name, fleet.RewindRequest{Bots: request.Bots, DryRun: true})
	if err != nil {
		return err
	}
	if able := ableToRewind(rewind); len(able) > 0 {
		a.Screen.Notef("Records that the stream %s already has from %s will be repeated, also to its sinks and rules.", rewind.Stream, name)
		a.Screen.Notef("To remove them first: edgectl streams erase %s --where EXPR", rewind.Stream)
		if !request.DryRun {
			if rewind, err = a.orderRewind(ctx, c, name, request, able, yes); err != nil {
				return err
			}
		}
	}
	able := len(ableToRewind(rewind))
	return cmp.Or(show(a, rewind, func() { a.showRewind(rewind) }), partly(able, len(rewind.Machines)-able))
}

func ableToRewind(rewind *fleet.Rewind) (names []string) {
	for _, m := range rewind.Machines {
		if m.State != fleet.RewindRefused {
			names = append(names, machineName(m.Bot))
		}
	}
	return names
}

// orderRewind gives the order once it is agreed to.
func (a *App) orderRewind(ctx context.Context, c *client.Client, name string, request fleet.RewindRequest, machines []string, yes bool) (*fleet.Rewind, error) {
	what := fmt.Sprintf("%s on %s", name, phrase.Names(machines, 8))
	if !yes && !a.Screen.Interactive() {
		return nil, fleet.Problemf(http.StatusPreconditionRequired, "this would rewind %s", what).WithHint("nothing was rewound; add --yes to go ahead")
	}
	if !yes {
		if agreed, err := a.Screen.Confirm(ctx, "Rewind "+what+"?"); !agreed {
			a.Screen.Notef("Nothing was rewound.")
			return nil, cmp.Or(err, error(exitError(ExitFailed)))
		}
	}
	defer a.Screen.Progress(func() string { return "waiting to hear from the bots…" })()
	return c.Rewind(ctx, name, request)
}

// showRewind says each outcome once, with the bots that have it.
func (a *App) showRewind(rewind *fleet.Rewind) {
	var order []fleet.RewindOutcome
	bots := map[fleet.RewindOutcome][]string{}
	pending := false
	for _, m := range rewind.Machines {
		outcome := fleet.RewindOutcome{State: m.State, Detail: m.Detail}
		if bots[outcome] == nil {
			order = append(order, outcome)
		}
		bots[outcome] = append(bots[outcome], machineName(m.Bot))
		pending = pending || m.State == fleet.RewindPending
	}
	for _, outcome := range order {
		line := fmt.Sprintf("%s: %s on %s: %s", rewind.Collector, outcome.State, phrase.Names(bots[outcome], 20), fleet.PrintableLine(outcome.Detail))
		a.Screen.Out.Linef("%s", strings.TrimSuffix(line, ": "))
	}
	if pending {
		a.Screen.Notef("To see which are still pending: edgectl collectors")
	}
}
