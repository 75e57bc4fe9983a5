package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const groupsHelp = `

GROUP is written as the identity provider writes it, after -- if it is the name of a command below.
Mapping it again replaces its grant, at once for those who are signed in. A person in several groups
gets the strongest role, or chooses with ` + "`login --sso --group`" + `. With no GROUP, the mappings are listed.`

func (a *App) ssoCommand() *cobra.Command {
	cmd := a.granting(&cobra.Command{
		Use:     "sso [GROUP --role ROLE]",
		Short:   "Give access to a group of the identity provider, or list those that have it",
		Example: "  edgectl access sso\n  edgectl access sso support-eu --role operator --bots region=eu",
	}, a.mapGroup)
	mapGroup, list := cmd.RunE, a.remote(a.listSSOGroups)
	cmd.Args, cmd.Long = takes(0, 1), cmd.Long+groupsHelp
	cmd.ValidArgsFunction = first(a.completeSSOGroups)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > 0:
			return mapGroup(cmd, args)
		case cmd.Flags().Changed("role"):
			return fleet.Invalid("GROUP is missing").WithHint("write it as the identity provider does")
		}
		return list(cmd, args)
	}
	return parent(cmd,
		&cobra.Command{Use: "list", Short: "List the groups that have access", Example: "  edgectl access sso list", Args: takes(0, 0), RunE: list},
		&cobra.Command{
			Use: "remove GROUP", Short: "Take a group's access away, also from those who are signed in",
			Example: "  edgectl access sso remove support-eu",
			Args:    takes(1, 1), ValidArgsFunction: first(a.completeSSOGroups), RunE: a.remote(a.unmapGroup),
		},
		&cobra.Command{
			Use: "readmit NAME", Short: "Let a person who was revoked sign in again",
			Example: "  edgectl access sso readmit ana@example.com",
			Args:    takes(1, 1), ValidArgsFunction: first(a.completeIdentities), RunE: a.remote(a.readmitPerson),
		},
	)
}

func (a *App) mapGroup(ctx context.Context, c *client.Client, grant fleet.Grant, consent client.Consent) error {
	change, err := c.MapGroup(ctx, grant, consent)
	if err != nil {
		return err
	}
	return show(a, change, func() {
		a.printToken(change.Token, "The token is no secret, and is the same for every group. To sign in, people of "+change.Name+" run:", "edgectl login --sso")
	})
}

func (a *App) listSSOGroups(ctx context.Context, c *client.Client, _ []string) error {
	sso, err := c.SSO(ctx)
	if err != nil {
		return err
	} else if a.json() {
		return a.Screen.Out.JSON(sso)
	}
	err = listing[fleet.SSOGroup]{
		columns: []screen.Column{
			{Title: "GROUP"}, {Title: "ROLE"}, {Title: "BOTS", Flexible: true},
			{Title: "ACTIONS", Flexible: true, Optional: true}, {Title: "STREAMS", Flexible: true, Optional: true},
			{Title: "CREATED"}, {Title: "BY"},
		},
		row: func(g *fleet.SSOGroup) []string {
			return []string{
				g.Name, string(g.Role), grantedBots(&g.Grant), strings.Join(g.Actions, ","), strings.Join(g.Streams, ","), phrase.Relative(g.Created), g.By,
			}
		},
		empty: "No group has access. To map one: edgectl access sso GROUP --role ROLE",
	}.show(a, sso.Groups)
	if sso.Issuer == "" {
		a.Screen.Notef("The relay has no identity provider. `edgectl relay serve` takes one with --oidc-issuer and --oidc-client.")
	} else if len(sso.Groups) > 0 {
		a.Screen.Notef("People sign in at %s with:\n  edgectl login --sso --token %s", sso.Issuer, sso.Token)
	}
	return err
}

func (a *App) unmapGroup(ctx context.Context, c *client.Client, args []string) error {
	change, err := c.UnmapGroup(ctx, args[0])
	if err != nil {
		return err
	}
	return show(a, change, func() {
		a.Screen.Out.Linef("The group %s no longer has access.", change.Name)
		a.showEnded(change.Ended)
	})
}

func (a *App) readmitPerson(ctx context.Context, c *client.Client, args []string) error {
	id, err := c.ReadmitPerson(ctx, args[0])
	if err != nil {
		return err
	}
	return show(a, id, func() { a.Screen.Out.Linef("%s can sign in again.", id.Name) })
}

func (a *App) completeSSOGroups(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	groups := func(c *client.Client, ctx context.Context) ([]fleet.SSOGroup, error) {
		sso, err := c.SSO(ctx)
		if err != nil {
			return nil, err
		}
		return sso.Groups, nil
	}
	return lookUp(cmd, a, groups, func(found candidates, g *fleet.SSOGroup) { found[g.Name] = string(g.Role) }).offer("", typed)
}
