package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) tokensCommand() *cobra.Command {
	return parent(
		&cobra.Command{
			Use: "tokens", Short: "List enrolment tokens and invites, or revoke one",
			Example: "  edgectl tokens",
			RunE:    a.remote(a.listTokens),
		},
		&cobra.Command{
			Use: "revoke ID", Short: "End a token; bots that have enrolled with it stay",
			Example: "  edgectl tokens revoke bf7f9f7148ce",
			Args:    takes(1, 1), ValidArgsFunction: first(a.completeTokens), RunE: a.remote(a.revokeToken),
		},
	)
}

func (a *App) listTokens(ctx context.Context, c *client.Client, _ []string) error {
	tokens, err := c.Tokens(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.Token]{
		columns: []screen.Column{
			{Title: "ID"}, {Title: "STATE", Status: true}, {Title: "FOR", Flexible: true}, {Title: "LABELS", Flexible: true, Optional: true},
			{Title: "USED"}, {Title: "EXPIRES"}, {Title: "BY"},
		},
		row: func(t *fleet.Token) []string {
			return []string{t.ID, t.State, tokenPurpose(t), t.Labels.String(), fmt.Sprintf("%d/%d", t.Used, t.Uses), phrase.Relative(t.Expires), t.By}
		},
		empty: "No tokens. To make one: edgectl enroll NAME",
	}.show(a, tokens)
}

func tokenPurpose(t *fleet.Token) string {
	switch {
	case t.Invite != nil:
		return fmt.Sprintf("%s (%s)", t.Invite.Name, t.Invite.Role)
	case t.Replace:
		return t.Name + " (replace)"
	}
	return cmp.Or(t.Name, "any bot")
}

func (a *App) revokeToken(ctx context.Context, c *client.Client, args []string) error {
	token, err := c.RevokeToken(ctx, args[0])
	if err != nil {
		return err
	}
	return show(a, token, func() { a.Screen.Out.Linef("Revoked token %s, for %s.", token.ID, tokenPurpose(token)) })
}
