// Package revocation owns the list of signed revocations that a relay and each of its bots keep,
// and the summary by which they tell whether one has any that the other lacks.
package revocation

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// Window is how many of the latest serials a bot keeps, and a summary covers.
	Window = 20_000
	// pageSize leaves room in a frame for those that share the last serial.
	pageSize = wire.MaxRevocations / 2
)

// Statement returns what the relay signs of a revocation.
func Statement(r *wire.Revocation) []byte {
	statement := binary.BigEndian.AppendUint64([]byte("edgectl revocation\x00"), r.Serial)
	return append(statement, r.Admission[:]...)
}

// List is a set of revocations, in order of serial. The slices that it returns never change.
type List struct {
	// Keep is how many of the latest serials it keeps.
	Keep  uint64
	items []wire.Revocation
	// sums has, for each item, the XOR of its hash with those of all before it, and dropped that of the ones let go.
	sums    []digest
	dropped digest
}

type digest = [16]byte

func compare(a, b wire.Revocation) int {
	return cmp.Or(cmp.Compare(a.Serial, b.Serial), bytes.Compare(a.Admission[:], b.Admission[:]))
}

// All returns every revocation.
func (l *List) All() []wire.Revocation { return slices.Clip(l.items) }

// Last returns the highest serial, or 0.
func (l *List) Last() uint64 {
	if len(l.items) == 0 {
		return 0
	}
	return l.items[len(l.items)-1].Serial
}

// Lacking returns those of the items that Add would add.
func (l *List) Lacking(items []wire.Revocation) []wire.Revocation {
	var lacking []wire.Revocation
	for _, item := range items {
		_, has := slices.BinarySearchFunc(l.items, item, compare)
		if !has && item.Serial > before(l.Last(), l.Keep) {
			lacking = append(lacking, item)
		}
	}
	slices.SortFunc(lacking, compare)
	return slices.CompactFunc(lacking, func(a, b wire.Revocation) bool { return compare(a, b) == 0 })
}

// Add takes in the items that it lacks, and lets go of those that are then too old.
func (l *List) Add(items []wire.Revocation) {
	added := l.Lacking(items)
	if len(added) == 0 {
		return
	}
	if added[0].Serial <= l.Last() {
		added = slices.Concat(l.items, added)
		slices.SortFunc(added, compare)
		l.items, l.sums = nil, nil
	}
	for i := range added {
		hash := sha256.Sum256(Statement(&added[i]))
		l.sums = append(l.sums, xor(l.sumBefore(len(l.sums)), digest(hash[:len(digest{})])))
	}
	l.items = append(l.items, added...)

	first := l.indexAfter(before(l.Last(), l.Keep))
	l.dropped = l.sumBefore(first)
	l.items, l.sums = l.items[first:], l.sums[first:]
}

// Page returns the next of a Window's revocations after a serial. It never parts those that share one, while they fit a frame.
func (l *List) Page(after uint64) []wire.Revocation {
	first := l.indexAfter(max(after, before(l.Last(), Window)))
	end := len(l.items)
	if end-first > pageSize {
		end = min(l.indexAfter(l.items[first+pageSize].Serial), first+wire.MaxRevocations)
	}
	return l.items[first:end:end]
}

// Summary sums up the Window of serials that ends at last. Two lists that give the same have the same revocations in it.
func (l *List) Summary(last uint64) wire.Witness {
	from := l.sumBefore(l.indexAfter(before(last, Window)))
	to := l.sumBefore(l.indexAfter(last))
	return wire.Witness{Last: last, Digest: xor(from, to)}
}

func (l *List) indexAfter(serial uint64) int {
	return sort.Search(len(l.items), func(i int) bool { return l.items[i].Serial > serial })
}

func (l *List) sumBefore(index int) digest {
	if index == 0 {
		return l.dropped
	}
	return l.sums[index-1]
}

// before returns the serial before the window that ends at last.
func before(last, window uint64) uint64 { return last - min(last, window) }

func xor(a, b digest) (sum digest) {
	subtle.XORBytes(sum[:], a[:], b[:])
	return sum
}
