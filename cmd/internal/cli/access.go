package cli

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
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
		a.rotateCommand(),
		a.ssoCommand(),
		&cobra.Command{
			Use: "revoke NAME", Short: "Shut a person or a key out at once, and end what they set going",
			Long: `Shut a person or a key out at once. Their runs and the job runs that they started are cancelled, their rollouts
pause, their tokens are void, and their tails, copies, watches and workers are closed. All of that is listed.
A person of the identity provider cannot sign in again until ` + "`edgectl access sso readmit`.",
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

// endText checks when access is to end. A duration is left to the relay's clock, and a time gets this machine's zone.
func endText(text string) (string, error) {
	if _, err := fleet.ParseDuration(text); err == nil {
		return durationText(text)
	}
	end, err := localTime(text)
	return end.Format(time.RFC3339Nano), err
}

func untilFlag(cmd *cobra.Command, until *string) {
	cmd.Flags().Var(value(until, endText), "until", "end the access at this `TIME`, or this long from now: 2027-03-01, 8h (default: when yours ends, if ever)")
}

func (a *App) noteEnd(name string, until time.Time) {
	if !until.IsZero() {
		a.Screen.Notef("The access of %s ends %s, at %s.", name, phrase.Relative(until), phrase.Time(until))
	}
}

func (a *App) inviteCommand() *cobra.Command {
	var ttl, until string
	cmd := &cobra.Command{
		Use:   "invite NAME --role ROLE",
		Short: "Make a token that a person logs in with",
		Example: "  edgectl access invite night-shift --role operator --bots region=eu --actions ping,restart-app\n" +
			"  edgectl access invite contractor --role viewer --until 8h",
	}
	untilFlag(cmd, &until)
	cmd.Flags().Var(value(&ttl, durationText), "ttl", "the `DURATION` that the token is good for (default 1h)")
	return a.granting(cmd, func(ctx context.Context, c *client.Client, grant fleet.Grant, consent client.Consent) error {
		token, err := c.InviteWithin(ctx, fleet.InviteRequest{Grant: grant, TTL: ttl, Until: until}, consent)
		if err != nil {
			return err
		}
		return show(a, token, func() {
			a.printToken(token.Token, "It is good once, and expires "+phrase.Relative(token.Expires)+". To use it, "+grant.Name+" runs:", "edgectl login")
			a.noteEnd(token.Name, token.Until)
		})
	})
}

func (a *App) keyCommand() *cobra.Command {
	var request fleet.KeyRequest
	cmd := &cobra.Command{
		Use:     "key NAME --role ROLE",
		Short:   "Make a bearer key, for curl, devices and CI",
		Example: "  edgectl access key monitoring --role viewer\n  edgectl access key ci --role operator --cli --until 90d",
	}
	untilFlag(cmd, &request.Until)
	cmd.Flags().BoolVar(&request.CLI, "cli", false, "print a value for "+identity.AccessKeyVariable+", with which edgectl needs no context")
	return a.granting(cmd, func(ctx context.Context, c *client.Client, grant fleet.Grant, consent client.Consent) error {
		request.Grant = grant
		key, err := c.NewKeyWithin(ctx, request, consent)
		if err != nil {
			return err
		}
		return show(a, key, func() {
			a.Screen.Out.Linef("%s", key.Key)
			if key.CLI {
				a.Screen.Notef("It is shown only this once. With it in %s, edgectl needs no context.", identity.AccessKeyVariable)
			} else {
				a.Screen.Notef("It is shown only this once. Use it with ca.pem from the relay's folder:\n" +
					`  curl --cacert ca.pem -H "Authorization: Bearer KEY" https://RELAY/v1/whoami`)
			}
			a.noteEnd(key.Name, key.Until)
		})
	})
}

func grantedBots(grant *fleet.Grant) string {
	if grant.Role == fleet.RoleDevice || grant.Bots == "" && len(grant.Streams) > 0 && len(grant.Actions) == 0 {
		return "none"
	}
	return cmp.Or(grant.Bots, "all")
}

// describeEnd says when an identity's access ends, or why it has none now. It is empty for access that just lasts.
func describeEnd(id *fleet.Identity) string {
	switch {
	case id.State == fleet.AccessExpired:
		return "expired " + phrase.Relative(id.Until)
	case id.State != fleet.AccessActive:
		return string(id.State)
	case id.Until.IsZero():
		return ""
	}
	return phrase.Relative(id.Until)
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
			{Title: "CREATED"}, {Title: "BY"}, {Title: "GROUP", Flexible: true, Optional: true}, {Title: "UNTIL", Optional: true},
		},
		row: func(id *fleet.Identity) []string {
			return []string{
				id.Name, string(id.Role), string(id.Kind), grantedBots(&id.Grant), strings.Join(id.Actions, ","), strings.Join(id.Streams, ","),
				phrase.Relative(id.Created), id.By, id.Group, describeEnd(id),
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
		a.showEnded(id.Ended)
	})
}

func (a *App) showEnded(ended []fleet.EndedWork) {
	var rows [][]string
	for _, work := range ended {
		rows = append(rows, []string{work.Kind, work.ID, work.Outcome})
	}
	if len(rows) > 0 {
		a.Screen.Out.Table([]screen.Column{{Title: "ENDED"}, {Title: "ID", Flexible: true}, {Title: "OUTCOME"}}, rows)
	}
}

// noteAdmittedBy names the identities that one who has been revoked let in, and whose secrets that one has seen.
func (a *App) noteAdmittedBy(ctx context.Context, c *client.Client, name string) {
	identities, _ := c.Identities(ctx) // the revocation stands either way
	var admitted []string
	for _, id := range identities {
		if id.By == name && id.State != fleet.AccessExpired {
			admitted = append(admitted, id.Name)
		}
	}
	if len(admitted) > 0 {
		a.Screen.Notef("%s gave access to %s, who still have it. Revoke any whose key %[1]s may have kept.", name, phrase.Names(admitted, 20))
	}
}
