package cli

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/report"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const targetHelp = `A TARGET is a name (shop-17), names and globs (shop-1*,depot-2), a label selector
(region=eu,tier!=dev) or all. Selectors also take status, version, transport and facts.KEY.`

// sendOptions are the flags of send, and of the commands that share some of them.
type sendOptions struct {
	fleet.SendOptions
	detach, stdin, yes bool
	// peer is set for a bot that asks another. It cannot look its runs up afterwards.
	peer bool
}

func (a *App) sendCommand() *cobra.Command {
	var o sendOptions
	cmd := &cobra.Command{
		Use:   "send TARGET ACTION [k=v]... [-- ARGV...]",
		Short: "Run an action on bots",
		Long: `Run an action on bots, and wait for every result. Ctrl-C cancels the run.

One bot's output streams as it is made, to standard output and standard error. Many bots
give a table, with identical outputs folded together. Standard input is sent only with
--stdin. A run that can change more than one bot asks first.

` + targetHelp,
		Example: `  edgectl send shop-17 facts
  edgectl send shop-17 exec -- tar -cz /etc/app > app.tgz
  edgectl send shop-17 exec --stdin -- sh < script.sh
  edgectl send region=eu restart-app --batch 10% --max-failures 2
  edgectl send all exec --queue 24h --detach --yes -- apt-get -y upgrade`,
		Args:              takes(2, many),
		ValidArgsFunction: a.completeSend,
	}
	cmd.RunE = a.remote(func(_ context.Context, c *client.Client, args []string) error { return a.send(cmd, c, &o, args) })
	o.addSendFlags(cmd)
	cmd.Flags().BoolVar(&o.detach, "detach", false, "print the run's id and return, without waiting")
	return cmd
}

// addRunFlags adds the flags that any new run takes.
func (o *sendOptions) addRunFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(value(&o.Timeout, positiveDuration), "timeout", "end the action after this `DURATION` (default 30s if it is read-only, else 1h)")
	flags.Var(value(&o.Queue, fleet.ParseDuration), "queue", "wait this `DURATION` for offline bots")
	flags.StringVar(&o.Key, "id", "", "a repeat with the same `KEY` returns the first run")
	flags.StringVar(&o.Batch, "batch", "", "run on `N` bots at a time, or on N% of them")
	flags.Var(value(&o.MaxFailures, func(text string) (*int, error) {
		n, err := between(0, fleet.MaxBots)(text)
		return &n, err
	}), "max-failures", "start no more bots once more than `N` have failed")
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask before changing more than one bot")
}

func (o *sendOptions) addSendFlags(cmd *cobra.Command) {
	o.addRunFlags(cmd)
	cmd.Flags().BoolVar(&o.Any, "any", false, "run on the one least busy bot of the target")
	cmd.Flags().BoolVarP(&o.stdin, "stdin", "i", false, "pass standard input as the argument stdin")
	unknownLabelsFlag(cmd, &o.AllowUnknownLabels)
}

func (a *App) send(cmd *cobra.Command, c *client.Client, o *sendOptions, words []string) error {
	ctx := cmd.Context()
	words, argv := splitAtDash(cmd, words)
	args, err := a.arguments(ctx, words[2:], argv, o.stdin)
	if err != nil {
		return err
	}
	start := c.Send
	if o.detach {
		start = c.Start
	}
	refused := false
	err = a.dispatch(ctx, o, words[1], func(r client.Request) (*fleet.Run, error) {
		r.Target, r.Action, r.Args = words[0], words[1], args
		run, err := start(ctx, r)
		if run != nil && run.Args == "" && a.json() {
			run.Args = args.Describe()
		}
		refused = run != nil && run.Counts[fleet.Refused] > 0 || problemWith(err, http.StatusBadRequest) != nil
		return run, err
	})
	// It is looked at last, since the command before this one in a pipeline may be slow to write.
	if words[1] == "exec" && !o.stdin && a.Screen.InputWaits() {
		a.Screen.Notef("Standard input was not sent. To send it, add --stdin.")
	}
	if refused && !o.peer && fleet.CheckName(words[0]) == nil {
		a.noteWarnings(ctx, c, words[0])
	}
	return err
}

// noteWarnings gives a bot's own warnings, since a slip in its bot.yaml or a plugin is often why it lacks or refuses an action.
func (a *App) noteWarnings(ctx context.Context, c *client.Client, name string) {
	if bot, err := c.Bot(ctx, name); err == nil {
		for _, warning := range bot.Warnings {
			a.Screen.Notef("%s warns: %s", name, fleet.PrintableLine(warning))
		}
	}
}

// arguments makes a run's arguments of k=v words, of what followed "--", and of standard input.
func (a *App) arguments(ctx context.Context, pairs, argv []string, stdin bool) (fleet.Args, error) {
	values := map[string]any{}
	var fault error
	add := func(name string, value any, text string) {
		if _, twice := values[name]; twice {
			fault = fleet.Invalid("the argument %s is given twice", fleet.Clip(name, 80))
		} else if !utf8.ValidString(text) {
			fault = fleet.Invalid("the argument %s is not UTF-8 text, and would not arrive as it is", fleet.Clip(name, 80)).
				WithHint("encode it, with base64 for one")
		}
		values[name] = value
	}
	for _, pair := range pairs {
		name, text, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, fleet.Invalid("%q is not an argument", fleet.Clip(pair, 24)).
				WithHint("write it as name=value, or put a command line after --")
		}
		add(name, text, text)
	}
	if len(argv) > 0 {
		add(fleet.ArgvParam, argv, strings.Join(argv, " "))
	}
	if stdin {
		data, err := a.Screen.ReadAll(ctx, fleet.MaxArgs+1)
		if err != nil {
			return nil, err
		} else if len(data) > fleet.MaxArgs {
			return nil, fleet.Invalid("standard input is larger than the limit of %d bytes for a run's arguments", fleet.MaxArgs)
		}
		add("stdin", string(data), string(data))
	}
	if fault != nil {
		return nil, fault
	}
	return fleet.NewArgs(values)
}

// dispatch starts a run and reports it. The relay says when a run would change
// several bots, so the usual case costs no extra round trip.
func (a *App) dispatch(ctx context.Context, o *sendOptions, what string, start func(client.Request) (*fleet.Run, error)) error {
	request := client.Request{SendOptions: o.SendOptions}
	if !o.yes {
		request.MaxChanged = 1
	}
	for {
		var live *report.Live
		if !a.json() && !o.detach {
			live = report.NewLive(a.Screen)
			live.Picked, request.Observer = o.Any, live.Observer()
		}
		noted := a.noteInterrupt(ctx)
		run, err := start(request)
		noted()
		wide := problemWith(err, http.StatusPreconditionRequired)
		if wide == nil {
			return a.concludeSend(o, live, run, err)
		}
		if err := a.confirm(ctx, what, wide.Bots); err != nil {
			return err
		}
		// If the target has grown since the question, it is asked again.
		request.MaxChanged = max(len(wide.Bots), 1)
	}
}

// noteInterrupt answers Ctrl-C at once, since bots can take seconds to confirm a cancel.
func (a *App) noteInterrupt(ctx context.Context) (stop func()) {
	said := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(said)
		a.Screen.Notef("Cancelling. Press Ctrl-C again to leave without waiting.")
	})
	return func() {
		if !prevent() {
			<-said
		}
	}
}

// confirm returns nil if the user agrees that what may change the bots.
func (a *App) confirm(ctx context.Context, what string, bots []string) error {
	count := phrase.Count(len(bots), "bot")
	if !a.Screen.Interactive() {
		return fleet.Problemf(http.StatusPreconditionRequired, "%s can change %s: %s", what, count, phrase.Names(bots, 8)).
			WithHint("nothing was sent; add --yes to go ahead")
	}
	a.Screen.Notef("%s can change %s: %s", what, count, phrase.Names(bots, 40))
	yes, err := a.Screen.Confirm(ctx, "Go ahead?")
	if yes {
		return nil
	}
	a.Screen.Notef("Nothing was sent.")
	if err != nil {
		return err
	}
	return exitError(ExitFailed)
}

func (a *App) concludeSend(o *sendOptions, live *report.Live, run *fleet.Run, err error) error {
	if o.detach && err == nil {
		return show(a, run, func() {
			a.Screen.Out.Linef("%s", run.ID)
			to := phrase.Count(len(run.Results), "bot")
			if len(run.Results) == 1 {
				to = run.Results[0].Bot
			}
			a.Screen.Notef("Sent to %s. To follow it: edgectl runs wait %s", to, run.ID)
		})
	}
	err = a.conclude(live, run, err)
	switch {
	case errors.Is(err, context.Canceled) && run == nil:
		a.Screen.Notef("Interrupted before the relay confirmed the run.")
	case errors.Is(err, context.Canceled):
		a.noteCancelled(run)
	case run != nil && !run.ReadOnly && !o.peer && live != nil && a.Screen.Out.Failure() == nil:
		a.noteNextStep(run)
	}
	return err
}

// conclude finishes the report of a run that was waited for. live is nil for JSON.
func (a *App) conclude(live *report.Live, run *fleet.Run, err error) error {
	if live != nil {
		live.Finish(run)
	} else if run != nil {
		err = errors.Join(err, a.Screen.Out.JSON(run))
	}
	if err != nil {
		return err
	}
	return outcome(run)
}

// unsettled returns how many of a run's bots may still be running it.
func unsettled(run *fleet.Run) int {
	return run.Counts[fleet.Queued] + run.Counts[fleet.Running] + run.Counts[fleet.Unknown]
}

// noteCancelled says what the bots have confirmed of a cancel.
func (a *App) noteCancelled(run *fleet.Run) {
	if open := unsettled(run); open > 0 {
		a.Screen.Notef("The cancel is not confirmed by %s, where the action may still be running (%s).\nTo see what came of it: edgectl runs show %s",
			phrase.Count(open, "bot"), run.Counts, run.ID)
	} else {
		a.Screen.Notef("Run %s is confirmed to be over: %s.", run.ID, run.Counts)
	}
}

func (a *App) noteNextStep(run *fleet.Run) {
	if run.Counts[fleet.Unknown] > 0 {
		a.Screen.Notef("Where it is unknown, the result comes when the bot returns: edgectl runs show %s", run.ID)
	}
	if len(run.Results) > 1 && run.Counts[fleet.OK]+unsettled(run) < len(run.Results) {
		a.Screen.Notef("To try again where it did not succeed: edgectl runs retry %s", run.ID)
	}
}
