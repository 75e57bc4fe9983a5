package lake_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// world is a relay with the stream app, whose own time is in the field at.
type world struct {
	*tf.Fleet
	dir string
}

func start(t *testing.T, settings string) *world {
	t.Parallel()
	return startAt(t, filepath.Join(t.TempDir(), "o'[d]d"), settings)
}

func startAt(t *testing.T, place, settings string) *world {
	w := &world{tf.Start(t, func(f *tf.Fleet) { f.Config.Lake = place }), place}
	w.MustApply("streams: {app: {time: at, " + settings + "}}")
	return w
}

func (w *world) publish(records ...string) {
	w.T.Helper()
	_, err := w.Client.Publish(w.T.Context(), "app", []byte(strings.Join(records, "\n")), "")
	tf.Check(w.T, err)
}

// flush publishes the records, if there are any, and writes the lake.
func (w *world) flush(records ...string) fleet.LakeStream {
	w.T.Helper()
	if len(records) > 0 {
		w.publish(records...)
	}
	list, err := w.FlushLake(w.T.Context(), "app")
	tf.Check(w.T, err)
	return list[0]
}

func (w *world) query(sql, want string) {
	w.T.Helper()
	views, err := w.LakeViews(w.T.Context(), "")
	tf.Check(w.T, err)
	if got := testservers.DuckDB(w.T, views[0].SQL+sql); got != want {
		w.T.Errorf("%s gives\n%s\nwant\n%s", sql, got, want)
	}
}

