package jobs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet/job/drivers"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

func TestEachModeWorksOnEachFormatOfFile(t *testing.T) {
	for _, path := range []string{"out.csv", "out.jsonl", "out.parquet", "a/b, format: csv", "a/b, format: json", "a/b, format: parquet"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			w := start(t)
			for _, c := range []struct{ mode, in, want string }{
				{"append", `{"id":1,"v":1}`, "id,v\n1,1\n"},
				{"append", `{"id":2,"v":2.5,"more":"a,\"b\""}`, "id,v,more\n1,1,X\n2,2.5,\"a,\"\"b\"\"\"\n"},
				{"upsert, key: id", `{"id":2,"v":7}{"id":3,"v":3}`, "id,v,more\n1,1,X\n2,7,X\n3,3,X\n"},
				{"replace", `{"id":9007199254740993}`, "id\n9007199254740993\n"},
				{"replace", ``, "\n"},
			} {
				tf.Write(t, w.path("in.jsonl"), c.in)
				w.define("", "in: {connection: dir, path: in.jsonl}, out: {connection: dir, path: "+path+"}, check: {connection: dir, path: check.csv}",
					"steps: {x: {from: in, to: out, mode: "+c.mode+"}, y: {from: out, to: check, mode: replace}}")
				w.run("ok ok")
				// X is a null. Two files of one second come in any order.
				lines := strings.SplitAfter(strings.ReplaceAll(tf.Read(w.path("check.csv")), ",\n", ",X\n"), "\n")
				slices.Sort(lines[1:])
				if strings.Join(lines, "") != c.want {
					t.Fatalf("after %s %s it holds %q", c.mode, c.in, lines)
				}
			}
		})
	}
}

func TestWhereAndSelectKeepTypesAndCatchMistakes(t *testing.T) {
	t.Parallel()
	w := start(t)
	tf.Write(t, w.path("in.csv"), "\ufeffzip;total;count\r\n007;19.5;2\r\n008;2000;3\r\n009;;1\r\n")
	const datasets = "in: {connection: dir, path: in.csv, types: {total: number, count: integer}}, out: {connection: dir, path: out.parquet}"
	w.define("", datasets, `steps: {x: {from: in, to: out, where: "total > 10", select: {zip: zip, sum: "total * count", twice: "count * 2", label: "'z' + zip", big: "total > 100"}}}`)
	if got := fmt.Sprint(w.run("ok").Steps[0].StepResult); got != "{3 2 [{zip string} {sum double} {twice int64} {label string} {big boolean}]}" {
		t.Errorf("the result is %s", got)
	}
	if got := testservers.DuckDB(t, "FROM '"+w.path("out.parquet")+"'"); got != "007|39.0|4|z007|false\n008|6000.0|6|z008|true" {
		t.Errorf("the file holds %s", got)
	}
	for step, want := range map[string]string{
		`where: "totl > 1"`: "did you mean total", `where: "zip > 1"`: "row 1: where failed", `mode: upsert, key: id`: `key names "id"`,
		`select: {zip: "1"}`: "both string and int64", `mode: upsert, key: zip, select: {zip: "'007'"}`: "same key",
	} {
		w.define("", datasets, "steps: {x: {from: in, to: out, "+step+"}}")
		w.fails(want, "007")
	}
}

