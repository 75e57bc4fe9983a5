package cli

import (
	"context"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/console"
	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/report"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// exitsAsRemote is the annotation of a command that always exits as send does with --exit-code.
const exitsAsRemote = "exits-as-remote"

type consoleOptions struct {
	user                 string
	terminal, noTerminal bool
	escape               console.Escape
}

func (a *App) consoleCommand() *cobra.Command {
	var o consoleOptions
	cmd := &cobra.Command{
		Use:   "console BOT [-- ARGV...]",
		Short: "Open a recorded terminal on a bot",
		Long: `Open a terminal on a bot, with a login shell or the program ARGV. The relay records its output.
It outlives a lost link and a restart of the relay. The bot's owner lists the accounts in allow.console.

After Enter, ~. ends the console, ~d detaches from it, ~? lists these keys and ~~ types a tilde.

Unless standard input and output are both terminals, it is a plain two-way pipe, with exact
bytes and standard error apart. Ctrl-C then ends the console.

edgectl exits as ssh does: with the program's code, or with 255 if there is none.`,
		Example: `  edgectl console shop-17
  edgectl console shop-17 --user till -- top
  tar -c site | edgectl console shop-17 -- tar -x -C /srv`,
		SuggestFor:        []string{"shell", "ssh"},
		Annotations:       map[string]string{exitsAsRemote: ""},
		Args:              consoleArguments,
		ValidArgsFunction: first(a.completeBots),
	}
	cmd.RunE = a.remote(func(ctx context.Context, c *client.Client, args []string) error {
		return a.openConsole(ctx, c, &o, args[0], args[1:])
	})
	flags := cmd.Flags()
	flags.StringVar(&o.user, "user", "", "run as the account `NAME` (default: the first that the owner lists)")
	flags.BoolVarP(&o.terminal, "terminal", "t", false, "give the program a terminal, even if there is none here")
	flags.BoolVarP(&o.noTerminal, "no-terminal", "T", false, "be a plain pipe, even on a terminal")
	escapeFlag(cmd, &o.escape)
	return cmd
}

func escapeFlag(cmd *cobra.Command, escape *console.Escape) {
	*escape = console.DefaultEscape
	cmd.Flags().Var(value(escape, console.ParseEscape), "escape", "the escape `KEY`: a character, a control key such as ^], or none (default ~)")
}

func consoleArguments(cmd *cobra.Command, args []string) error {
	if before, _ := splitAtDash(cmd, args); len(before) > 1 {
		return fleet.Invalid("a console is on one bot, and its command goes after --").WithHint("for example: edgectl console shop-17 -- top")
	}
	return takes(1, many)(cmd, args)
}

func (a *App) openConsole(ctx context.Context, c *client.Client, o *consoleOptions, bot string, argv []string) error {
	if o.terminal && o.noTerminal {
		return fleet.Invalid("-t asks for a terminal, and -T for none").WithHint("leave one out")
	}
	if err := a.refuseJSON("a console"); err != nil {
		return err
	}
	if err := checkOneBot(ctx, c, bot); err != nil {
		return err
	}
	_, isKeyboard := a.Screen.In()
	withTerminal := o.terminal || !o.noTerminal && isKeyboard && a.Screen.Out.Terminal()
	operator := console.Operator{Client: c, Screen: a.Screen, Escape: o.escape}
	outcome, err := operator.Open(ctx, bot, fleet.ConsoleRequest{User: o.user, Argv: argv}, withTerminal)
	return a.concludeConsole(outcome, explainOffline(ctx, c, bot, err))
}

func (a *App) refuseJSON(what string) error {
	if a.json() {
		return fleet.Invalid("%s has no JSON form", what).WithHint("`edgectl consoles -o json` lists consoles, and `edgectl consoles export ID` gives a recording as JSON Lines")
	}
	return nil
}

// checkOneBot refuses a target that is not a bot's name, and says which bots it matches.
func checkOneBot(ctx context.Context, c *client.Client, target string) error {
	if fleet.CheckName(target) == nil {
		return nil
	}
	if account, bot, ok := strings.Cut(target, "@"); ok && fleet.CheckName(bot) == nil && fleet.CheckAccount(account) == nil {
		return fleet.Invalid("the account is given with --user").WithHint("edgectl console %s --user %s", bot, account)
	}
	bots, err := c.Bots(ctx, target)
	if err != nil {
		return err
	}
	problem := fleet.Invalid("a console takes the name of one bot, and %q is a target that matches %s", fleet.Clip(target, 80), phrase.Count(len(bots), "bot"))
	if len(bots) == 0 {
		return problem.WithHint("`edgectl bots` lists them")
	}
	names := make([]string, len(bots))
	for i := range bots {
		names[i] = bots[i].Name
	}
	return problem.WithHint("name one of %s; `edgectl send` runs a command on many", phrase.Names(names, 8))
}

// explainOffline adds when the bot was last seen, if its being offline is why a console did not start.
func explainOffline(ctx context.Context, c *client.Client, name string, err error) error {
	problem := problemWith(err, http.StatusServiceUnavailable)
	if problem == nil || problem.Detail != name+" is offline" {
		return err
	}
	hint := "`edgectl send --queue` leaves a command for its return"
	if bot, err := c.Bot(ctx, name); err == nil && bot.LastSeen != nil {
		hint = "it was last seen " + phrase.Relative(*bot.LastSeen) + "; " + hint
	}
	return problem.WithHint("%s", hint)
}

func (a *App) concludeConsole(outcome console.Outcome, err error) error {
	// A reader that has left, as head does, wants no message.
	if outcome.Farewell != "" && a.Screen.Out.Failure() == nil {
		a.Screen.Notef("%s", outcome.Farewell)
	}
	switch {
	case err != nil:
		return err
	case !outcome.Exited:
		return exitError(report.NoExitCode)
	}
	return remoteExitError(report.NarrowExitCode(outcome.ExitCode))
}
