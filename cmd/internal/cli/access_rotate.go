package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) rotateCommand() *cobra.Command {
	var request fleet.RotateRequest
	cmd := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Replace the key of a person or a program, and leave their work going",
		Long: `Take an identity's key away at once, and close its open requests. Its runs and rollouts go on.
For a bearer key this prints the new one, and for a person a token to log in with. Your own key is replaced
in its context. A person of the identity provider is signed out. --until also renews access that has expired.`,
		Example: "  edgectl access rotate ci\n  edgectl access rotate contractor --until 30d",
		Args:    takes(1, 1), ValidArgsFunction: first(a.completeIdentities),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			return a.rotateAccess(ctx, c, args[0], request)
		}),
	}
	cmd.Flags().Var(value(&request.Until, endText), "until", "a new end: this `TIME`, or this long from now (default: the one that it has)")
	cmd.Flags().Var(value(&request.TTL, durationText), "ttl", "the `DURATION` that a person's token is good for (default 1h)")
	return cmd
}

func (a *App) rotateAccess(ctx context.Context, c *client.Client, name string, request fleet.RotateRequest) error {
	rotation, err := c.RotateAccess(ctx, name, request)
	if err != nil {
		return err
	}
	own := rotation.Invite != nil && rotation.Name == c.Name()
	if own {
		if err := c.ReplaceKey(ctx, rotation.Invite.Token); err != nil {
			a.printToken(rotation.Invite.Token, "The new key is not yet in its context. To finish, run:", "edgectl login --context "+c.Context())
			return fmt.Errorf("replace your key: %w", err)
		}
		rotation.Until, rotation.Invite = rotation.Invite.Until, nil
	}
	return show(a, rotation, func() {
		switch {
		case own:
			a.Screen.Out.Linef("The context %s has a new key, and the old one no longer works.", c.Context())
		case rotation.Invite != nil:
			advice := "The old key no longer works. This token is good once, and expires " + phrase.Relative(rotation.Invite.Expires) + ". To use it, " + rotation.Name + " runs:"
			a.printToken(rotation.Invite.Token, advice, "edgectl login")
			rotation.Until = rotation.Invite.Until
		case rotation.Key != "":
			a.Screen.Out.Linef("%s", rotation.Key)
			a.Screen.Notef("It is shown only this once. The old key no longer works.")
		default:
			a.Screen.Out.Linef("Signed %s out.", rotation.Name)
			return
		}
		a.noteEnd(rotation.Name, rotation.Until)
	})
}
