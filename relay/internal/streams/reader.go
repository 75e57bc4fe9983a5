package streams

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// These begin the name of the reader that a group of workers has, and that a sink has.
const (
	GroupReader = "group:"
	SinkReader  = "sink:"
)

// maxReaders bounds the readers of one stream.
const maxReaders = 100

// Reader is a named place in a stream, kept on disk. No record after what it has
// committed is ever removed. Next and Seek are for one goroutine at a time.
type Reader struct {
	Stream, Name string

	journal   *journal
	cursor    cursor
	committed atomic.Uint64

	mu      sync.Mutex // held across a change to row
	row     store.Row[readerRow]
	deleted bool
}

type readerRow struct {
	Stream  string `json:"stream"`
	Name    string `json:"name"`
	Through uint64 `json:"through"`
	State   []byte `json:"state,omitempty"`
}

func (r *readerRow) key() string { return r.Stream + "/" + r.Name }

// Batch is records from one writer, in order. It is the caller's to keep.
type Batch struct {
	// Records lacks those that were erased. It is empty if they are another reader's alone, or if the batch is only the end of a gap.
	Records []fleet.Record
	// Collected is when they were read from their source, or published.
	Collected time.Time
	// Last is what to commit once the batch has been dealt with.
	Last uint64
	// Missed is how many records before these were lost to damage.
	Missed uint64
	// Reply is set if a request waits for the answer to the batch's one record.
	Reply string
	// Original is set if the one record is a replayed dead letter, to the number that it first had.
	Original uint64
	// Pressing is set if what this reader has not committed takes half of the quota, so that it should commit soon.
	Pressing bool
}

// loadReaders removes those that a crash has left of deleted streams.
func (s *Service) loadReaders(ctx context.Context, deleted map[string][]store.Row[streamRow]) (err error) {
	if s.readerTable, err = store.OpenTable[readerRow](ctx, s.Store, readersTable); err != nil {
		return err
	}
	rows, err := s.readerTable.Rows(ctx)
	for _, row := range rows {
		if deleted[row.Value.Stream] != nil {
			if err := s.readerTable.Delete(row.Revision); err != nil {
				return err
			}
			continue
		}
		j := s.journal(row.Value.Stream)
		if j == nil {
			return fmt.Errorf("the store has a reader of the stream %s, but not the stream", row.Value.Stream)
		}
		j.addReader(row)
	}
	return err
}

func (j *journal) addReader(row store.Row[readerRow]) *Reader {
	r := &Reader{Stream: j.name, Name: row.Value.Name, journal: j, row: row}
	r.committed.Store(row.Value.Through)
	r.Seek(row.Value.Through)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.readers[r.Name] = r
	return r
}

// reader is called with creating held.
func (j *journal) reader(name string) (*Reader, error) {
	j.mu.Lock()
	r, count, through := j.readers[name], len(j.readers), j.span.before.Records
	j.mu.Unlock()
	if j.deleted.Load() {
		return nil, j.gone()
	} else if r != nil {
		return r, nil
	} else if count >= maxReaders {
		return nil, fleet.Conflict("the stream %s has %d readers, which is the limit", j.name, count).
			WithHint("`edgectl streams groups` lists them")
	}
	row := &readerRow{Stream: j.name, Name: name, Through: through}
	revision, err := j.service.readerTable.Put(row.key(), row, 0)
	if err != nil {
		return nil, err
	}
	return j.addReader(store.Row[readerRow]{Value: row, Revision: revision}), nil
}

// Reader returns the named reader, and makes it and the stream if need be. A new
// one is at the oldest record that the stream holds.
func (s *Service) Reader(stream, name string) (r *Reader, err error) {
	j := s.journal(fleet.EventsStream)
	if stream != fleet.EventsStream {
		if j, err = s.writable(stream); err != nil {
			return nil, err
		}
	}
	s.creating.Lock()
	defer s.creating.Unlock()
	return j.reader(name)
}

// ReaderOfExisting is Reader that makes no stream.
func (s *Service) ReaderOfExisting(stream, name string) (*Reader, error) {
	s.creating.Lock()
	defer s.creating.Unlock()
	j := s.journal(stream)
	if j == nil {
		return nil, noStream(stream)
	}
	return j.reader(name)
}

