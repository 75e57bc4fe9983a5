package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// reserveStep is how many numbers a stream's row sets aside at a time. No number beyond those has been given out.
	reserveStep = 1_000_000
	// unreservedStep takes its place where the row is lost, or is of version 0.1.0, which set none aside.
	unreservedStep = 1_000_000_000
	// maxGaps is how many of a stream's newest gaps are remembered.
	maxGaps = 1000
	// nobody is the reader of a batch that only stands for the end of a gap. No reader can have this name.
	nobody = ":nobody"
)

// farAbove returns a round number that is at least unreservedStep more than seq.
func farAbove(seq uint64) uint64 { return (seq/unreservedStep + 2) * unreservedStep }

// gap is the numbers after one and through another, of which a stream has no records.
type gap struct {
	After   uint64 `json:"after"`
	Through uint64 `json:"through"`
	// Skipped is set if the stream passed over them in case they had been given out. Otherwise their records are lost.
	Skipped bool `json:"skipped,omitempty"`
}

// gaps are in order, and do not overlap.
type gaps []gap

// with returns a copy that has whatever it lacked of another gap.
func (all gaps) with(g gap) gaps {
	merged := slices.Clone(all)
	for _, known := range all {
		if known.After > g.After && g.After < g.Through {
			merged = append(merged, gap{g.After, min(known.After, g.Through), g.Skipped})
		}
		g.After = max(g.After, known.Through)
	}
	if g.After < g.Through {
		merged = append(merged, g)
	}
	slices.SortFunc(merged, func(a, b gap) int { return cmp.Compare(a.After, b.After) })
	return merged[max(0, len(merged)-maxGaps):]
}

// count returns how many of the numbers after one and through another were lost, and how many skipped.
func (all gaps) count(after, through uint64) (lost, skipped uint64) {
	for _, g := range all {
		from, to := max(g.After, after), min(g.Through, through)
		switch {
		case from >= to:
		case g.Skipped:
			skipped += to - from
		default:
			lost += to - from
		}
	}
	return lost, skipped
}

// records returns how many of the numbers after one and through another have records.
func (all gaps) records(after, through uint64) uint64 {
	lost, skipped := all.count(after, through)
	return through - min(after, through) - lost - skipped
}

// lastGiven returns the highest number through last that was not skipped.
func (all gaps) lastGiven(last uint64) uint64 {
	for _, g := range slices.Backward(all) {
		if g.Skipped && g.Through == last {
			last = g.After
		}
	}
	return last
}

// damage is what a stream has lost to its disk.
type damage struct {
	Times   uint64    `json:"times"`
	Records uint64    `json:"records"`
	Found   time.Time `json:"found"`
	// Through is where the latest loss ends.
	Through uint64 `json:"through"`
}

// warnings tell of damage for as long as the stream holds what is next to it.
func (d damage) warnings(held span, of string) []string {
	if d.Times == 0 || d.Through < held.before.Records {
		return nil
	}
	return []string{fmt.Sprintf("damage to the relay's disk, found at %s, has left a gap in its %s", d.Found.Format(time.RFC3339), of)}
}

// gaps returns the stream's, with no wait for a write to its row.
func (j *journal) gaps() gaps { return j.stored.Load().Gaps }

// recordLoss counts and announces damage, unless its gaps are known already.
func (j *journal) recordLoss(found ...gap) error {
	var detail string
	err := j.changeRow(func(row *streamRow) bool {
		after, through := found[0].After, found[len(found)-1].Through
		known, unnoticed := row.Gaps, row.Gaps.records(after, through)
		if unnoticed == 0 {
			return false
		}
		for _, g := range found {
			row.Gaps = row.Gaps.with(g)
		}
		before, _ := known.count(after, through)
		lost, _ := row.Gaps.count(after, through)
		row.Damage = damage{row.Damage.Times + 1, row.Damage.Records + lost - before, time.Now().UTC(), through}
		detail = fmt.Sprintf("%s: damage to the relay's disk took %s after _seq %d, and it goes on after %d", j.name, describeLost(lost-before), after, through)
		return true
	})
	if detail != "" && j.service.Events != nil {
		j.service.Events.Note(fleet.Event{Type: fleet.EventStreamGap, Detail: detail})
	}
	return err
}

