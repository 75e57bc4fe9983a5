package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/internal/release"
)

type policyPushOptions struct {
	// request lacks what is signed.
	request fleet.PolicyPush
	pace    paceFlags
	serial  int
	key     *client.KeyFile
}

func (a *App) pushPolicyCommand() *cobra.Command {
	var o policyPushOptions
	cmd := &cobra.Command{
		Use:   "push NAME FILE",
		Short: "Sign a bot.yaml, and roll it out to the bots that name it",
		Long: `Sign a file with the release key, and make it the bot.yaml of each bot whose owner wrote ` + "`managed: NAME`" + `.
It goes out in waves. Each bot checks it first, and undoes it if it then cannot link. Bots that are offline,
or that come later, get it too. Each owner's ` + "`managed` and `upgrades.hold`" + ` stay as they are.`,
		Example: "  edgectl policy push tills tills.yaml\n  edgectl policy push tills tills.yaml --canary shop-17 --waves 10%,100% --soak 1h",
		Args:    takes(2, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return a.completePolicies(cmd, args, typed)
			}
			return first(completeLocalFiles)(cmd, args[1:], typed)
		},
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			return a.pushPolicy(ctx, c, args[0], args[1], &o)
		}),
	}
	a.addPaceFlags(cmd, &o.pace)
	o.key = signingKeyFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.request.Bots, "bots", "", "give it to no bot outside this `TARGET` of names and labels")
	flags.Var(value(&o.request.Probation, durationText), "probation",
		"the `DURATION` that a bot has to link under it (default "+fleet.FormatDuration(fleet.DefaultPolicyProbation)+")")
	flags.Var(value(&o.serial, between(1, release.MaxSerial)), "serial", "sign it with the serial `N` (default: one from this machine's clock)")
	yesFlag(cmd, &o.request.Yes)
	unknownLabelsFlag(cmd, &o.request.AllowUnknownLabels)
	completeFlag(cmd, "bots", a.completeTarget)
	return cmd
}

// readPushable returns the text of a file that may be pushed under a name.
func (a *App) readPushable(name, file string) (string, error) {
	if err := fleet.CheckPolicyName(name); err != nil {
		return "", err
	}
	text, checked, err := readPolicy(file)
	if err != nil {
		return "", err
	}
	if err := managed.CheckText(file, text); err != nil {
		return "", err
	}
	if checked.Managed != "" && checked.Managed != name {
		return "", fleet.Invalid("%s says `managed: %s`, and a push to %s never changes that key", file, checked.Managed, name).
			WithHint("push it to %s, or remove the line", checked.Managed)
	}
	if checked.SetsHold {
		a.Screen.Notef("The file's upgrades.hold is ignored: each machine keeps its owner's.")
	}
	return string(text), nil
}

func (a *App) pushPolicy(ctx context.Context, c *client.Client, name, file string, o *policyPushOptions) error {
	text, err := a.readPushable(name, file)
	if err != nil {
		return err
	}
	signed, err := c.SignPolicy(ctx, client.PolicyDraft{Name: name, Text: text, Serial: o.serial, Key: *o.key})
	if err != nil {
		return err
	}
	request := o.request
	request.Manifest, request.Text, request.Pace = signed.Manifest, signed.Text, o.pace.Pace
	pushed, err := confirmed(ctx, a, "the policy "+name, &request.Yes, func() (*fleet.PolicyPushed, error) { return c.PushPolicy(ctx, request) })
	if err != nil {
		return err
	}
	a.noteLeftOut(pushed)
	rollouts := []fleet.Rollout{pushed.Rollout}
	outcome := a.followRollouts(ctx, c, rollouts, o.pace.detach)
	pushed.Rollout = rollouts[0]
	return cmp.Or(show(a, pushed, func() {}), outcome)
}

func (a *App) noteLeftOut(pushed *fleet.PolicyPushed) {
	if old := pushed.TooOld; len(old) > 0 {
		a.Screen.Notef("Too old to take a pushed policy, until upgraded (%s): %s", phrase.Count(len(old), "bot"), phrase.Names(old, 8))
	}
	if others := pushed.Unmanaged; len(others) > 0 {
		a.Screen.Notef("Left alone, since bot.yaml does not say `managed: %s` (%s): %s", pushed.Name, phrase.Count(len(others), "bot"), phrase.Names(others, 8))
	}
	if pushed.Rollout.Total == 0 {
		a.Screen.Notef("No bot has `managed: %s` yet. Any that comes to will take this at once. To prevent that: edgectl policy remove %[1]s", pushed.Name)
	}
}
