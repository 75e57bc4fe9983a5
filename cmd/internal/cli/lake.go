package cli

import (
	"bufio"
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) lakeCommands() []*cobra.Command {
	stream := first(a.completeStreamNames)
	return []*cobra.Command{a.searchCommand(), parent(
		&cobra.Command{
			Use: "lake", Short: "List what the lake holds of each stream, as Parquet",
			Example: `  edgectl lake schema app
  edgectl lake query 'SELECT level, count(*) FROM app GROUP BY 1'`,
			RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error { return a.showLake(c.Lake(ctx, "")) }),
		},
		&cobra.Command{
			Use: "flush [STREAM]", Short: "Write the records that wait to the lake now", Example: "  edgectl lake flush app",
			Args: takes(0, 1), ValidArgsFunction: stream,
			RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
				stop := a.Screen.Progress(func() string { return "Writing to the lake" })
				streams, err := c.FlushLake(ctx, wordAt(args, 0))
				stop()
				return a.showLake(streams, err)
			}),
		},
		a.lakeQueryCommand(),
		a.lakeCheckCommand(),
		&cobra.Command{
			Use: "adopt", Short: "Go on in the relay's --lake, without the earlier files",
			Long: `A relay writes only to the fleet's lake or a copy of it, so that a wrong --lake cannot split it. If the
files are lost, or are to be left behind, this makes the relay's place the lake, and writes to it all that
the streams still hold. Do not copy the earlier files there afterwards: they would repeat those rows.`,
			Example: "  edgectl lake adopt", Args: takes(0, 0),
			RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error { return a.showLake(c.AdoptLake(ctx)) }),
		},
		&cobra.Command{
			Use: "schema STREAM", Short: "List a stream's columns in the lake", Example: "  edgectl lake schema app",
			Args: takes(1, 1), ValidArgsFunction: stream, RunE: a.remote(a.lakeSchema),
		},
		&cobra.Command{
			Use: "sql [STREAM]", Short: "Print a DuckDB view of each stream",
			Long: `The views name the files as the relay does. For a lake on S3, DuckDB needs keys of its own.
They follow from the types that the fields have had, so print them afresh for each session.
If a file is known to be damaged or missing, it is named, and the exit code is 3.`,
			Example: `  duckdb -c "$(edgectl lake sql) SELECT count(*) FROM app"`,
			Args:    takes(0, 1), ValidArgsFunction: stream, RunE: a.remote(a.lakeSQL),
		},
	)}
}

