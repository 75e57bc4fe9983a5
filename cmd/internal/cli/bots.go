package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) botsCommand() *cobra.Command {
	named := func(use, short string, run func(context.Context, *client.Client, []string) error) *cobra.Command {
		return &cobra.Command{
			Use: use, Short: short, Example: exampleOf("bots", use, "NAME", "shop-17"),
			Args: takes(1, 1), ValidArgsFunction: first(a.completeBots), RunE: a.remote(run),
		}
	}
	return parent(
		&cobra.Command{
			Use:               "bots [TARGET]",
			Short:             "List bots, or show, label, revoke or remove them",
			Long:              "List the fleet's bots, or those of a target. Each fact that the target tests gets a column.\n\n" + targetHelp,
			Example:           "  edgectl bots\n  edgectl bots region=eu,status=offline\n  edgectl bots 'facts.app_version=*'",
			Args:              takes(0, 1),
			ValidArgsFunction: first(a.completeTarget),
			RunE:              a.remote(a.listBots),
		},
		named("show NAME", "Show all that the relay knows of a bot", a.showBot),
		a.labelCommand(),
		named("revoke NAME", "Shut a bot out at once; it stays listed", a.revokeBot),
		named("remove NAME", "Shut a bot out and free its name", a.removeBot),
	)
}

func (a *App) listBots(ctx context.Context, c *client.Client, args []string) error {
	text := strings.Join(args, "")
	bots, err := c.Bots(ctx, text)
	if err != nil {
		return err
	}
	target, _ := fleet.ParseTarget(text) // the relay has taken it, and none at all tests no fact
	return a.showBots(bots, target.Facts()...)
}

// showBots lists bots, with a column for each of some facts.
func (a *App) showBots(bots []fleet.Bot, facts ...string) error {
	columns := []screen.Column{
		{Title: "NAME"}, {Title: "STATUS", Status: true}, {Title: "LABELS", Flexible: true}, {Title: "VERSION", Flexible: true},
		{Title: "SHELL", Flexible: true, Optional: true}, {Title: "TRANSPORT"}, {Title: "LAST SEEN"},
	}
	for _, fact := range facts {
		columns = append(columns, screen.Column{Title: "facts." + fact, Flexible: true})
	}
	return listing[fleet.Bot]{
		columns: append(columns, screen.Column{Title: "WARNINGS", Flexible: true, Optional: true}),
		row: func(b *fleet.Bot) []string {
			row := []string{b.Name, string(b.Status), b.Labels.String(), b.Version, b.Facts["shell"], b.Transport, lastSeen(b)}
			for _, fact := range facts {
				row = append(row, cmp.Or(b.Facts[fact], "-"))
			}
			return append(row, strings.Join(b.Warnings, "; "))
		},
		empty: "No bots yet. To add one: edgectl enroll NAME",
	}.show(a, bots)
}

func lastSeen(b *fleet.Bot) string {
	switch {
	case b.Status == fleet.BotOnline:
		return "now"
	case b.LastSeen == nil:
		return "never"
	}
	return phrase.Relative(*b.LastSeen)
}

func (a *App) showBot(ctx context.Context, c *client.Client, args []string) error {
	b, err := c.Bot(ctx, args[0])
	if err != nil {
		return err
	}
	return show(a, b, func() {
		transport := b.Transport
		if b.LatencyMS > 0 {
			transport += ", round trip " + fleet.FormatDuration(time.Duration(b.LatencyMS*float64(time.Millisecond)))
		}
		fields := []screen.Field{
			{Name: "Name", Value: b.Name}, {Name: "Status", Value: string(b.Status)}, {Name: "Labels", Value: b.Labels.String()},
			{Name: "Version", Value: b.Version}, {Name: "Transport", Value: transport}, {Name: "Last seen", Value: lastSeen(b)},
			{Name: "Enrolled", Value: phrase.Time(b.Enrolled)}, {Name: "Key", Value: b.Key},
		}
		fields = append(fields, networkFields(b.Network, b.Traffic)...)
		for _, key := range slices.Sorted(maps.Keys(b.Facts)) {
			fields = append(fields, screen.Field{Name: "facts." + key, Value: b.Facts[key]})
		}
		a.Screen.Out.Fields(append(fields, warningFields(b.Warnings)...)...)
	})
}

func warningFields(warnings []string) (fields []screen.Field) {
	for _, warning := range warnings {
		fields = append(fields, screen.Field{Name: "Warning", Value: warning})
	}
	return fields
}

func (a *App) labelCommand() *cobra.Command {
	var agreed consentFlags
	cmd := &cobra.Command{
		Use:               "label TARGET k=v|k-...",
		Short:             "Set labels (k=v) and remove them (k-)",
		Long:              "Set labels (k=v) and remove them (k-). `edgectl audit` has the values that they replace.\n\n" + targetHelp,
		Example:           "  edgectl bots label 'shop-1*' region=eu canary-",
		Args:              takes(2, many),
		ValidArgsFunction: a.completeLabelling,
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			return a.labelBots(ctx, c, args, agreed)
		}),
	}
	yesFlag(cmd, &agreed.yes)
	unknownLabelsFlag(cmd, &agreed.allowUnknownLabels)
	return cmd
}

func (a *App) labelBots(ctx context.Context, c *client.Client, args []string, agreed consentFlags) error {
	set, remove, err := parseLabels(args[1:], true)
	if err != nil {
		return err
	}
	bots, err := consented(ctx, a, "labelling", agreed, func(consent client.Consent) ([]fleet.Bot, error) {
		return c.LabelWithin(ctx, fleet.LabelChange{Target: args[0], Set: set, Remove: remove}, consent)
	})
	if err != nil {
		return err
	}
	return a.showBots(bots)
}

func (a *App) revokeBot(ctx context.Context, c *client.Client, args []string) error {
	b, err := c.RevokeBot(ctx, args[0])
	if err != nil {
		return err
	}
	return show(a, b, func() {
		a.Screen.Out.Linef("Revoked %s.", b.Name)
		a.Screen.Notef("To give its name and labels to a new machine: edgectl enroll %s --replace", b.Name)
	})
}

func (a *App) removeBot(ctx context.Context, c *client.Client, args []string) error {
	b, err := c.RemoveBot(ctx, args[0])
	if err != nil {
		return err
	}
	return show(a, b, func() { a.Screen.Out.Linef("Removed %s.", b.Name) })
}
