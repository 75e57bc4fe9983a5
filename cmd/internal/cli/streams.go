package cli

import (
	"bufio"
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) streamsCommand() *cobra.Command {
	return parent(
		&cobra.Command{
			Use: "streams", Short: "List streams of records, or publish, read and work on them",
			Example: `  edgectl streams publish orders -f orders.csv
  edgectl streams read orders --since 1h
  edgectl streams work orders --group billing -- ./bill.sh`,
			RunE: a.remote(a.listStreams),
		},
		a.publishCommand(), a.readCommand(), a.workCommand(), a.requestCommand(), a.groupsCommand(), a.eraseCommand(), a.deleteStreamCommand(),
		&cobra.Command{
			Use: "replay-dead STREAM", Short: "Give a stream's dead letters another chance",
			Example: "  edgectl streams replay-dead orders",
			Long: `Give a stream's dead letters another chance.

A record that a group gave up on goes to that group again, and to no other reader.
One that the schema refused joins the stream if it now passes. The rest stay.`,
			Args: takes(1, 1), ValidArgsFunction: first(a.completeStreamNames), RunE: a.remote(a.replayDead),
		},
	)
}

func (a *App) completeStreamNames(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, (*client.Client).Streams, func(found candidates, s *fleet.Stream) { found[s.Name] = "" }).offer("", typed)
}

// unlessZero leaves a cell empty, so that its column can be left out.
func unlessZero(n uint64) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatUint(n, 10)
}

func (a *App) listStreams(ctx context.Context, c *client.Client, _ []string) error {
	streams, err := c.Streams(ctx)
	if err != nil {
		return err
	}
	err = listing[fleet.Stream]{
		columns: []screen.Column{
			{Title: "STREAM"}, {Title: "RECORDS", Optional: true}, {Title: "SIZE", Optional: true}, {Title: "RATE", Optional: true},
			{Title: "LAST", Optional: true}, {Title: "BACKLOG", Optional: true, Flexible: true}, {Title: "DEAD", Optional: true},
			{Title: "GAPS", Optional: true}, {Title: "LOST", Optional: true}, {Title: "UNTIMED", Optional: true},
			{Title: "ERASED", Optional: true}, {Title: "RETAIN"},
		},
		row: streamRow, empty: "No streams. To make one: edgectl streams publish STREAM -f FILE",
	}.show(a, streams)
	for _, s := range streams {
		for i := 0; i < len(s.Warnings) && !a.json(); i++ {
			a.Screen.Notef("%s: %s", s.Name, s.Warnings[i])
		}
	}
	return err
}

func streamRow(s *fleet.Stream) []string {
	var records, size, rate, last, backlog string
	if s.Last != nil {
		records, size, last = strconv.FormatUint(s.Records, 10), phrase.Size(s.Bytes), phrase.Relative(*s.Last)
		rate, backlog = fmt.Sprintf("%.0f/s", s.Rate), "0"
		if s.Rate > 0 && s.Rate < 10 {
			rate = fmt.Sprintf("%.1f/s", s.Rate)
		}
	}
	if s.Backlog > 0 {
		backlog = fmt.Sprintf("%d (%s)", s.Backlog, s.Slowest)
	}
	return []string{
		s.Name, records, size, rate, last, backlog, unlessZero(s.Dead), unlessZero(s.Gaps), unlessZero(s.Lost), unlessZero(s.Untimed),
		unlessZero(s.Erased), s.Retain,
	}
}

func (a *App) replayDead(ctx context.Context, c *client.Client, args []string) error {
	result, err := c.ReplayDead(ctx, args[0])
	if err != nil {
		return err
	}
	return show(a, result, func() {
		a.Screen.Out.Linef("Replayed %s of %s.", phrase.Count(result.Replayed, "dead letter"), result.Stream)
		if result.Kept > 0 {
			a.Screen.Notef("Kept %d that cannot be replayed. To see why: edgectl streams read %s --dead", result.Kept, result.Stream)
		}
	})
}

func (a *App) readCommand() *cobra.Command {
	var o client.ReadOptions
	limit := math.MaxInt
	cmd := &cobra.Command{
		Use: "read STREAM", Short: "Print a stream's records as JSON Lines, the oldest first",
		Example: `  edgectl streams read app --bots shop-17 --since 1h
  edgectl streams read app --follow --since 0s      # only what arrives from now on
  edgectl streams read app --dead`,
		Args: takes(1, 1), ValidArgsFunction: first(a.completeStreamNames),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			if o.Follow && !o.Until.IsZero() {
				return fleet.Invalid("--follow and --until were both given").WithHint("leave one out")
			}
			return a.readStream(ctx, c, args[0], o, limit)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.Follow, "follow", false, "go on with records as they arrive")
	flags.BoolVar(&o.Dead, "dead", false, "read the dead letters, each with its reason")
	flags.StringVar(&o.Bots, "bots", "", "only the records of the bots of this `TARGET`")
	timeFlags(cmd, &o.Since, &o.Until)
	flags.Var(value(&o.After, parseSeq), "after", "only after the record whose _seq is `N`")
	flags.Var(value(&limit, between(1, math.MaxInt32)), "limit", "stop after `N` records")
	completeFlag(cmd, "bots", a.completeTarget)
	return cmd
}

func parseSeq(text string) (uint64, error) {
	seq, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fleet.Invalid("%q is not a record's _seq", fleet.Clip(text, 80))
	}
	return seq, nil
}

func (a *App) readStream(ctx context.Context, c *client.Client, stream string, o client.ReadOptions, limit int) error {
	out, count := bufio.NewWriterSize(a.Screen.Out, 64<<10), 0
	defer out.Flush() // the screen keeps the failure
	if o.Follow {
		a.noteLost(ctx, c, stream)
	}
	for record, err := range c.Read(ctx, stream, o) {
		if err == nil && a.Screen.Out.Terminal() {
			err = a.Screen.Out.JSONLine(record)
		} else if err == nil {
			_, err = out.Write(append(record.AppendJSON(out.AvailableBuffer()), '\n'))
			if o.Follow {
				err = out.Flush()
			}
		}
		count++
		if err != nil || count == limit {
			return err
		}
	}
	if count == 0 && a.Screen.Err.Terminal() {
		a.Screen.Notef("No records.")
	}
	if !o.Follow && !o.Dead && out.Flush() == nil {
		a.noteLost(ctx, c, stream) // afterwards, since the reading itself may have found the damage
	}
	return nil
}

// noteLost keeps a stream that has a gap from being taken for whole.
func (a *App) noteLost(ctx context.Context, c *client.Client, name string) {
	streams, _ := c.Streams(ctx) // the records matter more
	for _, s := range streams {
		if s.Name == name && s.Lost > 0 && len(s.Warnings) > 0 {
			a.Screen.Notef("%s has lost %d records to damage to the relay's disk. Those that had reached the lake are still there.", name, s.Lost)
		}
	}
}
