package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) auditCommand() *cobra.Command {
	var filter fleet.Filter
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   "Show who asked what of whom, and what came of it",
		Example: "  edgectl audit --bots shop-17 --since 7d\n  edgectl audit --by ana",
		Args:    takes(0, 0),
		RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.listEvents(ctx, c.Audit, filter)
		}),
	}
	a.filterFlags(cmd, &filter)
	cmd.Flags().StringVar(&filter.By, "by", "", "only what the identity of this `NAME` asked for; a bot is bot:NAME")
	completeFlag(cmd, "by", a.completeIdentities)
	return cmd
}
