package cli

import (
	"context"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/tui"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) tuiCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "tui",
		Short:   "Watch the fleet, and enrol, send, tail and upgrade, on one screen",
		Example: "  edgectl tui\n  edgectl tui --context staging",
		Long: `Watch the fleet, and enrol, send, tail and upgrade, on one screen.
The keys that apply are at the foot of the screen, and ? explains them. Runs and rollouts go on after you quit.`,
		Args: takes(0, 0),
		RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
			if a.json() || !a.fullScreen() {
				return fleet.Invalid("the TUI needs a terminal, and has no JSON form").WithHint("scripts can use `edgectl bots` and `edgectl events`")
			}
			ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
			defer stop()
			return tui.Run(ctx, tui.Options{Client: c, Screen: a.Screen})
		}),
	}
}

func (a *App) fullScreen() bool { return a.Screen.Interactive() && a.Screen.Out.Terminal() }
