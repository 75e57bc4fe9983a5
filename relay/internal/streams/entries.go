package streams

import (
	"bytes"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// The frames of an entry in a stream's log. They are on disk, so a new one takes the next number.
const (
	kindHeader wire.Kind = iota + 64
	kindBatch
	kindHighWater
	kindKey
	kindPosition
	kindFiller
)

var entryKinds = wire.Expect(wire.Of[header], wire.Of[batch], wire.Of[highWater], wire.Of[key], wire.Of[position])

// totals only grow along a log. So any entry can be found by halving, and no index is kept.
type totals struct {
	Records, Bytes, Gaps uint64
	// Newest is the latest time of any record, and Arrived is when the last one came.
	Newest, Arrived time.Time
	// Untimed counts records whose own time could not be read. It is a field of the header, which can grow at its end.
	Untimed uint64
}

func (t *totals) fields(c *wire.Codec) {
	c.Uint(&t.Records)
	c.Uint(&t.Bytes)
	c.Uint(&t.Gaps)
	c.Time(&t.Newest)
	c.Time(&t.Arrived)
}

// header begins each entry.
type header struct {
	Before, After totals
	// Checkpoint is the entry from which the log tells all that the ledger holds.
	Checkpoint uint64
}

func (*header) Kind() wire.Kind { return kindHeader }

func (h *header) Fields(c *wire.Codec) {
	h.Before.fields(c)
	h.After.fields(c)
	c.Uint(&h.Checkpoint)
	c.Uint(&h.Before.Untimed)
	c.Uint(&h.After.Untimed)
}

// batch is records from one writer, still compressed as they came.
type batch struct {
	Bot string
	// First is the number of the first of Count records.
	First uint64
	Count int
	// Time is that of each record which has none in Times. Oldest and Newest bound them all.
	Time, Oldest, Newest time.Time
	Records, Times       []byte
	// For, if set, is the only reader that sees it. Reply names the request that waits for an answer.
	For, Reply string
	// Original is set if the one record is a replayed dead letter, to the number that it first had.
	Original uint64
	// untimed is for the writer to count, and is not stored here.
	untimed untimed
}

func (*batch) Kind() wire.Kind { return kindBatch }

func (b *batch) Fields(c *wire.Codec) {
	c.String(&b.Bot)
	c.Uint(&b.First)
	wire.Int(c, &b.Count)
	c.Time(&b.Time)
	c.Time(&b.Oldest)
	c.Time(&b.Newest)
	c.Bytes(&b.Records)
	c.Bytes(&b.Times)
	c.String(&b.For)
	c.String(&b.Reply)
	c.Uint(&b.Original)
}

func (b *batch) last() uint64 { return b.First + uint64(b.Count) - 1 }

// records returns those that are numbered above after.
func (b *batch) records(after uint64) ([]fleet.Record, error) {
	lines, err := wire.Unpack(b.Records, nil)
	var times []time.Time
	if err == nil {
		times, err = wire.UnpackTimes(b.Times, b.Count)
	}
	if err != nil {
		return nil, fmt.Errorf("records %d to %d are damaged: %w", b.First, b.last(), err)
	}
	records := make([]fleet.Record, 0, b.Count)
	for i := range b.Count {
		var line []byte
		line, lines, _ = bytes.Cut(lines, []byte("\n"))
		record := fleet.Record{Bot: b.Bot, Time: b.Time, Seq: b.First + uint64(i), Data: line[:len(line):len(line)]}
		if times != nil && !times[i].IsZero() {
			record.Time = times[i]
		}
		if record.Seq > after {
			records = append(records, record)
		}
	}
	return records, nil
}

// highWater is the highest number stored of one numbering of one writer's collector.
type highWater struct {
	Bot string
	numbered
}

type numbered struct{ Collector, Store, Number uint64 }

func (*highWater) Kind() wire.Kind { return kindHighWater }

func (m *highWater) Fields(c *wire.Codec) {
	c.String(&m.Bot)
	c.Uint(&m.Collector)
	c.Uint(&m.Store)
	c.Uint(&m.Number)
}

// key is an idempotency key, and what was stored under it.
type key struct {
	Hash           [16]byte
	Digest         uint64
	First, Last    uint64
	ExpiresSeconds int64
}

func (*key) Kind() wire.Kind { return kindKey }

func (k *key) Fields(c *wire.Codec) {
	c.Array(k.Hash[:])
	c.Uint(&k.Digest)
	c.Uint(&k.First)
	c.Uint(&k.Last)
	wire.Int(c, &k.ExpiresSeconds)
}

// position is how far one of the relay's own collectors has come in its source.
type position struct {
	Collector string
	At        []byte
}

func (*position) Kind() wire.Kind { return kindPosition }

func (p *position) Fields(c *wire.Codec) {
	c.String(&p.Collector)
	c.Bytes(&p.At)
}

// filler is written only to be trimmed, and is never read.
type filler struct{ Bytes []byte }

func (*filler) Kind() wire.Kind { return kindFiller }

func (f *filler) Fields(c *wire.Codec) { c.Bytes(&f.Bytes) }

// entry is one write to a stream's log.
type entry struct {
	header
	seq     uint64
	written time.Time
	data    []byte
	// lostThrough is 0 unless the entry is lost, as are all from it through that one.
	lostThrough uint64
}

func parseEntry(stored store.Entry) (*entry, error) {
	for frame, err := range entryKinds.Split(stored.Data) {
		if h, ok := frame.(*header); ok && err == nil {
			return &entry{header: *h, seq: stored.Seq, written: stored.Time, data: stored.Data}, nil
		}
		break
	}
	return nil, fmt.Errorf("entry %d is damaged", stored.Seq)
}

func (e *entry) batches() ([]*batch, error) {
	var batches []*batch
	for frame, err := range entryKinds.Split(e.data) {
		if err != nil {
			return nil, fmt.Errorf("entry %d is damaged: %w", e.seq, err)
		}
		if b, ok := frame.(*batch); ok {
			batches = append(batches, b)
		}
	}
	return batches, nil
}
