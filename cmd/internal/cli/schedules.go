package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) schedulesCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "schedules [TARGET]",
		Short:   "Say when each schedule runs next, and how it last went, on each bot",
		Example: "  edgectl schedules\n  edgectl schedules role=till\n  edgectl runs --by schedule:nightly-close",
		Long: `List each schedule of the fleet file on each bot, or on those of a target. NEXT includes the bot's part of the
splay. MISSED counts the due times that had no run, since the bot was off or the run before had not ended.

` + targetHelp,
		Args:              takes(0, 1),
		ValidArgsFunction: first(a.completeTarget),
		RunE:              a.remote(a.listSchedules),
	}
}

func (a *App) listSchedules(ctx context.Context, c *client.Client, args []string) error {
	schedules, err := c.Schedules(ctx, strings.Join(args, ""))
	if err != nil {
		return err
	}
	return listing[fleet.Schedule]{
		columns: []screen.Column{
			{Title: "BOT"}, {Title: "SCHEDULE"}, {Title: "ACTION", Flexible: true}, {Title: "STATE", Status: true}, {Title: "NEXT"},
			{Title: "LAST"}, {Title: "RESULT", Status: true, Optional: true}, {Title: "RUN", Optional: true},
			{Title: "MISSED", Optional: true}, {Title: "ERROR", Flexible: true, Wrap: true, Optional: true},
		},
		row: func(s *fleet.Schedule) []string {
			next, last, result, run, missed := "-", "-", "", "", ""
			if s.Next != nil {
				next = phrase.Relative(*s.Next)
			}
			if s.Last != nil {
				last, result, run = phrase.Relative(s.Last.Started), string(s.Last.Status), s.Last.ID.String()
			}
			if s.Missed > 0 {
				missed = strconv.Itoa(s.Missed)
			}
			return []string{s.Bot, s.Name, s.Action, string(s.State), next, last, result, run, missed, s.Error}
		},
		empty: "No schedules. To add some: edgectl apply -f fleet.yaml",
	}.show(a, schedules)
}
