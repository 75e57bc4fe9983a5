package sql_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// pick returns the choice for this database: PostgreSQL's, MariaDB's or SQLite's.
func (d *database) pick(postgres, mysql, sqlite string) string {
	return map[string]string{"postgres": postgres, "mysql": mysql, "sqlite": sqlite}[d.scheme]
}

// upsertBothWays writes records with the key id to two tables of the same columns, by a sink and by a job. A query, in which
// $T is the table, must give the same from each.
func (d *database) upsertBothWays(t *testing.T, table, columns, query, want string, records ...string) {
	t.Helper()
	r := d.relay(t)
	d.exec(t, fmt.Sprintf("CREATE TABLE %s_sunk (%s)", table, columns), fmt.Sprintf("CREATE TABLE %s_loaded (%s)", table, columns))
	r.apply("sinks: {out: {from: in, connection: db, key: id, table: " + table + "_sunk}}")
	r.publish("in", records...)
	if sink := r.settled(len(records)); sink.Dead > 0 {
		t.Fatal(sink.LastRefusal)
	}
	tf.Write(t, filepath.Join(r.dir, "in.jsonl"), strings.Join(records, "\n"))
	r.mustRun("a: {connection: dir, path: in.jsonl}, b: {connection: db, table: "+table+"_loaded}", "x: {from: a, to: b, mode: upsert, key: id}")
	for _, suffix := range []string{"_sunk", "_loaded"} {
		d.holds(t, strings.ReplaceAll(query, "$T", table+suffix)+" ORDER BY id", want)
	}
}