// wordAt returns an argument that may have been left out.
func wordAt(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

func (a *App) showLake(streams []fleet.LakeStream, err error) error {
	if err != nil {
		return err
	}
	err = listing[fleet.LakeStream]{
		columns: []screen.Column{
			{Title: "STREAM"}, {Title: "ROWS"}, {Title: "FILES"}, {Title: "SIZE"}, {Title: "SINCE", Optional: true},
			{Title: "PENDING", Optional: true}, {Title: "RETAIN", Optional: true}, {Title: "LOCATION", Flexible: true, Wrap: true},
		},
		row: func(s *fleet.LakeStream) []string {
			var since string
			if s.Oldest != nil {
				since = s.Oldest.Format(time.DateOnly)
			}
			return []string{s.Stream, strconv.FormatInt(s.Rows, 10), strconv.Itoa(s.Files), phrase.Size(s.Bytes), since, unlessZero(s.Pending), s.Retain, s.Location}
		},
		empty: "No streams. To make one: edgectl streams publish STREAM -f FILE",
	}.show(a, streams)
	if a.json() {
		return err
	}
	named := map[string]bool{}
	for _, s := range streams {
		if s.Error != "" {
			a.Screen.Notef("%s: %s", s.Stream, s.Error)
		}
		for _, fault := range s.Faults {
			if !named[fault.File] {
				a.Screen.Notef("%s is %s", fault.File, fault.Harm)
			}
			named[fault.File] = true
		}
	}
	if len(named) > 0 {
		a.Screen.Notef(checkHint)
	}
	return err
}

const (
	noFiles   = "Nothing has been written to the lake yet. To write what waits: edgectl lake flush"
	checkHint = "hint: `edgectl lake check` says what can be mended"
)

func (a *App) lakeSchema(ctx context.Context, c *client.Client, args []string) error {
	columns, err := c.LakeSchema(ctx, args[0])
	if err != nil {
		return err
	}
	return listing[fleet.LakeColumn]{
		columns: []screen.Column{{Title: "COLUMN", Flexible: true}, {Title: "TYPE"}, {Title: "FROM THE FIELD", Optional: true, Flexible: true}},
		row: func(c *fleet.LakeColumn) []string {
			if c.Field == c.Name {
				return []string{c.Name, c.Type, ""}
			}
			return []string{c.Name, c.Type, c.Field}
		},
		empty: noFiles,
	}.show(a, columns)
}

func (a *App) lakeSQL(ctx context.Context, c *client.Client, args []string) error {
	views, err := c.LakeViews(ctx, wordAt(args, 0))
	if err != nil {
		return err
	}
	err = show(a, views, func() {
		for _, view := range views {
			a.Screen.Out.Linef("%s", view.SQL)
		}
		if len(views) == 0 {
			a.Screen.Notef(noFiles)
		}
	})
	partial := false
	for _, view := range views {
		for _, fault := range view.Faults {
			a.Screen.Notef("edgectl: answers from %s will be partial, since %s is %s", view.Stream, fault.File, fault.Harm)
			partial = true
		}
	}
	if err != nil || !partial {
		return err
	}
	a.Screen.Notef(checkHint)
	return exitError(ExitPartial)
}

func (a *App) searchCommand() *cobra.Command {
	var o client.SearchOptions
	cmd := &cobra.Command{
		Use: "search STREAM [TEXT]", Short: "Find records in a stream and its lake, as JSON Lines",
		Long: "TEXT is looked for in each record's values, in any case. Matches come day by day, the oldest first.\n" +
			"If a file of the lake is damaged or missing, the rest is searched, the file is named, and the exit code is 3.",
		Example: `  edgectl search app timeout --since 1h
  edgectl search app --where 'status >= 500' --bots region=eu --limit 20`,
		Args: takes(1, 2), ValidArgsFunction: first(a.completeStreamNames),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			o.Text = wordAt(args, 1)
			return a.search(ctx, c, args[0], o)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Where, "where", "", "only the records for which this `EXPR` is true")
	flags.StringVar(&o.Bots, "bots", "", "only the records of the bots of this `TARGET`")
	timeFlags(cmd, &o.Since, &o.Until)
	flags.Var(value(&o.Limit, between(1, fleet.MaxListed)), "limit", "only the newest `N` (default: all)")
	completeFlag(cmd, "bots", a.completeTarget)
	return cmd
}

func (a *App) search(ctx context.Context, c *client.Client, stream string, o client.SearchOptions) error {
	out, found := bufio.NewWriterSize(a.Screen.Out, 64<<10), false
	defer func() { _ = out.Flush() }() // the screen keeps the failure
	stop := a.Screen.Progress(func() string { return "Searching " + stream })
	defer stop()
	warn := func(problem *fleet.Problem) {
		stop()
		_ = out.Flush() // the screen keeps the failure
		a.Screen.Notef("edgectl: %s\nhint: %s", problem.Detail, problem.Hint)
	}
	o.Warn = warn
	for record, err := range c.Search(ctx, stream, o) {
		if fleet.IsPartial(err) {
			warn(fleet.AsProblem(err))
			return exitError(ExitPartial)
		}
		found = true
		if err == nil && a.Screen.Out.Terminal() {
			err = a.Screen.Out.JSONLine(record)
		} else if err == nil {
			_, err = out.Write(append(record.AppendJSON(out.AvailableBuffer()), '\n'))
		}
		if err != nil {
			return err
		}
	}
	if !found && a.Screen.Err.Terminal() {
		a.Screen.Notef("No records match.")
	}
	return nil
}
