package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) enrollCommand() *cobra.Command {
	var request fleet.TokenRequest
	var labels []string
	cmd := &cobra.Command{
		Use:   "enroll [NAME]",
		Short: "Make a token that lets a machine join as a bot",
		Long: `Make a token that lets a machine join as a bot. The token alone goes to standard output.
With no NAME, each bot brings its own, which is its host's unless it says otherwise.`,
		Example: `  edgectl enroll shop-17 --label region=eu
  edgectl enroll --uses 900 --ttl 7d --label role=till > token.txt
  edgectl enroll shop-17 --replace`,
		Args: takes(0, 1),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) (err error) {
			request.Name = strings.Join(args, "")
			if request.Labels, _, err = parseLabels(labels, false); err != nil {
				return err
			}
			return a.enroll(ctx, c, request)
		}),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&labels, "label", nil, "give the bot the label `k=v` (repeatable)")
	flags.Var(value(&request.Uses, between(1, fleet.MaxBots)), "uses", "let `N` machines enrol with it (default 1)")
	flags.Var(value(&request.TTL, durationText), "ttl", "the `DURATION` that it is good for (default 1h)")
	flags.BoolVar(&request.Replace, "replace", false, "let a new machine take over NAME and its labels")
	completeFlag(cmd, "label", a.completeLabels)
	return cmd
}

func (a *App) enroll(ctx context.Context, c *client.Client, request fleet.TokenRequest) error {
	token, key, err := c.EnrollWithKey(ctx, request)
	if err != nil {
		return err
	}
	defer a.noteKey(key)
	return show(a, token, func() {
		a.printToken(token.Token, "It is good for "+phrase.Count(token.Uses, "machine")+", and expires "+
			phrase.Relative(token.Expires)+". On the machine, run:", "edgectl bot run")
		a.Screen.Notef("For a service that starts at boot and takes upgrades, use `sudo edgectl bot install` in place of `edgectl bot run`.")
	})
}

// printToken writes a token alone to standard output, and the command that takes it to
// standard error. That holds the token only on a terminal: elsewhere it is often a log.
func (a *App) printToken(token, advice, command string) {
	a.Screen.Out.Linef("%s", token)
	if a.Screen.Out.Terminal() && a.Screen.Err.Terminal() {
		advice = "\n" + advice
	} else {
		token = "TOKEN"
	}
	a.Screen.Notef("%s\n  %s --token %s", advice, command, token)
}
