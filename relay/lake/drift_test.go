package lake_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/released"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// A history has so many records, and they are written in flushes of driftBatch, two flushes to a day.
const driftRecords, driftBatch = 12, 2

// valueKinds are patterns of JSON values.
var valueKinds = []string{
	`-?[1-9][0-9]{0,5}`, `-?[1-9][0-9]{0,3}\.[0-9]{1,3}`, `-?[1-9][0-9]{0,2}\.[0-9]{20}`, `-?[1-8][0-9]{17,18}`, `[1-9][0-9]{20,30}`,
	`[1-9]e-?[1-9][0-9]?`, `[1-9][0-9]{40}`, `"[g-m]{0,4}"`, `true|false`, `\[[1-9]\]|\{"a":[1-9]\}`, `null`,
}

// seventeenDigits are numbers that version 0.1.0 shortened, where a double came close.
const seventeenDigits = `[1-9]\.[0-9]{16}`

// history is what one field has in each record.
type history []string

// drawHistories returns a field for each case of a property test. They share one lake, so that each reader is started only once.
func drawHistories(t *testing.T, patterns []string) (fields []history) {
	property.Check(t, func(t *rapid.T) {
		kinds := rapid.SliceOfN(rapid.SampledFrom(patterns), 2, 4).Draw(t, "kinds")
		values := make(history, driftRecords)
		for i := range values {
			values[i] = rapid.StringMatching(rapid.SampledFrom(kinds).Draw(t, "kind")).Draw(t, "value")
		}
		values[0] = strings.Replace(values[0], "null", "0", 1)
		fields = append(fields, values)
	})
	return fields
}

func driftBatches(fields []history) (batches [][]string) {
	var records []string
	for n := range driftRecords {
		record := fmt.Sprintf(`{"at":"2026-03-0%d"`, 1+n/(2*driftBatch))
		for i, values := range fields {
			record += fmt.Sprintf(`,"f%d":%s`, i, values[n])
		}
		records = append(records, record+"}")
	}
	return slices.Collect(slices.Chunk(records, driftBatch))
}

// number returns nil for any other value.
func number(value string) *big.Rat {
	n, _ := new(big.Rat).SetString(value)
	return n
}

func (h history) isNumeric() bool { return number(h[0]) != nil }

// judge compares a reader's count of a field with the records', and for a numeric field its sum, least and greatest too.
func (h history) judge(answer string) bool {
	values := slices.DeleteFunc(slices.Clone(h), func(v string) bool { return v == "null" || h.isNumeric() && number(v) == nil })
	got := strings.Fields(answer)
	if got[0] != strconv.Itoa(len(values)) || !h.isNumeric() {
		return got[0] == strconv.Itoa(len(values))
	}
	slices.SortFunc(values, func(a, b string) int { return number(a).Cmp(number(b)) })
	sum, size := new(big.Rat), new(big.Rat)
	for _, v := range values {
		sum.Add(sum, number(v))
		size.Add(size, new(big.Rat).Abs(number(v)))
	}
	// Integers of up to 38 digits must be exact. Anything else makes it a field of doubles.
	rounding := new(big.Rat)
	if slices.ContainsFunc(values, func(v string) bool { return strings.ContainsAny(v, ".e") || len(v) > 39 }) {
		rounding = big.NewRat(1, 1e14)
	}
	isNear := func(got string, want, scale *big.Rat) bool {
		return number(got) != nil && new(big.Rat).Abs(new(big.Rat).Sub(number(got), want)).Cmp(new(big.Rat).Abs(new(big.Rat).Mul(scale, rounding))) <= 0
	}
	least, greatest := number(values[0]), number(values[len(values)-1])
	return len(got) == 4 && isNear(got[1], sum, size) && isNear(got[2], least, least) && isNear(got[3], greatest, greatest)
}

