package cli

import (
	"context"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/relay"
)

func (a *App) relayRepairCommand() *cobra.Command {
	var data string
	cmd := &cobra.Command{
		Use: "repair", Short: "Salvage a relay's damaged store, and say what is gone",
		Long: `Read all of the store of a relay that is stopped. If nothing is lost, the store is left as it is.
Otherwise all that is whole is kept, and the damaged store is moved aside. A repair that is cut short can be run again.

It then ends as a restore does. Runs, jobs and rollouts that were pending are held, and tokens are void.
The relay is held too, until you run "edgectl relay resume" with the admin's context that this makes.`,
		Example: "  edgectl relay repair --data /var/lib/edgectl/relay",
		Args:    takes(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.repair(cmd.Context(), data) },
	}
	dataFlag(cmd, &data)
	return cmd
}

func (a *App) repair(ctx context.Context, data string) error {
	operator, err := contexts.Open(a.Config)
	if err != nil {
		return err
	}
	stop := a.Screen.Progress(func() string { return "Reading the store in " + data })
	repaired, err := relay.Repair(ctx, relay.Config{Data: data, Operator: operator, Log: slog.New(slog.DiscardHandler)})
	stop()
	if err != nil {
		return err
	}
	return show(a, repaired, func() { a.printRepaired(repaired, data) })
}

func (a *App) printRepaired(r *fleet.Repaired, data string) {
	out := a.Screen.Out
	if len(r.Lost) == 0 {
		out.Linef("The store in %s has lost nothing, and is left as it is.", data)
		return
	}
	out.Linef("Repaired the store in %s. The damaged one is in %s, which you can delete.", data, r.Aside)
	for _, loss := range r.Lost {
		out.Linef("- Gone: %s.", strings.TrimPrefix(loss.String(), "the store's "))
	}
	for _, group := range []struct {
		names      []string
		what, next string
	}{
		{r.Revoked, "Revoked again", "The audit log says that they were revoked, removed or replaced."},
		{r.Forgotten, "Forgotten", "They need a new token or key: `edgectl enroll NAME`, or `edgectl access invite`."},
		{r.Doubtful, "Check before you resume", "The audit log is damaged too, so a revocation of one of them could be lost."},
	} {
		if len(group.names) > 0 {
			out.Linef("- %s: %s. %s", group.what, phrase.Names(group.names, 50), group.next)
		}
	}
	a.printRecovered(&r.Recovered, "--data "+data)
}
