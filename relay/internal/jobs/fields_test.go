package jobs_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet/job/drivers"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

func TestANameThatTheStreamHasNeverHadReplacesNothing(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.bot("a", fmt.Sprintf("allow: {write: [%q]}", w.dir), drivers.All())
	define := func(step string) {
		w.MustApply(fmt.Sprintf(`
connections: {dir: {url: %q}}
streams: {s: {time: at}}
datasets: {all: {stream: s}, recent: {stream: s, since: 1h}, out: {connection: dir, path: out.csv}}
jobs: {j: {retries: 3, backoff: 1h, steps: {x: {to: out, mode: replace, %s}}}}`, "file://"+filepath.ToSlash(w.dir), step))
	}
	define("from: all")
	records := `{"at":"2020-01-01T00:00:00Z","id":1,"rare":1} {"id":2,"temp":60,"code":"500","gone":null,"place":{"room":7},"content-type":"a"}`
	_, err := w.Client.Publish(t.Context(), "s", []byte(records), "")
	tf.Check(t, err)
	const before = "id\n9\n"
	for range 2 {
		tf.Write(t, w.path("out.csv"), before)
		for step, says := range map[string]string{
			`from: all, where: "tmep > 50"`:            "has ever had the field tmep, so nothing was written; did you mean temp?",
			`from: recent, bot: a, where: "tmep > 50"`: "did you mean temp?",
			`from: all, select: [id, tmep]`:            "did you mean temp?",
			`from: all, where: "place.rom == 7"`:       `$env["place"]["rom"]`,
			`from: all, where: "code == 500"`:          "compares code with a number, but it holds text",
		} {
			define(step)
			w.fails(says)
			w.holds("out.csv", before)
		}
		for step, want := range map[string]string{
			`from: all, select: [id], where: "temp > 50 && gone == nil && gone != 1 && place.room == 7 && _seq > 0"`: "id\n2\n",
			`from: recent, select: [id], where: "rare == 1"`:                                                         "id\n",
			`from: all, select: [id], where: "$env['later'] > 1"`:                                                    "id\n",
			`from: recent, select: {type: content-type}`:                                                             "type\na\n",
		} {
			define(step)
			w.run("ok")
			w.holds("out.csv", want)
		}
		_, err = w.FlushLake(t.Context(), "s")
		tf.Check(t, err)
	}
}

func TestAFieldThatNoRowOfAFileHasEmptiesNothing(t *testing.T) {
	t.Parallel()
	w := start(t)
	tf.Write(t, w.path("in.jsonl"), `{"id":1,"temp":20}`)
	tf.Write(t, w.path("out.csv"), "id\n9\n")
	define := func(where string) {
		w.define("", "in: {connection: dir, path: in.jsonl}, out: {connection: dir, path: out.csv}",
			fmt.Sprintf("steps: {x: {from: in, to: out, mode: replace, select: [id], where: %q}}", where))
	}
	define("tmep > 50")
	w.fails("did you mean temp?")
	w.holds("out.csv", "id\n9\n")
	define("deleted != true")
	w.run("ok")
	w.holds("out.csv", "id\n1\n")
	define("temp > 50")
	w.run("ok")
	w.holds("out.csv", "id\n")
}

func TestArithmeticOnDecimalsIsExact(t *testing.T) {
	t.Parallel()
	w := start(t)
	const query = "SELECT 19.90::numeric(10,2) net, 19.90 loose, 19.9::float8 f, 3 n"
	w.define(fmt.Sprintf("pg: {url: %q}", testservers.Postgres(t).URL),
		fmt.Sprintf(`q: {connection: pg, query: %q}, mid: {connection: dir, path: mid.parquet}, copy: {connection: pg, table: copy},
			out: {connection: dir, path: out.csv}, sheet: {connection: dir, path: in.csv, types: {net: number}}, sums: {connection: dir, path: sums.csv}`, query),
		`steps: {x: {from: q, to: mid, where: "net * 3 == 59.70", select: {a: "net * 3", b: "loose * n", c: "net * 1.19", d: "net / 4", e: "f * 3"}},
			y: {from: mid, to: copy}, z: {from: copy, to: out}, text: {from: sheet, to: sums, select: {a: "net * 3"}}}`)
	tf.Write(t, w.path("in.csv"), "net\n19.90\n")
	run := w.run("ok ok ok ok")
	if got := fmt.Sprint(run.Steps[0].Schema); got != "[{a decimal(11,2)} {b decimal} {c decimal(13,4)} {d double} {e double}]" {
		t.Errorf("the columns are %s", got)
	}
	w.holds("out.csv", "a,b,c,d,e\n59.70,59.70,23.6810,4.975,59.699999999999996\n")
	w.holds("sums.csv", "a\n59.7\n")
}

func TestDecimalsJoinParquetThatHasDoubles(t *testing.T) {
	t.Parallel()
	w := start(t)
	connection := fmt.Sprintf("pg: {url: %q}", testservers.Postgres(t).URL)
	for _, place := range []string{"one.parquet", "folder, format: parquet"} {
		define := func(step string) {
			w.define(connection, `q: {connection: pg, query: "SELECT 19.90::numeric(10,2) net, 19.90 loose"}, out: {connection: dir, path: out.csv},
				mid: {connection: dir, path: `+place+"}", "steps: {x: {from: q, to: mid, "+step+"}, y: {from: mid, to: out, mode: replace}}")
		}
		for _, value := range []string{"net * 3", "net * 3.0", "loose * 3", "float(net * 3)", "net * 3"} {
			define(fmt.Sprintf("select: {a: %q}", value))
			w.run("ok ok")
		}
		w.holds("out.csv", "a\n"+strings.Repeat("59.7\n", 5))

		define(`select: {a: "net + 1000000000000000000"}`)
		outcome := map[bool]string{true: "failed skipped", false: "ok failed"}[place == "one.parquet"]
		if run := w.run(outcome); !strings.Contains(fmt.Sprint(run.Steps), "too many digits") {
			t.Errorf("a long decimal gave %v", run.Steps)
		}
	}
}
