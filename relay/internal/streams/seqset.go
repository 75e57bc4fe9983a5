package streams

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"slices"
)

// SeqSet is some numbers of a stream's records. It never changes. The zero value is empty.
type SeqSet struct{ runs []run }

// run is consecutive numbers, with both ends. In a SeqSet, before counts the numbers of all earlier runs.
type run struct{ first, last, before uint64 }

// newSeqSet takes over runs, which may overlap and be in any order.
func newSeqSet(runs []run) SeqSet {
	slices.SortFunc(runs, func(a, b run) int { return cmp.Compare(a.first, b.first) })
	merged := runs[:0]
	for _, r := range runs {
		if len(merged) == 0 {
			merged = append(merged, run{r.first, r.last, 0})
			continue
		}
		previous := &merged[len(merged)-1]
		if r.first <= previous.last+1 {
			previous.last = max(previous.last, r.last)
			continue
		}
		merged = append(merged, run{r.first, r.last, previous.before + previous.last - previous.first + 1})
	}
	return SeqSet{merged}
}

// IsZero reports whether the set is empty.
func (s SeqSet) IsZero() bool { return len(s.runs) == 0 }

// Len returns how many numbers it has.
func (s SeqSet) Len() uint64 { return s.countThrough(math.MaxUint64) }

// Has reports whether it has this number.
func (s SeqSet) Has(seq uint64) bool { return seq > 0 && s.Count(seq-1, seq) > 0 }

// Count returns how many of its numbers are after one and through another.
func (s SeqSet) Count(after, through uint64) uint64 {
	if s.IsZero() || through <= after {
		return 0
	}
	return s.countThrough(through) - s.countThrough(after)
}

func (s SeqSet) countThrough(seq uint64) uint64 {
	i, found := slices.BinarySearchFunc(s.runs, seq, func(r run, seq uint64) int { return cmp.Compare(r.first, seq) })
	if !found {
		i--
	}
	if i < 0 {
		return 0
	}
	r := s.runs[i]
	return r.before + min(r.last, seq) - r.first + 1
}

// Runs yields the first and last of each run of consecutive numbers, in order.
func (s SeqSet) Runs() iter.Seq2[uint64, uint64] {
	return func(yield func(first, last uint64) bool) {
		for _, r := range s.runs {
			if !yield(r.first, r.last) {
				return
			}
		}
	}
}

// highest is for a set that is not empty.
func (s SeqSet) highest() uint64 { return s.runs[len(s.runs)-1].last }

func (s SeqSet) with(other SeqSet) SeqSet { return newSeqSet(slices.Concat(s.runs, other.runs)) }

// reaching returns the runs that go on past seq.
func (s SeqSet) reaching(seq uint64) SeqSet {
	return newSeqSet(slices.DeleteFunc(slices.Clone(s.runs), func(r run) bool { return r.last <= seq }))
}

// MarshalJSON writes the distance to each run and its length, which is a few bytes a run.
func (s SeqSet) MarshalJSON() ([]byte, error) {
	var packed []byte
	var end uint64
	for _, r := range s.runs {
		packed = binary.AppendUvarint(packed, r.first-end)
		packed = binary.AppendUvarint(packed, r.last-r.first)
		end = r.last
	}
	return json.Marshal(packed)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (s *SeqSet) UnmarshalJSON(data []byte) error {
	var packed []byte
	if err := json.Unmarshal(data, &packed); err != nil {
		return err
	}
	var runs []run
	var end uint64
	for len(packed) > 0 {
		distance, size := binary.Uvarint(packed)
		length, lengthSize := binary.Uvarint(packed[max(size, 0):])
		if size <= 0 || lengthSize <= 0 {
			return errors.New("the numbers of erased records are cut short")
		}
		packed = packed[size+lengthSize:]
		runs = append(runs, run{first: end + distance, last: end + distance + length})
		end += distance + length
	}
	*s = newSeqSet(runs)
	return nil
}

// SeqCollector gathers numbers, in any order, for a SeqSet.
type SeqCollector struct {
	runs []run
	// merged is how many runs there were when they were last merged.
	merged int
}

// Add takes a number. It fails once there are more runs than a stream remembers.
func (c *SeqCollector) Add(seq uint64) error {
	if n := len(c.runs); n > 0 && c.runs[n-1].last+1 == seq {
		c.runs[n-1].last = seq
		return nil
	}
	c.runs = append(c.runs, run{first: seq, last: seq})
	if len(c.runs) > 2*c.merged {
		c.runs = newSeqSet(c.runs).runs
		c.merged = len(c.runs)
	}
	return checkRuns(c.merged)
}

// Set returns the numbers so far.
func (c *SeqCollector) Set() SeqSet { return newSeqSet(slices.Clone(c.runs)) }
