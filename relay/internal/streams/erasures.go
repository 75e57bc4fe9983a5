package streams

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// A log loses entries only at its start. So an erased record stays in it until retention drops it, and its number, which
// the stream's row keeps, hides it from every reader. The condition that picked it is a person's data, and is never stored.

// Erased is the numbers of erased records. A nil one has none.
type Erased struct {
	Records     SeqSet `json:"records,omitzero"`
	DeadLetters SeqSet `json:"dead_letters,omitzero"`
	// Foreign has, by epoch, the rows of the lake that the stream never had, or that a restore took from it.
	Foreign map[string]SeqSet `json:"foreign,omitempty"`
}

func (e *Erased) records() SeqSet {
	if e == nil {
		return SeqSet{}
	}
	return e.Records
}

func (e *Erased) deadLetters() SeqSet {
	if e == nil {
		return SeqSet{}
	}
	return e.DeadLetters
}

func (e *Erased) with(other *Erased) *Erased {
	if e == nil {
		return other
	}
	both := &Erased{e.Records.with(other.Records), e.DeadLetters.with(other.DeadLetters), map[string]SeqSet{}}
	maps.Copy(both.Foreign, e.Foreign)
	for epoch, seqs := range other.Foreign {
		both.Foreign[epoch] = both.Foreign[epoch].with(seqs)
	}
	return both
}

func (e *Erased) runs() int {
	count := len(e.Records.runs) + len(e.DeadLetters.runs)
	for _, seqs := range e.Foreign {
		count += len(seqs.runs)
	}
	return count
}

func checkRuns(count int) error {
	if count <= fleet.MaxErasedRuns {
		return nil
	}
	return fleet.Invalid("the stream would have more than the limit of %d separate runs of erased records, so nothing was erased", fleet.MaxErasedRuns).
		WithHint("erase the oldest first, with a condition on _seq, and the rest once the stream's retain has dropped those")
}

// Erasure is one that has not finished. Its records are hidden already.
type Erasure struct {
	Erased
	// ReadersDone is set once no sink or entity has anything of the records. Until then the stream keeps them, since only they
	// tell which entities they fed.
	ReadersDone bool `json:"readers_done,omitempty"`
}

// Erasing reports whether a stream has an erasure that has not finished. Until then the lake's files may hold rows that are hidden.
func (s *Service) Erasing(name string) bool { return s.Erasure(name) != nil }

// Erasing is Service.Erasing for the reader's stream.
func (r *Reader) Erasing() bool { return r.journal.stored.Load().Erasure != nil }

// Erasure returns a stream's unfinished erasure, or nil.
func (s *Service) Erasure(name string) *Erasure {
	if j := s.journal(name); j != nil {
		return j.stored.Load().Erasure
	}
	return nil
}

// Erased returns all that has been erased of the reader's stream, or nil.
func (r *Reader) Erased() *Erased { return r.journal.stored.Load().Erased }

// IsErased is for a record that Next gave earlier, and that has waited since.
func (r *Reader) IsErased(seq uint64) bool { return r.Erased().records().Has(seq) }

// erased returns that of the journal's stream, whose row has the numbers of its dead letters too, so that one write hides both.
func (j *journal) erased() *Erased {
	if name, isDead := strings.CutSuffix(j.name, deadSuffix); isDead {
		j = j.service.journal(name)
	}
	if j == nil {
		return nil
	}
	return j.stored.Load().Erased
}

// holdsErased reports whether a span of the journal has the bytes of something that was erased.
func (j *journal) holdsErased(held span) bool {
	seqs := j.erased().records()
	if j.isDead() {
		seqs = j.erased().deadLetters()
	}
	return seqs.Count(held.before.Records, held.after.Records) > 0
}

// visible returns those of a batch's records that are numbered above after, and have not been erased.
func (j *journal) visible(b *batch, after uint64) ([]fleet.Record, error) {
	records, err := b.records(after)
	erased := j.erased()
	switch {
	case erased == nil:
	case j.isDead():
		records = slices.DeleteFunc(records, func(r fleet.Record) bool { return erased.hidesLetter(&r) })
	case erased.Records.Count(b.First-1, b.last()) > 0:
		records = slices.DeleteFunc(records, func(r fleet.Record) bool { return erased.Records.Has(r.Seq) })
	}
	return records, err
}

// hidesLetter also covers a letter that a reader made of a record while that was being erased.
func (e *Erased) hidesLetter(stored *fleet.Record) bool {
	var letter struct{ Seq uint64 }
	_ = json.Unmarshal(stored.Data, &letter) // the relay wrote it
	return e.DeadLetters.Has(stored.Seq) || e.Records.Has(letter.Seq)
}

// countRecords returns how many of the numbers after one and through another have records that can be read.
func (row *streamRow) countRecords(after, through uint64) uint64 {
	stored := row.Gaps.records(after, through)
	return stored - min(stored, row.Erased.records().Count(after, through))
}

// Eraser looks through a stream as it was at one moment, and can then hide what was picked.
type Eraser struct {
	// The stream then held the records after Removed, through Last.
	Removed, Last uint64

	journal *journal
}

// Eraser returns one for a stream that exists. Dead letters are not replayed until it is closed, since that moves them.
func (s *Service) Eraser(name string) (*Eraser, error) {
	j := s.journal(name)
	if j == nil {
		return nil, noStream(name)
	}
	j.replaying.Lock()
	held, _ := j.now()
	return &Eraser{held.before.Records, held.after.Records, j}, nil
}

// Close must be called.
func (e *Eraser) Close() { e.journal.replaying.Unlock() }

