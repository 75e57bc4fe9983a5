package cli

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) deploymentsCommand() *cobra.Command {
	return parent(
		&cobra.Command{
			Use:   "deployments",
			Short: "Keep your own files on bots: list the deployments, compare, retry and push",
			Long: `A deployment says which files a set of bots must have, what makes them take effect, and how to tell that
it worked. It is part of the fleet file, and ` + "`edgectl apply`" + ` rolls it out:

  deployments:
    till-app:
      bots: role=till
      files:
        /opt/till: {from: dist/till}
        /etc/till/till.conf: {template: till.conf.tmpl}
      activate: restart-app
      check: app-healthy`,
			Example: "  edgectl deployments\n  edgectl deployments show till-app",
			RunE:    a.remote(a.listDeployments),
		},
		&cobra.Command{
			Use: "show NAME", Short: "Show where each bot stands with a deployment",
			Example: "  edgectl deployments show till-app",
			Args:    takes(1, 1), ValidArgsFunction: first(a.completeDeployments), RunE: a.remote(a.showDeployment),
		},
		&cobra.Command{
			Use: "diff NAME BOT", Short: "Compare a bot's real files with those that it should have",
			Long: `Compare a bot's real files with those that it should have. Their lines are shown only where the bot's policy lets
them be read, and never for a template that uses vars. Otherwise the bot says only that a file differs.`,
			Example: "  edgectl deployments diff till-app shop-17",
			Args:    takes(2, 2), ValidArgsFunction: a.completeDeploymentThen(a.completeBots), RunE: a.remote(a.diffDeployment),
		},
		a.retryDeploymentCommand(),
		a.pushDeploymentCommand(),
	)
}

func (a *App) completeDeployments(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	add := func(found candidates, d *fleet.Deployment) { found[d.Name] = d.Counts.String() }
	return lookUp(cmd, a, (*client.Client).Deployments, add).offer("", typed)
}

func (a *App) completeDeploymentThen(second cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return a.completeDeployments(cmd, args, typed)
		}
		return first(second)(cmd, args[1:], typed)
	}
}

func (a *App) listDeployments(ctx context.Context, c *client.Client, _ []string) error {
	deployments, err := c.Deployments(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.Deployment]{
		columns: []screen.Column{
			{Title: "NAME"}, {Title: "TARGET", Flexible: true, Optional: true}, {Title: "REV"}, {Title: "CHANGED"}, {Title: "BY"},
			{Title: "BOTS", Flexible: true, Wrap: true},
		},
		row: func(d *fleet.Deployment) []string {
			return []string{d.Name, d.Target, strconv.Itoa(d.Revision), phrase.Relative(d.Changed), d.By, cmp.Or(d.Counts.String(), "none")}
		},
		empty: "No deployments. To see how to add one: edgectl deployments --help",
	}.show(a, deployments)
}

func (a *App) showDeployment(ctx context.Context, c *client.Client, args []string) error {
	d, err := c.Deployment(ctx, args[0])
	if err != nil {
		return err
	}
	if a.json() {
		return show(a, d, nil)
	}
	a.Screen.Out.Linef("%s, revision %d, by %s at %s: %s", d.Name, d.Revision, d.By, phrase.Time(d.Changed), cmp.Or(d.Counts.String(), "no bots"))
	err = listing[fleet.DeployedBot]{
		columns: []screen.Column{
			{Title: "BOT"}, {Title: "STATE", Status: true}, {Title: "REV"},
			{Title: "DRIFT", Flexible: true, Wrap: true, Optional: true}, {Title: "DETAIL", Flexible: true, Wrap: true, Optional: true},
		},
		row: func(b *fleet.DeployedBot) []string {
			revision := "-"
			if b.Revision != 0 {
				revision = strconv.Itoa(b.Revision)
			}
			return []string{b.Bot, string(b.State), revision, strings.Join(b.Drift, ", "), b.Error}
		},
		empty: "A bot gets it as soon as it matches the target.",
	}.show(a, d.Bots)
	if d.Counts[fleet.DeploymentRolledBack]+d.Counts[fleet.DeploymentRefused] > 0 {
		a.Screen.Notef("Once the cause is put right: edgectl deployments retry %s", d.Name)
	}
	return err
}

func (a *App) diffDeployment(ctx context.Context, c *client.Client, args []string) error {
	stop := a.Screen.Progress(func() string { return "comparing…" })
	diff, err := c.DiffDeployment(ctx, args[0], args[1])
	stop()
	if err != nil {
		return err
	}
	return show(a, diff, func() {
		for _, f := range diff.Files {
			line := f.Path + ": " + cmp.Or(f.Detail, "differs")
			if f.Withheld != "" {
				line += " (" + f.Withheld + ")"
			}
			a.Screen.Out.Linef("%s", fleet.PrintableLine(line))
			for line := range strings.Lines(fleet.Printable(f.Diff)) {
				a.Screen.Out.Linef("%s", strings.TrimSuffix(line, "\n"))
			}
		}
		if diff.More > 0 {
			a.Screen.Out.Linef("and %d more", diff.More)
		}
		a.Screen.Out.Linef("%s against revision %d: %d the same, %d different.", diff.Bot, diff.Revision, diff.Same, len(diff.Files)+diff.More)
	})
}