func (w *world) files() (paths []string) {
	_ = filepath.WalkDir(w.dir, func(path string, _ os.DirEntry, _ error) error {
		if strings.HasSuffix(path, ".parquet") {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func search(t testing.TB, c *client.Client, o client.SearchOptions) (found []string) {
	t.Helper()
	for record, err := range c.Search(t.Context(), "app", o) {
		tf.Check(t, err)
		found = append(found, string(record.Data))
	}
	return found
}

func (w *world) finds(o client.SearchOptions, want ...string) {
	w.T.Helper()
	if got := strings.Join(search(w.T, w.Client, o), "\n"); got != strings.Join(want, "\n") {
		w.T.Errorf("%+v finds\n%.2000s\nwant\n%.2000s", o, got, strings.Join(want, "\n"))
	}
}

func numbered(from, count int, more string) []string {
	records := make([]string, count)
	for i := range records {
		records[i] = fmt.Sprintf(`{"n":%d%s}`, from+i, more)
	}
	return records
}

func TestDuckDBReadsTypedColumnsByDay(t *testing.T) {
	w := start(t, "")
	w.flush(`{"at":"2026-03-01T23:59:59Z","id":9007199254740993,"ok":true,"v":1.5,"zip":"007","tags":{"a":[1]},"none":null}`, `{"at":"2026-03-02T00:00:00Z","zip":"a\"\n\u00e9"}`)
	w.query(`SELECT date, _bot, _time, _seq, id, ok, v, to_json(zip), tags FROM app ORDER BY _seq`,
		"2026-03-01|user:admin|2026-03-01 23:59:59+00|1|9007199254740993|true|1.5|\"007\"|{\"a\":[1]}\n"+
			`2026-03-02|user:admin|2026-03-02 00:00:00+00|2|NULL|NULL|NULL|"a\"\né"|NULL`)
	w.query(`SELECT string_agg(column_type, ' ') FROM (DESCRIBE app)`, "VARCHAR TIMESTAMP WITH TIME ZONE BIGINT VARCHAR BIGINT BOOLEAN DOUBLE VARCHAR JSON DATE")
}

func TestAFieldThatChangesTypeLosesNoValueAndBreaksNoQuery(t *testing.T) {
	w := start(t, "")
	var records []string
	for i, fields := range []string{
		`"v":20,"id":9007199254740993`, `"v":20.5,"id":0.5`, `"v":"hot","id":3`, `"v":9007199254740993`, `"v":true`, `"v":[1]`, `"v":1.00000000000000000001`, `"v":21`,
	} {
		records = append(records, fmt.Sprintf(`{"at":"2026-03-0%d",%s}`, i+1, fields))
		w.flush(records[i])
		if i == 2 {
			w.RestartRelay()
		}
	}
	w.query(`SELECT count(v), sum(v) FILTER (v < 100), max(v__string), max(v__boolean), list(v__json::VARCHAR ORDER BY _seq) FILTER (v__json IS NOT NULL) FROM app`,
		"5|62.5|hot|true|[9007199254740993, '[1]', 1.00000000000000000001]")
	w.query(`SELECT count(id), min(id), sum(id__int64) FROM app`, "3|0.5|9007199254740996")
	records[2] = `{"at":"2026-03-03","id":3,"v":"hot"}` // in the order of their columns
	w.finds(client.SearchOptions{}, records...)
	w.finds(client.SearchOptions{Where: "v > 20 && v < 21"}, records[1])
}

func TestAwkwardNamesAndTooManyFieldsLoseNothing(t *testing.T) {
	w := start(t, "")
	odd := `{"date":"x","level":1,"Level":2,"":3,"_rest":4,"a.b \"c\"":5,"_BOT":6,"level":7,"\u0000":8}`
	var wide []string
	for i := range fleet.MaxColumns {
		wide = append(wide, fmt.Sprintf(`"f%d":%d`, i, i))
	}
	w.flush(odd, "{"+strings.Join(wide, ",")+"}", "{}")
	w.query(`SELECT date__string, level, Level__int64, __int64, _rest__int64, "a.b ""c""", _BOT__int64, _rest FROM app WHERE _seq = 1`, `x|1|2|3|4|5|6|{"level":7,"\u0000":8}`)
	w.query(`SELECT f992, _rest->>'f993' FROM app WHERE _seq = 2`, "992|993")
	if found := search(t, w.Client, client.SearchOptions{}); len(found) != 3 || found[0] != odd || strings.Count(found[1], ":") != fleet.MaxColumns || found[2] != "{}" {
		t.Errorf("found %.300q", found)
	}
	// A field that has a column is never short of another.
	w.flush(`{"f1":0.33333333333333333333}`)
	w.query(`SELECT count(f1), max(f1__json) FROM app`, "2|0.33333333333333333333")
}

func TestAFieldThatFirstAppearsInTheMillionthRecordIsAColumn(t *testing.T) {
	w := start(t, "")
	for from := 1; from < 1_000_000; from += fleet.MaxBatchRecords {
		w.publish(numbered(from, min(fleet.MaxBatchRecords, 1_000_000-from), "")...)
	}
	w.flush(`{"n":1000000,"late":"here"}`)
	w.query(`SELECT count(*), count(DISTINCT n), max(late), max(n) FILTER (late IS NOT NULL) FROM app`, "1000000|1000000|here|1000000")
}

func TestATrickleGrowsOneFile(t *testing.T) {
	w := start(t, "")
	for i := range 60 {
		w.flush(fmt.Sprintf(`{"at":"2026-03-01","n":%d,"f%d":1}`, i, i/20))
	}
	if files := w.files(); len(files) != 1 {
		t.Errorf("the files are %v", files)
	}
	w.query(`SELECT count(*), sum(n), sum(f2) FROM app`, "60|1770|20")
	w.query(`SELECT max(row_group_id) FROM parquet_metadata('`+strings.ReplaceAll(filepath.Dir(w.dir), "'", "''")+`/**/*.parquet')`, "0")
}

func TestAPassThatFailsHalfWayIsRepeatedWithNoRowTwice(t *testing.T) {
	w := start(t, "")
	// The first day is written, and the second cannot be.
	block := tf.Write(t, filepath.Join(w.dir, "app", "date=2026-03-02"), "")
	records := []string{`{"at":"2026-03-01","n":1}`, `{"at":"2026-03-01","n":3}`, `{"at":"2026-03-02","n":2}`}
	w.publish(records[0], records[2], records[1])
	if _, err := w.FlushLake(t.Context(), ""); err == nil || len(w.files()) != 1 {
		t.Fatalf("the flush gave %v, and the files %v", err, w.files())
	}
	if list, err := w.Lake(t.Context(), ""); err != nil || list[0].Error == "" || list[0].Pending != 3 {
		t.Errorf("the list is %+v, %v", list, err)
	}
	w.finds(client.SearchOptions{}, records[0], records[2], records[1])
	w.StopRelay()
	tf.Check(t, os.Remove(block))
	w.StartRelay()
	w.flush(`{"at":"2026-03-01","n":4}`)
	w.query(`SELECT list(n ORDER BY n) FROM app`, "[1, 2, 3, 4]")
}

func TestANewRelayAddsToALakeThatAnotherLeft(t *testing.T) {
	w := start(t, "")
	w.flush(`{"at":"2026-03-01","v":1}`)
	w.StopRelay()
	w = startAt(t, w.dir, "")
	w.flush(`{"at":"2026-03-01","v":"one"}`)
	w.query(`SELECT count(*), max(v), max(v__string) FROM app`, "2|1|one")
	if found := search(t, w.Client, client.SearchOptions{}); len(found) != 2 {
		t.Errorf("found %v", found)
	}
}

func TestRecordsOfManyDaysAreEachInTheirOwn(t *testing.T) {
	w := start(t, "")
	var records []string
	for i := range 900 {
		records = append(records, fmt.Sprintf(`{"at":%d}`, 1_600_000_000+i%450*86400))
	}
	if got := w.flush(records...); got.Files != 450 {
		t.Errorf("the lake is %+v", got)
	}
	w.query(`SELECT count(DISTINCT _seq), count(*) FILTER (date = _time::DATE) FROM app`, "900|900")
}

func TestLakeRetainRemovesOldFilesAndSearchStillReadsTheStream(t *testing.T) {
	testnet.Slow(t)
	w := start(t, "")
	records := []string{`{"at":"2020-01-01"}`, fmt.Sprintf(`{"at":%d}`, time.Now().Add(-24*time.Hour).Unix())}
	w.flush(records...)
	theirs := tf.Write(t, filepath.Join(w.dir, "app", "date=2019-01-01", "notes.txt"), "mine")
	w.MustApply("streams: {app: {time: at, lake_retain: 3d}}")
	tf.Await(t, "the old day to go", func() bool { return len(w.files()) == 1 })
	w.finds(client.SearchOptions{}, records...)
	if tf.Read(theirs) != "mine" {
		t.Error("a file that the relay did not write was removed")
	}
}

func TestAFullStreamIsWrittenUnaskedAndMakesRoom(t *testing.T) {
	testnet.Slow(t)
	w := start(t, "quota: 1MiB")
	const batches = 8
	for n := range batches {
		tf.Await(t, "room in the stream", func() bool {
			_, err := w.Client.Publish(t.Context(), "app", fmt.Appendf(nil, `{"n":%d,"noise":%q}`, n, noise(n, 400<<10)), "")
			return err == nil
		})
	}
	if held := w.AwaitRecords("app", 1); len(held) == batches {
		t.Error("the stream dropped nothing")
	}
	if found := search(t, w.Client, client.SearchOptions{}); len(found) != batches {
		t.Errorf("found %d records", len(found))
	}
}

func TestALakeOnS3OutlastsAnOutage(t *testing.T) {
	server := testservers.S3(t)
	path := newS3Path(t, server)
	w := startAt(t, "s3://"+testservers.Bucket+"/lake", "")
	w.flush(numbered(1, 1000, `,"at":"2026-03-01"`)...)
	path.Store(true)
	w.publish(`{"n":1001,"at":"2026-03-01","late":true}`)
	if _, err := w.FlushLake(t.Context(), ""); err == nil || strings.Contains(err.Error(), testservers.SecretKey) {
		t.Fatalf("a flush with S3 down gave %v", err)
	}
	w.RestartRelay()
	path.Store(false)
	if got := w.flush(`{"n":1002,"at":"2026-03-02"}`); got.Rows != 1002 || got.Files != 2 || got.Location != "s3://edge/lake/app" {
		t.Errorf("the lake is %+v", got)
	}
	w.finds(client.SearchOptions{Where: "late"}, `{"n":1001,"at":"2026-03-01","late":true}`)
	if got := testservers.DuckDB(t, `SELECT count(*), count(DISTINCT n), count(late) FROM read_parquet('`+download(t, "app")+`/**/*.parquet', union_by_name = true)`); got != "1002|1002|1" {
		t.Errorf("DuckDB counts %s", got)
	}
}
