package lake

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// history is a stream's lake that counts the changes to its place.
type history struct {
	*streamLake
	t       *testing.T
	changes int
}

func newHistory(t *testing.T) *history {
	m, folder := openTerm(t, t.TempDir()), must(objects.MakeFolder(t.TempDir()))
	t.Cleanup(m.close)
	t.Cleanup(func() { _ = folder.Close() })
	h := &history{t: t}
	h.streamLake = m.streamLake(&metered{Shared: folder, changed: func() { h.changes++ }}, nil, 0)
	h.markSurveyed()
	return h
}

// add appends a batch with a record for each of these days, which count from 1970.
func (h *history) add(days []int, fields func(day int) string) {
	var b pipe.Batch
	for _, day := range days {
		b.AddAt([]byte(fields(day)), time.Date(1970, 1, 1+day, 12, 0, 0, 0, time.UTC))
	}
	check(h.Streams.Append(h.t.Context(), h.name, "test", &b))
}

func numberedDay(day int) string { return fmt.Sprintf(`{"day":%d}`, day) }

func TestHistoryInAnyOrderWritesEachDaysFileOnce(t *testing.T) {
	t.Parallel()
	const days, rounds = maxOpenDays + 50, 4
	h, random := newHistory(t), rand.New(rand.NewPCG(1, 2))
	for range rounds {
		h.add(random.Perm(days), numberedDay)
	}
	check(h.flush(t.Context()))
	// The others are the place's ID, the list of columns and the schema.
	if want := days + 3; h.changes != want {
		t.Errorf("%d files were written, and not %d", h.changes, want)
	}

	found, lastSeq := 0, uint64(0)
	for record, err := range h.Scan(t.Context(), h.name, Selection{}) {
		check(err)
		if string(record.Data) != numberedDay(found/rounds) || found%rounds > 0 && record.Seq <= lastSeq {
			t.Fatalf("row %d is %s, with the _seq %d after %d", found, record.Data, record.Seq, lastSeq)
		}
		found++
		lastSeq = record.Seq
	}
	if found != days*rounds {
		t.Errorf("%d rows of %d were found", found, days*rounds)
	}
}

func TestADeferredRecordMakesItsColumnsInTheOrderOfArrival(t *testing.T) {
	t.Parallel()
	h := newHistory(t)
	h.add(rand.New(rand.NewPCG(1, 2)).Perm(maxOpenDays), numberedDay)
	h.add([]int{maxOpenDays}, func(int) string { return `{"v":"first"}` })
	h.add([]int{0}, func(int) string { return `{"v":2}` })
	check(h.flush(t.Context()))
	all := must(h.readColumns(t.Context())).All
	if text, number := all[len(all)-2].Name, all[len(all)-1].Name; text != "v" || number != "v__int64" {
		t.Errorf("the text is in %s, and the number in %s", text, number)
	}
}

func TestAnErasureWritesOnlyTheFileThatHasItsRowsAndKeepsAllOthers(t *testing.T) {
	t.Parallel()
	h, ctx := newHistory(t), t.Context()
	// Day 0 gets three row groups. The file of day 1 spans their numbers.
	for range 3 {
		h.add(append([]int{1}, make([]int, smallGroupRows)...), numberedDay)
		check(h.flush(ctx))
	}
	// All of the second group goes, and one row of the third.
	const perFlush = smallGroupRows + 1
	isErased := func(seq uint64) bool { return seq > perFlush+1 && seq <= 2*perFlush || seq == 2*perFlush+5 }
	var picked streams.SeqCollector
	for seq := range uint64(3 * perFlush) {
		if isErased(seq) {
			check(picked.Add(seq))
		}
	}
	eraser := must(h.Streams.Eraser(h.name))
	check(eraser.Hide(&streams.Erased{Records: picked.Set()}, fleet.Event{Type: fleet.EventStreamErased}))
	eraser.Close()
	h.changes = 0
	check(h.Erase(ctx, h.name))
	check(h.Streams.FinishErasure(h.name))

	// A check calls a file damaged if it still has an erased row.
	report := must(h.serveCheck(ctx, h.self, &someInput{}))
	if h.changes != 1 || len(report.Faults) > 0 {
		t.Errorf("%d files were written, and the faults are %v", h.changes, report.Faults)
	}
	found := uint64(0)
	for record, err := range h.Scan(ctx, h.name, Selection{}) {
		check(err)
		if want := []string{`{"day":0}`, `{"day":1}`}[dayOf(record.Time)]; string(record.Data) != want {
			t.Fatalf("row %d is %s, and not %s", record.Seq, record.Data, want)
		}
		found++
	}
	if want, stored := 3*perFlush-picked.Set().Len(), must(h.Rows(ctx, h.name)); found != want || stored != want {
		t.Errorf("%d rows are found and %d stored, and not %d", found, stored, want)
	}
}
