// Package cli owns edgectl's command line: flags in, text out. A command is a file
// with a constructor that only parses, and a line in App.root.
package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// App is the program, with all that its commands share.
type App struct {
	Version string
	Screen  *screen.Screen
	// Config is the operator's settings folder, and Context the fleet in it. Empty means the user's.
	Config, Context string
	// AccessKey, if set, is used in place of the current context.
	AccessKey string
	// Connectors are the sources that its bot and its relay can collect from.
	Connectors connector.Kinds

	format choice
}

// Run runs one command line and returns its exit code. The end of ctx is the user's Ctrl-C.
func (a App) Run(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if _, always := cmd.Annotations[exitsAsRemote]; always || wantsRemoteExitCode(cmd, args) {
		return a.exitAsRemote(err)
	}
	return a.exit(err)
}

func (a *App) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "edgectl",
		Short: "Manage a fleet of machines that can only dial out",
		Example: `  edgectl demo                        # a whole fleet on this machine, for a moment
  edgectl relay serve                 # start a relay
  edgectl enroll shop-17              # make a token
  edgectl bot run --token TOKEN       # on the machine: join the fleet
  edgectl send shop-17 facts          # ask it something`,
		Version:           a.Version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return refuseEmptyFlags(cmd) },
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.SetOut(a.Screen.Out)
	root.SetErr(a.Screen.Err)
	root.SetVersionTemplate("edgectl {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	root.PersistentFlags().StringVar(&a.Context, "context", a.Context, "the fleet to use, by `NAME` (default: the current one)")
	a.format = choice{value: "text", among: []string{"text", "json"}}
	root.PersistentFlags().VarP(&a.format, "output", "o", "the `FORMAT` of results: text or json")
	completeFlag(root, "context", a.completeContexts)
	completeFlag(root, "output", a.format.complete)

	section(root, "Work with bots:",
		a.tuiCommand(),
		a.botsCommand(),
		a.actionsCommand(),
		a.sendCommand(),
		a.runsCommand(),
		a.consoleCommand(),
		a.consolesCommand(),
		a.tailCommand(),
		a.cpCommand(),
		a.forwardCommand(),
		a.eventsCommand(),
	)
	section(root, "Keep them in a state:", a.applyCommand(), a.configCommand(), a.deploymentsCommand(), a.schedulesCommand())
	section(root, "Upgrade them:", a.upgradeCommands()...)
	section(root, "Set up a fleet:",
		a.demoCommand(),
		a.relayCommand(),
		a.enrollCommand(),
		a.tokensCommand(),
		a.botCommand(),
		a.policyCommand(),
	)
	section(root, "Collect data:", slices.Concat([]*cobra.Command{a.collectorsCommand(), a.streamsCommand()}, a.lakeCommands())...)
	section(root, "Use it:", a.entitiesCommand(), a.sinksCommand(), a.webCommand(), a.knowledgeCommand(), a.jobsCommand())
	section(root, "People and programs:",
		a.accessCommand(),
		a.loginCommand(),
		a.contextCommand(),
		a.auditCommand(),
	)
	root.AddCommand(a.versionCommand(), a.completionCommand())
	return parent(root)
}

func section(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}

// parent gives cmd its subcommands. Alone, it prints its help unless it has something to run.
func parent(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	if cmd.RunE == nil {
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	if cmd.Args == nil {
		cmd.Args = unknownCommand
	}
	return cmd
}

func (a *App) options() client.Options {
	return client.Options{Config: a.Config, Context: a.Context, AccessKey: a.AccessKey, UserAgent: "edgectl/" + a.Version}
}

// remote makes a command of a function that needs the operator's client.
func (a *App) remote(run func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := client.Open(a.options())
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd.Context(), c, args)
	}
}

func (a *App) json() bool { return a.format.value == "json" }

// show writes v as JSON if that was asked for, and otherwise calls text.
func show[T any](a *App, v T, text func()) error {
	if a.json() {
		return a.Screen.Out.JSON(v)
	}
	text()
	return nil
}

// listing says how a list of T reads as a table.
type listing[T any] struct {
	columns []screen.Column
	row     func(*T) []string
	// empty is said on standard error instead of a table with no rows.
	empty string
}

func (l listing[T]) show(a *App, items []T) error {
	if items == nil {
		items = []T{}
	}
	return show(a, items, func() {
		if len(items) == 0 {
			a.Screen.Notef("%s", l.empty)
			return
		}
		rows := make([][]string, len(items))
		for i := range items {
			rows[i] = l.row(&items[i])
		}
		a.Screen.Out.Table(l.columns, rows)
	})
}

// problemWith returns the problem in err if it has this status.
func problemWith(err error, status int) *fleet.Problem {
	if p, ok := errors.AsType[*fleet.Problem](err); ok && p.Status == status {
		return p
	}
	return nil
}
