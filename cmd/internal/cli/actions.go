package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) actionsCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "actions TARGET",
		Short:             "List what bots offer, with arguments",
		Example:           "  edgectl actions shop-17\n  edgectl actions role=till -o json",
		Long:              "List the actions that the bots of a target offer, with their arguments.\n\n" + targetHelp,
		Args:              takes(1, 1),
		ValidArgsFunction: first(a.completeTarget),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			offers, err := c.Actions(ctx, args[0])
			if err != nil {
				return err
			}
			return show(a, offers, func() { a.printActions(offers) })
		}),
	}
}

// offer is an action as it reads. Bots whose actions read the same share a row.
type offer struct{ name, kind, usage, summary string }

func newOffer(action *fleet.Action) offer {
	o := offer{action.Name, "changes", action.Usage(), action.Summary}
	switch {
	case action.Refusal != "":
		o.kind = string(fleet.Refused)
	case action.ReadOnly:
		o.kind = "read-only"
	case action.Idempotent:
		o.kind = "idempotent"
	}
	return o
}

func (a *App) printActions(offers []fleet.BotActions) {
	bots := map[offer][]string{}
	var silent, refusals []string
	for _, bot := range offers {
		if len(bot.Actions) == 0 {
			silent = append(silent, bot.Bot)
		}
		for i := range bot.Actions {
			action := &bot.Actions[i]
			o := newOffer(action)
			bots[o] = append(bots[o], bot.Bot)
			if action.Refusal != "" && len(offers) == 1 && !slices.Contains(refusals, action.Refusal) {
				refusals = append(refusals, action.Refusal)
			}
		}
	}
	var rows [][]string
	for _, o := range slices.SortedFunc(maps.Keys(bots), func(x, y offer) int {
		return cmp.Or(cmp.Compare(x.name, y.name), len(bots[y])-len(bots[x]), cmp.Compare(bots[x][0], bots[y][0]))
	}) {
		only := ""
		if len(bots[o]) < len(offers)-len(silent) {
			only = phrase.Names(bots[o], 3)
		}
		rows = append(rows, []string{o.name, o.kind, only, o.usage, o.summary})
	}
	if len(rows) > 0 {
		a.Screen.Out.Table([]screen.Column{
			{Title: "ACTION"}, {Title: "KIND", Status: true}, {Title: "ONLY ON", Optional: true, Flexible: true, Wrap: true},
			{Title: "ARGUMENTS", Flexible: true, Wrap: true}, {Title: "SUMMARY", Flexible: true, Wrap: true},
		}, rows)
	}
	for _, refusal := range refusals {
		a.Screen.Notef("refused: %s", fleet.PrintableLine(refusal))
	}
	if len(silent) > 0 {
		a.Screen.Notef("No actions are known of %s. A bot lists them when it links.", phrase.Names(silent, 6))
	}
}
