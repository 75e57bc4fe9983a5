package spool

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/edgectl/edgectl/internal/wire"
)

// A segment's first entry has the whole position, and later ones only a change to it. The marks
// have the same steps once more, so that damage to either file loses no position.
//
// Version 0.1.0 knows nothing of changes, and takes its position from the last entry. So that it can take over, a position
// is stored whole if it is small, while the bot may be rolled back at any moment, and when the spool is closed.
const (
	smallPosition = 512
	// minSegmentPositions is how many times its position a segment holds at least, so that the whole is seldom written.
	minSegmentPositions = 4
	// laterFormat stands in for the position of an entry that has a change. If 0.1.0 finds it all the same,
	// its collector fails and asks for an upgrade, rather than read from the wrong place.
	laterFormat = `{"format":2}`
)

// standIn returns laterFormat under the position's first line, which names the kind of its source.
func standIn(position []byte) []byte {
	const maxKind = 64
	kind := position[:bytes.IndexByte(position[:min(len(position), maxKind)], '\n')+1]
	return slices.Concat(kind, []byte(laterFormat))
}

// step is the position at a cursor: Whole, unless there is a Change from the step before.
type step struct {
	cursor
	Whole, Change []byte
}

func (s *step) Fields(c *wire.Codec) {
	s.cursor.Fields(c)
	c.Bytes(&s.Whole)
	c.Bytes(&s.Change)
}

// steps are in the order of their cursors.
type steps []step

// add notes an entry that ends at offset.
func (all *steps) add(e *entry, offset int64) {
	s := step{cursor: cursor{offset, e.Before + e.Count}, Change: bytes.Clone(e.Change)}
	switch {
	case len(e.Change) > 0:
	case !bytes.Equal(e.Position, standIn(e.Position)):
		s.Whole = bytes.Clone(e.Position)
	default:
		s.Change = wire.Marshal(&change{}) // 0.1.0 has copied the stand-in, and so has not moved
	}
	*all = append(*all, s)
}

// with returns the steps of both. Where each has one, it is the receiver's.
func (all steps) with(others steps) steps {
	both := slices.Concat(all, others)
	slices.SortStableFunc(both, func(a, b step) int { return cmp.Compare(a.Offset, b.Offset) })
	return slices.CompactFunc(both, func(a, b step) bool { return a.Offset == b.Offset })
}

// until returns the steps that are not beyond offset.
func (all steps) until(offset int64) steps {
	if i := slices.IndexFunc(all, func(s step) bool { return s.Offset > offset }); i >= 0 {
		return all[:i]
	}
	return all
}

// lastWhole returns the index of the last step that has a whole position, or -1.
func (all steps) lastWhole() int {
	for i, s := range slices.Backward(all) {
		if len(s.Change) == 0 {
			return i
		}
	}
	return -1
}

// positionAt returns the position at k, unless a step that it needs is missing.
func (all steps) positionAt(k cursor) (position []byte, ok bool) {
	all = all.until(k.Offset)
	first := all.lastWhole()
	if first < 0 || all[len(all)-1].cursor != k {
		return nil, false
	}
	pieces, sum := blocksOf(all[first].Whole), xxhash.Sum64(all[first].Whole)
	for _, s := range all[first+1:] {
		var ch change
		if wire.Unmarshal(s.Change, &ch) != nil {
			return nil, false
		}
		for _, e := range ch.Edits {
			if !pieces.apply(e) {
				return nil, false
			}
		}
		sum = cmp.Or(ch.Sum, sum)
	}
	position = slices.Concat(pieces...)
	return position, xxhash.Sum64(position) == sum
}

// Position returns the position that was stored last.
func (l *Lane) Position() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.Clone(l.position)
}

// endWhole leaves the lane so that any version can go on from it.
func (l *Lane) endWhole() {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.closing = true
	if l.endsInChange {
		_ = l.write(nil, l.position) // this version does not need it
	}
}

// mustSuitFirstVersion reports whether a position is to be stored so that 0.1.0 can read it.
func (l *Lane) mustSuitFirstVersion(position []byte) bool {
	return len(position) <= smallPosition || l.closing || l.spool.OnTrial != nil && l.spool.OnTrial()
}
