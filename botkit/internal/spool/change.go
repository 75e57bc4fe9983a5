package spool

import (
	"bytes"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// anchorSize is how many equal bytes show where two positions agree again. It is long, since a position repeats itself.
	anchorSize = 256
	blockSize  = 4 << 10
)

// change turns one position into the next. It knows nothing of what they mean, so it serves every source.
type change struct {
	// Sum is that of the next position, so changes that are applied to the wrong one are found out.
	Sum uint64
	// Edits are in order, and At counts in the next position.
	Edits []edit
}

// edit puts Insert in place of Drop bytes.
type edit struct {
	At, Drop int
	Insert   []byte
}

func (ch *change) Fields(c *wire.Codec) {
	c.Uint(&ch.Sum)
	wire.List(c, &ch.Edits, maxEntry, func(c *wire.Codec, e *edit) {
		wire.Int(c, &e.At)
		wire.Int(c, &e.Drop)
		c.Bytes(&e.Insert)
	})
}

// changeBetween returns the change from old to next, as it is stored.
func changeBetween(old, next []byte) []byte {
	ch := change{Sum: xxhash.Sum64(next)}
	for at := 0; ; {
		same := commonPrefix(old, next[at:])
		old, at = old[same:], at+same
		if len(old) == 0 && at == len(next) {
			return wire.Marshal(&ch)
		}
		drop, insert := differingStart(old, next[at:])
		ch.Edits = append(ch.Edits, edit{at, drop, next[at : at+insert]})
		old, at = old[drop:], at+insert
	}
}

// differingStart returns how many bytes of each come before the two agree again. It takes time in proportion to those.
func differingStart(old, next []byte) (inOld, inNext int) {
	inOld, inNext = len(old), len(next)
	for skip := 16; skip+anchorSize <= len(next); skip *= 2 {
		near := old[:min(4*(skip+anchorSize), len(old))]
		if found := bytes.Index(near, next[skip:skip+anchorSize]); found >= 0 {
			inOld, inNext = found, skip
			break
		}
	}
	for inOld > 0 && inNext > 0 && old[inOld-1] == next[inNext-1] {
		inOld, inNext = inOld-1, inNext-1
	}
	return inOld, inNext
}

func commonPrefix(a, b []byte) (n int) {
	size := min(len(a), len(b))
	for n+blockSize <= size && bytes.Equal(a[n:n+blockSize], b[n:n+blockSize]) {
		n += blockSize
	}
	for n < size && a[n] == b[n] {
		n++
	}
	return n
}

// blocks is a position in pieces, so that an edit does not move all that follows it. There is always one.
type blocks [][]byte

func blocksOf(data []byte) blocks {
	if len(data) < 2*blockSize {
		return blocks{data}
	}
	return slices.Collect(slices.Chunk(data, blockSize))
}

// apply reports whether the edit lies within the position.
func (b *blocks) apply(e edit) bool {
	if e.At < 0 || e.Drop < 0 {
		return false
	}
	first, start, ok := b.find(0, int64(e.At))
	if !ok {
		return false
	}
	last, end, ok := b.find(first, start+int64(e.Drop))
	if !ok {
		return false
	}
	joined := slices.Concat((*b)[first][:start], e.Insert, (*b)[last][end:])
	*b = slices.Replace(*b, first, last+1, blocksOf(joined)...)
	return true
}

// find returns the place that is offset bytes after the start of a block.
func (b *blocks) find(from int, offset int64) (block int, within int64, ok bool) {
	for i, data := range (*b)[from:] {
		if 0 <= offset && offset <= int64(len(data)) {
			return from + i, offset, true
		}
		offset -= int64(len(data))
	}
	return 0, 0, false
}
