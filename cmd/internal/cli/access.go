package cli

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const rolesHelp = `A viewer looks, and sends read-only actions. An operator sends any action and cancels runs.
An admin also enrols and labels bots, gives access and reads the audit log. A device has no
right over bots.

A grant with --streams and no --actions reaches only those streams: it sends no action and sees
no bot. Arguments and output are shown only for the actions that an identity may send.`

func (a *App) accessCommand() *cobra.Command {
	return parent(
		&cobra.Command{
			Use: "access", Short: "List who has access, or give or revoke it",
			Example: "  edgectl access\n  edgectl access invite ana --role operator",
			RunE:    a.remote(a.listAccess),
		},
		a.inviteCommand(),
		a.keyCommand(),
		&cobra.Command{
			Use: "revoke NAME", Short: "Shut a person or a key out at once, and end what they set going",
			Long: `Shut a person or a key out at once. Their runs and the job runs that they started are cancelled, their rollouts
pause, their tokens are void, and their tails, copies, watches and workers are closed. All of that is listed.`,
			Example: "  edgectl access revoke night-shift",
			Args:    takes(1, 1), ValidArgsFunction: first(a.completeIdentities), RunE: a.remote(a.revokeAccess),
		},
	)
}

// granting makes cmd a command that gives its NAME the grant that its flags describe.
func (a *App) granting(cmd *cobra.Command, give func(context.Context, *client.Client, fleet.Grant, client.Consent) error) *cobra.Command {
	var grant fleet.Grant
	var consent client.Consent
	role := choice{among: []string{string(fleet.RoleViewer), string(fleet.RoleOperator), string(fleet.RoleAdmin), string(fleet.RoleDevice)}}
	flags := cmd.Flags()
	flags.Var(&role, "role", "the `ROLE`: viewer, operator, admin or device")
	flags.StringVar(&grant.Bots, "bots", "", "only the bots of this `TARGET`: names, globs and labels")
	flags.StringSliceVar(&grant.Actions, "actions", nil, "only these actions: `A,B`")
	flags.StringSliceVar(&grant.Streams, "streams", nil, "only these streams: `S,T`")
	unknownLabelsFlag(cmd, &consent.AllowUnknownLabels)
	completeFlag(cmd, "role", role.complete)
	completeFlag(cmd, "bots", a.completeTarget)
	cmd.Args, cmd.Long = takes(1, 1), cmd.Short+".\n\n"+rolesHelp
	cmd.RunE = a.remote(func(ctx context.Context, c *client.Client, args []string) error {
		if role.value == "" {
			return fleet.Invalid("--role is missing").WithHint("choose one of %s", strings.Join(role.among, ", "))
		}
		grant.Name, grant.Role = args[0], fleet.Role(role.value)
		if err := give(ctx, c, grant, consent); err != nil || grant.Bots == "" {
			return err
		}
		// A grant may be made before its bots are, so this is no error.
		if _, err := c.Bots(ctx, grant.Bots); problemWith(err, http.StatusNotFound) != nil {
			a.Screen.Notef("Warning: for now, %s", fleet.PrintableLine(err.Error()))
		}
		return nil
	})
	return cmd
}

func (a *App) inviteCommand() *cobra.Command {
	var ttl string
	cmd := &cobra.Command{
		Use:     "invite NAME --role ROLE",
		Short:   "Make a token that a person logs in with",
		Example: "  edgectl access invite night-shift --role operator --bots region=eu --actions ping,restart-app",
	}
	cmd.Flags().Var(value(&ttl, durationText), "ttl", "the `DURATION` that the token is good for (default 1h)")
	return a.granting(cmd, func(ctx context.Context, c *client.Client, grant fleet.Grant, consent client.Consent) error {
		token, err := c.InviteWithin(ctx, fleet.InviteRequest{Grant: grant, TTL: ttl}, consent)
		if err != nil {
			return err
		}
		return show(a, token, func() {
			a.printToken(token.Token, "It is good once, and expires "+phrase.Relative(token.Expires)+". To use it, "+grant.Name+" runs:", "edgectl login")
		})
	})
}

func (a *App) keyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "key NAME --role ROLE",
		Short:   "Make a bearer key, for curl and devices",
		Example: "  edgectl access key monitoring --role viewer",
	}
	return a.granting(cmd, func(ctx context.Context, c *client.Client, grant fleet.Grant, consent client.Consent) error {
		key, err := c.NewKeyWithin(ctx, grant, consent)
		if err != nil {
			return err
		}
		return show(a, key, func() {
			a.Screen.Out.Linef("%s", key.Key)
			a.Screen.Notef("It is shown only this once. Use it with ca.pem from the relay's folder:\n" +
				`  curl --cacert ca.pem -H "Authorization: Bearer KEY" https://RELAY/v1/whoami`)
		})
	})
}

func (a *App) listAccess(ctx context.Context, c *client.Client, _ []string) error {
	identities, err := c.Identities(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.Identity]{
		columns: []screen.Column{
			{Title: "NAME"}, {Title: "ROLE"}, {Title: "KIND"}, {Title: "BOTS", Flexible: true},
			{Title: "ACTIONS", Flexible: true, Optional: true}, {Title: "STREAMS", Flexible: true, Optional: true},
			{Title: "CREATED"}, {Title: "BY"},
		},
		row: func(id *fleet.Identity) []string {
			bots := cmp.Or(id.Bots, "all")
			if id.Role == fleet.RoleDevice || id.Bots == "" && len(id.Streams) > 0 && len(id.Actions) == 0 {
				bots = "none"
			}
			return []string{
				id.Name, string(id.Role), string(id.Kind), bots, strings.Join(id.Actions, ","), strings.Join(id.Streams, ","),
				phrase.Relative(id.Created), id.By,
			}
		},
		empty: "Nobody has access.",
	}.show(a, identities)
}

func (a *App) revokeAccess(ctx context.Context, c *client.Client, args []string) error {
	id, err := c.RevokeAccess(ctx, args[0])
	if err != nil {
		return err
	}
	defer a.noteAdmittedBy(ctx, c, id.Name)
	return show(a, id, func() {
		a.Screen.Out.Linef("Revoked the access of %s.", id.Name)
		var rows [][]string
		for _, work := range id.Ended {
			rows = append(rows, []string{work.Kind, work.ID, work.Outcome})
		}
		if len(rows) > 0 {
			a.Screen.Out.Table([]screen.Column{{Title: "ENDED"}, {Title: "ID", Flexible: true}, {Title: "OUTCOME"}}, rows)
		}
	})
}

// noteAdmittedBy names the identities that one who has been revoked let in, and whose secrets that one has seen.
func (a *App) noteAdmittedBy(ctx context.Context, c *client.Client, name string) {
	identities, _ := c.Identities(ctx) // the revocation stands either way
	var admitted []string
	for _, id := range identities {
		if id.By == name {
			admitted = append(admitted, id.Name)
		}
	}
	if len(admitted) > 0 {
		a.Screen.Notef("%s gave access to %s, who still have it. Revoke any whose key %[1]s may have kept.", name, phrase.Names(admitted, 20))
	}
}
