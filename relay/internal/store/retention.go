package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// checksPerRetention is how often a log's size is looked at while it grows by as much as it may hold.
const checksPerRetention = 64

// Retention is when a log drops its oldest entries by itself. Zero means never. Bytes is kept to roughly.
// JetStream could apply both. But it would set Bytes aside on each server from the start, and believe any clock.
type Retention struct {
	Age   time.Duration
	Bytes int64
}

// retain applies Retention.Bytes.
func (l *Log) retain(ctx context.Context) error {
	state, err := l.state(ctx)
	held := int64(state.Bytes) + l.store.spill.size(l.name)
	if err != nil || held <= l.keep.Bytes || l.store.OnHold() {
		return err
	}
	excess := float64(state.Msgs) * float64(held-l.keep.Bytes) / float64(held)
	return l.Trim(ctx, min(state.FirstSeq+uint64(excess)+1, state.LastSeq))
}

// expireLogs applies the Retention.Age of each log that is open.
func (s *Store) expireLogs(ctx context.Context) {
	s.mu.Lock()
	opened := slices.Collect(maps.Values(s.opened))
	s.mu.Unlock()
	for _, st := range opened {
		if st.keep.Age > 0 {
			_ = (&Log{stream: st}).expire(ctx) // the next round makes up for it
		}
	}
}

// expire drops the entries before the first that has not expired. Their times need not be in order, so it does not bisect.
func (l *Log) expire(ctx context.Context) error {
	first, last, err := l.Bounds(ctx)
	if err != nil {
		return err
	}
	keepFrom := first
	for ; keepFrom <= last; keepFrom++ {
		entry, err := l.Get(ctx, keepFrom)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return err
		}
		if !l.store.Expired(entry.Time, l.keep.Age) {
			break
		}
	}
	if keepFrom == first {
		return nil
	}
	return l.Trim(ctx, keepFrom)
}
