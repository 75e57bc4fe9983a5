package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrNotFound is returned for an entry that was never written, or has been dropped.
var ErrNotFound = errors.New("not in the store")

// LostError is returned for an entry that damage has taken, as it has all from First through Last. It counts as ErrNotFound.
type LostError struct{ First, Last uint64 }

func (e *LostError) Error() string { return "lost to damage in the relay's store" }

func (e *LostError) Unwrap() error { return ErrNotFound }

// entryKey is the key of all of a log's messages.
const entryKey = "entry"

// Log is a sequence of entries, numbered from 1, that loses them only at its start.
// Each Append costs one sync, so callers put a whole group in one entry.
type Log struct {
	*stream
	// unchecked is what has been appended since the retention was last applied.
	unchecked atomic.Int64
}

// Entry is one entry of a log.
type Entry struct {
	Seq  uint64
	Time time.Time
	Data []byte
}

// Log opens the named log, and makes it if need be. It must not be open twice.
func (s *Store) Log(ctx context.Context, name string, keep Retention) (*Log, error) {
	st, err := s.open(ctx, shape{kind: logKind, name: name, keep: keep})
	if err != nil {
		return nil, err
	}
	l := &Log{stream: st}
	l.unchecked.Store(keep.Bytes)
	return l, nil
}

// Append adds an entry. It is not cancelled, since its outcome must be known.
func (l *Log) Append(data []byte) (seq uint64, err error) { return l.AppendCounted(data, Counts{}) }

// Counts returns those of the last AppendCounted, if the store knows them, or else some earlier ones or none.
func (l *Log) Counts() Counts { return l.slot.read().counts }

// AppendCounted is Append, with the counts that hold once the entry is in the log.
func (l *Log) AppendCounted(data []byte, counts Counts) (seq uint64, err error) {
	seq, err = l.put(message{Entry{Data: data}, entryKey})
	if err == nil {
		l.slot.note(func(t *testimony) { t.last, t.counts = max(t.last, seq), counts })
	}
	if err == nil && l.keep.Bytes > 0 && l.unchecked.Add(int64(len(data))) >= l.keep.Bytes/checksPerRetention {
		l.unchecked.Store(0)
		_ = l.retain(l.store.failed) // the next check makes up for it
	}
	return seq, l.store.wrote(l.String(), err)
}

// Get returns one entry. For one that damage has taken, the error is a *LostError.
func (l *Log) Get(ctx context.Context, seq uint64) (Entry, error) {
	if err := l.store.guard.beforeReading(l.name, span{seq, seq}); err != nil {
		return Entry{}, err
	}
	raw, err := fetch(ctx, &l.store.client, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		raw, err := l.handle.GetMsg(ctx, seq)
		if errors.Is(err, jetstream.ErrMsgNotFound) && l.store.clustered && seq <= l.written() {
			if state, err := l.state(ctx); err != nil || seq >= state.FirstSeq {
				return nil, errBehind
			}
		}
		return raw, err
	})
	var m message
	if err == nil {
		m, err = l.read(ctx, raw)
	}
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return Entry{}, l.whyMissing(ctx, seq)
	case err != nil:
		return Entry{}, fmt.Errorf("read the store's %s: %w", l, err)
	case m.key == lostKey:
		gap := gapOf(m)
		return Entry{}, &LostError{gap.first, gap.last}
	}
	return m.Entry, nil
}

// Nearest is Get, except that it goes on past lost entries, up or down. It returns ErrNotFound if the log ends first.
func (l *Log) Nearest(ctx context.Context, seq uint64, up bool) (Entry, error) {
	for seq > 0 {
		entry, err := l.Get(ctx, seq)
		lost, isLost := errors.AsType[*LostError](err)
		switch {
		case !isLost:
			return entry, err
		case up:
			seq = lost.Last + 1
		default:
			seq = lost.First - 1
		}
	}
	return Entry{}, ErrNotFound
}

// Bounds returns the numbers of the first and last entries. In an empty log, first is last+1.
func (l *Log) Bounds(ctx context.Context) (first, last uint64, err error) {
	state, err := l.state(ctx)
	if err != nil {
		return 0, 0, fmt.Errorf("read the store's %s: %w", l, err)
	}
	return state.FirstSeq, state.LastSeq, nil
}

// All yields the entries that the log holds now, in order. It passes over those that were lost.
func (l *Log) All(ctx context.Context) iter.Seq2[Entry, error] { return l.From(ctx, 1) }

// From is All, beginning at seq. It reads none of the entries before that.
func (l *Log) From(ctx context.Context, seq uint64) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		first, last, err := l.Bounds(ctx)
		if err != nil {
			yield(Entry{}, err)
			return
		}
		first = max(first, seq, 1)
		if first > last {
			return
		}
		err = l.consume(ctx, first, last, func(m message, _ error) bool { return m.key == lostKey || yield(m.Entry, nil) })
		if err != nil {
			yield(Entry{}, fmt.Errorf("read the store's %s: %w", l, err))
		}
	}
}

// Size returns the bytes that the log's entries take. The disk gives them back a few megabytes at a time.
func (l *Log) Size(ctx context.Context) (int64, error) {
	state, err := l.state(ctx)
	if err != nil {
		return 0, fmt.Errorf("read the store's %s: %w", l, err)
	}
	return int64(state.Bytes) + l.store.spill.size(l.name), nil
}

// Trim drops the entries before seq.
func (l *Log) Trim(_ context.Context, seq uint64) error {
	if seq <= 1 {
		return nil // JetStream takes these to mean everything
	}
	err := l.store.drop(func(ctx context.Context) error {
		_ = l.store.guard.beforeReading(l.name, span{0, seq}) // JetStream reads what it trims. What is damaged can go too
		if seq > l.slot.read().first {
			l.slot.release(func(t *testimony) { t.first = max(t.first, seq) })
		}
		return l.handle.Purge(ctx, jetstream.WithPurgeSequence(seq))
	})
	if err == nil {
		err = l.store.spill.drop(l.name, func(at uint64) bool { return at < seq })
	}
	if err != nil {
		return fmt.Errorf("trim the store's %s: %w", l, err)
	}
	return nil
}

// NewEpochName names the stretch of a log that begins now. A restore makes a log give
// out numbers again, and the epoch's name tells them from the first ones.
func NewEpochName() string { return strings.ToLower(rand.Text()[:8]) }
