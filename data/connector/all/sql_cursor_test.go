package all_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// counter is a table whose cursor is its id.
type counter struct {
	*database
	t    *testing.T
	name string
}

func (d *database) counter(t *testing.T) *counter {
	c := &counter{d, t, "t" + strings.ToLower(rand.Text())}
	d.exec(t, "CREATE TABLE "+c.name+" (id bigint PRIMARY KEY, note text)")
	return c
}

func (c *counter) collect(more object) *collector {
	spec := object{"connection": "c", "table": c.name, "cursor": "id", "every": "20ms"}
	for key, value := range more {
		spec[key] = value
	}
	return collect(c.t, "sql", machine(c.connection), spec)
}

// insert returns the statement that adds the ids from one through another.
func (c *counter) insert(from, through int, note string) string {
	var rows []string
	for id := from; id <= through; id++ {
		rows = append(rows, fmt.Sprintf("(%d,'%s')", id, note))
	}
	return "INSERT INTO " + c.name + " VALUES " + strings.Join(rows, ",")
}

// hold runs statements in a transaction, and leaves it open.
func (d *database) hold(t *testing.T, statements ...string) (commit func()) {
	tx, err := d.db.Begin()
	must(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	for _, statement := range statements {
		_, err = tx.Exec(statement)
		must(t, err)
	}
	return func() { must(t, tx.Commit()) }
}

// wantOnce waits for so many records, which must all differ.
func (c *collector) wantOnce(count int) stored {
	c.t.Helper()
	got := c.awaitCount(count)
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(got.records)))); got.count != count || distinct != count {
		c.t.Fatalf("got %d records, of which %d differ, and want %d", got.count, distinct, count)
	}
	return got
}

// awaitsTransactions is what a database with more than one writer promises.
func (d *database) awaitsTransactions(t *testing.T) {
	t.Run("ARowIsReadHoweverManyOvertakeIt", func(t *testing.T) {
		tb := d.counter(t)
		c := tb.collect(nil)
		commit := d.hold(t, tb.insert(1, 20, "slow"))
		d.exec(t, tb.insert(21, 10_500, "quick"))
		c.wantOnce(10_480)
		c.stop()
		c.start()
		d.exec(t, tb.insert(10_501, 10_501, "quick"))
		c.wantOnce(10_481)
		commit()
		c.wantOnce(10_501)
		d.exec(t, tb.insert(10_502, 10_502, "quick"))
		if got := c.wantOnce(10_502); len(got.gaps) > 0 {
			t.Errorf("gaps %v", got.gaps)
		}
	})
	t.Run("TransactionsThatAlwaysOverlapLetTheFloorRise", func(t *testing.T) {
		tb := d.counter(t)
		c := tb.collect(object{"overlap": 0})
		const rounds, each, bytesPerRow = 8, 500, 11
		commit := func() {}
		for round := range rounds {
			first := round*each + 1
			next := d.hold(t, tb.insert(first, first, "slow"))
			d.exec(t, tb.insert(first+1, first+each-1, "quick"))
			commit()
			commit = next
			c.wantOnce(first + each - 2)
		}
		c.await("a position without the early rows", func(s stored) bool { return len(s.position) < 5*each*bytesPerRow })
		commit()
		c.wantOnce(rounds * each)
	})
}

// waitsAtItsLimit checks that a collector stops, and does not pass a transaction, once it can remember no more rows.
func (d *database) waitsAtItsLimit(t *testing.T, series string) {
	t.Run("PastItsLimitItWaitsForTheTransaction", func(t *testing.T) {
		tb := d.counter(t)
		commit := d.hold(t, tb.insert(1, 1, "slow"))
		d.exec(t, "INSERT INTO "+tb.name+" (id) "+series)
		c := tb.collect(nil)
		c.awaitWarning("it waits for")
		c.wantOnce(100_000)
		commit()
		c.wantOnce(100_100)
		c.await("the warning to end", func(s stored) bool { return s.state.Warning == "" })
	})
}

