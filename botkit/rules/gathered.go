package rules

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/edgectl/edgectl/botkit/collect"
	"github.com/edgectl/edgectl/botkit/internal/spool"
)

// gatheredMark is in the keys of seenBucket that hold a gathered. No collector's name has it.
const gatheredMark = "@"

// awaitedFor is how long a record that was seen before a crash is expected to come again. Its file may be gone.
const awaitedFor = 10 * time.Minute

// gathered is the records of a lane that the rules have seen, and that the spool may not have. After a crash they come again,
// but those of several files in another order. So they are known by their bytes alone, as many times as they were seen.
type gathered struct {
	// hashes are those of the lane's records from number start on.
	start  uint64
	hashes []uint64
	// awaited were seen before a crash, and have not come again since awaitedSince.
	awaited      []uint64
	awaitedSince time.Time
}

func gatheredKey(lane spool.Name) string { return lane.Collector + gatheredMark + lane.Stream }

// numbers returns g as it is stored. The awaited come last, so they are again beyond what the spool has.
func (g *gathered) numbers() []uint64 { return slices.Concat([]uint64{g.start}, g.hashes, g.awaited) }

func gatheredFrom(numbers []uint64) *gathered {
	if len(numbers) == 0 {
		return &gathered{}
	}
	return &gathered{start: numbers[0], hashes: numbers[1:]}
}

// moveTo forgets the records that are on disk, and awaits those that lay at or beyond place.
func (g *gathered) moveTo(place collect.Place) {
	if time.Since(g.awaitedSince) > awaitedFor {
		g.awaited = nil
	}
	end := g.start + uint64(len(g.hashes))
	if place.Before < g.start || place.Before > end {
		g.start, g.hashes = place.Before, nil
		return
	}
	kept := place.Before - g.start
	if place.Before < end {
		g.awaited, g.awaitedSince = append(g.awaited, g.hashes[kept:]...), time.Now()
	}
	from := max(place.Stored, g.start)
	g.start, g.hashes = from, g.hashes[from-g.start:kept]
}

// see notes the lane's next record, and reports whether it was awaited.
func (g *gathered) see(record []byte) (again bool) {
	hash := xxhash.Sum64(record)
	g.hashes = append(g.hashes, hash)
	i := slices.Index(g.awaited, hash)
	if i >= 0 {
		g.awaited = slices.Delete(g.awaited, i, i+1)
	}
	return i >= 0
}

// seenWhileGathered returns, for each record of a batch, whether the rules saw it before a crash. It may return nil if none was.
func (s *set) seenWhileGathered(lane spool.Name, place collect.Place, records [][]byte) (again []bool) {
	key := gatheredKey(lane)
	g := s.gathered[key]
	if g == nil && !place.Gathers {
		return nil
	} else if g == nil {
		g = &gathered{}
		s.gathered[key] = g
	}
	g.moveTo(place)
	// The records now take other numbers, which must be stored before the spool has them.
	s.unsaved.reordered = s.unsaved.reordered || len(g.awaited) > 0
	for _, record := range records {
		again = append(again, g.see(record))
	}
	s.unsaved.seen[key] = g.numbers()
	return again
}
