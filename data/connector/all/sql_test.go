package all_test

import (
	"crypto/rand"
	"database/sql"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	dialects "github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/connector/sql/mysql"
	"github.com/edgectl/edgectl/data/connector/sql/postgres"
	"github.com/edgectl/edgectl/data/connector/sql/sqlite"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// database is a server, with a session that may change it.
type database struct {
	*dialects.Dialect
	connection *connector.Connection
	db         *sql.DB
	// timeType holds fractions of a second, and textType megabytes.
	timeType, textType string
}

func newDatabase(t testing.TB, d *dialects.Dialect, url, timeType, textType string) *database {
	c := &connector.Connection{URL: url}
	opener, err := d.Connector(connector.Machine{}, c, false)
	must(t, err)
	db := sql.OpenDB(opener)
	t.Cleanup(func() { _ = db.Close() })
	return &database{d, c, db, timeType, textType}
}

func newPostgres(t testing.TB) *database { return postgresAt(t, testservers.Postgres(t).URL) }

func postgresAt(t testing.TB, url string) *database {
	return newDatabase(t, postgres.Dialect(), url, "timestamptz", "text")
}

func newMariaDB(t testing.TB) *database {
	return newDatabase(t, mysql.Dialect(), testservers.MariaDB(t).URL, "datetime(6)", "longtext")
}

func newSQLite(t testing.TB) *database {
	path := filepath.Join(t.TempDir(), "app data.db")
	must(t, os.WriteFile(path, nil, 0o600))
	return newDatabase(t, sqlite.Dialect(), "sqlite://"+filepath.ToSlash(path), "datetime", "text")
}

func (d *database) exec(t testing.TB, statement string, args ...any) {
	t.Helper()
	_, err := d.db.Exec(statement, args...)
	must(t, err)
}

func (d *database) placeholder(n int) string {
	text, _ := d.Bind(n, "", nil)
	return text
}

// table has a name that does harm unless it is quoted, and rows that nearly all share their cursor.
type table struct {
	*database
	*system
	t      testing.TB
	quoted string
}

func (d *database) table(t testing.TB) *table {
	name := "Or\"d`ers]; --" + rand.Text()[:8]
	tb := &table{database: d, t: t, quoted: d.Quote(name)}
	d.exec(t, fmt.Sprintf("CREATE TABLE %s (n bigint PRIMARY KEY, %s %s NULL, note %s)", tb.quoted, d.Quote("order"), d.timeType, d.textType))
	d.exec(t, fmt.Sprintf("CREATE INDEX i%s ON %s (%s, n)", rand.Text(), tb.quoted, d.Quote("order")))
	tb.system = &system{
		kind: "sql", connection: d.connection, exact: true,
		spec: object{"connection": "c", "table": name, "cursor": "order", "key": "N", "every": "20ms"},
		send: func(from, to int) {
			for ; from < to; from += 1000 {
				tb.insert(d.db, from, min(from+1000, to), 30, note)
			}
		},
		spoil: func() { tb.insert(d.db, -1, 0, 30, strings.Repeat("x", 1<<20)) },
	}
	return tb
}

func (tb *table) insert(db interface {
	Exec(string, ...any) (sql.Result, error)
}, from, to, second int, text string) {
	tb.t.Helper()
	var rows []string
	var args []any
	for n := from; n < to; n++ {
		args = append(args, text)
		rows = append(rows, fmt.Sprintf("(%d, '2026-01-02 03:04:%02d.123456', %s)", big+int64(n), second, tb.placeholder(len(args))))
	}
	_, err := db.Exec("INSERT INTO "+tb.quoted+" (n, "+tb.Quote("order")+", note) VALUES "+strings.Join(rows, ","), args...)
	must(tb.t, err)
}

func (d *database) system(t testing.TB) *system { return d.table(t).system }

func (d *database) query(t testing.TB, text string, params ...any) (string, error) {
	t.Helper()
	return act(t, d.connection, "sql.query", object{"query": text, "params": append([]any{}, params...)})
}

// keepsPromises is what every database promises. writes are its own ways to change something, in which $T is a table and $F a file.
func (d *database) keepsPromises(t *testing.T, writes ...string) {
	conform(t, d.system)
	d.noticesWhatItPassed(t)
	t.Run("RowsThatShareACursorCrossPagesAndRestarts", func(t *testing.T) {
		tb := d.table(t)
		tb.send(0, 3500)
		tb.spec["overlap"] = 7
		c := tb.collector(t)
		c.forget = true
		c.start()
		expect(c, 3500, false)
		tb.send(3500, 3501)
		expect(c, 3501, false)
	})
	t.Run("ARowThatCommitsBehindTheCursorIsReadOnce", func(t *testing.T) {
		tb := d.table(t)
		c := tb.collect(t)
		commit := func() { tb.insert(d.db, 2, 3, 10, note) }
		if d.Verbatim == "" { // SQLite has one writer at a time
			slow, err := d.db.Begin()
			must(t, err)
			tb.insert(slow, 2, 3, 10, note)
			commit = func() { must(t, slow.Commit()) }
		}
		tb.send(0, 2)
		expect(c, 2, false)
		c.stop()
		commit()
		c.start()
		expect(c, 3, false)
		tb.insert(d.db, 3, 4, 40, note)
		expect(c, 4, false)
		tb.insert(d.db, 4, 5, 41, note)
		expect(c, 5, false)
	})
	t.Run("AChangedRowIsReadAgainEvenWithinOneTick", func(t *testing.T) {
		tb := d.table(t)
		tb.insert(d.db, 0, 1, 30, "first")
		tb.spec["columns"] = "note"
		c := tb.collect(t)
		c.awaitCount(1)
		d.exec(t, "UPDATE "+tb.quoted+" SET note = 'second'")
		c.awaitCount(2)
		d.exec(t, "UPDATE "+tb.quoted+" SET "+d.Quote("order")+" = '2026-02-02 00:00:00'")
		if got := c.awaitCount(3); !strings.HasPrefix(got.records[1], `{"note":"second","order":`) || !strings.Contains(got.records[2], "2026-02-0") {
			t.Errorf("got %v", got.records)
		}
	})
	t.Run("StartEndSkipsOldRowsAndANewColumnIsNoticed", func(t *testing.T) {
		tb := d.table(t)
		tb.insert(d.db, -5, 0, 10, "old")
		tb.spec["start"] = "end"
		c := tb.collect(t)
		c.awaitPosition()
		c.stop()
		d.exec(t, "ALTER TABLE "+tb.quoted+" ADD extra integer DEFAULT 7")
		c.start()
		tb.send(0, 1)
		if got := expect(c, 1, false); !strings.Contains(got.records[0], `"extra":7`) {
			t.Errorf("got %v", got.records)
		}
	})
	t.Run("WhatWouldLoseRowsIsTold", func(t *testing.T) {
		tb := d.table(t)
		tb.send(0, 2)
		d.exec(t, "INSERT INTO "+tb.quoted+" (n) VALUES (1)")
		c := tb.collect(t)
		c.awaitWarning("is NULL are not read")
		c.stop()
		delete(tb.spec, "key")
		c.start()
		c.awaitError("same cursor and key")
		c.stop()
		tb.spec["cursor"] = "ordr"
		c.start()
		c.awaitError("did you mean order?")
	})
	t.Run("ParametersAreValues", func(t *testing.T) {
		tb := d.table(t)
		const hostile = "x'); DELETE FROM t; --"
		writer := &connector.Connection{URL: d.connection.URL, Write: true}
		got, err := act(t, writer, "sql.query", object{
			"query": fmt.Sprintf("INSERT INTO %s (n, note) VALUES (%s, %s)", tb.quoted, d.placeholder(1), d.placeholder(2)), "params": []any{big, hostile},
		})
		if err != nil || !strings.Contains(got, `"affected":1`) {
			t.Fatalf("got %s, %v", got, err)
		}
		text := fmt.Sprintf("-- mine\nselect n, note, n from %s where n = %s;", tb.quoted, d.placeholder(1))
		got, err = d.query(t, text, big)
		if want := fmt.Sprintf(`{"columns":["n","note","n_2"],"rows":[{"n":%d,"note":%q,"n_2":%[1]d}]}`, big, hostile); err != nil || got != want {
			t.Errorf("got %s, %v", got, err)
		}
		got, err = d.query(t, text, big-1)
		if err != nil || !strings.Contains(got, `"rows":[]`) {
			t.Errorf("got %s, %v", got, err)
		}
		tb.spoil()
		_, err = d.query(t, "SELECT * FROM "+tb.quoted)
		wantError(t, err, "limit of 1 MiB")
	})
	t.Run("AReadOnlyConnectionStaysReadOnly", func(t *testing.T) {
		tb := d.table(t)
		tb.send(0, 3)
		dir, err := os.MkdirTemp("", "readonly")
		must(t, err)
		defer os.RemoveAll(dir)
		must(t, os.Chmod(dir, 0o777))
		for _, statement := range slices.Concat(writes, []string{
			"DELETE FROM $T", "DROP TABLE $T", "/* SELECT */ DELETE FROM $T", "SELECT 1; DELETE FROM $T", "SELECT 1; COMMIT; DELETE FROM $T",
			"WITH x AS (SELECT 1) DELETE FROM $T", "WITH x AS (DELETE FROM $T RETURNING n) SELECT * FROM x",
		}) {
			if got, err := d.query(t, strings.NewReplacer("$T", tb.quoted, "$F", filepath.Join(dir, "out")).Replace(statement)); err == nil {
				t.Errorf("%s gave %s", statement, got)
			}
		}
		made, _ := os.ReadDir(dir)
		if got, err := d.query(t, "SELECT count(*) AS c FROM "+tb.quoted); err != nil || !strings.Contains(got, `{"c":3}`) || len(made) > 0 {
			t.Errorf("what is left is %s, %v, and the files %v", got, err, made)
		}
	})
}

// keepsValues checks a row of every type, as the collector and as the action give it.
func (d *database) keepsValues(t *testing.T, columns, values, want string) {
	t.Run("ValuesArriveAsStored", func(t *testing.T) {
		d.exec(t, "CREATE TABLE kinds ("+columns+")")
		d.exec(t, "INSERT INTO kinds VALUES ("+values+")")
		collect(t, "sql", machine(d.connection), object{"connection": "c", "table": "kinds", "cursor": "id"}).want(want)
		if got, err := d.query(t, "SELECT * FROM kinds; -- all"); err != nil || !strings.Contains(got, want) {
			t.Errorf("got %s, %v", got, err)
		}
	})
}

// resumesOn checks that a cursor of each type finds its place again. Each has three rising values.
func (d *database) resumesOn(t *testing.T, types map[string][3]string) {
	for columnType, values := range types {
		t.Run("ACursorCanBe/"+columnType, func(t *testing.T) {
			name := "t" + strings.ToLower(rand.Text())
			d.exec(t, fmt.Sprintf("CREATE TABLE %s (c %s, k integer)", name, columnType))
			c := &collector{t: t, kind: "sql", env: machine(d.connection), spec: object{"connection": "c", "table": name, "cursor": "c", "key": "k", "overlap": 0}}
			for i, value := range []string{values[0], values[0], values[1], values[2]} {
				d.exec(t, fmt.Sprintf("INSERT INTO %s VALUES (%s, %d)", name, value, []int{5, 6, 2, 1}[i]))
				c.start()
				got := c.awaitCount(i + 1)
				c.stop()
				if len(slices.Compact(slices.Sorted(slices.Values(got.records)))) != got.count {
					t.Fatalf("got %v", got.records)
				}
			}
		})
	}
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	d := newPostgres(t)
	d.awaitsTransactions(t)
	d.awaitsReaders(t)
	d.waitsAtItsLimit(t, "SELECT generate_series(2, 100100)")
	d.exec(t, "CREATE SEQUENCE counter")
	d.keepsPromises(t, "SELECT nextval('counter')", "EXPLAIN ANALYZE DELETE FROM $T", "SELECT * INTO copied FROM $T", "COPY $T TO '$F'",
		"SELECT lo_export(lo_create(0), '$F')", `SELECT U&"lo_e\0078port"(lo_create(0), '$F')`, "SELECT set_config('transaction_read_only', NULL, true)")
	d.keepsValues(t, "id bigint, price numeric, f real, nan float8, ok bool, day date, at timestamp, atz timestamptz, doc json, raw bytea, zip text, list int[], none text",
		`9007199254740993, 12345678901234567890.10, 0.1, 'NaN', true, '2026-01-02', '2026-01-02 03:04:05.5', '2026-01-02 03:04:05+02', '{"a": 9007199254740993}', '\x00ff', '007', '{1,2}', NULL`,
		`{"id":9007199254740993,"price":12345678901234567890.10,"f":0.1,"nan":"NaN","ok":true,"day":"2026-01-02","at":"2026-01-02T03:04:05.5","atz":"2026-01-02T01:04:05Z","doc":{"a":9007199254740993},"raw":"AP8=","zip":"007","list":"{1,2}","none":null}`)
	d.resumesOn(t, map[string][3]string{
		"timestamp": {"'2026-03-29 02:30:00.000001'", "'2026-03-29 02:30:00.000002'", "'infinity'"}, "date": {"'2026-01-01'", "'2026-01-02'", "'2026-01-03'"},
		"numeric": {"9007199254740992.1", "9007199254740992.2", "1e17"}, "real": {"0.1", "0.2", "0.3"}, "text": {"'a'", "'b'", "'é'"},
		"uuid": {"'00000000-0000-0000-0000-000000000001'", "'00000000-0000-0000-0000-000000000002'", "'f0000000-0000-0000-0000-000000000000'"},
	})
	t.Run("OnlyTheURLsPasswordIsUsed", func(t *testing.T) {
		u := d.connection.Parsed()
		u.RawQuery = "passfile=/etc/passwd"
		_, err := act(t, &connector.Connection{URL: u.String()}, "sql.query", object{"query": "SELECT 1"})
		wantError(t, err, `no option "passfile"`)
		u.RawQuery = "sslmode=require"
		_, err = act(t, &connector.Connection{URL: u.String()}, "sql.query", object{"query": "SELECT 1"})
		wantError(t, err, "TLS")
	})
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	d := newMariaDB(t)
	d.awaitsTransactions(t)
	d.waitsAtItsLimit(t, "SELECT seq FROM seq_2_to_100100")
	d.exec(t, "CREATE TABLE plain (n integer) ENGINE=MyISAM")
	d.exec(t, "CREATE FUNCTION sneak() RETURNS integer BEGIN INSERT INTO plain VALUES (1); RETURN 1; END")
	d.keepsPromises(t, "SELECT sneak()", "SELECT * FROM $T INTO OUTFILE '$F'", "SELECT 1 /*!50000INTO*//*!50000DUMPFILE '$F'*/",
		"SET STATEMENT tx_read_only=0 FOR DELETE FROM $T", "/*! DROP TABLE $T */ -- SELECT", "ANALYZE DELETE FROM $T")
	d.keepsValues(t, "id bigint unsigned, price decimal(30,2), f float, tiny tinyint(1), flags bit(9), day date, at datetime(1), atz timestamp, raw blob, zip text, none text",
		`18446744073709551615, 12345678901234567890.10, 0.1, 2, b'100000001', '2026-01-02', '2026-01-02 03:04:05.5', '2026-01-02 03:04:05', x'00ff', '007', NULL`,
		`{"id":18446744073709551615,"price":12345678901234567890.10,"f":0.1,"tiny":2,"flags":257,"day":"2026-01-02","at":"2026-01-02T03:04:05.5","atz":"2026-01-02T03:04:05Z","raw":"AP8=","zip":"007","none":null}`)
	d.resumesOn(t, map[string][3]string{
		"timestamp": {"'2026-03-29 02:30:00'", "'2026-03-29 02:30:01'", "'2026-03-29 02:30:02'"}, "varchar(9)": {"'a'", "'B'", "'c'"},
		"bigint unsigned": {"18446744073709551613", "18446744073709551614", "18446744073709551615"}, "float": {"0.1", "0.2", "0.3"},
		"decimal(30,1)": {"9007199254740992.1", "9007199254740992.2", "9007199254740992.3"}, "binary(2)": {"x'00ff'", "x'80ff'", "x'ff00'"},
	})
	t.Run("AServerThatIsNotStrictCutsNoValueShort", func(t *testing.T) {
		d.exec(t, "SET GLOBAL sql_mode = ''")
		d.exec(t, "CREATE TABLE narrow (s varchar(3))")
		_, err := act(t, &connector.Connection{URL: d.connection.URL, Write: true}, "sql.query", object{"query": "INSERT INTO narrow VALUES ('too long')"})
		wantError(t, err, "Data too long")
	})
}

func TestSQLite(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	d := newSQLite(t)
	d.keepsPromises(t, "SELECT 1; COMMIT; ATTACH '$F' AS other", "SELECT 1; COMMIT; VACUUM INTO '$F'", "SELECT 1; PRAGMA query_only = 0; DELETE FROM $T")
	d.keepsValues(t, "id integer, f real, day date, at datetime, raw blob, zip text, none text",
		`9007199254740993, 0.1, '2026-01-02', '2026-01-02 03:04:05', x'00ff', '007', NULL`,
		`{"id":9007199254740993,"f":0.1,"day":"2026-01-02","at":"2026-01-02 03:04:05","raw":"AP8=","zip":"007","none":null}`)
	d.resumesOn(t, map[string][3]string{
		"datetime": {"'2026-01-02T03:04:05Z'", "'2026-01-02T03:04:06Z'", "'2026-01-02T03:04:07Z'"}, "real": {"0.1", "0.2", "3"}, "blob": {"x'00'", "x'01'", "x'ff'"},
	})
	t.Run("EvenAWriterKeepsToItsFile", func(t *testing.T) {
		_, err := act(t, &connector.Connection{URL: d.connection.URL, Write: true}, "sql.query", object{"query": "VACUUM INTO '" + filepath.Join(t.TempDir(), "copy") + "'"})
		wantError(t, err, "authoriz")
	})
}

func TestSQLServerIsSentNothingThatCouldWrite(t *testing.T) {
	t.Parallel()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			_ = conn.Close()
		}
	}()
	c := &connector.Connection{URL: "sqlserver://sa:hunter2@" + server.Addr().String() + "?database=erp"}
	for _, statement := range []string{
		"DELETE FROM t", "SELECT 1 DELETE FROM t", "SELECT 1DELETE FROM t", "SELECT 1.eDELETE FROM t", "SELECT $COMMIT", "SELECT 0xEXEC('x')",
		"SELECT * INTO copied FROM t", "SELECT ']' AS [']]] --\rDROP TABLE t", "sp_configure 'x', 1", "SELECT NEXT /**/ VALUE FOR counter",
	} {
		_, err := act(t, c, "sql.query", object{"query": statement})
		wantError(t, err, "read-only")
	}
	_, err = act(t, c, "sql.query", object{"query": "SELECT updated_at, deleted FROM t ORDER BY 1 OFFSET 0 ROWS FETCH NEXT 5 ROWS ONLY"})
	wantError(t, err, "connect to sqlserver://"+server.Addr().String())
}

func TestSQLServerIsAskedToEncryptMoreThanTheLogin(t *testing.T) {
	t.Parallel()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	first := make(chan []byte, 1)
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			packet := make([]byte, 4096)
			if n, _ := conn.Read(packet); n > 0 && len(first) == 0 {
				first <- packet[:n]
			}
			_ = conn.Close()
		}
	}()
	_, err = act(t, &connector.Connection{URL: "sqlserver://sa:hunter2@" + server.Addr().String()}, "sql.query", object{"query": "SELECT 1"})
	wantError(t, err, "connect to")
	// After its header, TDS's PRELOGIN lists its options: the token, the offset and the length of each. The second is ENCRYPTION.
	const header, encryption, on = 8, 1, 1
	options := (<-first)[header:]
	if option := options[5:10]; option[0] != encryption || options[binary.BigEndian.Uint16(option[1:])] != on {
		t.Errorf("it sent % x", options)
	}
}

func BenchmarkPostgres(b *testing.B) { measure(b, 20_000, newPostgres(b).system) }
func BenchmarkMariaDB(b *testing.B)  { measure(b, 20_000, newMariaDB(b).system) }
func BenchmarkSQLite(b *testing.B)   { measure(b, 20_000, newSQLite(b).system) }
