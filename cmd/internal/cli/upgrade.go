package cli

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) upgradeCommands() []*cobra.Command {
	return []*cobra.Command{a.releaseCommand(), a.upgradeCommand(), a.rolloutsCommand(), a.pluginsCommand()}
}

func (a *App) upgradeCommand() *cobra.Command {
	var request fleet.RolloutRequest
	var pace paceFlags
	cmd := &cobra.Command{
		Use:   "upgrade TARGET --to VERSION",
		Short: "Move bots to a published version, in waves",
		Long: `Move bots to a published version, in waves. A bot on which it fails goes back by itself, and the
rollout halts. The rollout lives in the relay, so Ctrl-C leaves it running, and bots that are
offline catch up when they return. To go back, upgrade to the older version.

` + targetHelp,
		Example: `  edgectl upgrade all --to 1.4.0
  edgectl upgrade role=till --to 1.4.0 --canary shop-17 --waves 10%,50%,100% --soak 1h --check till-status`,
		Args:              takes(1, 1),
		ValidArgsFunction: first(a.completeTarget),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			request.Target = args[0]
			request.Waves, request.Canary, request.MaxFailures, request.Soak = pace.Waves, pace.Canary, pace.MaxFailures, pace.Soak
			if request.Version == "" {
				return fleet.Invalid("no version was given").WithHint("add --to VERSION; `edgectl release list` shows those that are published")
			}
			return a.upgrade(ctx, c, request, pace.detach)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Version, "to", "", "the `VERSION` to move to")
	flags.Var(value(&request.Probation, durationText), "probation", "the `DURATION` for which a bot must stay healthy (default "+fleet.FormatDuration(fleet.DefaultProbation)+")")
	flags.StringVar(&request.Check, "check", "", "an `ACTION` that must succeed at the end of each bot's probation")
	a.addPaceFlags(cmd, &pace)
	flags.Lookup("waves").Usage = "the `SIZES` that have been reached by the end of each wave (default " + fleet.DefaultWaves + ")"
	yesFlag(cmd, &request.Yes)
	unknownLabelsFlag(cmd, &request.AllowUnknownLabels)
	completeFlag(cmd, "to", a.completeVersions)
	completeFlag(cmd, "check", func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		return a.completeSend(cmd, append(args, "all")[:1], typed)
	})
	return cmd
}

func (a *App) upgrade(ctx context.Context, c *client.Client, request fleet.RolloutRequest, detach bool) error {
	if request.Check != "" {
		a.noteDoubtfulCheck(ctx, c, request)
	}
	r, err := confirmed(ctx, a, "the upgrade to "+request.Version, &request.Yes, func() (*fleet.Rollout, error) { return c.Upgrade(ctx, request) })
	if err != nil {
		return err
	}
	a.announceRollout(r, detach)
	if detach {
		return show(a, r, func() {})
	}
	return a.waitRollout(ctx, c, r.ID)
}

// noteDoubtfulCheck warns of a check that no bot could run today. It is no error, since the new version may bring it.
func (a *App) noteDoubtfulCheck(ctx context.Context, c *client.Client, request fleet.RolloutRequest) {
	bots, err := c.Actions(ctx, request.Target)
	if err != nil || len(bots) == 0 {
		return // the upgrade says what is wrong with the target
	}
	var fault error = fleet.UnknownAction(request.Check, bots[0].Actions)
	for _, bot := range bots {
		for _, action := range bot.Actions {
			if action.Name != request.Check {
				continue
			}
			if action.Refusal != "" {
				fault = errors.New(action.Refusal)
			} else {
				_, fault = action.Check(nil)
				if fault == nil {
					return
				}
			}
		}
	}
	a.Screen.Notef("Warning: no bot of the target could run the check now: %s\nUnless version %s changes that, the first wave will be rolled back.",
		fleet.PrintableLine(fault.Error()), request.Version)
}

// confirmed makes a change. If the relay wants a yes for it, it asks the user for one and tries again.
func confirmed[T any](ctx context.Context, a *App, what string, yes *bool, change func() (T, error)) (T, error) {
	result, err := change()
	wide := problemWith(err, http.StatusPreconditionRequired)
	if wide == nil {
		return result, err
	}
	if err := a.confirm(ctx, what, wide.Bots); err != nil {
		return result, err
	}
	*yes = true
	return change()
}

// consentFlags are what the user has agreed to in advance.
type consentFlags struct{ yes, allowUnknownLabels bool }

// consented makes a change to at most one bot, or to as many as the user agrees to. If they have grown in number by then, it asks again.
func consented[T any](ctx context.Context, a *App, what string, flags consentFlags, change func(client.Consent) (T, error)) (T, error) {
	consent := client.Consent{MaxChanged: 1, AllowUnknownLabels: flags.allowUnknownLabels}
	if flags.yes {
		consent.MaxChanged = 0
	}
	for {
		result, err := change(consent)
		wide := problemWith(err, http.StatusPreconditionRequired)
		if wide == nil {
			return result, err
		}
		if err := a.confirm(ctx, what, wide.Bots); err != nil {
			return result, err
		}
		consent.MaxChanged = max(len(wide.Bots), 1)
	}
}

func unknownLabelsFlag(cmd *cobra.Command, allow *bool) {
	cmd.Flags().BoolVar(allow, "allow-unknown-labels", false, "go ahead though the target tests a label that no bot has")
}

func yesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask before changing more than one bot")
}

func (a *App) completeVersions(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, (*client.Client).Releases, func(found candidates, r *fleet.Release) {
		found[r.Version] = strings.Join(platformsOf(r), " ")
	}).offer("", typed)
}
