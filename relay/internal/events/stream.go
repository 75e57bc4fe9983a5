package events

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// End returns the number of the events' last entry, and a channel that is closed when there is another.
func (l *Logs) End() (uint64, <-chan struct{}) { return l.events.end() }

// After returns, as JSON Lines, the first entry of events that is still held after the one numbered seq.
func (l *Logs) After(ctx context.Context, seq uint64) (lines []byte, at uint64, err error) {
	entry, err := l.events.log.Get(ctx, seq+1)
	if lost, ok := errors.AsType[*store.LostError](err); ok {
		return nil, lost.Last, nil
	} else if errors.Is(err, store.ErrNotFound) {
		first, _, err := l.events.log.Bounds(ctx)
		return nil, max(first, 1) - 1, err
	}
	_, size := binary.Uvarint(entry.Data)
	return entry.Data[max(size, 0):], entry.Seq, err
}

// Narrow returns what cuts an event, as JSON, down to what the caller may see of
// the bots in a target. That returns nil if nothing is left.
func Narrow(caller *gateway.Caller, bots string, lookup Lookup) (func(event []byte) []byte, error) {
	v, err := newView(caller, bots, lookup, nil)
	return func(event []byte) []byte {
		if !caller.Narrowed() && caller.MaySendAll() && bots == "" {
			return event
		}
		var e fleet.Event
		if json.Unmarshal(event, &e) != nil {
			return nil
		}
		e, seen := v.cut(e)
		if !seen {
			return nil
		}
		event, _ = json.Marshal(e) // it is plain data
		return event
	}, err
}
