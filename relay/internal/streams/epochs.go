package streams

import (
	"context"
	"math"
	"slices"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Epoch is a stretch of a stream's numbers. A restore gives out again the numbers after its backup,
// and so begins an epoch. An epoch's name and a number mean one record, for ever and in every fleet.
type Epoch struct {
	// Name is eight of a-z and 2-7.
	Name string `json:"name"`
	// After is the record before its first.
	After uint64 `json:"after"`
	// Through is its last. That of the present epoch is the highest that there can be.
	Through uint64 `json:"through"`
}

func newEpoch(after uint64) Epoch {
	return Epoch{store.NewEpochName(), after, math.MaxInt64}
}

// Epochs are those of one stream, in order. They do not change while the relay runs.
type Epochs []Epoch

// Of returns the epoch of a record.
func (epochs Epochs) Of(seq uint64) Epoch {
	for _, e := range epochs {
		if seq <= e.Through {
			return e
		}
	}
	return epochs[len(epochs)-1]
}

// Epochs returns those of the reader's stream.
func (r *Reader) Epochs() Epochs { return r.journal.epochs }

// Rewind commits the place before the oldest record that the stream holds, if the reader is past it.
func (r *Reader) Rewind() error {
	return r.journal.do(func() error { // so that retention does not pass it meanwhile
		held, _ := r.journal.now()
		if through, state := r.Committed(); through > held.before.Records {
			return r.Commit(held.before.Records, state)
		}
		return nil
	})
}

// Restored begins an epoch in each stream of a store that has been restored, and takes the named reader of each back to
// the oldest record.
func Restored(ctx context.Context, s *store.Store, rewind string) error {
	streams, err := store.OpenTable[streamRow](ctx, s, streamsTable)
	if err != nil {
		return err
	}
	rows, err := streams.Rows(ctx)
	if err != nil {
		return err
	}
	oldest := map[string]uint64{}
	for _, row := range rows {
		j := &journal{name: row.Value.Name, ledger: newLedger()}
		if err := disk.CheckFormat("the stream "+j.name, row.Value.Format, storeFormat); err != nil {
			return err
		} else if j.log, err = s.Log(ctx, j.logName(), store.Retention{}); err != nil {
			return err
		} else if err := j.recover(ctx); err != nil {
			return err
		}
		epochs, last := slices.Clone(row.Value.Epochs), j.span.after.Records
		epochs[len(epochs)-1].Through = last
		row.Value.Epochs, oldest[j.name] = append(epochs, newEpoch(last)), j.span.before.Records
		if _, err := streams.Put(j.name, row.Value, row.Revision); err != nil {
			return err
		}
	}
	return store.Revise(ctx, s, readersTable, func(row *readerRow) (key string, changed bool) {
		changed = row.Name == rewind
		if changed {
			row.Through = min(row.Through, oldest[row.Stream])
		}
		return row.key(), changed
	})
}

// resume returns where a reader goes on who last had this record. One that the stream has
// yet to give out was given before a restore, so all records since the restore are new to it.
func (j *journal) resume(after uint64) uint64 {
	if held, _ := j.now(); after > held.after.Records && len(j.epochs) > 1 {
		return j.epochs[len(j.epochs)-1].After
	}
	return after
}
