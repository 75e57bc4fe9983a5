package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server/avl"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

// span is the numbers from first through last.
type span struct{ first, last uint64 }

func (s span) holds(seq uint64) bool { return s.first <= seq && seq <= s.last }

func (s span) overlaps(other span) bool { return s.first <= other.last && other.first <= s.last }

// survey is what some of a stream's blocks hold.
type survey struct {
	*folder
	blocks []surveyedBlock
	// held has the numbers of the whole messages that have not been removed.
	held avl.SequenceSet
	// last is the highest number of any record, and lastRemoved that of a tombstone.
	last, lastRemoved uint64
	// standIns are the gaps that an earlier mending filled.
	standIns []span
	// rows has the newest message of each of a table's keys.
	rows map[string]message
}

type surveyedBlock struct {
	number int
	// span is that of its messages, and zero if it has none.
	span
	flaws int
	// inner is set if a message follows a flaw, and headless if the block begins with one.
	inner, headless bool
	// tailAt is where its last whole record ends.
	tailAt int64
	// flipped is set if it ends with a record that was written to its end, and is bad all the same.
	flipped bool
	// ending is its last bytes.
	ending []byte
}

// survey reads blocks, one at a time. One that has gone is taken for empty.
func (f *folder) survey(numbers []int) (*survey, error) {
	s := &survey{folder: f, rows: map[string]message{}}
	for _, number := range numbers {
		data, err := os.ReadFile(f.blockPath(number))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		s.add(number, data)
	}
	return s, nil
}

func (f *folder) surveyAll() (*survey, error) {
	numbers, err := blocksIn(f.messages())
	if err != nil {
		return nil, err
	}
	return f.survey(numbers)
}

func (s *survey) add(number int, data []byte) {
	b := surveyedBlock{number: number, ending: bytes.Clone(data[max(0, len(data)-checksumSize):])}
	codec := newBlockCodec(s.kind, s.name, number)
	_, beginsWhole := codec.decode(data)
	b.headless = len(data) > 0 && !beginsWhole
	found := codec.walk(data, func(r record) {
		s.last = max(s.last, r.seq)
		if r.tombstone {
			s.held.Delete(r.seq)
			s.lastRemoved = max(s.lastRemoved, r.seq)
			return
		}
		s.held.Insert(r.seq)
		if b.first == 0 {
			b.first = r.seq
		}
		b.last = r.seq
		if s.kind == logKind && string(r.key) == lostKey {
			if gap := gapOf(message{Entry: Entry{Seq: r.seq, Data: r.data}}); gap.last == r.seq {
				s.standIns = append(s.standIns, gap)
			}
		}
		if s.kind == tableKind {
			s.rows[string(r.key)] = message{Entry: Entry{Seq: r.seq, Data: s.keptOf(r.data)}}
		}
	})
	b.flaws, b.inner, b.tailAt = found.count, found.inner, int64(len(data)-len(found.tail))
	// A write that was cut short leaves a record that is short, or has zeros in place of its end or of a sector.
	b.flipped = claimedSize(found.tail) > 0 && !bytes.Equal(b.ending, make([]byte, checksumSize)) && !bytes.Contains(found.tail, make([]byte, 512))
	s.blocks = append(s.blocks, b)
}

// keptOf copies a sweep. Of any other row, it keeps only enough to tell that it is not empty.
func (s *survey) keptOf(data []byte) []byte {
	if s.name != sweepsTable {
		data = data[:min(len(data), 1)]
	}
	return bytes.Clone(data)
}

// digest returns that of a table's rows.
func (s *survey) digest(latest *sweep) uint64 {
	sum := uint64(emptyDigest)
	for _, row := range s.rows {
		if len(row.Data) > 0 && s.held.Exists(row.Seq) && !latest.covers(row.Seq) {
			sum += rowDigest(row.Seq)
		}
	}
	return sum
}

func (s *survey) flawed() bool {
	return slices.ContainsFunc(s.blocks, func(b surveyedBlock) bool { return b.flaws > 0 })
}

// flawedWithin reports whether there is a flaw that a write which was cut short cannot have left.
func (s *survey) flawedWithin() bool {
	for i, b := range s.blocks {
		if b.inner || b.flaws > 0 && i < len(s.blocks)-1 {
			return true
		}
	}
	return false
}

func (s *survey) endsFlipped() bool { return len(s.blocks) > 0 && s.blocks[len(s.blocks)-1].flipped }

// beginsWithFlaw reports whether the first block has a flaw before any message.
func (s *survey) beginsWithFlaw() bool { return len(s.blocks) > 0 && s.blocks[0].headless }

