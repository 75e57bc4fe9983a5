package store

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// pointer is a row that names the newest entry of a log, and a blob that holds that entry's number.
type pointer struct {
	Seq  uint64
	Blob Blob
}

// churn keeps making a blob, an entry and a row that names them, and then removes those before.
type churn struct {
	log   *Log
	table *Table[pointer]
	blobs *Blobs
	last  Row[pointer]
}

func (c *churn) step(ctx context.Context) {
	seq := must(c.log.Append([]byte("entry")))
	next := &pointer{seq, must(c.blobs.Put(ctx, bytes.NewReader(strconv.AppendUint(nil, seq, 10))))}
	old := c.last
	c.last = Row[pointer]{next, must(c.table.Put(fmt.Sprint(seq), next, 0))}
	if old.Value != nil {
		must(0, c.table.Delete(old.Revision))
		must(0, c.blobs.Delete(old.Value.Blob))
		must(0, c.log.Trim(ctx, seq))
	}
}

// meddling lets the store change at each write of an export.
type meddling struct {
	bytes.Buffer
	meddle func()
}

func (m *meddling) Write(p []byte) (int, error) {
	m.meddle()
	return m.Buffer.Write(p)
}

func imported(t *testing.T, export io.Reader) *Store {
	dir := filepath.Join(t.TempDir(), "store")
	check(t, Fill(dir, quiet(), func(s *Store) error { return s.Import(t.Context(), export) }))
	s := must(Open(dir, quiet()))
	t.Cleanup(s.Close)
	return s
}

func TestAnExportIsOneMomentThoughWritesGoOn(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	s, ctx := must(Open(t.TempDir(), quiet())), t.Context()
	defer s.Close()
	c := &churn{log: must(s.Log(ctx, "log", Retention{})), table: must(OpenTable[pointer](ctx, s, "table")), blobs: must(s.Blobs(ctx, "blobs", nil))}
	var turn sync.Mutex
	step := func() {
		turn.Lock()
		defer turn.Unlock()
		c.step(ctx)
	}
	step()
	for range 4 {
		var writing sync.WaitGroup
		writing.Go(func() {
			for range 10 {
				step()
			}
		})
		export := &meddling{meddle: step}
		check(t, s.Export(ctx, export))
		writing.Wait()

		again := imported(t, export)
		rows, kept := must(must(OpenTable[pointer](ctx, again, "table")).Rows(ctx)), map[string]bool{}
		for _, row := range rows {
			kept[row.Value.Blob.ID] = true
		}
		log, blobs := must(again.Log(ctx, "log", Retention{})), must(again.Blobs(ctx, "blobs", kept))
		_, last, err := log.Bounds(ctx)
		if err != nil || len(rows) == 0 || len(rows) > 2 || last-rows[len(rows)-1].Value.Seq > 1 {
			t.Fatalf("the log ends at %d (%v), and there are %d rows", last, err, len(rows))
		}
		for _, row := range rows {
			must(log.Get(ctx, row.Value.Seq))
			if text := string(must(io.ReadAll(blobs.Read(ctx, row.Value.Blob, 0)))); text != fmt.Sprint(row.Value.Seq) {
				t.Errorf("the blob of %d holds %q", row.Value.Seq, text)
			}
		}
	}
	if first, last, _ := c.log.Bounds(ctx); first != last {
		t.Errorf("after the exports the log is still kept from %d to %d", first, last)
	}
}

func TestAnImportKeepsNumbersAndTimesOfLogsThatWereTrimmedOrNotOpened(t *testing.T) {
	t.Parallel()
	dir, ctx, keep := t.TempDir(), t.Context(), Retention{Age: 1000 * time.Hour}
	s, want := must(Open(dir, quiet())), Entry{}
	for name, trim := range map[string]uint64{"part": 3, "none": 4} {
		log := must(s.Log(ctx, name, keep))
		for range 3 {
			must(log.Append([]byte(name)))
		}
		check(t, log.Trim(ctx, trim))
		if name == "part" {
			want = must(log.Get(ctx, 3))
		}
	}
	s.Close()
	s = must(Open(dir, quiet()))
	defer s.Close()
	for range 2 { // a backup of what was restored, too
		var export bytes.Buffer
		check(t, s.Export(ctx, &export))
		s = imported(t, &export)
	}
	if got := must(must(s.Log(ctx, "part", keep)).Get(ctx, 3)); !got.Time.Equal(want.Time.Truncate(time.Microsecond)) || string(got.Data) != "part" {
		t.Errorf("the entry is %+v, not %+v", got, want)
	}
	if seq := must(must(s.Log(ctx, "none", keep)).Append([]byte("next"))); seq != 4 {
		t.Errorf("the emptied log goes on at %d", seq)
	}
}
