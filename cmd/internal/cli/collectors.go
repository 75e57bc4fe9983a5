package cli

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) collectorsCommand() *cobra.Command {
	return parent(&cobra.Command{
		Use:     "collectors [TARGET]",
		Short:   "Say how each collector is getting on, on each bot",
		Example: "  edgectl collectors\n  edgectl collectors role=web",
		Long: `List each collector on each bot, or on those of a target. BACKLOG is the records that wait in the bot's
spool. RECORDS, DROPPED (by where), DEAD and GAPS count from the bot's last start. While records keep
coming, the counts and LAST RECORD may be 30 s behind, or 5 minutes for a metered bot.

` + targetHelp,
		Args:              takes(0, 1),
		ValidArgsFunction: first(a.completeTarget),
		RunE:              a.remote(a.listCollectors),
	}, a.tryCommand(), a.rewindCommand())
}

// machine names where a collector runs. No bot's name has brackets.
func machine(c *fleet.Collector) string { return machineName(c.Bot) }

func machineName(bot string) string { return cmp.Or(bot, "(relay)") }

func (a *App) listCollectors(ctx context.Context, c *client.Client, args []string) error {
	collectors, err := c.Collectors(ctx, strings.Join(args, ""))
	if err != nil {
		return err
	}
	unlessZero := func(n int64) string { return strings.TrimPrefix(strconv.FormatInt(n, 10), "0") }
	return listing[fleet.Collector]{
		columns: []screen.Column{
			{Title: "BOT"}, {Title: "COLLECTOR"}, {Title: "STREAM", Flexible: true}, {Title: "STATE", Status: true}, {Title: "REV"},
			{Title: "LAST RECORD"}, {Title: "RECORDS"}, {Title: "BACKLOG"},
			{Title: "DROPPED", Optional: true}, {Title: "DEAD", Optional: true}, {Title: "GAPS", Optional: true},
			{Title: "REWIND", Optional: true}, {Title: "ERROR", Flexible: true, Wrap: true, Optional: true},
		},
		row: func(c *fleet.Collector) []string {
			last := "-"
			if c.Last != nil {
				last = phrase.Relative(*c.Last)
			}
			rewind := ""
			if c.RewindDue {
				rewind = string(fleet.RewindPending)
			}
			return []string{
				machine(c), c.Name, c.Stream, string(c.State), cmp.Or(unlessZero(int64(c.Revision)), "-"), last, strconv.FormatInt(c.Records, 10),
				strconv.FormatUint(c.Backlog, 10), unlessZero(c.Dropped), unlessZero(c.Dead), unlessZero(c.Gaps), rewind, c.Error,
			}
		},
		empty: "No collectors. To add some: edgectl apply -f fleet.yaml",
	}.show(a, collectors)
}