func (d *database) writes(t *testing.T) {
	t.Run("ATimeIsTheSameInstantOnEachDatabase", func(t *testing.T) {
		columns := d.pick("plain timestamp, zoned timestamptz", "plain datetime, zoned timestamp NULL", "plain datetime, zoned datetime")
		query := d.pick("plain::text, (zoned AT TIME ZONE 'UTC')::text", "plain, zoned", "datetime(plain), datetime(zoned)")
		var records, want []string
		for id, at := range []string{"2026-03-01T12:00:00+02:00", "2026-03-01 12:00+02:00", "2026-03-01T10:00:00Z", "2026-03-01 10:00:00"} {
			records = append(records, fmt.Sprintf(`{"id":%d,"plain":%q,"zoned":%[2]q}`, id, at))
			want = append(want, "2026-03-01 10:00:00|2026-03-01 10:00:00")
		}
		d.upsertBothWays(t, "times", "id integer PRIMARY KEY, "+columns, "SELECT "+query+" FROM $T", strings.Join(want, " "), records...)
	})
	t.Run("AValueSuitsItsColumn", func(t *testing.T) {
		d.upsertBothWays(t, "suited", "id integer PRIMARY KEY, n bigint, flag integer, word text, digits text", "SELECT n, flag, word, digits FROM $T",
			"7|1|true|12345678901234567890.10 700|0|false|1",
			`{"id":1,"n":7.0,"flag":true,"word":true,"digits":12345678901234567890.10}`, `{"id":2,"n":7e2,"flag":false,"word":false,"digits":1}`)
	})
	t.Run("TheDatabaseFillsWhatItComputesAndAnIdentityIsKept", func(t *testing.T) {
		identity := d.pick("GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "AUTO_INCREMENT PRIMARY KEY", "PRIMARY KEY AUTOINCREMENT")
		columns := "id integer " + identity + ", n integer, twice integer GENERATED ALWAYS AS (n * 2) STORED"
		d.upsertBothWays(t, "made", columns, "SELECT * FROM $T", "0|1|2 7|3|6",
			`{"id":0,"n":1,"twice":2}`, `{"id":7,"n":2,"twice":4}`, `{"id":7,"n":3,"twice":6}`)
		d.relay(t).mustRun("a: {connection: db, query: 'SELECT * FROM made_sunk WHERE id = 7'}, b: {connection: db, table: made_loaded}", "x: {from: a, to: b, mode: replace}")
		d.holds(t, "SELECT * FROM made_loaded", "7|3|6")
	})
	t.Run("ARowOfOnlyItsKeyIsWrittenOnce", func(t *testing.T) {
		d.upsertBothWays(t, "bare", "id integer PRIMARY KEY", "SELECT * FROM $T", "1", `{"id":1}`, `{"id":1}`)
	})
	t.Run("AKeyTakesTheCaseThatItWasLastWrittenIn", func(t *testing.T) {
		if d.scheme == "postgres" {
			t.Skip("its keys mind case")
		}
		d.upsertBothWays(t, "cased", "id varchar(9) "+d.pick("", "", "COLLATE NOCASE")+" PRIMARY KEY", "SELECT * FROM $T", "Ann", `{"id":"ann"}`, `{"id":"Ann"}`)
	})
	t.Run("AnUpsertNeverChangesARowWithAnotherKey", func(t *testing.T) {
		r := d.relay(t)
		d.exec(t, "CREATE TABLE users (id integer PRIMARY KEY, email varchar(50) UNIQUE, name text)")
		r.apply("sinks: {out: {from: in, connection: db, table: users, key: id}}")
		const intruder = `{"id":2,"email":"a@x","name":"second"}`
		r.publish("in", `{"id":1,"email":"a@x","name":"first"}`, intruder, `{"id":3,"email":"b@x"}`, `{"id":3,"email":"a@x"}`, `{"id":3,"email":"c@x"}`)
		if sink := r.settled(5); sink.Dead != 2 || !strings.Contains(strings.ToLower(r.deadLetters("in")[0]), "unique") {
			t.Errorf("the sink is %+v", sink)
		}
		tf.Write(t, filepath.Join(r.dir, "in.jsonl"), intruder)
		if r.run("a: {connection: dir, path: in.jsonl}, b: {connection: db, table: users}", "x: {from: a, to: b, mode: upsert, key: id}") == "" {
			t.Error("the job wrote it")
		}
		d.holds(t, "SELECT * FROM users ORDER BY id", "1|a@x|first 3|c@x|NULL")
	})
	t.Run("AReplayedDeadLetterNeverOverwritesANewerRow", func(t *testing.T) {
		r := d.relay(t)
		d.exec(t, "CREATE TABLE versions (id integer PRIMARY KEY, version integer, code varchar(9) UNIQUE)", "INSERT INTO versions VALUES (0, 0, 'a'), (9, 0, 'b'), (8, 0, 'c')")
		r.apply("sinks: {out: {from: in, connection: db, table: versions, key: id}}")
		r.publish("in", `{"id":1,"version":1,"code":"a"}`, `{"id":1,"version":2}`, `{"id":2,"version":1,"code":"b"}`, `{"id":2,"version":2,"code":"c"}`)
		r.settled(4)
		r.RestartRelay()
		d.exec(t, "DELETE FROM versions WHERE version = 0")
		// The second replay is of what the first refused, which must still be known as the older.
		for range 2 {
			_, err := r.ReplayDead(t.Context(), "in")
			tf.Check(t, err)
			tf.Await(t, "the replay to be dealt with", func() bool { return r.settled(0).Lag == 0 })
			d.holds(t, "SELECT id, version FROM versions ORDER BY id", "1|2 2|2")
			if letters := r.deadLetters("in"); len(letters) == 0 || !strings.Contains(letters[0], "the newer record 2") {
				t.Errorf("the dead letters are %s", letters)
			}
		}
	})
	if d.scheme == "sqlite" {
		return // any column takes any value
	}
	t.Run("WhatAColumnWouldChangeIsADeadLetter", func(t *testing.T) {
		r := d.relay(t)
		d.exec(t, "CREATE TABLE strict (n bigint, raw "+d.pick("bytea", "blob", "")+")")
		r.apply("sinks: {out: {from: in, connection: db, table: strict}}")
		r.publish("in", `{"n":1.5}`, `{"n":1e-999999999}`, `{"n":1e999999999}`, `{"n":9223372036854775808}`, `{"raw":"not base64"}`, `{"n":1}`)
		if sink := r.settled(6); sink.Dead != 5 || !strings.Contains(sink.LastRefusal, `"raw"`) {
			t.Errorf("the sink is %+v", sink)
		}
		d.holds(t, "SELECT * FROM strict", "1|NULL")
	})
	t.Run("AJobsUpsertNeedsAUniqueKey", func(t *testing.T) {
		r := d.relay(t)
		d.exec(t, "CREATE TABLE loose (id integer, n integer, UNIQUE (id, n))")
		tf.Write(t, filepath.Join(r.dir, "in.jsonl"), `{"id":1,"n":1}{"id":1,"n":2}`)
		if failure := r.run("a: {connection: dir, path: in.jsonl}, b: {connection: db, table: loose}", "x: {from: a, to: b, mode: upsert, key: id}"); !strings.Contains(failure, "unique") {
			t.Errorf("the error is %q", failure)
		}
	})
	if d.scheme != "postgres" {
		return
	}
	t.Run("ANumericNaNIsCopiedOrItsColumnIsNamed", func(t *testing.T) {
		r := d.relay(t)
		const datasets = `a: {connection: db, query: "SELECT 'NaN'::numeric(10,2) AS price"}, b: {connection: db, table: prices}, file: {connection: dir, path: a.parquet}`
		r.mustRun(datasets, "x: {from: a, to: b}")
		d.holds(t, "SELECT price FROM prices", "NaN")
		if failure := r.run(datasets, "x: {from: a, to: file}"); !strings.Contains(failure, "price") {
			t.Errorf("the error is %q", failure)
		}
	})
}

func TestAReplayStaysDeadIfTheStreamHasLetGoOfWhatFollowedIt(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	r := d.relay(t)
	d.exec(t, "CREATE TABLE versions (id integer PRIMARY KEY, version integer UNIQUE)", "INSERT INTO versions VALUES (0, 1)")
	r.apply("streams: {in: {retain: 1s}}\nsinks: {out: {from: in, connection: db, table: versions, key: id}}")
	r.publish("in", `{"id":1,"version":1}`, `{"id":1,"version":2}`)
	r.settled(2)
	_, err := r.FlushLake(t.Context(), "in")
	tf.Check(t, err)
	tf.Await(t, "the stream to let go", func() bool {
		streams, err := r.Streams(t.Context())
		tf.Check(t, err)
		return slices.ContainsFunc(streams, func(s fleet.Stream) bool { return s.Name == "in" && s.Records == 0 })
	})
	d.exec(t, "DELETE FROM versions WHERE id = 0")
	_, err = r.ReplayDead(t.Context(), "in")
	tf.Check(t, err)
	if sink := r.settled(3); !strings.Contains(sink.LastRefusal, "no longer holds") {
		t.Errorf("the sink is %+v", sink)
	}
	d.holds(t, "SELECT * FROM versions", "1|2")
}