// describe names the files that are flawed. If none is, it names those that end where a gap begins, or else the folder.
func (s *survey) describe(gaps []span) *fleet.Loss {
	loss := &fleet.Loss{Part: s.String()}
	for _, gap := range gaps {
		loss.Entries += gap.last - gap.first + 1
	}
	for i, b := range s.blocks {
		beforeGap := slices.ContainsFunc(gaps, func(gap span) bool { return gap.first == b.last+1 || i == len(s.blocks)-1 && gap.first > b.last })
		nextIsGone := i < len(s.blocks)-1 && s.blocks[i+1].number > b.number+1
		switch {
		case b.flaws > 0:
			loss.Files = append(loss.Files, s.blockPath(b.number))
		case s.flawed(), !beforeGap:
		case nextIsGone:
			loss.Files = append(loss.Files, s.blockPath(b.number+1))
		default:
			loss.Files = append(loss.Files, s.blockPath(b.number))
		}
	}
	if len(loss.Files) == 0 {
		loss.Files = []string{s.messages()}
	}
	return loss
}

// missing returns the stretches of wanted that are not held.
func (s *survey) missing(wanted span) (gaps []span) {
	next := wanted.first
	s.held.Range(func(seq uint64) bool {
		if seq > wanted.last {
			return false
		}
		if seq > next {
			gaps = append(gaps, span{next, seq - 1})
		}
		next = max(next, seq+1)
		return true
	})
	if next <= wanted.last {
		gaps = append(gaps, span{next, wanted.last})
	}
	return gaps
}

// mending says how a stream's blocks are to be written again, so that JetStream takes all that is whole in them.
type mending struct {
	// first is the number below which a log's messages were trimmed.
	first uint64
	// gaps get messages that stand in for what was lost, so that no number is missing or given out again.
	gaps []span
	// emptyThrough is the last number of a log that has no entries left, if its blocks do not tell it.
	emptyThrough uint64
	// onlyNewest drops a table's rows that were replaced. With no sweep, JetStream would bring back those of deleted keys.
	onlyNewest bool
}

// mend replaces each block whole or not at all, so it can be cut short and done again.
func (s *survey) mend(plan mending) error {
	blocks := s.blocks
	if len(blocks) == 0 {
		blocks = []surveyedBlock{{number: 1}}
	}
	for i, b := range blocks {
		own := mending{first: plan.first, onlyNewest: plan.onlyNewest}
		for len(plan.gaps) > 0 && (plan.gaps[0].last < b.last || i == len(blocks)-1) {
			own.gaps = append(own.gaps, plan.gaps[0])
			plan.gaps = plan.gaps[1:]
		}
		if i == len(blocks)-1 {
			own.emptyThrough = plan.emptyThrough
		}
		var err error
		switch {
		case len(own.gaps) > 0, own.emptyThrough > 0, b.first > 0 && b.first < plan.first, b.flaws > 1, plan.onlyNewest:
			err = s.rewrite(b.number, own)
		case b.flaws == 1:
			err = s.dropFlaw(b, own)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dropFlaw needs no room for a bad tail, which is what a full disk leaves.
func (s *survey) dropFlaw(b surveyedBlock, plan mending) error {
	path := s.blockPath(b.number)
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() == b.tailAt || b.number != s.blocks[len(s.blocks)-1].number {
		return s.rewrite(b.number, plan)
	}
	return os.Truncate(path, b.tailAt)
}

func (s *survey) rewrite(number int, plan mending) error {
	path := s.blockPath(number)
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	codec := newBlockCodec(s.kind, s.name, number)
	block := make([]byte, 0, len(data))
	nanos := time.Now().UnixNano()
	fillBefore := func(seq uint64) {
		for ; len(plan.gaps) > 0 && plan.gaps[0].first < seq; plan.gaps = plan.gaps[1:] {
			for lost := plan.gaps[0].first; lost <= plan.gaps[0].last; lost++ {
				block = codec.appendRecord(block, lost, nanos, keyPrefix+lostKey, s.standIn(plan.gaps[0]))
			}
		}
	}
	codec.walk(data, func(r record) {
		if !r.tombstone {
			nanos = r.nanos
			fillBefore(r.seq)
		}
		if plan.onlyNewest && !r.tombstone && s.rows[string(r.key)].Seq != r.seq {
			return
		}
		// Of a log's tombstones, one that is not for a trim would remove a stand-in.
		if s.kind != logKind || r.tombstone == (r.seq < plan.first) {
			block = append(block, r.raw...)
		}
	})
	fillBefore(isTombstone)
	if plan.emptyThrough > 0 {
		block = codec.appendRecord(block, plan.emptyThrough|isTombstone, nanos, "", nil)
	}
	return disk.Write(path, block, 0o600)
}

// standIn returns the data of a message that stands in for one of a gap. In a table it is an empty row.
func (s *survey) standIn(gap span) []byte {
	if s.kind != logKind {
		return nil
	}
	return binary.AppendUvarint(binary.AppendUvarint(nil, gap.first), gap.last)
}

// gapOf returns the gap that a log's message stands in for a part of.
func gapOf(m message) span {
	first, size := binary.Uvarint(m.Data)
	last, _ := binary.Uvarint(m.Data[max(size, 0):])
	if gap := (span{first, last}); gap.holds(m.Seq) {
		return gap
	}
	return span{m.Seq, m.Seq}
}
