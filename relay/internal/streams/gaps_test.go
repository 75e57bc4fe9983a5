package streams_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/data/stream"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// harmBlock edits the first block of a stream's log, in a store that is closed.
func harmBlock(t *testing.T, dir, name string, edit func(block []byte) []byte) {
	path := filepath.Join(dir, "jetstream", "$G", "streams", "edgectl_stream_"+name, "msgs", "1.blk")
	block, err := os.ReadFile(path)
	tf.Check(t, err)
	tf.Check(t, os.WriteFile(path, edit(block), 0o600))
}

// flip changes a bit of some text.
func flip(text string) func([]byte) []byte {
	return func(block []byte) []byte {
		block[bytes.Index(block, []byte(text))] ^= 1
		return block
	}
}

func TestDamageIsACountedGapAndNumbersGoOnAboveAllThatWereGivenOut(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		harm func([]byte) []byte
		// Each of five entries has two records. next is the number of the one that follows the damage.
		left []uint64
		next uint64
	}{
		"the first entry": {flip("place 1"), []uint64{3, 4, 5, 6, 7, 8, 9, 10}, 11},
		"an inner entry":  {flip("place 3"), []uint64{1, 2, 3, 4, 7, 8, 9, 10}, 11},
		"the last entry":  {flip("place 5"), []uint64{1, 2, 3, 4, 5, 6, 7, 8}, 1_000_001},
		"a cut":           {func(b []byte) []byte { return b[:bytes.Index(b, []byte("place 2"))] }, []uint64{1, 2}, 1_000_001},
		"all of it":       {func([]byte) []byte { return nil }, nil, 1_000_001},
	} {
		t.Run(name, func(t *testing.T) {
			a, ctx := startAlone(t, stream.Spec{}), t.Context()
			_, err := a.Reader("s", "slow")
			tf.Check(t, err)
			write := func(place int) {
				batch := &pipe.Batch{Records: [][]byte{[]byte(`{}`), []byte(`{}`)}, Position: fmt.Append(nil, "place ", place)}
				tf.Check(t, a.Append(ctx, "s", "in", batch))
			}
			for place := range 5 {
				write(place + 1)
			}
			a.close()
			harmBlock(t, a.dir, "s", c.harm)
			lost := uint64(10 - len(c.left))

			for range 2 { // it is counted once, however often the relay starts
				a.reopen(0)
				view := a.List(admin)[0]
				if view.Lost != lost || view.Gaps != 1 || view.Records != 10-lost || view.Backlog != 10-lost || view.LastSeq != 10 || len(view.Warnings) != 1 {
					t.Fatalf("the stream is %+v", view)
				}
			}
			reader, err := a.Reader("s", "slow")
			tf.Check(t, err)
			now, cancel := context.WithCancel(ctx)
			cancel()
			var seqs []uint64
			var through, missed uint64
			catchUp := func() {
				for end, _ := reader.End(); through < end; {
					batch, err := reader.Next(now)
					tf.Check(t, err)
					for _, record := range batch.Records {
						seqs = append(seqs, record.Seq)
					}
					through, missed = batch.Last, missed+batch.Missed
				}
			}
			catchUp()
			write(6)
			catchUp()
			if want := append(c.left, c.next, c.next+1); !slices.Equal(seqs, want) || missed != lost {
				t.Errorf("a reader gets %v and misses %d; want %v and %d", seqs, missed, want, lost)
			}
		})
	}
}

func TestAfterDamageABotsRepeatIsStoredOnlyIfItsRecordsWereLost(t *testing.T) {
	u := startUploader(t)
	batches := []*wire.Batch{numbered(1, `{"patient":"a","bpm":1}`), numbered(2, `{"patient":"b","bpm":2}`)}
	for _, b := range batches {
		u.send(0, b)
	}
	u.StopRelay()
	harmBlock(t, filepath.Join(u.Config.Data, "store"), "vitals", func(block []byte) []byte { return block[:len(block)-1] })
	u.StartRelay()

	if outcomes := u.send(0, batches...); !slices.Equal(outcomes, []wire.Outcome{wire.Stored, wire.Stored}) {
		t.Errorf("the receipts are %v", outcomes)
	}
	var seqs []uint64
	for record, err := range u.Read(t.Context(), "vitals", client.ReadOptions{}) {
		tf.Check(t, err)
		seqs = append(seqs, record.Seq)
	}
	if !slices.Equal(seqs, []uint64{1, 1_000_001}) {
		t.Errorf("the stream has %v", seqs)
	}
	events, err := u.Events(t.Context(), fleet.Filter{})
	tf.Check(t, err)
	if !slices.ContainsFunc(events, func(e fleet.Event) bool {
		return e.Type == fleet.EventStreamGap && strings.Contains(e.Detail, "took 1 record after _seq 1")
	}) {
		t.Errorf("the events are %v", events)
	}
}
