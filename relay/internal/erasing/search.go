package erasing

import (
	"context"
	"fmt"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
)

// search finds what a condition picks of one stream.
type search struct {
	where  *condition
	eraser *streams.Eraser
	result *fleet.Erased
	picked streams.Erased

	// records are those that match, and held all that the stream has.
	records, held streams.SeqCollector
	// copies has the number that each replayed dead letter in the stream first had, by its own.
	copies map[uint64]uint64
	// spared is set once a record has not matched. unreadable counts the dead letters that are no records, and stay.
	spared     bool
	unreadable uint64
}

// run reads the stream before the lake, so that a record which retention drops meanwhile is not missed.
func (s *search) run(ctx context.Context, files *lake.Service) error {
	if err := s.inStream(ctx); err != nil {
		return err
	}
	err := s.inLake(ctx, files)
	if fleet.IsPartial(err) {
		return fleet.Conflict("nothing was erased, as the lake cannot be searched in full: %s", fleet.AsProblem(err).Detail).
			WithHint("run `edgectl lake check --mend` first")
	} else if err != nil {
		return err
	}
	if err := s.addCopies(); err != nil {
		return err
	}
	return s.inDeadLetters(ctx)
}

func (s *search) judge(record *fleet.Record) (bool, error) {
	matches, err := s.where.holds(record)
	s.spared = s.spared || !matches
	return matches, err
}

func (s *search) inStream(ctx context.Context) error {
	s.copies = map[uint64]uint64{}
	return s.eraser.EachRecord(ctx, func(record *fleet.Record, original uint64) error {
		s.result.Searched++
		_ = s.held.Add(record.Seq) // one that is left out is only judged in full again
		if original != 0 {
			s.copies[record.Seq] = original
		}
		matches, err := s.judge(record)
		if err != nil || !matches {
			return err
		}
		return s.records.Add(record.Seq)
	})
}

func (s *search) inLake(ctx context.Context, files *lake.Service) error {
	inStream, held, foreign := s.records.Set(), s.held.Set(), map[string]*streams.SeqCollector{}
	err := files.EachRow(ctx, s.result.Stream, s.eraser.Last, func(row *fleet.Record, epoch string) error {
		if epoch == "" && inStream.Has(row.Seq) {
			s.result.LakeRows++
			return nil
		}
		if epoch != "" || row.Seq <= s.eraser.Removed {
			s.result.Searched++
		}
		judge := s.judge
		if epoch == "" && held.Has(row.Seq) {
			// It is still tested, since `search` shows it as the lake has it: with no nulls, and its time in microseconds.
			judge = s.where.test
		}
		matches, err := judge(row)
		if err != nil || !matches {
			return err
		}
		s.result.LakeRows++
		if epoch == "" {
			return s.records.Add(row.Seq)
		}
		if foreign[epoch] == nil {
			foreign[epoch] = new(streams.SeqCollector)
		}
		return foreign[epoch].Add(row.Seq)
	})
	s.picked.Foreign = map[string]streams.SeqSet{}
	for epoch, seqs := range foreign {
		s.picked.Foreign[epoch] = seqs.Set()
		s.result.Records += s.picked.Foreign[epoch].Len()
	}
	return err
}

// addCopies has a replayed record go with its original, even if the condition is on a _seq or a _time that the copy does not share.
func (s *search) addCopies() error {
	matched := s.records.Set()
	for seq, original := range s.copies {
		if !matched.Has(original) {
			continue
		}
		if err := s.records.Add(seq); err != nil {
			return err
		}
	}
	s.picked.Records = s.records.Set()
	s.result.Records += s.picked.Records.Len()
	s.result.Searched = max(s.result.Searched, s.result.Records) // the lake can have what damage took from the stream
	return nil
}

func (s *search) inDeadLetters(ctx context.Context) error {
	var letters streams.SeqCollector
	err := s.eraser.EachDeadLetter(ctx, func(stored *fleet.Record, letter *fleet.DeadLetter) error {
		matches, judged, err := s.where.holdsForLetter(stored, letter)
		switch {
		case err != nil:
			return err
		case matches || s.picked.Records.Has(letter.Seq):
			return letters.Add(stored.Seq)
		case !judged:
			s.unreadable++
		}
		return nil
	})
	s.picked.DeadLetters = letters.Set()
	s.result.DeadLetters = s.picked.DeadLetters.Len()
	return err
}

// check refuses what looks like a slip, and warns of what could not be judged.
func (s *search) check(request fleet.EraseRequest) error {
	result := s.result
	result.Warnings = append(result.Warnings, s.where.warnings(result.Stream)...)
	if s.unreadable > 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf(
			"%d dead letters are not records and lack the values that the condition names, so they stay; `edgectl streams read %s --dead` prints them", s.unreadable, result.Stream))
	}
	if err := s.where.checkFields(result.Stream); err != nil {
		return err
	}
	switch {
	case result.Records > 1 && !s.spared && !request.All:
		return fleet.Invalid("the condition matches all %d records of %s, so nothing was erased", result.Records, result.Stream).WithHint("if you mean that, add --all")
	case request.DryRun:
		return nil
	}
	return result.CheckMatched()
}
