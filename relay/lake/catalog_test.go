package lake

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/testkit/damage"
)

// The files have the format of version 0.1.0, which kept no catalog.
func TestHarmFromBeforeTheCatalogIsFoundAndMended(t *testing.T) {
	t.Parallel()
	for i, harm := range damage.Harms {
		m, ctx, files := openTerm(t, t.TempDir()), t.Context(), must(objects.MakeFolder(t.TempDir()))
		m.add(`{"n":1}`, 1, 2, 1, 3, 2, 3)
		first := m.streamLake(files, nil, 0)
		check(first.flush(ctx))
		name := first.catalog.during(dayOf(time.Date(2026, 3, 1+i%3, 0, 0, 0, 0, time.UTC)).times())[0].Name
		check(harm.Do(files.Locate(name), damage.Random(2)))

		sl := m.streamLake(files, nil, 6)
		for _, want := range []string{"[mended]", "[]"} {
			in := &inspection{Service: sl.Service, caller: sl.self, mend: true}
			outcomes := []fleet.LakeOutcome{}
			for _, fault := range must(in.run(ctx, "")).Faults {
				outcomes = append(outcomes, fault.Outcome)
			}
			var view fleet.LakeStream
			check(sl.count(ctx, &view))
			if fmt.Sprint(outcomes) != want || view.Rows != 6 {
				t.Errorf("after a %s the mend gives %v, and the lake is %+v", harm, outcomes, view)
			}
		}
		must(os.Stat(files.Locate(name)))
		check(files.Close())
		m.close()
	}
}

func TestAFileFromTheFutureHoldsUpNeitherWritingNorRetention(t *testing.T) {
	t.Parallel()
	m, ctx, files := openTerm(t, t.TempDir()), t.Context(), must(objects.MakeFolder(t.TempDir()))
	defer m.close()
	defer files.Close()
	check(m.Streams.Configure(map[string]stream.Spec{"app": {LakeRetain: "30d"}}, nil))
	sl := m.streamLake(files, nil, 0)
	for _, days := range []int{730, -60, 0} {
		var b pipe.Batch
		b.AddAt([]byte(`{}`), time.Now().AddDate(0, 0, days))
		check(m.Streams.Append(ctx, "app", "test", &b))
		check(sl.flush(ctx))
	}
	check(sl.expire(ctx))
	var seqs []uint64
	for record, err := range sl.Scan(ctx, "app", Selection{}) {
		seqs = append(seqs, must(record, err).Seq)
	}
	if left := len(sl.catalog.during(everything)); fmt.Sprint(seqs) != "[2 3 1]" || left != 2 {
		t.Errorf("a scan finds %v, and %d files are left", seqs, left)
	}
}

func TestTheNumbersInNoFileAreCounted(t *testing.T) {
	for want, ranges := range map[int64][]span{10: nil, 0: {{4, 12}, {1, 5}}, 3: {{3, 9}, {4, 5}}, 6: {{1, 2}, {9, 10}, {20, 30}}} {
		if got := uncovered(span{1, 10}, ranges); got != want {
			t.Errorf("%v leave %d, want %d", ranges, got, want)
		}
	}
}

func FuzzAListOfColumnsThatIsTakenBeginsAsFilesDo(f *testing.F) {
	f.Add([]byte(`{"format":1,"columns":[{"name":"_bot","type":"string","field":"_bot"},{"name":"_time","type":"timestamptz","field":"_time"},` +
		`{"name":"_seq","type":"int64","field":"_seq"},{"name":"date__string","type":"string","field":"date"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if all, whole := parseColumns(data); whole && all[seqColumn].Name != fleet.FieldSeq {
			t.Errorf("took %v", all)
		}
	})
}

func TestRecordsFromAClockThatWasAheadDoNotStayTheNewest(t *testing.T) {
	now, times := time.Now(), everything
	kept := &newest{limit: 2, times: &times, now: now, trueTime: func(at time.Time) time.Time { return at.AddDate(-2, 0, -2) }}
	for i, at := range []time.Time{now.AddDate(2, 0, 0), now.Add(-time.Hour), now.AddDate(0, 0, -3), now} {
		check(kept.add(&fleet.Record{Time: at, Seq: uint64(i + 1)}, nil))
	}
	check(kept.trim())
	if kept.matches[0].seq != 2 || kept.matches[1].seq != 4 {
		t.Errorf("the newest are %v", kept.matches)
	}
}

func TestNoFlippedBitChangesTheListOfColumnsUnnoticed(t *testing.T) {
	t.Parallel()
	m, files := openTerm(t, t.TempDir()), must(objects.MakeFolder(t.TempDir()))
	defer m.close()
	defer files.Close()
	m.add(`{"n":9007199254740993,"N":1.5,"date":"x","":true,"n":[],"long":0.33333333333333333333,"n__string":1}`, 1)
	sl := m.streamLake(files, nil, 0)
	check(sl.flush(t.Context()))
	data := must(os.ReadFile(files.Locate(sl.columnsName())))
	want, whole := parseColumns(data)
	check(os.Remove(files.Locate(sl.columnsName())))
	if rebuilt := must(sl.readSettledColumns(t.Context())).All; !whole || !slices.Equal(rebuilt, want) {
		t.Fatalf("the list has %v, and the files have %v", want, rebuilt)
	}
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if got, whole := parseColumns(data); whole && !slices.Equal(got, want) {
			t.Errorf("this is taken for whole: %s", data)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}
