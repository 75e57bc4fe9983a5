package cli

import (
	"context"
	"fmt"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// dryRun lists the bots that a send would reach.
func (a *App) dryRun(ctx context.Context, c *client.Client, request client.Request) error {
	dry, err := c.DryRun(ctx, request)
	if err != nil {
		return err
	}
	return show(a, dry, func() {
		if dry.Repeats != nil {
			a.Screen.Notef("Nothing was sent. That --id belongs to run %s, so the send would reach no bot, and return that run.", dry.Repeats)
			return
		}
		rows := make([][]string, len(dry.Bots))
		for i, bot := range dry.Bots {
			rows[i] = []string{bot.Bot, string(bot.Status), bot.Refusal}
		}
		a.Screen.Out.Table([]screen.Column{
			{Title: "BOT"}, {Title: "STATUS", Status: true}, {Title: "REFUSAL", Flexible: true, Wrap: true, Optional: true},
		}, rows)
		a.Screen.Notef("Nothing was sent. %s would go to %s.", dry.Action, describeReach(dry))
	})
}

func describeReach(dry *fleet.DryRun) string {
	bots := phrase.Count(len(dry.Bots), "bot")
	switch {
	case dry.Any && len(dry.Bots) > 1:
		return "the least busy of these " + bots
	case dry.Batch > 0 && dry.Batch < len(dry.Bots):
		return fmt.Sprintf("%s, %d at a time", bots, dry.Batch)
	}
	return bots
}
