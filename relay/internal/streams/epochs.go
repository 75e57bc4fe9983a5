package streams

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Epoch is a stretch of a stream's numbers. A restore or a repair begins one, since it cannot be sure
// which numbers were given out. An epoch's name and a number mean one record, for ever and in every fleet.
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

// Restored begins an epoch in each stream of a store that has been restored or repaired, and takes the named reader of each
// back to the oldest record.
func Restored(ctx context.Context, s *store.Store, rewind string) (err error) {
	service := &Service{Config: Config{Store: s}}
	if service.streamTable, err = store.OpenTable[streamRow](ctx, s, streamsTable); err != nil {
		return err
	}
	rows, err := service.streamTable.Rows(ctx)
	if err != nil {
		return err
	}
	oldest := map[string]uint64{}
	live, _, left := sortRows(rows)
	for _, ofDeleted := range left {
		for _, row := range ofDeleted {
			oldest[row.Value.Name] = 0 // the start removes it
		}
	}
	for _, row := range live {
		j, err := service.readJournal(ctx, row)
		if err != nil {
			return err
		}
		if err := j.beginEpoch(); err != nil {
			return err
		}
		oldest[j.name] = j.span.before.Records
	}
	// The lost row may have been the newest, with an epoch that the lake has files of. It would then take the records twice.
	if slices.ContainsFunc(s.Losses(), func(loss fleet.Loss) bool { return loss.Part == streamsTable+" table" }) {
		return service.adoptLogs(ctx, oldest)
	}
	return store.Revise(ctx, s, readersTable, func(row *readerRow) (key string, changed bool) {
		changed = row.Name == rewind
		if changed {
			row.Through = min(row.Through, oldest[row.Stream])
		}
		return row.key(), changed
	})
}

// maxRate is more records a millisecond than a relay can take.
const maxRate = 10_000

// beginEpoch also has a restored stream pass over every number that it can have given out since the backup.
func (j *journal) beginEpoch() error {
	last := j.span.after.Records
	err := j.changeRow(func(row *streamRow) bool {
		row.Epochs = slices.Clone(row.Epochs)
		row.Epochs[len(row.Epochs)-1].Through = last
		row.Epochs = append(row.Epochs, newEpoch(last))
		return true
	})
	taken := j.service.Store.Imported()
	if err != nil || taken.IsZero() {
		return err
	}
	// A clock that cannot be right counts as the longest time, which still leaves most of the numbers that JavaScript can read.
	const margin, longest = time.Minute, 2 * 365 * 24 * time.Hour
	elapsed := time.Since(taken)
	if elapsed < 0 || elapsed > longest {
		elapsed = longest
	}
	milliseconds := uint64((elapsed + margin).Milliseconds())
	return j.skipTo((last/maxRate + milliseconds) * maxRate)
}

// adoptLogs makes a row for each stream that has a log and is not known. The fleet file gives it its settings again.
func (s *Service) adoptLogs(ctx context.Context, known map[string]uint64) error {
	logs, err := s.Store.Names(ctx)
	if err != nil {
		return err
	}
	for _, log := range logs {
		name := streamOfLog(log)
		if _, isKnown := known[name]; isKnown || name == "" {
			continue
		}
		row := &streamRow{Format: storeFormat, Name: name, Epochs: Epochs{newEpoch(0)}}
		if name == fleet.EventsStream {
			row.Spec = eventsSpec
		}
		if _, err := s.streamTable.Put(name, row, 0); err != nil {
			return err
		}
	}
	return nil
}

// resume returns where a reader goes on who last had this record. One that the stream has
// yet to give out was given before a restore, so all records since the restore are new to it.
func (j *journal) resume(after uint64) uint64 {
	if held, _ := j.now(); after > held.after.Records && len(j.epochs) > 1 {
		return j.epochs[len(j.epochs)-1].After
	}
	return after
}
