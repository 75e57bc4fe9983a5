package cli

import (
	"context"
	"errors"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/edgectl/edgectl/cmd/internal/lakequery"
	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) lakeQueryCommand() *cobra.Command {
	o := lakequery.Options{MaxDownload: lakequery.DefaultMaxDownload}
	format := choice{value: "text", among: []string{"text", "json", "jsonl", "csv", "sheet", "parquet"}}
	cmd := &cobra.Command{
		Use: "query SQL", Short: "Answer SQL from the lake, with the duckdb program of this machine",
		Long: `Each stream that you may read is a table. With - as SQL, the query is read from standard input.
The relay first writes the records that wait. The files of the streams that the query names are then downloaded to a
temporary folder, and removed afterwards. Only --since and --until make that download smaller; WHERE does not.
If a file is damaged or missing, the rest is queried, the file is named, and the exit code is 3.`,
		Example: `  edgectl lake query 'SELECT level, count(*) FROM app GROUP BY 1'
  edgectl lake query 'FROM "web-logs" WHERE status >= 500' --since 2h -o csv
  edgectl lake query - < report.sql`,
		Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			o.SQL, o.Format = args[0], lakequery.Format(format.value)
			return a.lakeQuery(ctx, c, o)
		}),
	}
	timeFlags(cmd, &o.Since, &o.Until)
	cmd.Flags().Var(value(&o.MaxDownload, quotaSize), "max-download", "refuse a query whose files take more than this `SIZE` (default 4GiB)")
	cmd.Flags().VarP(&format, "output", "o", "the `FORMAT` of results: text, json, jsonl, csv, sheet (CSV for a spreadsheet) or parquet")
	completeFlag(cmd, "output", format.complete)
	return cmd
}

func (a *App) lakeQuery(ctx context.Context, c *client.Client, o lakequery.Options) (err error) {
	if o.Format == lakequery.Parquet && a.Screen.Out.Terminal() {
		return fleet.Invalid("Parquet is not for a terminal").WithHint("send it to a file: > result.parquet")
	}
	if o.SQL == "-" {
		if o.SQL, err = a.readSQL(ctx); err != nil {
			return err
		}
	}
	if !signal.Ignored(syscall.SIGHUP) { // a closed window leaves no files behind either
		var unwatch func()
		ctx, unwatch = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer unwatch()
	}
	var downloaded tally
	o.Progress = &downloaded
	query, err := lakequery.New(o)
	if err != nil {
		return err
	}
	a.Screen.OnForcedExit(func() { _ = query.Close() })
	defer func() { err = errors.Join(err, query.Close()) }()

	stop := a.Screen.Progress(func() string { return "Querying the lake: " + phrase.Size(downloaded.Load()) + " downloaded" })
	err = query.Run(ctx, c)
	stop()
	if err != nil {
		return err
	}
	if err := query.Print(ctx, a.Screen.Out); err != nil {
		return err
	}
	a.noteFormulas(query)
	return a.noteOmissions(query.Downloads)
}

func (a *App) noteFormulas(query *lakequery.Query) {
	cells := phrase.Count(query.Formulas, "cell")
	switch {
	case query.Formulas == 0:
	case query.Format == lakequery.Sheet:
		a.Screen.Notef("An apostrophe was put before %s that a spreadsheet would run as a formula.", cells)
	default:
		a.Screen.Notef("Take care: a spreadsheet would run %s as a formula. To open the result in one, use -o sheet.", cells)
	}
}

// readSQL reads standard input as an editor may have saved it.
func (a *App) readSQL(ctx context.Context) (string, error) {
	saved, err := a.Screen.ReadAll(ctx, lakequery.MaxSQL+1)
	if err != nil || len(saved) > lakequery.MaxSQL {
		return string(saved), err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	return string(text), err
}

// noteOmissions says which records a query has not seen.
func (a *App) noteOmissions(downloads []*fleet.LakeDownload) (ending error) {
	for _, d := range downloads {
		if d.Unwritten > 0 {
			a.Screen.Notef("edgectl: the answer lacks the newest records of %s, %d in all, since %s", d.Stream, d.Unwritten, d.WriteError)
		}
		for _, fault := range d.Faults {
			a.Screen.Notef("edgectl: the answer is partial, since %s is %s", fault.File, fault.Harm)
		}
		if len(d.Faults) > 0 {
			a.Screen.Notef(checkHint)
		}
		if d.Partial() {
			ending = exitError(ExitPartial)
		}
	}
	return ending
}
