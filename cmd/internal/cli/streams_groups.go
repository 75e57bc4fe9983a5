package cli

import (
	"cmp"
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) groupsCommand() *cobra.Command {
	return parent(
		&cobra.Command{
			Use: "groups [STREAM]", Short: "List groups of workers with their lag, or delete one",
			Example: "  edgectl streams groups orders",
			Args:    takes(0, 1), ValidArgsFunction: first(a.completeStreamNames), RunE: a.remote(a.listGroups),
		},
		&cobra.Command{
			Use: "delete STREAM GROUP", Short: "End a group and its workers, so that it holds no record in the stream",
			Example: "  edgectl streams groups delete orders billing",
			Args:    takes(2, 2), ValidArgsFunction: a.completeGroup,
			RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
				was, err := c.DeleteGroup(ctx, args[0], args[1])
				if err != nil {
					return err
				}
				return show(a, was, func() {
					a.Screen.Out.Linef("Deleted the group %s of %s, with %s unfinished.", was.Name, was.Stream, phrase.Count(was.Lag, "record"))
				})
			}),
		},
	)
}

func (a *App) completeGroup(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) != 1 {
		return first(a.completeStreamNames)(cmd, args, typed)
	}
	groups := func(c *client.Client, ctx context.Context) ([]fleet.Group, error) { return c.Groups(ctx, args[0]) }
	return lookUp(cmd, a, groups, func(found candidates, g *fleet.Group) { found[g.Name] = "" }).offer("", typed)
}

func (a *App) listGroups(ctx context.Context, c *client.Client, args []string) error {
	groups, err := c.Groups(ctx, cmp.Or(args...))
	if err != nil {
		return err
	}
	return listing[fleet.Group]{
		columns: []screen.Column{
			{Title: "STREAM"}, {Title: "GROUP"}, {Title: "WORKERS"}, {Title: "LAG"}, {Title: "RUNNING"}, {Title: "RETRYING", Optional: true},
			{Title: "DONE"}, {Title: "DEAD", Optional: true}, {Title: "LAST ERROR", Optional: true, Flexible: true},
		},
		row: func(g *fleet.Group) []string {
			return []string{
				g.Stream, g.Name, strconv.Itoa(g.Workers), strconv.FormatUint(g.Lag, 10), strconv.Itoa(g.Running),
				unlessZero(uint64(g.Retrying)), strconv.FormatUint(g.Done, 10), unlessZero(g.Dead), fleet.Clip(g.LastError, 200),
			}
		},
		empty: "No groups. To start one: edgectl streams work STREAM --group G -- COMMAND",
	}.show(a, groups)
}
