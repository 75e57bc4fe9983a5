package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/deploy"
	"github.com/edgectl/edgectl/botkit/jobs"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/botkit/schedules"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/fleet/job/drivers"
	"github.com/edgectl/edgectl/internal/resident"
	"github.com/edgectl/edgectl/internal/supervision"
)

func (a *App) botCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use: "bot", Short: "Run or check the bot on this machine",
		Example: "  edgectl bot run --token TOKEN\n  edgectl bot status",
	}
	cmd.PersistentFlags().StringVar(&dir, "dir", botkit.DefaultDir(), "the bot's folder, `DIR`")
	_ = cmd.MarkPersistentFlagDirname("dir")
	cmd.AddCommand(a.botInstallCommands(&dir)...)
	return parent(cmd,
		a.botShellCommand(&dir),
		a.botRunCommand(&dir),
		a.botStatusCommand(&dir),
		a.botDoctorCommand(&dir),
		a.botCallCommand(&dir),
	)
}

// botFlags say which relay a bot belongs to, and how it gets there.
type botFlags struct {
	token tokenFlags
	route routeFlags
}

func (f *botFlags) add(cmd *cobra.Command) {
	f.token.add(cmd, "edgectl enroll")
	f.route.add(cmd)
}

func (f *botFlags) bot(ctx context.Context, a *App, dir string) (b *botkit.Bot, err error) {
	b = &botkit.Bot{Dir: dir, Version: a.Version, Transport: f.route.transport.value, Proxy: f.route.proxy}
	if b.Token, err = f.token.read(ctx, a); err != nil {
		return nil, err
	}
	b.ProxyCA, err = f.route.proxyCA(ctx, a)
	return b, err
}

// allowFlags add to a bot's policy.
type allowFlags struct {
	exec  bool
	lists policy.Additions
	// managed is nil unless the flag was given.
	managed *string
}

func (f *allowFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.exec, "allow-exec", false, "let operators run any command here; =false takes that back")
	flags.StringArrayVar(&f.lists.Read, "allow-read", nil, "let operators read under this `PATH` (repeatable)")
	flags.StringArrayVar(&f.lists.Write, "allow-write", nil, "let operators write under this `PATH` (repeatable)")
	flags.StringArrayVar(&f.lists.Console, "allow-console", nil, "let operators open a console as this `ACCOUNT` (repeatable)")
	flags.StringArrayVar(&f.lists.Forward, "allow-forward", nil, "let operators forward a port to this `HOST:PORT` (repeatable)")
	flags.Var(value(&f.managed, managedName), "managed", "let a signed push to the policy `NAME` replace bot.yaml; none takes that back")
	_ = cmd.RegisterFlagCompletionFunc("managed", cobra.NoFileCompletions)
	_ = cmd.MarkFlagFilename("allow-read")
	_ = cmd.MarkFlagFilename("allow-write")
	_ = cmd.RegisterFlagCompletionFunc("allow-console", cobra.NoFileCompletions)
	_ = cmd.RegisterFlagCompletionFunc("allow-forward", cobra.NoFileCompletions)
}

func managedName(text string) (*string, error) {
	if text == fleet.NoPolicy {
		return new(""), nil
	}
	return &text, fleet.CheckPolicyName(text)
}

func (f *allowFlags) giveTo(b *botkit.Bot, cmd *cobra.Command) {
	b.Managed = f.managed
	b.AllowRead, b.AllowWrite = f.lists.Read, f.lists.Write
	b.AllowConsole, b.AllowForward = f.lists.Console, f.lists.Forward
	if cmd.Flags().Changed("allow-exec") {
		b.AllowExec = &f.exec
	}
}

// runsBot gives cmd the flags that set a bot up, and has it hand that bot to run.
func (a *App) runsBot(cmd *cobra.Command, dir *string, run func(context.Context, *botkit.Bot) error) *cobra.Command {
	var (
		link  botFlags
		allow allowFlags
		name  string
	)
	cmd.Args = takes(0, 0)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		b, err := link.bot(cmd.Context(), a, *dir)
		if err != nil {
			return err
		}
		_ = os.Unsetenv(tokenVariable) // the commands that the bot starts have no business with it
		b.Name, b.Log = name, a.Screen.Err
		allow.giveTo(b, cmd)
		go resident.Trim(cmd.Context())
		return run(cmd.Context(), b)
	}
	link.add(cmd)
	cmd.Flags().StringVar(&name, "name", "", "the bot's `NAME`, if the token gives none (default: the host's)")
	allow.add(cmd)
	return cmd
}

func (a *App) botRunCommand(dir *string) *cobra.Command {
	return a.runsBot(&cobra.Command{
		Use:   "run",
		Short: "Run the bot in the foreground",
		Long: `Run the bot until Ctrl-C or SIGTERM. The first run enrols it with a token. Flags are saved
in its folder, so later runs need none. DIR/bot.yaml says what the bot may be asked to do.`,
		Example: "  edgectl bot run --token TOKEN\n  edgectl bot run --token-file token.txt --proxy http://proxy.internal:3128 --allow-read /var/log",
	}, dir, func(ctx context.Context, b *botkit.Bot) error {
		b.Parts = append(b.Parts, rules.Part(a.Connectors...), jobs.Part(drivers.All()), deploy.Part, schedules.Part)
		return b.Run(ctx)
	})
}

func (a *App) botShellCommand(dir *string) *cobra.Command {
	var describe bool
	cmd := a.runsBot(&cobra.Command{
		Use:   "shell",
		Short: "Run the bot under its supervisor, which can upgrade it",
		Long: `Run the bot as ` + "`bot run`" + ` does, under a shell that starts it again when it exits or hangs, and that
carries out upgrades. It stays in the foreground; ` + "`bot install`" + ` makes a service of it.`,
		Example: "  edgectl bot shell --token TOKEN",
	}, dir, func(ctx context.Context, b *botkit.Bot) error {
		if describe {
			return a.Screen.Out.JSONLine(botkit.Describe(a.Version))
		}
		if err := a.startInstalled(ctx, b.Dir); ctx.Err() != nil {
			return nil // it was stopped, which is no failure
		} else if err != nil {
			return err
		}
		return b.Shell(ctx)
	})
	cmd.Flags().BoolVar(&describe, supervision.DescribeFlag, false, "print this executable's version, as a shell reads it")
	_ = cmd.Flags().MarkHidden(supervision.DescribeFlag)
	return cmd
}

func (a *App) botCallCommand(dir *string) *cobra.Command {
	o := sendOptions{peer: true}
	cmd := &cobra.Command{
		Use:     "call TARGET ACTION [k=v]... [-- ARGV...]",
		Short:   "Ask another bot to run an action, as this bot",
		Long:    "Ask other bots to run an action, through the relay. Each allows only what `peers` in its bot.yaml says.\n\n" + targetHelp,
		Example: "  edgectl bot call role=printer print-label --any order=1042",
		Args:    takes(2, many),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := client.OpenBot(*dir)
			if err != nil {
				return err
			}
			defer c.Close()
			return a.send(cmd, c, &o, args)
		},
	}
	o.addSendFlags(cmd)
	return cmd
}
