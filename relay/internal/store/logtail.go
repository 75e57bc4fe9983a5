package store

import (
	"context"
	"fmt"
	"iter"
)

// From yields the entries that the log holds now, in order, beginning at seq. It reads none of those before.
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
		err = l.consume(ctx, first, last, func(m message, _ error) bool { return yield(m.Entry, nil) })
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