// EachRecord calls each with the records, in order. original is the number that a replayed dead letter first had, or 0.
func (e *Eraser) EachRecord(ctx context.Context, each func(record *fleet.Record, original uint64) error) error {
	return e.journal.walk(ctx, 0, e.Last, func(b *batch) error {
		records, err := e.journal.visible(b, 0)
		for i := 0; err == nil && i < len(records); i++ {
			err = each(&records[i], b.Original)
		}
		return err
	})
}

// EachDeadLetter calls each with the dead letters that there are now.
func (e *Eraser) EachDeadLetter(ctx context.Context, each func(stored *fleet.Record, letter *fleet.DeadLetter) error) error {
	dead := e.journal.service.journal(e.journal.name + deadSuffix)
	if dead == nil {
		return nil
	}
	held, _ := dead.now()
	return dead.walk(ctx, 0, held.after.Records, func(b *batch) error {
		records, err := dead.visible(b, 0)
		for i := 0; err == nil && i < len(records); i++ {
			var letter fleet.DeadLetter
			_ = json.Unmarshal(records[i].Data, &letter) // the relay wrote it
			err = each(&records[i], &letter)
		}
		return err
	})
}

// walk calls each with the batches that have records after one number and through another, whichever reader they are for.
func (j *journal) walk(ctx context.Context, after, through uint64, each func(*batch) error) error {
	held, _ := j.now()
	for c := (cursor{journal: j, after: after}); ctx.Err() == nil; {
		b, err := c.next(ctx, held)
		if err != nil || b == nil || b.For == nobody || b.First > through {
			return err
		}
		if err := each(b); err != nil {
			return err
		}
		c.after = b.last()
	}
	return ctx.Err()
}

// HeldUntil returns when retention drops the last of these records, and the last of these dead letters. Each is nil if none is held.
func (e *Eraser) HeldUntil(ctx context.Context, picked *Erased) (records, deadLetters *time.Time, err error) {
	records, err = e.journal.heldUntil(ctx, picked.Records)
	if dead := e.journal.service.journal(e.journal.name + deadSuffix); err == nil && dead != nil {
		deadLetters, err = dead.heldUntil(ctx, picked.DeadLetters)
	}
	return records, deadLetters, err
}

func (j *journal) heldUntil(ctx context.Context, seqs SeqSet) (*time.Time, error) {
	held, _ := j.now()
	if seqs.Count(held.before.Records, held.after.Records) == 0 {
		return nil, nil
	}
	at, err := j.search(ctx, held, func(e *entry) bool { return e.After.Records >= seqs.highest() })
	if err != nil {
		return nil, err
	}
	last, err := j.entry(ctx, min(at, held.last))
	if err != nil {
		return nil, err
	}
	return new(last.written.Add(j.settings.Load().Retain).UTC()), nil
}

// Hide begins an erasure with one write, after which no reader is given what was picked. The stream has no unfinished one.
func (e *Eraser) Hide(picked *Erased, audit fleet.Event) error {
	j := e.journal
	all := j.erased().with(picked)
	if checkRuns(all.runs()) != nil && j.erased() != nil {
		// What is in neither the stream nor the lake any more is remembered only while there is room.
		needed := &Erased{Records: j.erased().Records.reaching(e.Removed), DeadLetters: j.erased().DeadLetters}
		all = needed.with(picked)
	}
	if err := checkRuns(all.runs()); err != nil {
		return err
	}
	err := j.changeRow(func(row *streamRow) bool {
		row.Format, row.Erased, row.Erasure, row.Audit = removalFormat, all, &Erasure{Erased: *picked}, &audit
		row.Untimed = untimedExample{} // it quotes a record
		return true
	})
	if err != nil {
		return err
	}
	return j.audit()
}

// audit writes down the row's last erasure, unless that has been done. So no crash leaves one out of the audit log.
func (j *journal) audit() error {
	event := j.stored.Load().Audit
	if event == nil {
		return nil
	}
	if err := j.service.Events.Record(*event); err != nil {
		return err
	}
	return j.changeRow(func(row *streamRow) bool {
		row.Audit = nil
		return true
	})
}

// EachErased calls each with the records of a stream's unfinished erasure that it still holds.
func (s *Service) EachErased(ctx context.Context, name string, each func(*fleet.Record) error) error {
	erasure := s.Erasure(name)
	if erasure == nil || erasure.Records.IsZero() {
		return nil
	}
	seqs := erasure.Records
	return s.journal(name).walk(ctx, seqs.runs[0].first-1, seqs.highest(), func(b *batch) error {
		if b.For != "" || seqs.Count(b.First-1, b.last()) == 0 {
			return nil
		}
		records, err := b.records(0)
		for i := 0; err == nil && i < len(records); i++ {
			if seqs.Has(records[i].Seq) {
				err = each(&records[i])
			}
		}
		return err
	})
}

// NoteReadersDone sets ReadersDone of a stream's unfinished erasure.
func (s *Service) NoteReadersDone(name string) error {
	return s.journal(name).changeRow(func(row *streamRow) bool {
		row.Erasure = &Erasure{row.Erasure.Erased, true}
		return true
	})
}

// FinishErasure is called once the lake has none of its records.
func (s *Service) FinishErasure(name string) error {
	return s.journal(name).changeRow(func(row *streamRow) bool {
		row.Erasure = nil
		return true
	})
}

// awaitsReaders reports whether an erasure still needs the records that it has hidden.
func (j *journal) awaitsReaders() bool {
	erasure := j.stored.Load().Erasure
	return erasure != nil && !erasure.ReadersDone
}