func (w *world) answersAsTheRecords(fields []history) {
	w.T.Helper()
	var sql, script []string
	for i, h := range fields {
		if h.isNumeric() {
			sql = append(sql, fmt.Sprintf("concat_ws(' ', count(f%d), sum(f%[1]d), min(f%[1]d), max(f%[1]d))", i))
			script = append(script, fmt.Sprintf(`f = rows["f%d"]; print(f.count(), sum(f.dropna()), f.min(), f.max())`, i))
		} else {
			sql = append(sql, fmt.Sprintf("count(f%d)", i))
			script = append(script, fmt.Sprintf(`print(rows["f%d"].count())`, i))
		}
	}
	compare := func(reader string, answers []string) {
		for i, h := range fields {
			if !h.judge(answers[i]) {
				w.T.Fatalf("%s gives %s for f%d, which has %v", reader, answers[i], i, h)
			}
		}
	}
	w.keepsEveryValue(fields)
	views, err := w.LakeViews(w.T.Context(), "app")
	tf.Check(w.T, err)
	compare("DuckDB", strings.Split(testservers.DuckDB(w.T, views[0].SQL+"SELECT "+strings.Join(sql, ", ")+" FROM app"), "|"))
	compare("pandas", strings.Split(w.python("import decimal\ndecimal.getcontext().prec = 50\nrows = read_stream(folder)\n"+strings.Join(script, "\n")), "\n"))
}

func (w *world) keepsEveryValue(fields []history) {
	found := search(w.T, w.Client, client.SearchOptions{})
	for n, text := range found {
		var record map[string]json.RawMessage
		tf.Check(w.T, json.Unmarshal([]byte(text), &record))
		for i, h := range fields {
			key := fmt.Sprint("f", i)
			got, want := string(record[key]), h[n]
			same := got == want || got == "" && want == "null" || number(got) != nil && number(want) != nil && number(got).Cmp(number(want)) == 0
			if !same || strings.Count(text, `"`+key+`"`) > 1 {
				w.T.Fatalf("a search gives %s in record %d of %s, which has %v", got, n, key, h)
			}
		}
	}
	if len(found) != len(fields[0]) {
		w.T.Fatalf("a search finds %d records", len(found))
	}
}

func TestSumsMinimaAndCountsAreTheRecordsAsTypesDrift(t *testing.T) {
	testnet.Need(t, "duckdb")
	fields := drawHistories(t, append(slices.Clone(valueKinds), seventeenDigits))
	w := start(t, "")
	for i, batch := range driftBatches(fields) {
		w.flush(batch...)
		if i == 2 {
			w.RestartRelay()
		}
	}
	w.answersAsTheRecords(fields)
}

func TestALakeOfTheReleasedVersionGivesTheSameAnswers(t *testing.T) {
	testnet.Need(t, "duckdb")
	fields := drawHistories(t, valueKinds)
	t.Parallel()
	batches, dir := driftBatches(fields), t.TempDir()
	config, place := filepath.Join(dir, "config"), filepath.Join(dir, "lake")
	relay := tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config},
		released.Binary(t), "relay", "serve", "--data", filepath.Join(dir, "relay"), "--listen", tf.FreeAddress(t), "--lake", place)
	old := &world{Fleet: &tf.Fleet{T: t, Client: tf.AwaitAdmin(t, config)}}
	old.MustApply("streams: {app: {time: at}}")
	const oldBatches = 4
	for _, batch := range batches[:oldBatches] {
		old.flush(batch...)
	}
	relay.Kill()
	w := startAt(t, place, "")
	oldFile := w.files()[0]
	before := tf.Read(oldFile)

	// The schema is published though no record comes.
	tf.Await(t, "the schema", func() bool { return tf.Read(filepath.Join(place, "app", "_common_metadata")) != "" })
	var begun []history
	for _, h := range fields {
		begun = append(begun, h[:oldBatches*driftBatch])
	}
	w.answersAsTheRecords(begun)

	for _, batch := range batches[oldBatches:] {
		w.flush(batch...)
	}
	w.answersAsTheRecords(fields)
	if check, err := w.CheckLake(t.Context(), ""); err != nil || len(check.Faults) > 0 || tf.Read(oldFile) != before {
		t.Errorf("the check gives %+v, %v, or an old file has changed", check, err)
	}
}