// noticesWhatItPassed is what every database promises of rows that appear below the floor, or have no cursor.
func (d *database) noticesWhatItPassed(t *testing.T) {
	for name, regrown := range map[string]int{"ToFewerRows": 3, "ToMoreRows": 80} {
		t.Run("ACounterThatStartsAgainIsReadAgain/"+name, func(t *testing.T) {
			tb := d.counter(t)
			d.exec(t, tb.insert(1, 50, "old"))
			c := tb.collect(object{"overlap": 5})
			c.wantOnce(50)
			c.stop()
			d.hold(t, "DELETE FROM "+tb.name, tb.insert(1, regrown, "new"))()
			c.start()
			c.wantOnce(50 + regrown)
			c.awaitGap("read again")
		})
	}
	t.Run("UpdatesAndPurgesAreNoNewStart", func(t *testing.T) {
		tb := d.counter(t)
		d.exec(t, tb.insert(1, 50, "old"))
		c := tb.collect(object{"overlap": 5})
		c.wantOnce(50)
		for i, change := range []string{
			"UPDATE $T SET note = 'edited' WHERE id IN (1, 50)", "DELETE FROM $T WHERE id < 30", "ALTER TABLE $T ADD extra integer DEFAULT 7", "DELETE FROM $T WHERE id < 53",
		} {
			c.stop()
			d.exec(t, strings.ReplaceAll(change, "$T", tb.name))
			d.exec(t, fmt.Sprintf("INSERT INTO %s (id) VALUES (%d)", tb.name, 51+i))
			c.start()
			if got := c.wantOnce(51 + i); len(got.gaps) > 0 {
				t.Fatalf("after %s: gaps %v", change, got.gaps)
			}
		}
	})
	t.Run("AViewThatChangesAtEachLookIsNoNewStart", func(t *testing.T) {
		tb := d.counter(t)
		d.exec(t, tb.insert(1, 5, "old"))
		noise := map[bool]string{true: "rand()", false: "random()"}[d.Schemes[0] == "mysql"]
		d.exec(t, fmt.Sprintf("CREATE VIEW v%s AS SELECT id, %s AS noise FROM %[1]s", tb.name, noise))
		c := tb.collect(object{"table": "v" + tb.name})
		c.wantOnce(5)
		d.exec(t, tb.insert(6, 6, "new"))
		if got := c.wantOnce(6); len(got.gaps) > 0 {
			t.Errorf("gaps %v", got.gaps)
		}
	})
	t.Run("ATableThatGoesBackIsFollowedFromItsEnd", func(t *testing.T) {
		tb := d.counter(t)
		d.exec(t, tb.insert(1, 50, "old"))
		c := tb.collect(object{"overlap": 5})
		c.wantOnce(50)
		d.exec(t, "DELETE FROM "+tb.name+" WHERE id > 20")
		c.awaitGap("now ends before")
		d.exec(t, tb.insert(21, 22, "new"))
		c.wantOnce(52)
	})
	t.Run("ARowWithNoCursorIsCountedAtOnce", func(t *testing.T) {
		tb := d.table(t)
		c := tb.collect(t)
		tb.send(0, 1)
		c.awaitCount(1)
		d.exec(t, "INSERT INTO "+tb.quoted+" (n) VALUES (1), (2)")
		c.awaitWarning("the table has 2")
		c.stop()
		c.start()
		d.exec(t, "UPDATE "+tb.quoted+" SET "+d.Quote("order")+" = '2026-02-02 00:00:00' WHERE n < 3")
		c.wantOnce(3)
		c.await("the warning to end", func(s stored) bool { return s.state.Warning == "" })
		c.awaitGap("is NULL")
	})
}

