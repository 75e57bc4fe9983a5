package streams

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	deletedMarksTable = "deleted-marks"
	// deletedMarksLife is well past the week for which a bot may deliver the records of a removed collector.
	deletedMarksLife = 30 * 24 * time.Hour
)

// deletedMarks is the high-water marks of a deleted stream. A bot that missed a receipt sends
// its batches again, and without these they would bring deleted records back.
type deletedMarks struct {
	Stream     string                `json:"stream"`
	Deleted    time.Time             `json:"deleted"`
	HighWaters map[string][]numbered `json:"high_waters"`
}

func (s *Service) loadDeletedMarks(ctx context.Context) (err error) {
	if s.marksTable, err = store.OpenTable[deletedMarks](ctx, s.Store, deletedMarksTable); err != nil {
		return err
	}
	rows, err := s.marksTable.Rows(ctx)
	if err != nil {
		return err
	}
	s.marks = map[string]store.Row[deletedMarks]{}
	for _, row := range rows {
		if !s.Store.Expired(row.Value.Deleted, deletedMarksLife) {
			s.marks[row.Value.Stream] = row
		} else if err := s.marksTable.Delete(row.Revision); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) marksOf(stream string) store.Row[deletedMarks] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.marks[stream]
}

// keepMarks adds a journal's marks to those of earlier streams of its name. Nothing writes to the journal meanwhile.
func (s *Service) keepMarks(j *journal) error {
	if len(j.ledger.highWaters) == 0 {
		return nil
	}
	merged := newLedger(nil)
	add := func(highWaters map[string][]numbered) {
		for bot, marks := range highWaters {
			for _, mark := range marks {
				merged.raise(&highWater{bot, mark})
			}
		}
	}
	earlier := s.marksOf(j.name)
	if earlier.Value != nil {
		add(earlier.Value.HighWaters)
	}
	add(j.ledger.highWaters)
	marks := &deletedMarks{Stream: j.name, Deleted: time.Now(), HighWaters: merged.highWaters}
	revision, err := s.marksTable.Put(j.name, marks, earlier.Revision)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.marks[j.name] = store.Row[deletedMarks]{Value: marks, Revision: revision}
	return nil
}

// wasDeleted reports whether a batch was stored in a stream that has since been deleted.
func (s *Service) wasDeleted(stream string, batch *highWater) bool {
	marks := s.marksOf(stream).Value
	return marks != nil && (&ledger{highWaters: marks.HighWaters}).covers(batch)
}