func describeLost(records uint64) string {
	switch records {
	case 0:
		return "an unknown number of records"
	case 1:
		return "1 record"
	}
	return fmt.Sprintf("%d records", records)
}

// wholeEntry returns the first entry that is not lost, going up or down from seq. It returns nil if the log ends first.
func (j *journal) wholeEntry(ctx context.Context, seq uint64, up bool) (*entry, error) {
	stored, err := j.log.Nearest(ctx, seq, up)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return parseEntry(stored)
}

// bridge returns an entry with no batches in place of one that is lost. Its totals lead from the whole entry
// before it to the one after, so that a search by halving still works.
func (j *journal) bridge(ctx context.Context, seq uint64, lost *store.LostError) (*entry, error) {
	held, _ := j.now()
	e := &entry{header: header{Before: held.before, After: held.after}, seq: seq, written: held.after.Arrived, lostThrough: lost.Last}
	previous, err := j.wholeEntry(ctx, lost.First-1, false)
	if err != nil {
		return nil, err
	}
	next, err := j.wholeEntry(ctx, lost.Last+1, true)
	if err != nil {
		return nil, err
	}
	if previous != nil {
		e.Before = previous.After
	}
	if next != nil {
		e.After, e.written = next.Before, next.written
	}
	return e, j.recordLoss(gap{After: e.Before.Records, Through: e.After.Records})
}

// countLosses counts the damage that the store has found in the log, which no reader may have met yet.
func (j *journal) countLosses(ctx context.Context) error {
	for _, lost := range j.log.Lost() {
		if _, counted := j.counted.Load(lost); counted {
			continue
		}
		if _, err := j.entry(ctx, lost.Last); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		j.counted.Store(lost, struct{}{})
	}
	return nil
}

// reserve sets numbers aside in the stream's row before any of them is given out. So however
// much of the log's end is lost, the stream knows where to go on.
func (j *journal) reserve(through uint64) error {
	if through < j.stored.Load().Reserved {
		return nil
	}
	return j.changeRow(func(row *streamRow) bool {
		row.Reserved = (through/reserveStep + 1) * reserveStep
		return true
	})
}

// goOnAfterLoss is for a log whose last records are gone. given is the highest number that is known to have been given out.
func (j *journal) goOnAfterLoss(given uint64) error {
	last, reserved := j.draft.After.Records, j.stored.Load().Reserved
	given = max(given, last)
	if reserved <= given {
		reserved = farAbove(given)
	}
	if err := j.recordLoss(gap{After: last, Through: given}, gap{given, reserved, true}); err != nil {
		return err
	}
	return j.skipTo(reserved)
}

// passReaders is for a log that has lost its end unnoticed, as one with no witness can. A reader that is past the end tells of that.
func (j *journal) passReaders() error {
	var furthest uint64
	for _, r := range j.readers {
		furthest = max(furthest, r.committed.Load())
	}
	if held, _ := j.now(); furthest <= held.after.Records {
		return nil
	}
	return j.do(func() error { return j.goOnAfterLoss(furthest) })
}

// skipTo has the next record follow the number last. The draft is empty.
func (j *journal) skipTo(last uint64) error {
	d := &j.draft
	if last <= d.After.Records {
		return nil
	}
	err := j.changeRow(func(row *streamRow) bool {
		row.Gaps = row.Gaps.with(gap{d.After.Records, last, true})
		return true
	})
	if err != nil {
		return err
	}
	d.After.Records = last
	return j.append()
}

// SkipTo has a stream that has never had a record go on far above last, which an earlier stream of its name gave out,
// as it may have many more. It does nothing to any other stream.
func (r *Reader) SkipTo(last uint64) error {
	j := r.journal
	return j.do(func() error {
		if last == 0 || j.gaps().lastGiven(j.draft.After.Records) > 0 {
			return nil
		}
		return j.skipTo(farAbove(last))
	})
}
