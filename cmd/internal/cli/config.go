package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const noFleetFile = "No fleet file has been applied. To apply one: edgectl apply -f fleet.yaml"

func (a *App) configCommand() *cobra.Command {
	var flags applyFlags
	rollback := &cobra.Command{
		Use:     "rollback [REVISION]",
		Short:   "Apply an earlier revision again, with its files; by default the one before this",
		Example: "  edgectl config rollback --dry-run\n  edgectl config rollback 3 --yes",
		Args:    takes(0, 1),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			revision, err := revisionIn(args)
			if err != nil {
				return err
			}
			return a.apply(ctx, c, flags, nil, func(request fleet.ApplyRequest) (*fleet.Applied, error) {
				request.Rollback = &revision
				return c.Apply(ctx, request)
			})
		}),
	}
	flags.add(rollback)
	a.addPaceFlags(rollback, &flags.pace)
	return parent(
		&cobra.Command{
			Use: "config", Short: "Show the applied fleet file, its history, or go back",
			Example: "  edgectl config\n  edgectl config history",
			RunE:    a.remote(a.showConfig),
		},
		&cobra.Command{
			Use: "show [REVISION]", Short: "Show one revision, with its secrets masked",
			Example: "  edgectl config show 3",
			Args:    takes(0, 1), RunE: a.remote(a.showConfig),
		},
		&cobra.Command{
			Use: "history", Short: "List the revisions",
			Example: "  edgectl config history",
			Args:    takes(0, 0), RunE: a.remote(a.listRevisions),
		},
		rollback,
	)
}

// revisionIn returns 0 if no revision is named.
func revisionIn(args []string) (int, error) {
	if len(args) == 0 {
		return 0, nil
	}
	revision, err := strconv.Atoi(args[0])
	if err != nil || revision < 1 {
		return 0, fleet.Invalid("%q is not a revision", fleet.Clip(args[0], 24)).WithHint("`edgectl config history` lists their numbers")
	}
	return revision, nil
}

func (a *App) showConfig(ctx context.Context, c *client.Client, args []string) error {
	revision, err := revisionIn(args)
	if err != nil {
		return err
	}
	config, err := c.Config(ctx, revision)
	if err != nil {
		return err
	}
	return show(a, config, func() {
		if config.Revision.Revision == 0 {
			a.Screen.Notef(noFleetFile)
			return
		}
		a.Screen.Out.Linef("# revision %d, applied by %s at %s", config.Revision.Revision, config.By, phrase.Time(config.Time))
		for line := range strings.Lines(config.Text) {
			a.Screen.Out.Linef("%s", strings.TrimSuffix(line, "\n"))
		}
	})
}

func (a *App) listRevisions(ctx context.Context, c *client.Client, _ []string) error {
	revisions, err := c.ConfigHistory(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.Revision]{
		columns: []screen.Column{{Title: "REVISION"}, {Title: "TIME"}, {Title: "BY"}, {Title: "CHANGES", Flexible: true, Wrap: true}},
		row: func(r *fleet.Revision) []string {
			return []string{strconv.Itoa(r.Revision), phrase.Time(r.Time), r.By, r.Summary}
		},
		empty: noFleetFile,
	}.show(a, revisions)
}
