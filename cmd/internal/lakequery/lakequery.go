// Package lakequery owns SQL over the lake from an operator's machine. It downloads the files of the streams that a query
// names into a temporary folder, and has the duckdb program answer from those. Nothing is kept from one query to the next,
// so what has been erased or deleted does not linger, and DuckDB needs no extension and no key.
package lakequery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/relay/lake"
)

const (
	// MaxSQL is the size of a query.
	MaxSQL = 1 << 20
	// DefaultMaxDownload is the size of the files that one query downloads, unless it is given another.
	DefaultMaxDownload = 4 << 30
)

// Options are a query.
type Options struct {
	SQL    string
	Format Format
	// Since and Until bound the _time of every stream's rows.
	Since, Until time.Time
	MaxDownload  int64
	// Progress is written each byte that is downloaded.
	Progress io.Writer
}

// Query is one that has been given a folder, which Close removes.
type Query struct {
	Options
	// Downloads are those of the streams that it names, once it has run.
	Downloads []*fleet.LakeDownload
	// Formulas counts the cells of CSV that a spreadsheet would work out, once they have been printed.
	Formulas int

	duckDB duckDB
	folder *folder
}

// New fails if DuckDB is not installed.
func New(o Options) (*Query, error) {
	switch {
	case len(o.SQL) > MaxSQL:
		return nil, fleet.Invalid("the query is over the limit of %s", phrase.Size(MaxSQL))
	case strings.ContainsRune(o.SQL, 0):
		return nil, fleet.Invalid("the query has a NUL character")
	}
	program, err := findDuckDB()
	if err != nil {
		return nil, err
	}
	folder, err := makeFolder()
	if err != nil {
		return nil, fmt.Errorf("make a folder for the query's files: %w", err)
	}
	return &Query{Options: o, duckDB: program, folder: folder}, nil
}

// Close removes the downloaded files and the result.
func (q *Query) Close() error { return q.folder.remove() }

// Run answers the query. Print then shows the result.
func (q *Query) Run(ctx context.Context, c *client.Client) error {
	tables, err := q.duckDB.tablesOf(ctx, q.SQL, q.folder.join("parsed"))
	if err != nil {
		return err
	}
	streams, err := c.Streams(ctx)
	if err != nil {
		return err
	}
	// What does not fit in memory would otherwise go to the working folder.
	var script strings.Builder
	fmt.Fprintf(&script, "SET temp_directory = %s;\nSET TimeZone = 'UTC';\n", quoteText(q.folder.join("spill")))
	for _, stream := range streams {
		switch {
		case tables[stream.Name]:
			view, err := q.download(ctx, c, stream.Name)
			if err != nil {
				return err
			}
			script.WriteString(view + "\n")
		case tables["tables"] && stream.Name != fleet.EventsStream: // SHOW TABLES needs only its name
			fmt.Fprintf(&script, "CREATE VIEW %s AS SELECT 1 WHERE error('this stream was not downloaded');\n", quoteName(stream.Name))
		}
	}
	fmt.Fprintf(&script, copyStatements[q.Format]+"\n", quoteText(q.SQL), quoteText(q.resultPath()))
	err = q.duckDB.run(ctx, script.String())
	if err != nil && strings.HasPrefix(err.Error(), "Catalog Error: Table") {
		return unknownTable(err, streams)
	}
	if err != nil && q.quotesUnknownColumn(err) {
		return fleet.Invalid("%v", err).WithHint("double quotes make a column's name; text takes single ones")
	}
	return err
}

// quotesUnknownColumn reports whether DuckDB missed a column that the query has in double quotes, as conditions elsewhere have text.
func (q *Query) quotesUnknownColumn(err error) bool {
	rest, isColumn := strings.CutPrefix(err.Error(), "Binder Error: Referenced column ")
	quoted, _, _ := strings.Cut(rest, " not found")
	return isColumn && strings.Contains(q.SQL, quoted)
}

func (q *Query) resultPath() string { return q.folder.join("result") }

// download returns the statements that make a table of a stream.
func (q *Query) download(ctx context.Context, c *client.Client, stream string) (string, error) {
	left := q.MaxDownload
	for _, earlier := range q.Downloads {
		left -= earlier.Bytes
	}
	folder := q.folder.join(strconv.Itoa(len(q.Downloads))) // Windows has no folder called as the stream aux is
	downloaded, err := c.DownloadLake(ctx, stream, folder, client.DownloadOptions{Since: q.Since, Until: q.Until, MaxBytes: max(left, 1), Progress: q.Progress})
	if problem, ok := errors.AsType[*fleet.Problem](err); ok && problem.Status == http.StatusRequestEntityTooLarge {
		return "", problem.WithHint("narrow the query with --since or --until, or raise --max-download from %s", phrase.Size(q.MaxDownload))
	} else if _, ok := errors.AsType[*os.PathError](err); ok {
		return "", fleet.Problemf(http.StatusInsufficientStorage, "the files of %s cannot be saved: %v", stream, err).WithHint("set TMPDIR to a folder with more room")
	} else if err != nil {
		return "", err
	}
	q.Downloads = append(q.Downloads, downloaded)

	var bounds []string
	if !q.Since.IsZero() {
		bounds = append(bounds, fleet.FieldTime+" >= "+quoteTime(q.Since))
	}
	if !q.Until.IsZero() {
		bounds = append(bounds, fleet.FieldTime+" < "+quoteTime(q.Until))
	}
	if len(bounds) == 0 {
		return lake.DownloadSQL(stream, folder, downloaded)
	}
	whole := stream + " (all times)"
	view, err := lake.DownloadSQL(whole, folder, downloaded)
	return fmt.Sprintf("%s\nCREATE VIEW %s AS FROM %s WHERE %s;", view, quoteName(stream), quoteName(whole), strings.Join(bounds, " AND ")), err
}

// quoteTime rounds up, since the lake's times are in whole microseconds.
func quoteTime(t time.Time) string {
	return "TIMESTAMPTZ " + quoteText(t.Add(time.Microsecond-1).UTC().Format("2006-01-02 15:04:05.000000-07"))
}

// unknownTable drops DuckDB's suggestion, which is one of its own tables.
func unknownTable(err error, streams []fleet.Stream) error {
	said, _, _ := strings.Cut(err.Error(), "\n")
	var names []string
	for _, stream := range streams {
		if stream.Name != fleet.EventsStream {
			names = append(names, stream.Name)
		}
	}
	if len(names) == 0 {
		return fleet.NotFound("%s", said).WithHint("each stream that you may read is a table, and there is none")
	}
	return fleet.NotFound("%s", said).WithHint("the streams that you may read are the tables: %s", fleet.Clip(strings.Join(names, ", "), 400))
}
