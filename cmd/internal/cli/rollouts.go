package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) rolloutsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rollouts",
		Short:   "List rollouts, or follow, pause, resume or abort one",
		Example: "  edgectl rollouts\n  edgectl rollouts show k3x7q2mzpa",
		RunE:    a.remote(func(ctx context.Context, c *client.Client, _ []string) error { return a.listRollouts(ctx, c) }),
	}
	return parent(cmd,
		a.rolloutCommand("show", "Show a rollout and each of its bots", a.showRollout),
		a.rolloutCommand("wait", "Follow a rollout until it ends or stops; Ctrl-C leaves it running", a.waitRollout),
		a.rolloutCommand("pause", "Start no more bots; those on probation see it through", a.steer((*client.Client).PauseRollout)),
		a.rolloutCommand("resume", "Go on with a paused or halted rollout; the failures so far no longer count", a.steer((*client.Client).ResumeRollout)),
		a.rolloutCommand("abort", "End a rollout for good; bots that have taken it keep it", a.steer((*client.Client).AbortRollout)),
	)
}

type rolloutVerb func(ctx context.Context, c *client.Client, id string) error

func (a *App) rolloutCommand(name, short string, run rolloutVerb) *cobra.Command {
	return &cobra.Command{
		Use: name + " ID", Short: short, Example: "  edgectl rollouts " + name + " k3x7q2mzpa",
		Args: takes(1, 1), ValidArgsFunction: first(a.completeRollouts),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error { return run(ctx, c, args[0]) }),
	}
}

func (a *App) steer(call func(*client.Client, context.Context, string) (*fleet.Rollout, error)) rolloutVerb {
	return func(ctx context.Context, c *client.Client, id string) error {
		r, err := call(c, ctx, id)
		if err != nil {
			return err
		}
		return show(a, r, func() { a.summariseRollout(r) })
	}
}

func waveOf(r *fleet.Rollout) string { return fmt.Sprintf("%d of %d", r.Wave, r.Waves) }

func (a *App) listRollouts(ctx context.Context, c *client.Client) error {
	rollouts, err := c.Rollouts(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.Rollout]{
		columns: []screen.Column{
			{Title: "ID"}, {Title: "STARTED"}, {Title: "BY"}, {Title: "WHAT"}, {Title: "TARGET", Flexible: true}, {Title: "VERSION"},
			{Title: "STATE", Status: true}, {Title: "WAVE"}, {Title: "BOTS", Flexible: true},
		},
		row: func(r *fleet.Rollout) []string {
			return []string{r.ID, phrase.Relative(r.Created), r.By, r.Subject(), fleet.Clip(r.Target, 80), r.Version, string(r.State), waveOf(r), r.Counts.String()}
		},
		empty: "No rollouts. `edgectl upgrade` starts one, and so does a deployment.",
	}.show(a, rollouts)
}

func (a *App) showRollout(ctx context.Context, c *client.Client, id string) error {
	r, err := c.Rollout(ctx, id)
	if err != nil {
		return err
	}
	return show(a, r, func() {
		a.Screen.Out.Fields([]screen.Field{
			{Name: "Rollout", Value: r.ID}, {Name: "What", Value: r.Subject()}, {Name: "Version", Value: r.Version}, {Name: "Target", Value: r.Target},
			{Name: "Started", Value: phrase.Time(r.Created) + " by " + r.By}, {Name: "Wave", Value: waveOf(r) + soakOf(r)},
			{Name: "Probation", Value: r.Probation}, {Name: "Soak", Value: r.Soak}, {Name: "Check", Value: r.Check},
			{Name: "May fail", Value: phrase.Count(r.MaxFailures, "bot")},
		}...)
		a.Screen.Out.Linef("")
		a.listRolloutBots(r, r.Bots)
		a.summariseRollout(r)
	})
}

func soakOf(r *fleet.Rollout) string {
	if r.SoakUntil.IsZero() || r.State != fleet.RolloutRunning {
		return ""
	}
	return ", and the next starts " + phrase.Relative(r.SoakUntil)
}

func (a *App) listRolloutBots(r *fleet.Rollout, bots []fleet.Upgrade) {
	if len(bots) == 0 {
		return
	}
	// Only an upgrade knows what each bot had before, and what it fetched.
	const fromColumn, fetchedColumn = 2, 4
	rows := make([][]string, len(bots))
	for i, b := range bots {
		var fetched string
		if b.Fetched > 0 {
			fetched = phrase.Size(b.Fetched)
		}
		if b.Delta {
			fetched += " delta"
		}
		rows[i] = []string{b.Bot, strconv.Itoa(b.Wave), string(b.State), b.Detail}
		if r.IsUpgrade() {
			rows[i] = slices.Insert(rows[i], fromColumn, b.From)
			rows[i] = slices.Insert(rows[i], fetchedColumn, fetched)
		}
	}
	columns := []screen.Column{{Title: "BOT"}, {Title: "WAVE"}, {Title: "STATE", Status: true}, {Title: "DETAIL", Flexible: true, Wrap: true}}
	if r.IsUpgrade() {
		columns = slices.Insert(columns, fromColumn, screen.Column{Title: "FROM"})
		columns = slices.Insert(columns, fetchedColumn, screen.Column{Title: "FETCHED"})
	}
	a.Screen.Out.Table(columns, rows)
	a.Screen.Out.Linef("")
}

// summariseRollout says where a rollout stands, and what can be done next.
func (a *App) summariseRollout(r *fleet.Rollout) {
	a.Screen.Out.Linef("Rollout %s of %s is %s: %s", r.ID, r.Title(), r.State, cmp.Or(r.Counts.String(), "it has no bots"))
	if r.Reason != "" {
		a.Screen.Out.Linef("Reason: %s", r.Reason)
	}
	switch behind := r.Total - r.Counts.Sum(fleet.UpgradeState.Ended); {
	case r.Blocked:
		a.Screen.Notef("No bot of wave %d can try it now. It goes on when one can. To end it: edgectl rollouts abort %s", r.Wave, r.ID)
	case r.State == fleet.RolloutRunning:
		a.Screen.Notef("To follow it: edgectl rollouts wait %s", r.ID)
	case r.Kind == fleet.RolloutDeployment && r.State == fleet.RolloutHalted:
		a.Screen.Notef("If the revision is at fault, send a corrected one, or go back: edgectl config rollback")
		a.Screen.Notef("If the bots are, put them right, and: edgectl deployments retry %s", r.Name)
		if behind > 0 {
			a.Screen.Notef("To give it to the rest all the same: edgectl rollouts resume %s", r.ID)
		}
	case r.Kind == fleet.RolloutDeployment && r.State == fleet.RolloutAborted:
		a.Screen.Notef("To go back: edgectl config rollback\nTo start it again: edgectl deployments retry %s", r.Name)
	case r.State == fleet.RolloutPaused, r.State == fleet.RolloutHalted && behind > 0:
		a.Screen.Notef("To go on: edgectl rollouts resume %s\nTo end it: edgectl rollouts abort %[1]s", r.ID)
	case r.State == fleet.RolloutDone && behind > 0:
		a.Screen.Notef("%s will catch up when able. To prevent that: edgectl rollouts abort %s", phrase.Count(behind, "bot"), r.ID)
	}
}

func (a *App) completeRollouts(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, (*client.Client).Rollouts, func(found candidates, r *fleet.Rollout) {
		found[r.ID] = r.Title() + ": " + string(r.State)
	}).offer("", typed)
}
