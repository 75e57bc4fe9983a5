package sql_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/all"
	dialects "github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/connector/sql/mysql"
	"github.com/edgectl/edgectl/data/connector/sql/postgres"
	"github.com/edgectl/edgectl/data/connector/sql/sqlite"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// database is a real one, with a session of the test's own. edgectl reaches it at url.
type database struct {
	scheme, url string
	db          *sql.DB
}

func connect(t *testing.T, d *dialects.Dialect, url string) *database {
	opener, err := d.Connector(connector.Machine{}, &connector.Connection{URL: url}, false)
	tf.Check(t, err)
	db := sql.OpenDB(opener)
	t.Cleanup(func() { _ = db.Close() })
	return &database{d.Schemes[0], url, db}
}

// newPostgres has a zone that is not UTC, in which a careless conversion shows.
func newPostgres(t *testing.T) (*database, *testservers.Process) {
	server := testservers.Postgres(t)
	d := connect(t, postgres.Dialect(), server.URL)
	d.exec(t, "ALTER DATABASE postgres SET timezone = 'Asia/Kolkata'")
	return d, server
}

func newSQLite(t *testing.T) *database {
	testnet.Slow(t)
	path := tf.Write(t, filepath.Join(t.TempDir(), "a.db"), "")
	return connect(t, sqlite.Dialect(), "sqlite://"+filepath.ToSlash(path))
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	d, _ := newPostgres(t)
	d.keepsPromises(t)
}

func TestPostgresBehindPgBouncer(t *testing.T) {
	t.Parallel()
	d, server := newPostgres(t)
	d.url = testservers.PgBouncer(t, server).URL
	d.keepsPromises(t)
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	connect(t, mysql.Dialect(), testservers.MariaDB(t).URL).keepsPromises(t)
}

func TestSQLite(t *testing.T) {
	t.Parallel()
	newSQLite(t).keepsPromises(t)
}

func (d *database) keepsPromises(t *testing.T) {
	d.roundTrips(t)
	d.writes(t)
}

func (d *database) exec(t *testing.T, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := d.db.Exec(statement); err != nil {
			t.Fatalf("%.200s: %v", statement, err)
		}
	}
}

// rows returns what a query gives, with | between values and a space between rows.
func (d *database) rows(t *testing.T, query string) string {
	t.Helper()
	result, err := d.db.Query(query)
	tf.Check(t, err)
	defer result.Close()
	names, err := result.Columns()
	tf.Check(t, err)
	var lines []string
	for result.Next() {
		values, pointers, texts := make([]sql.NullString, len(names)), []any{}, []string{}
		for i := range values {
			pointers = append(pointers, &values[i])
		}
		tf.Check(t, result.Scan(pointers...))
		for _, value := range values {
			if !value.Valid {
				value.String = "NULL"
			}
			texts = append(texts, value.String)
		}
		lines = append(lines, strings.Join(texts, "|"))
	}
	tf.Check(t, result.Err())
	return strings.Join(lines, " ")
}

func (d *database) holds(t *testing.T, query, want string) {
	t.Helper()
	if got := d.rows(t, query); got != want {
		t.Errorf("%s\n got %s\nwant %s", query, got, want)
	}
}

// relay has the connections db and dir.
type relay struct {
	*tf.Fleet
	url, dir string
}

func (d *database) relay(t *testing.T) *relay {
	return &relay{tf.Start(t, tf.Connectors(all.Kinds()...)), d.url, t.TempDir()}
}

func (r *relay) apply(entries string) {
	r.T.Helper()
	r.MustApply(fmt.Sprintf("connections: {db: {url: %q}, dir: {url: %q}}\n%s", r.url, "file://"+filepath.ToSlash(r.dir), entries))
}

func (r *relay) publish(stream string, records ...string) {
	r.T.Helper()
	_, err := r.Client.Publish(r.T.Context(), stream, []byte(strings.Join(records, "\n")), "")
	tf.Check(r.T, err)
}

// settled waits until the only sink has sent or given up on so many records.
func (r *relay) settled(count int) (sink fleet.Sink) {
	r.T.Helper()
	tf.Await(r.T, fmt.Sprint("the sink to settle ", count), func() bool {
		sinks, err := r.Sinks(r.T.Context())
		tf.Check(r.T, err)
		sink = sinks[0]
		if sink.State == fleet.SinkFailing {
			r.T.Fatalf("the sink failed: %s", sink.Error)
		}
		return int(sink.Sent+sink.Dead) >= count
	})
	return sink
}

func (r *relay) deadLetters(stream string) (letters []string) {
	r.T.Helper()
	for record, err := range r.Read(r.T.Context(), stream, client.ReadOptions{Dead: true}) {
		tf.Check(r.T, err)
		letters = append(letters, string(record.Data))
	}
	return letters
}

// run runs a job of these steps, and returns the error of the first that fails.
func (r *relay) run(datasets, steps string) string {
	r.T.Helper()
	r.apply(fmt.Sprintf("datasets: {%s}\njobs: {j: {steps: {%s}}}", datasets, steps))
	ctx, cancel := context.WithTimeout(r.T.Context(), tf.Patience)
	defer cancel()
	run, err := r.StartJob(ctx, "j", false)
	tf.Check(r.T, err)
	run, err = r.WaitJob(ctx, run.ID, nil)
	tf.Check(r.T, err)
	if i := slices.IndexFunc(run.Steps, func(s fleet.JobStep) bool { return s.Error != "" }); i >= 0 {
		return run.Steps[i].Error
	}
	return ""
}

func (r *relay) mustRun(datasets, steps string) {
	r.T.Helper()
	if failure := r.run(datasets, steps); failure != "" {
		r.T.Fatal(failure)
	}
}
