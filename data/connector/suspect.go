package connector

import "context"

// Cautious sends messages to a target whose failures do not say whether it is broken, or
// cannot take the one message. It tells them apart: in the second case the target takes another.
type Cautious struct {
	// Send settles one message, or fails.
	Send func(context.Context, *Message) error
	// Ambiguous reports whether a failure may be the message's fault.
	Ambiguous func(error) bool
	// Tries is how often a message must fail so before another is sent ahead of it.
	Tries int
}

// Deliver sends m, and refuses it if the target fails on it again just after taking one of later.
func (c Cautious) Deliver(ctx context.Context, m *Message, later []*Message) error {
	failure := c.Send(ctx, m)
	if !c.Ambiguous(failure) {
		return failure
	}
	m.Failures++
	if m.Failures < c.Tries || len(later) == 0 {
		return failure
	}
	other := later[(m.Failures-c.Tries)%len(later)]
	if c.Send(ctx, other) != nil || !other.Sent {
		return failure
	}
	err := c.Send(ctx, m)
	if c.Ambiguous(err) {
		m.Refusal, err = err.Error()+", every time, while it took another", nil
	}
	// What went ahead of a message of its key must follow it again.
	other.Sent = m.Refusal != "" && other == later[0]
	return err
}

// Isolate sends items, in order, to a target that refuses a whole request for one bad item. It halves the
// request after a refusal and doubles it after a success, so a few bad items cost a few requests each, and a run
// of them one each. refuse is called for an item that was refused alone. Any other failure ends it.
func Isolate[T any](items []T, send func([]T) error, isRefusal func(error) bool, refuse func(T, error)) error {
	for size := len(items); len(items) > 0; {
		size = min(size, len(items))
		err := send(items[:size])
		switch {
		case err == nil:
			items, size = items[size:], 2*size
		case !isRefusal(err):
			return err
		case size == 1:
			refuse(items[0], err)
			items = items[1:]
		default:
			size /= 2
		}
	}
	return nil
}
