package cli

import (
	"cmp"
	"context"
	"errors"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/cmd/internal/demo"
	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/tui"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/supervision"
)

func (a *App) demoCommand() *cobra.Command {
	var bots int
	var tour bool
	cmd := &cobra.Command{
		Use:     "demo",
		Short:   "Try a real fleet on this machine",
		Example: "  edgectl demo\n  edgectl demo --bots 50",
		Long: `Start a real relay and real bots on loopback, and open the TUI on them. Without a terminal, print a short tour.
All of it lives in a temporary folder, which is removed at the end. Your settings are not touched.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.json() {
				return fleet.Invalid("the demo is a tour to read, and has no JSON form").WithHint("leave out -o json")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP) // a closed window leaves nothing behind either
			defer stop()
			if tour || !a.fullScreen() {
				return a.demo(ctx, cmp.Or(bots, 5), demo.Start, a.tour)
			}
			return a.demo(ctx, cmp.Or(bots, 12), demo.StartShops, a.explore)
		},
	}
	cmd.Flags().Var(value(&bots, between(1, demo.MaxBots)), "bots", "start `N` bots (default 12, or 5 for the tour)")
	cmd.Flags().BoolVar(&tour, "no-tui", false, "print the tour and exit, even on a terminal")
	cmd.AddCommand(a.demoMachineCommand())
	return cmd
}

func (a *App) demo(ctx context.Context, bots int, start func(context.Context, int, string) (*demo.Fleet, error), show func(context.Context, *demo.Fleet) error) (err error) {
	a.Screen.Notef("Starting a relay and %s on this machine…", phrase.Count(bots, "bot"))
	f, err := start(ctx, bots, a.Version)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	return show(ctx, f)
}

func (a *App) tour(ctx context.Context, f *demo.Fleet) error {
	operator := App{Version: a.Version, Screen: a.Screen, Config: f.Config, Context: f.Context}
	return demo.Tour(ctx, f, a.Screen.Out, operator.Run)
}

func (a *App) explore(ctx context.Context, f *demo.Fleet) error {
	return tui.Run(ctx, tui.Options{Client: f.Client, Screen: a.Screen, Welcome: f.Welcome, Probation: demo.Probation, Join: f.Join, Deploy: f.Deploy})
}

// demoMachineCommand is what the demo's releases run. Its arguments after the version are a shell's.
func (a *App) demoMachineCommand() *cobra.Command {
	var dir string
	var describe bool
	cmd := &cobra.Command{
		Use: demo.MachineCommand + " VERSION bot ROLE", Hidden: true, Args: takes(3, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			if describe {
				return a.Screen.Out.JSONLine(botkit.Describe(args[0]))
			}
			return demo.RunMachine(cmd.Context(), dir, args[0])
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the bot's folder")
	cmd.Flags().BoolVar(&describe, supervision.DescribeFlag, false, "print the version, as a shell reads it")
	return cmd
}
