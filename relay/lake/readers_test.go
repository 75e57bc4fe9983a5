package lake_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// needPython returns a Python that has pandas, pyarrow and fastparquet.
func needPython(t testing.TB) string {
	t.Helper()
	const lack = "this test needs EDGECTL_PYTHON to name a Python that has pandas, pyarrow and fastparquet"
	python := os.Getenv("EDGECTL_PYTHON")
	if python == "" && testnet.NothingMayBeSkipped() {
		t.Fatal(lack)
	} else if python == "" {
		t.Skip(lack)
	}
	return testnet.Need(t, python)
}

// python runs the manual's Python, and then a script for which folder is the stream's.
func (w *world) python(script string) string {
	w.T.Helper()
	_, manual, _ := strings.Cut(tf.Read("../../docs/lake.md"), "```python\n")
	manual, _, _ = strings.Cut(manual, "```")
	program := manual + "import sys\nfolder = sys.argv[1]\n" + script
	cmd := exec.CommandContext(w.T.Context(), needPython(w.T), "-I", "-c", program, filepath.Join(w.dir, "app"))
	var complaints strings.Builder
	cmd.Stderr = &complaints
	said, err := cmd.Output()
	if err != nil {
		w.T.Fatalf("python: %v: %s", err, &complaints)
	}
	return strings.TrimSpace(string(said))
}

func (w *world) prints(script, want string) {
	w.T.Helper()
	if got := w.python(script); got != want {
		w.T.Errorf("%s prints\n%s\nwant\n%s", script, got, want)
	}
}

func TestANumberTooLongForADoubleIsSummedAndKeepsItsDigits(t *testing.T) {
	w := start(t, "")
	w.flush(`{"net":100.0000000000000000}`, `{"net":84.0336134453781513}`, `{"net":50}`, `{"net":3.3333333333333333}`)
	w.query(`SELECT round(sum(net), 6), count(net), list(net__json::VARCHAR ORDER BY _seq) FROM app`,
		"237.366947|4|[NULL, 84.0336134453781513, NULL, 3.3333333333333333]")
	// The files say so themselves, to a reader that knows nothing of the view.
	w.query(`SELECT round(sum(net), 6) FROM '`+strings.ReplaceAll(filepath.Dir(w.dir), "'", "''")+`/**/*.parquet'`, "237.366947")
	w.finds(client.SearchOptions{}, `{"net":100}`, `{"net":84.0336134453781513}`, `{"net":50}`, `{"net":3.3333333333333333}`)
	w.finds(client.SearchOptions{Where: "net > 80 && net < 90"}, `{"net":84.0336134453781513}`)
	w.finds(client.SearchOptions{Text: "335"}) // which only the nearest double has
}

func TestIntegersBeyond64BitsStayExact(t *testing.T) {
	w := start(t, "")
	w.flush(`{"id":18446744073709551615}`, `{"id":9007199254740993}`, `{"id":18446744073709551614}`, `{"id":1}`)
	w.query(`SELECT count(DISTINCT id), min(id), max(id), sum(id) FROM app`, "4|1|18446744073709551615|36902495346673844223")
	w.prints(`print(read_stream(folder)["id"].sum())`, "36902495346673844223")
}

func TestAFieldIsNotHiddenByAColumnThatAReaderMakes(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ folder, date string }{{"lake", "date"}, {"env=prod", "Date"}} {
		t.Run(test.folder, func(t *testing.T) {
			w := startAt(t, filepath.Join(t.TempDir(), test.folder), "")
			w.flush(`{"at":"2026-03-01","env":"test"}`)
			w.query(`SELECT date, env FROM app`, "2026-03-01|test")
			w.flush(`{"at":"2026-03-02","` + test.date + `":"2020-05-01","filename":"a","file_row_number":7,"__filename":"b","_TIME":8,".a.b":9}`)
			w.query(`SELECT date, _date, filename, file_row_number, __filename__string, _TIME__int64, ".a.b" FROM app ORDER BY _seq`,
				"NULL|2026-03-01|NULL|NULL|NULL|NULL|NULL\n2020-05-01|2026-03-02|a|7|b|8|9")
			w.query(`SELECT _seq FROM app WHERE date = '2020-05-01' AND _date = '2026-03-02'`, "2")
			w.prints(`
rows = read_stream(folder).sort_values("_seq")
print(rows["env"].iloc[0], *rows[["`+test.date+`", "_date", "filename", "__filename__string", ".a.b"]].iloc[1])`, "test 2020-05-01 2026-03-02 a b 9")
		})
	}
}

func TestTheViewNamesNoColumnThatTheFilesLack(t *testing.T) {
	w := start(t, "")
	w.flush(`{"at":"2026-03-02","v":"a"}`)
	w.flush(`{"at":"2026-03-01","v":1,"date":"x"}`)
	tf.Check(t, os.Remove(w.files()[0]))
	w.query(`SELECT v, date FROM app`, "a|NULL")
}

func TestPandasAndFastparquetReadFilesOfEveryAge(t *testing.T) {
	needPython(t)
	w := start(t, "")
	w.flush(`{"at":"2026-03-01","temp":20,"id":9007199254740993}`)
	w.flush(`{"at":"2026-03-02","temp":20.5,"name":"é","ok":true,"tags":{"a":[1]}}`, `{"at":"2026-03-02","id":-4}`)
	w.prints(`
import datetime, glob
rows = read_stream(folder).sort_values("_seq")
print(rows["temp"].sum(), rows["id"].max(), *rows[["_time", "date", "name", "ok", "tags"]].iloc[1])
print(len(read_stream(folder, pc.field("date") >= datetime.date(2026, 3, 2))))
print(pd.read_parquet(folder, schema=pq.read_schema(f"{folder}/_common_metadata"))["temp"].sum())
first, second = (pd.read_parquet(open(name, "rb"), engine="fastparquet") for name in sorted(glob.glob(glob.escape(folder) + "/*/*.parquet")))
print(first["id"][0], list(second["_seq"]), *second[["_time", "temp", "name", "tags"]].iloc[0], bool(second["ok"][0]))`,
		`40.5 9007199254740993 2026-03-02 00:00:00+00:00 2026-03-02 é True {"a":[1]}
2
40.5
9007199254740993 [2, 3] 2026-03-02 00:00:00 20.5 é {'a': [1]} True`)
}

func TestASchemaThatIsHarmedIsWrittenAgainUnasked(t *testing.T) {
	testnet.Slow(t)
	w := start(t, "")
	w.flush(`{"n":1}`)
	path := filepath.Join(w.dir, "app", "_common_metadata")
	whole := tf.Read(path)
	flipByte(t, path, 10)
	w.RestartRelay()
	tf.Await(t, "the schema to be whole", func() bool { return tf.Read(path) == whole })
}
