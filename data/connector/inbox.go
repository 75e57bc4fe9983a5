package connector

import (
	"context"
	"net"

	"github.com/edgectl/edgectl/data/pipe"
)

// Inbox turns what a driver pushes into batches. What arrives during one write makes up the next.
type Inbox[T any] struct {
	items chan T
	life  context.Context
	end   context.CancelCauseFunc
}

// NewInbox returns an inbox in which room items may wait.
func NewInbox[T any](room int) *Inbox[T] {
	life, end := context.WithCancelCause(context.Background())
	return &Inbox[T]{make(chan T, room), life, end}
}

// Put waits for room, and reports whether the inbox is still open.
func (in *Inbox[T]) Put(item T) bool { return in.Offer(context.Background(), item) }

// Offer is Put that also gives up when ctx ends.
func (in *Inbox[T]) Offer(ctx context.Context, item T) bool {
	select {
	case <-ctx.Done():
		return false
	case in.items <- item:
		return true
	case <-in.life.Done():
		return false
	}
}

// Fail closes the inbox. Gather returns err after the items that wait.
func (in *Inbox[T]) Fail(err error) { in.end(err) }

// Close releases those who wait in Put.
func (in *Inbox[T]) Close() { in.end(net.ErrClosed) }

// Gather waits for one item, and calls add for it and for those that are ready, until the batch is full.
func (in *Inbox[T]) Gather(ctx context.Context, add func(*pipe.Batch, T)) (*pipe.Batch, error) {
	b := &pipe.Batch{SendersTimes: true}
	select {
	case item := <-in.items:
		add(b, item)
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-in.life.Done():
		if len(in.items) == 0 {
			return nil, context.Cause(in.life)
		}
	}
	for taken := 1; !b.Full() && taken < pipe.BatchRecords; taken++ {
		select {
		case item := <-in.items:
			add(b, item)
		default:
			return b, nil
		}
	}
	return b, nil
}
