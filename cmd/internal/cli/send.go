package cli

import (
	"context"
	"errors"
	"net/http"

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
	detach, stdin, yes, dryRun, exitCode bool
	// file is the path that --file gave.
	file string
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

With --exit-code, edgectl exits as ssh does: with the remote command's code, the highest if
there are several, and with 255 for any failure that is not the command's own.

` + targetHelp,
		Example: `  edgectl send shop-17 facts
  edgectl send shop-17 exec -- tar -cz /etc/app > app.tgz
  edgectl send shop-17 exec --stdin -- sh < script.sh
  edgectl send shop-17 exec --exit-code -- grep -q ERROR /var/log/app.log
  edgectl send shop-17 file.write path=/srv/drop/logo.png -f logo.png
  edgectl send region=eu restart-app --dry-run
  edgectl send region=eu restart-app --batch 10% --max-failures 2
  edgectl send all exec --queue 24h --detach --yes -- apt-get -y upgrade`,
		Args:              takes(2, many),
		ValidArgsFunction: a.completeSend,
	}
	cmd.RunE = a.remote(func(_ context.Context, c *client.Client, args []string) error { return a.send(cmd, c, &o, args) })
	o.addSendFlags(cmd)
	cmd.Flags().BoolVar(&o.detach, "detach", false, "print the run's id and return, without waiting")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "list the bots that it would reach, and send nothing")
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
	cmd.Flags().BoolVarP(&o.stdin, "stdin", "i", false, "pass standard input as the argument stdin, or as the content of file.write")
	cmd.Flags().StringVarP(&o.file, "file", "f", "", "as --stdin, but read this `FILE`")
	_ = cmd.MarkFlagFilename("file")
	cmd.Flags().BoolVar(&o.exitCode, exitCodeFlag, false, "exit with the remote command's code, or with 255 if there is none")
	unknownLabelsFlag(cmd, &o.AllowUnknownLabels)
}

func (a *App) send(cmd *cobra.Command, c *client.Client, o *sendOptions, words []string) error {
	ctx := cmd.Context()
	if o.exitCode && o.detach {
		return fleet.Invalid("--exit-code waits for the command, and --detach does not").WithHint("leave one out")
	}
	words, argv := splitAtDash(cmd, words)
	args, err := a.arguments(ctx, o, words[1], words[2:], argv)
	if err != nil {
		return err
	}
	if o.dryRun {
		return a.dryRun(ctx, c, client.Request{Target: words[0], Action: words[1], Args: args, SendOptions: o.SendOptions})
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
	takesInput := words[1] == "exec" || words[1] == writeAction && args.Get("content") == nil
	if takesInput && o.inputPath() == "" && a.Screen.InputWaits() {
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
			live.Picked = o.Any
			live.PassesExitCode = o.exitCode
			request.Observer = live.Observer()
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
	if _, unsuccessful := errors.AsType[exitError](err); unsuccessful && o.exitCode {
		err = remoteExitError(highestExitCode(run))
	}
	switch {
	case errors.Is(err, context.Canceled) && run == nil:
		a.Screen.Notef("Interrupted before the relay confirmed the run.")
	case errors.Is(err, context.Canceled):
		a.noteCancelled(run)
	case run != nil && !run.ReadOnly && unsettled(run) > 0 && problemWith(err, http.StatusUnauthorized) != nil:
		a.Screen.Notef("The run was sent, and may still be going. To see what came of it: edgectl runs show %s", run.ID)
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