func (a *App) retryDeploymentCommand() *cobra.Command {
	var detach bool
	cmd := &cobra.Command{
		Use:   "retry NAME [TARGET]",
		Short: "Have the bots that refused a revision, or rolled it back, try it again",
		Long: `A bot tries each revision once. This asks those that gave up to try again, and lets a rollout that they halted go on.
With no target, a revision whose rollout was aborted gets a new one.
With a target, the bots of it whose files have drifted also put those back. It exits 3 if some fail again.

` + targetHelp,
		Example: "  edgectl deployments retry till-app\n  edgectl deployments retry till-app shop-17",
		Args:    takes(1, 2), ValidArgsFunction: a.completeDeploymentThen(a.completeTarget),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			return a.retryDeployment(ctx, c, args[0], strings.Join(args[1:], ""), detach)
		}),
	}
	cmd.Flags().BoolVar(&detach, "detach", false, "do not wait for the bots")
	return cmd
}

func (a *App) retryDeployment(ctx context.Context, c *client.Client, name, target string, detach bool) error {
	retried, err := c.RetryDeployment(ctx, name, target)
	if err != nil {
		return err
	}
	if len(retried.Bots) == 0 && retried.Rollout == nil {
		return show(a, retried, func() { a.Screen.Out.Linef("No bot has given up on revision %d of %s.", retried.Revision, name) })
	}
	if len(retried.Bots) == 0 {
		rollouts := []fleet.Rollout{*retried.Rollout}
		outcome := a.followRollouts(ctx, c, rollouts, detach)
		retried.Rollout = &rollouts[0]
		return cmp.Or(show(a, retried, func() {}), outcome)
	}
	if !a.json() {
		a.Screen.Out.Linef("Trying revision %d of %s again on %s.", retried.Revision, name, phrase.Names(retried.Bots, 8))
	}
	var outcome error
	if !detach {
		outcome = a.followRetry(ctx, c, retried)
	}
	return cmp.Or(show(a, retried, func() {}), outcome)
}

// followRetry waits for the bots themselves, since those that came to the target later are in no rollout, and then for a rollout that goes on.
func (a *App) followRetry(ctx context.Context, c *client.Client, retried *fleet.DeploymentRetried) error {
	stop := a.Screen.Progress(func() string { return "waiting for the bots…" })
	bots, err := c.WaitDeployment(ctx, retried.Name, retried.Bots)
	stop()
	if err != nil {
		return err
	}
	var outcome error
	counts := fleet.DeploymentCounts{}
	for _, b := range bots {
		counts[b.State]++
		if b.State == fleet.DeploymentCurrent {
			continue
		}
		outcome = exitError(ExitPartial)
		if !a.json() && counts[b.State] <= maxOutcomeRows {
			a.Screen.Out.Linef("%s", strings.TrimSuffix(b.Bot+": "+string(b.State)+": "+fleet.PrintableLine(b.Error), ": "))
		}
	}
	if !a.json() {
		a.Screen.Out.Linef("%s.", counts)
	}
	if outcome != nil || retried.Rollout == nil {
		return outcome
	}
	return a.followRollouts(ctx, c, []fleet.Rollout{*retried.Rollout}, false)
}

func (a *App) pushDeploymentCommand() *cobra.Command {
	var (
		flags applyFlags
		file  string
	)
	cmd := &cobra.Command{
		Use:   "push NAME -f FILE",
		Short: "Roll out new contents for one deployment, with no need of an admin",
		Long: `Read one deployment's files as the fleet file names them, and roll out what they now hold. The rest of the
fleet file is not applied. The push is refused if the deployment's bots, paths, actions or other keys differ from those in force.
It needs an operator, who may be narrowed with --actions deploy:NAME. It exits 3 if a bot fails, or the rollout stops.`,
		Example: "  edgectl deployments push till-app -f fleet.yaml --yes",
		Args:    takes(1, 1), ValidArgsFunction: first(a.completeDeployments),
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "" {
				return misuse(cmd, "push needs -f FILE")
			}
			local, err := a.readFleetFile(cmd.Context(), file, args[0])
			if err != nil {
				return err
			}
			defer local.Close()
			return a.remote(func(ctx context.Context, c *client.Client, args []string) error {
				return a.apply(ctx, c, flags, local, func(request fleet.ApplyRequest) (*fleet.Applied, error) {
					if flags.yes {
						request.Base = nil // the pipelines of other deployments may push meanwhile
					}
					return c.PushDeployment(ctx, args[0], local, fleet.PushRequest{DryRun: request.DryRun, Base: request.Base})
				})
			})(cmd, args)
		},
	}
	addFleetFileFlag(cmd, &file)
	flags.add(cmd)
	cmd.Flags().BoolVar(&flags.pace.detach, "detach", false, "print the rollout's id and return")
	return cmd
}