func TestAMissingSourceReplacesNothing(t *testing.T) {
	t.Parallel()
	w := start(t)
	tf.Write(t, w.path("out.csv"), "n\n1\n")
	tf.Write(t, w.path("other/notes.txt"), "")
	sqlite := func(name string) string { return "sqlite://" + filepath.ToSlash(w.path(name)) }
	tf.Write(t, w.path("a.db"), "")
	tf.Write(t, w.path("cut.csv"), "")
	define := func(source string) {
		w.define(fmt.Sprintf("db: {url: %q}, gone: {url: %q}", sqlite("a.db"), sqlite("gone.db")),
			"in: {"+source+"}, out: {connection: dir, path: out.csv}", "steps: {x: {from: in, to: out, mode: replace}}")
	}
	for source, words := range map[string]string{
		"connection: dir, path: gone.csv":           "there is no file",
		"connection: dir, path: gone, format: csv":  "there is no folder",
		"connection: dir, path: other, format: csv": "there is no csv file",
		"connection: dir, path: cut.csv":            "no header",
		"connection: db, table: gone":               "gone",
		"connection: gone, table: t":                "gone",
		"stream: gone":                              "never had a record",
	} {
		define(source)
		w.fails(words)
		w.holds("out.csv", "n\n1\n")
	}

	// A stream with no record in the time that is asked for is merely empty.
	w.define("", "in: {connection: dir, path: out.csv}, s: {stream: s}", "steps: {x: {from: in, to: s}}")
	w.run("ok")
	define("stream: s, since: 1ns")
	w.run("ok")
	w.holds("out.csv", "\n")
}

func TestAFolderWithOthersFilesIsNotReplaced(t *testing.T) {
	t.Parallel()
	w := start(t)
	tf.Write(t, w.path("in.csv"), "n\n1\n")
	tf.Write(t, w.path("out/mine.csv"), "mine\n")
	w.define("", "in: {connection: dir, path: in.csv}, out: {connection: dir, path: out, format: csv}", "steps: {x: {from: in, to: out, mode: replace}}")
	w.fails("mine.csv, which no step wrote")
	w.holds("out/mine.csv", "mine\n")
}

func TestOneBotReadsTheStreamAndAnotherWhatThatWrote(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		w := &world{f, t.TempDir()}
		w.bot("a", fmt.Sprintf("allow: {write: [%q]}", w.dir), drivers.All())
		w.bot("b", fmt.Sprintf("connections: {dir: {url: 'file://%s'}}", filepath.ToSlash(w.dir)), drivers.All())
		w.define("", "in: {stream: in, since: 1h}, mid: {connection: dir, path: x/y/z, format: parquet}, s: {stream: s}",
			"steps: {x: {bot: a, from: in, to: mid}, y: {bot: b, from: mid, to: s, select: [_seq, v]}}")
		_, err := w.Client.Publish(t.Context(), "in", []byte(`{"v":12345678901234567890.12}{"v":[1]}`), "")
		tf.Check(t, err)
		w.run("ok ok")
		w.streamHolds(`{"__seq":1,"v":12345678901234567890.12}{"__seq":2,"v":[1]}`)
	})
}

// awkward are rows that a careless copy would change. The decimal small has no declared size.
const awkward = `SELECT id, wide::numeric(30,6), small, f, b, s, ok, day, at, local FROM (VALUES
	(9223372036854775807, -12345678901234567890.123456, 0.10, 0.1::float8, '\x00ff'::bytea, E'é\"\n', true, date '1969-12-31',
		timestamptz '2026-03-29 03:30:00.000001+02', timestamp '2026-03-29 02:30:00'),
	(1, NULL, NULL, NULL, '', '', NULL, NULL, NULL, NULL), (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)) t(id, wide, small, f, b, s, ok, day, at, local)`

const awkwardRows = `{"id":1,"wide":null,"small":null,"f":null,"b":"","s":"","ok":null,"day":null,"at":null,"local":null}
{"id":2,"wide":null,"small":null,"f":null,"b":null,"s":null,"ok":null,"day":null,"at":null,"local":null}
{"id":9223372036854775807,"wide":-12345678901234567890.123456,"small":0.10,"f":0.1,"b":"AP8=","s":"é\"\n","ok":true,"day":"1969-12-31","at":"2026-03-29T01:30:00.000001Z","local":"2026-03-29T02:30:00"}
`

