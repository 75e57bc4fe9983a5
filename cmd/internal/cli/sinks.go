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

func (a *App) sinksCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "sinks",
		Short: "Say how each sink is getting on, with its lag and any error",
		Long: `List the fleet file's sinks. LAG is how many records, or changes of entities, wait for each. One that is failing
is tried again, and holds up no other. SENT, DROPPED (by where) and DEAD count from the relay's start, or the sink's last change.`,
		Example: `  edgectl sinks
  edgectl streams read vitals --dead      # what a sink from vitals gave up on, and why`,
		Args: takes(0, 0),
		RunE: a.remote(a.listSinks),
	}
}

func (a *App) listSinks(ctx context.Context, c *client.Client, _ []string) error {
	sinks, err := c.Sinks(ctx)
	if err != nil {
		return err
	}
	count := func(n uint64) string { return strconv.FormatUint(n, 10) }
	unlessZero := func(n uint64) string { return strings.TrimPrefix(count(n), "0") }
	return listing[fleet.Sink]{
		columns: []screen.Column{
			{Title: "SINK"}, {Title: "FROM", Flexible: true}, {Title: "ON", Optional: true}, {Title: "TO", Flexible: true}, {Title: "STATE", Status: true},
			{Title: "LAG"}, {Title: "SENT"}, {Title: "LAST SENT"},
			{Title: "DROPPED", Optional: true}, {Title: "DEAD", Optional: true}, {Title: "MISSED", Optional: true},
			{Title: "ERROR", Flexible: true, Wrap: true, Optional: true},
		},
		row: func(s *fleet.Sink) []string {
			last, refusal := "-", ""
			if s.Last != nil {
				last = phrase.Relative(*s.Last)
			}
			if s.LastRefusal != "" {
				refusal = "last dead letter: " + s.LastRefusal
			}
			return []string{
				s.Name, s.From, s.On, strings.TrimSpace(s.Kind + " " + s.To), string(s.State), count(s.Lag), count(s.Sent), last,
				unlessZero(s.Dropped), unlessZero(s.Dead), unlessZero(s.Missed), cmp.Or(s.Error, refusal),
			}
		},
		empty: "No sinks. To add some: edgectl apply -f fleet.yaml",
	}.show(a, sinks)
}
