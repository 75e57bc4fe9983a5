package entities

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// A feed's entry has at most this many changes, and is closed once it is this large.
const entryChanges, entryBytes = 1000, 1 << 20

// Change is one thing that happened to an entity.
type Change struct {
	// ID is the same however often the change is read, and no other change has it.
	ID  string
	URI string
	// Time is when it happened, on the entity's clock.
	Time time.Time
	// Data is a record: a fleet.Entity with no members, and "event", which is "change" or
	// "removed", or for a pattern "started" or "cleared". Those two add "pattern" and "active".
	Data json.RawMessage
}

// Batch is changes in the order in which they happened.
type Batch struct {
	Changes []Change
	// Last is what to commit once the batch has been dealt with.
	Last uint64
	// Missed is how many changes before these were dropped unread, since the feed was full or damaged.
	Missed uint64
}

// Feed is what has happened for one sink and has not been committed, on disk. A change joins it
// once, with the checkpoint that holds its cause. Next and Rewind are for one goroutine at a time.
type Feed struct {
	sink string
	log  *store.Log

	mu sync.Mutex
	// The log has the entries through last. Those through committed are done with, and next is to be read.
	last, committed, next uint64
	// These count changes: all that were written, those that are done with, and those that were read.
	written, done, read uint64
	// ends has the count at the end of each entry that has been read and not committed.
	ends  map[uint64]uint64
	grown await.Signal
}

// entry is changes as a feed's log holds them.
type entry struct {
	// id begins the id of each change, and before counts the feed's earlier changes.
	id      string
	before  uint64
	count   int
	changes []byte
}

func (e *entry) fields(c *wire.Codec) {
	c.String(&e.id)
	wire.Int(c, &e.before)
	wire.Int(c, &e.count)
	c.Bytes(&e.changes)
}

// storedChange is one of an entry's changes. One with no URI was erased, and keeps its place so that the others keep their IDs.
type storedChange struct {
	uri    string
	micros int64
	data   []byte
}

func (s *storedChange) fields(c *wire.Codec) {
	c.String(&s.uri)
	wire.Int(c, &s.micros)
	c.Bytes(&s.data)
}

func (e *entry) add(uri string, at time.Time, data []byte) {
	c := wire.WriteState(e.changes)
	(&storedChange{uri, at.UnixMicro(), data}).fields(c)
	e.changes = c.Data()
	e.count++
}

func (e *entry) encode() []byte {
	compressed := *e
	compressed.changes = s2.Encode(nil, e.changes)
	c := wire.WriteState([]byte{storeFormat})
	compressed.fields(c)
	return c.Data()
}

// decodeEntry leaves the changes compressed.
func decodeEntry(data []byte) (*entry, error) {
	d, err := versioned("a sink's feed", data)
	if err != nil {
		return nil, err
	}
	e := &entry{}
	e.fields(d)
	return e, d.Err()
}

func openFeed(ctx context.Context, s *store.Store, sink string) (*Feed, error) {
	log, err := s.Log(ctx, "feed_"+sink, store.Retention{Bytes: stream.DefaultQuota})
	if err != nil {
		return nil, err
	}
	first, last, err := log.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	f := &Feed{sink: sink, log: log, last: last, committed: first - 1, next: first, ends: map[uint64]uint64{}}
	oldest, err := f.wholeEntry(ctx, first, true)
	if err != nil || oldest == nil {
		return f, err
	}
	newest, err := f.wholeEntry(ctx, last, false)
	if err != nil || newest == nil {
		return f, err
	}
	f.done, f.read, f.written = oldest.before, oldest.before, newest.before+uint64(newest.count)
	return f, nil
}

// wholeEntry returns the nearest entry that is not lost, or nil.
func (f *Feed) wholeEntry(ctx context.Context, seq uint64, up bool) (*entry, error) {
	stored, err := f.log.Nearest(ctx, seq, up)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return decodeEntry(stored.Data)
}

func (f *Feed) entry(ctx context.Context, seq uint64) (*entry, error) {
	stored, err := f.log.Get(ctx, seq)
	if err != nil {
		return nil, err
	}
	return decodeEntry(stored.Data)
}

// end returns the number of the last entry, and the count of changes through it.
func (f *Feed) end() (last, written uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.last, f.written
}

func (f *Feed) append(encoded []byte) error {
	e, err := decodeEntry(encoded)
	if err != nil {
		return err
	}
	seq, err := f.log.Append(encoded)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last == f.committed {
		f.done, f.read = e.before, e.before // an empty log does not tell its count after a restart
	}
	f.last, f.written = seq, e.before+uint64(e.count)
	f.grown.Raise()
	return nil
}

// Next returns the next batch, and waits for one until ctx ends. After an error it can be called again.
func (f *Feed) Next(ctx context.Context) (*Batch, error) {
	for {
		f.mu.Lock()
		seq, last, grown := f.next, f.last, f.grown.Next()
		f.mu.Unlock()
		if seq <= last {
			// The read is short, and is not cut off, so that a ctx that has ended still gets what is there.
			return f.take(context.WithoutCancel(ctx), seq)
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (f *Feed) take(ctx context.Context, seq uint64) (*Batch, error) {
	e, err := f.entry(ctx, seq)
	if _, lost := errors.AsType[*store.LostError](err); !lost && errors.Is(err, store.ErrNotFound) {
		if seq, _, err = f.log.Bounds(ctx); err == nil {
			e, err = f.entry(ctx, seq)
		}
	}
	if lost, ok := errors.AsType[*store.LostError](err); ok {
		return f.passOver(lost.Last), nil
	}
	if err == nil {
		e.changes, err = s2.Decode(nil, e.changes)
	}
	if err != nil {
		return nil, fmt.Errorf("read the changes for the sink %s: %w", f.sink, err)
	}
	b := &Batch{Last: seq, Changes: make([]Change, 0, e.count)}
	d := wire.ReadState(e.changes)
	for i := range e.count {
		var stored storedChange
		stored.fields(d)
		if stored.uri != "" {
			b.Changes = append(b.Changes, Change{fmt.Sprintf("%s-%d", e.id, i), stored.uri, time.UnixMicro(stored.micros).UTC(), stored.data})
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	b.Missed = e.before - min(f.read, e.before)
	f.next, f.read = seq+1, e.before+uint64(e.count)
	f.ends[seq] = f.read
	return b, d.Err()
}

// passOver returns an empty batch for entries that were lost. The next one counts their changes as missed.
func (f *Feed) passOver(through uint64) *Batch {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.next = through + 1
	f.ends[through] = f.read
	return &Batch{Last: through}
}

// Rewind makes Next go on after what has been committed.
func (f *Feed) Rewind() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.next, f.read = f.committed+1, f.done
}

// Commit lets go of the batches through the one whose Last this is.
func (f *Feed) Commit(through uint64) error {
	if err := f.log.Trim(context.Background(), through+1); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for seq, end := range f.ends {
		if seq <= through {
			f.done, f.committed = max(f.done, end), max(f.committed, seq)
			delete(f.ends, seq)
		}
	}
	return nil
}

// Lag returns how many changes have not been committed.
func (f *Feed) Lag() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.written - min(f.done, f.written)
}