func TestDatabasesKeepEveryValueAndTakeAStepWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	postgres := testservers.Postgres(t).URL
	for name, c := range map[string]struct {
		url func(*testing.T) string
		// changes are the types that the database lacks.
		changes []string
	}{
		"postgres": {url: func(*testing.T) string { return postgres }},
		"mysql":    {func(t *testing.T) string { return testservers.MariaDB(t).URL }, []string{"true", "1", `000001Z`, `000001`, "0.10", `"0.10"`}},
		"sqlite": {func(t *testing.T) string {
			return "sqlite://" + filepath.ToSlash(tf.Write(t, filepath.Join(t.TempDir(), "a.db"), ""))
		}, []string{"true", "1", "-12345678901234567890.123456", `"-12345678901234567890.123456"`, "0.10", `"0.10"`}},
	} {
		t.Run(name, func(t *testing.T) {
			w := start(t)
			connections := fmt.Sprintf("pg: {url: %q}, db: {url: %q}", postgres, c.url(t))
			const datasets = `staged: {connection: dir, path: staged.parquet}, copy: {connection: db, table: "it's"}, in: {connection: dir, path: in.jsonl},
				sheet: {connection: dir, path: sheet.csv}, sorted: {connection: db, query: "SELECT * FROM %s ORDER BY id;"}, out: {connection: dir, path: out.jsonl}, source: {connection: pg, query: %q}`
			define := func(steps string) {
				quoted := `\"it's\"`
				if name == "mysql" {
					quoted = "`it's`"
				}
				w.define(connections, fmt.Sprintf(datasets, quoted, awkward), "steps: {"+steps+"}")
			}
			holds := func(want string) {
				t.Helper()
				define("x: {from: sorted, to: out, mode: replace}")
				w.run("ok")
				w.holds("out.jsonl", want)
			}
			define("x: {from: source, to: staged, mode: replace}, y: {from: staged, to: copy, mode: upsert, key: id}")
			w.run("ok ok")
			w.run("ok ok")
			want := strings.NewReplacer(c.changes...).Replace(awkwardRows)
			holds(want)

			// Bytes are base64 in both of these, and a null is an empty cell in CSV.
			for _, via := range []string{"in", "sheet"} {
				define("x: {from: copy, to: " + via + ", mode: replace, where: id > 1, select: [id, b, f]}")
				w.run("ok")
				define("x: {from: " + via + ", to: copy, mode: upsert, key: id}")
				w.run("ok")
				holds(want)
			}
			tf.Write(t, w.path("in.jsonl"), `{"id":1,"b":"private!"}`)
			define("x: {from: in, to: copy}")
			w.fails("not base64", "private")

			// The last row breaks the key, after several statements have been run.
			var rows strings.Builder
			for n := range 1200 {
				fmt.Fprintf(&rows, `{"id":%d,"s":"private"}`, 424242+n%1199)
			}
			tf.Write(t, w.path("in.jsonl"), rows.String())
			for _, mode := range []string{"append", "replace"} {
				define("x: {from: in, to: copy, mode: " + mode + "}")
				w.fails("write it's on db", "424242", "private", testservers.Password)
			}
			holds(want)

			define("x: {from: in, to: copy, mode: replace, where: id < 424245 && id > 424242}")
			w.run("ok")
			define("x: {from: in, to: copy, where: id > 424245}")
			w.run("ok")
			define("x: {from: copy, to: out, mode: replace}")
			if rows := w.run("ok").Steps[0].Rows; rows != 2+1195 {
				t.Errorf("the table has %d rows", rows)
			}
		})
	}

	w := start(t)
	for query, want := range map[string]string{
		"SELECT s::int FROM (VALUES ('private')) t(s)": "22P02", "SELECT * FROM none": `relation "none" does not exist`, "DELETE FROM edgectl_steps": "only reads",
		"WITH gone AS (DELETE FROM edgectl_steps RETURNING 1) SELECT * FROM gone": "read-only transaction",
	} {
		w.define(fmt.Sprintf("pg: {url: %q}", postgres), fmt.Sprintf("q: {connection: pg, query: %q}, out: {connection: dir, path: out.csv}", query), "steps: {x: {from: q, to: out}}")
		w.fails(want, "private")
	}
	if left, _ := os.ReadDir(w.dir); len(left) > 0 {
		t.Errorf("failed steps left %v", left)
	}
}