// HoldAll gives each of Names a reader of this name, and each new stream too before its first record.
func (s *Service) HoldAll(name string) error {
	s.creating.Lock()
	defer s.creating.Unlock()
	s.holders = append(s.holders, name)
	names, _ := s.Names()
	for _, stream := range names {
		if _, err := s.journal(stream).reader(name); err != nil {
			return err
		}
	}
	return nil
}

// Readers returns those of all streams whose names begin with prefix.
func (s *Service) Readers(prefix string) []*Reader {
	var readers []*Reader
	for _, j := range s.all() {
		j.mu.Lock()
		readers = slices.AppendSeq(readers, maps.Values(j.readers))
		j.mu.Unlock()
	}
	return slices.DeleteFunc(readers, func(r *Reader) bool { return !strings.HasPrefix(r.Name, prefix) })
}

// Committed returns what Commit last stored.
func (r *Reader) Committed() (through uint64, state []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.row.Value.Through, r.row.Value.State
}

// End returns the number of the stream's last record, and a channel that is closed when the stream may have grown.
func (r *Reader) End() (last uint64, grown <-chan struct{}) {
	held, grown := r.journal.now()
	return held.after.Records, grown
}

// CountAfter returns how many records the stream has after this one. Its numbers can have gaps, so they do not tell.
func (r *Reader) CountAfter(seq uint64) uint64 {
	held, _ := r.journal.now()
	return r.journal.stored.Load().countRecords(seq, held.after.Records)
}

// Seek makes Next go on with the record after this one. A reader starts after what it has committed.
func (r *Reader) Seek(after uint64) { r.cursor = cursor{journal: r.journal, after: after} }

// Branch returns a reader for looking at the records after this one, as this reader sees them. It holds none, and commits nothing.
func (r *Reader) Branch(after uint64) *Reader {
	branch := &Reader{Stream: r.Stream, Name: r.Name, journal: r.journal, deleted: true}
	branch.Seek(after)
	return branch
}

// Removed returns the number through which the stream has let go of its records.
func (r *Reader) Removed() uint64 {
	held, _ := r.journal.now()
	return held.before.Records
}

// Next returns the next batch, and waits for one until ctx ends. After an error it can be called again.
func (r *Reader) Next(ctx context.Context) (*Batch, error) {
	for {
		held, grown := r.journal.now()
		// The read is short, and is not cut off, so that a ctx that has ended still gets what is there.
		b, err := r.cursor.next(context.WithoutCancel(ctx), held)
		if err != nil {
			return nil, err
		} else if b != nil {
			return r.take(b, held)
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *Reader) take(b *batch, held span) (taken *Batch, err error) {
	gaps := r.journal.gaps()
	unread := float64(gaps.records(r.committed.Load(), held.after.Records)) / float64(max(gaps.records(held.before.Records, held.after.Records), 1))
	taken = &Batch{Collected: b.Time, Last: b.last(), Reply: b.Reply, Original: b.Original, Pressing: unread*float64(held.bytes()) > float64(r.journal.settings.Load().Quota/2)}
	if b.For == "" || b.For == r.Name {
		if taken.Records, err = r.journal.visible(b, r.cursor.after); err != nil {
			return nil, fmt.Errorf("read the stream %s: %w", r.Stream, err)
		}
	}
	taken.Missed, _ = r.journal.gaps().count(r.cursor.after, b.last())
	r.cursor.after = b.last()
	return taken, nil
}

// Commit lets go of the records through this number, and stores the reader's own state with that. It costs a sync.
func (r *Reader) Commit(through uint64, state []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.deleted {
		return nil
	}
	row := &readerRow{r.Stream, r.Name, through, state}
	revision, err := r.journal.service.readerTable.Put(row.key(), row, r.row.Revision)
	if err == nil {
		r.row = store.Row[readerRow]{Value: row, Revision: revision}
		r.committed.Store(through)
	}
	return err
}

// Delete forgets the reader, which then holds nothing.
func (r *Reader) Delete() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.deleted {
		return nil
	}
	if err := r.journal.service.readerTable.Delete(r.row.Revision); err != nil {
		return err
	}
	r.deleted = true
	r.journal.mu.Lock()
	defer r.journal.mu.Unlock()
	delete(r.journal.readers, r.Name)
	r.journal.full = nil
	return nil
}
