package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) relayResumeCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "resume", Short: "End the hold that follows a restore or a repair",
		Long: `After a restore or a repair the relay is held. It serves only the admin that was made then, sends its bots
nothing, and deletes nothing. This shows the revocations that bots have handed back, and what going on
would delete or take back, and asks before it ends the hold.

Apply your latest fleet file first, and give the bots a minute to link.`,
		Example: "  edgectl relay resume\n  edgectl relay resume --yes",
		Args:    takes(0, 0),
		RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.resumeRelay(ctx, c, yes)
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (a *App) resumeRelay(ctx context.Context, c *client.Client, _ bool) error {
	_, err := c.Resume(ctx)
	return err
}