// awaitsReaders checks PostgreSQL's now(), which is when the transaction began, however late that first writes.
func (d *database) awaitsReaders(t *testing.T) {
	t.Run("ATransactionThatHasOnlyReadIsAwaitedForATime", func(t *testing.T) {
		d.exec(t, "CREATE TABLE stamped (id int, at timestamptz DEFAULT now()); CREATE USER reader PASSWORD 'p'; GRANT SELECT ON stamped TO reader")
		d.exec(t, "INSERT INTO stamped VALUES (0, '2099-01-01')")
		reader := &connector.Connection{URL: "postgres://reader:p@" + d.connection.Parsed().Host + "/postgres"}
		c := collect(t, "sql", machine(reader), object{"connection": "c", "table": "stamped", "cursor": "at", "key": "id", "overlap": 3, "every": "20ms"})
		c.wantOnce(1)
		slow, err := d.db.Begin()
		must(t, err)
		defer slow.Rollback() //nolint:errcheck // it is committed, unless the test fails
		_, err = slow.Exec("SET LOCAL application_name = 'shop'")
		must(t, err)
		d.exec(t, "INSERT INTO stamped SELECT generate_series(2, 50)")
		c.wantOnce(50)
		_, err = slow.Exec("INSERT INTO stamped VALUES (1)")
		must(t, err)
		must(t, slow.Commit())
		c.wantOnce(51)
	})
}

func TestASQLPositionOfTheFirstReleaseRepeatsAndSkipsNothing(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.exec(t, "CREATE TABLE t (at integer, id integer, f real, raw)")
	d.exec(t, "INSERT INTO t VALUES (1, 1, 0.1, NULL), (2, 2, 0.1, 'a'), (3, 3, 2e15, x'ff'), (3, 4, 1e-7, 'é')")
	c := &collector{t: t, kind: "sql", env: machine(d.connection), spec: object{"connection": "c", "table": "t", "cursor": "at", "key": "id", "overlap": 3}}
	// Version 0.1.0 stored this after those rows.
	c.position = []byte(`{"format":1,"at":{"order":"\"t\" t.\"at\" t.\"id\"","floor":["aTE=","aTE="],"seen":"5cAcioRLgr2reilzl2VS2N9uvsgBN9uL"}}`)
	d.exec(t, "INSERT INTO t (at, id) VALUES (2, 5), (4, 6)")
	c.start()
	c.want(`{"at":2,"id":5,"f":null,"raw":null}`, `{"at":4,"id":6,"f":null,"raw":null}`)
}

func TestAPostgresReplicaAwaitsThePrimarysTransactions(t *testing.T) {
	t.Parallel()
	primary := testservers.Postgres(t)
	d := postgresAt(t, primary.URL)
	d.connection = &connector.Connection{URL: testservers.PostgresReplica(t, primary).URL}
	d.awaitsTransactions(t)
}

func TestPostgresBehindPgBouncer(t *testing.T) {
	t.Parallel()
	server := testservers.Postgres(t)
	d := postgresAt(t, server.URL)
	d.connection = &connector.Connection{URL: testservers.PgBouncer(t, server).URL}
	d.awaitsTransactions(t)
	d.exec(t, "CREATE TABLE notes (n int); CREATE PROCEDURE add(n int) LANGUAGE plpgsql AS 'BEGIN INSERT INTO notes VALUES (n); COMMIT; END'")
	writer := &connector.Connection{URL: d.connection.URL, Write: true}
	for _, query := range []string{"INSERT INTO notes VALUES ($1)", "INSERT INTO notes VALUES ($1) RETURNING n", "CALL add($1)", "SELECT $1::int"} {
		_, err := act(t, writer, "sql.query", object{"query": query, "params": []any{1}})
		must(t, err)
	}
	_, err := act(t, writer, "sql.query", object{"query": "VACUUM notes"})
	must(t, err)
	if got, err := d.query(t, "SELECT sum(n) FROM notes WHERE n = $1", 1); err != nil || !strings.Contains(got, `{"sum":3}`) {
		t.Errorf("got %s, %v", got, err)
	}
}
