package sql_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// valueRows is how many rows a table of values has. Its last is all NULL.
const valueRows = 8

// differs has each database's own test of two values, which minds case, trailing spaces, trailing zeros and types.
var differs = map[string]string{
	"postgres": "a.%[1]s::text IS DISTINCT FROM b.%[1]s::text",
	"mysql":    "NOT (a.%[1]s <=> b.%[1]s AND hex(a.%[1]s) <=> hex(b.%[1]s))",
	"sqlite":   "a.%[1]s IS NOT b.%[1]s OR typeof(a.%[1]s) <> typeof(b.%[1]s)",
}

func (d *database) create(t *testing.T, table string, columns []kind) {
	t.Helper()
	parts := []string{"id integer PRIMARY KEY"}
	for i, k := range columns {
		parts = append(parts, fmt.Sprintf("c%d %s", i, k.declared))
	}
	d.exec(t, fmt.Sprintf("CREATE TABLE %s (%s)", table, strings.Join(parts, ", ")))
}

func (d *database) fill(t *testing.T, table string, columns []kind) {
	t.Helper()
	d.create(t, table, columns)
	for row := range valueRows {
		values := []string{fmt.Sprint(row)}
		for _, k := range columns {
			value := "NULL"
			if row < len(k.values) {
				value = k.values[row]
			}
			values = append(values, value)
		}
		d.exec(t, fmt.Sprintf("INSERT INTO %s VALUES (%s)", table, strings.Join(values, ", ")))
	}
}

// same has the database compare two tables, value by value.
func (d *database) same(t *testing.T, original, copied string, columns []kind) {
	t.Helper()
	d.compare(t, original, copied, columns, func(kind) string { return differs[d.scheme] })
}

func (d *database) compare(t *testing.T, original, copied string, columns []kind, differ func(kind) string) {
	t.Helper()
	d.holds(t, "SELECT count(*) FROM "+copied, fmt.Sprint(valueRows))
	for i, k := range columns {
		name := fmt.Sprint("c", i)
		query := fmt.Sprintf("SELECT a.%[1]s, b.%[1]s FROM %s a JOIN %s b ON a.id = b.id WHERE ", name, original, copied)
		if changed := d.rows(t, query+fmt.Sprintf(differ(k), name)); changed != "" {
			t.Errorf("values of %s changed: %q", k.declared, changed)
		}
	}
}

func (d *database) roundTrips(t *testing.T) {
	if d.scheme == "postgres" {
		d.exec(t, "CREATE TYPE mood AS ENUM ('sad', '123')")
	}
	typed, every := kinds[d.scheme], slices.Concat(kinds[d.scheme], strays[d.scheme])
	d.fill(t, "typed", typed)
	d.fill(t, "every", every)
	const collector = "collectors: {in: {stream: every, sql: {connection: db, table: every, cursor: id}}}"

	t.Run("CollectorToSink", func(t *testing.T) {
		r := d.relay(t)
		d.create(t, "mirror", every)
		r.apply(collector + "\nsinks: {out: {from: every, connection: db, table: mirror, key: id}}")
		if sink := r.settled(valueRows); sink.Dead > 0 {
			t.Fatal(sink.LastRefusal)
		}
		d.same(t, "every", "mirror", every)
	})
	t.Run("CollectorToStreamToJob", func(t *testing.T) {
		r := d.relay(t)
		r.apply(collector)
		r.AwaitRecords("every", valueRows)
		d.create(t, "loaded", every)
		for _, name := range []string{"_bot text", "_time text", "_seq bigint"} {
			d.exec(t, "ALTER TABLE loaded ADD "+name)
		}
		r.mustRun("a: {stream: every}, b: {connection: db, table: loaded}", "x: {from: a, to: b}")
		d.same(t, "every", "loaded", every)
	})
	t.Run("CollectorToLakeToDuckDB", func(t *testing.T) {
		r := d.relay(t)
		r.apply("collectors: {in: {stream: typed, sql: {connection: db, table: typed, cursor: id}}}")
		r.AwaitRecords("typed", valueRows)
		d.create(t, "queried", typed)
		d.copyFromLake(t, r, "typed", "queried", typed)
		d.compare(t, "typed", "queried", typed, func(k kind) string {
			// The lake keeps a number, but not its trailing zeros or the sign of a zero.
			if as := map[string]string{"real": "real", "numeric": "numeric", "json": "jsonb"}[k.declared]; as != "" && d.scheme == "postgres" {
				return "a.%[1]s::" + as + " IS DISTINCT FROM b.%[1]s::" + as
			}
			return differs[d.scheme]
		})
	})
	t.Run("JobToParquetToTable", func(t *testing.T) {
		r := d.relay(t)
		d.create(t, "restored", typed)
		const datasets = "a: {connection: db, table: typed}, file: {connection: dir, path: typed.parquet}, b: {connection: db, table: restored}"
		for _, mode := range []string{"append", "upsert, key: id", "replace"} {
			r.mustRun(datasets, "x: {from: a, to: file, mode: replace}, y: {from: file, to: b, mode: "+mode+"}")
			d.same(t, "typed", "restored", typed)
		}
	})
}
