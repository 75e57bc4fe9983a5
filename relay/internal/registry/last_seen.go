package registry

import (
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

const (
	// aliveEvery is how often the relay writes down that it still hears its bots. Heartbeats themselves are never written.
	aliveEvery = 15 * time.Second
	// aliveAhead is how far ahead that word holds. After a crash, last_seen is late by up to this much, and never early.
	aliveAhead = 20 * time.Second
	// clockSlack is how far from now a time may be before it is put down to a wrong clock.
	clockSlack = 10 * time.Minute
	// leastRoom is the space below which only what must be written is, since a write that fails stops the relay.
	leastRoom = 1 << 20
)

func (r *Registry) hasRoom() bool {
	room := r.Store.Room()
	return room.Total == 0 || room.Free >= leastRoom
}

// keepLastSeen runs until ctx ends.
func (r *Registry) keepLastSeen(ctx context.Context) {
	for {
		if r.hasRoom() {
			r.presence.heardUntil.Store(new(time.Now().Add(aliveAhead).UTC()))
			r.presence.Add(nil)
			r.mendLastSeen()
		}
		if await.Sleep(ctx, aliveEvery) != nil {
			return
		}
	}
}

// mendLastSeen brings back the times that a clock which was ahead has left in the future.
func (r *Registry) mendLastSeen() {
	if r.Store.ClockDoubt().Abs() > clockSlack {
		return
	}
	now := time.Now().UTC()
	for _, b := range r.All() {
		if b.State().LastSeen.Sub(now) > clockSlack {
			_ = b.Change(func(s *State) bool { s.LastSeen = now; return false }) // it fails only for a bot that has been removed
			r.presence.AddLazy(b)
		}
	}
}

// saveLastSeen writes when each linked bot was last heard, as the relay stops.
func (r *Registry) saveLastSeen() {
	if !r.hasRoom() {
		return
	}
	for _, b := range slices.DeleteFunc(slices.Clone(r.All()), func(b *Bot) bool { return !b.State().Linked }) {
		r.presence.AddLazy(b)
	}
	<-r.presence.Flushed()
	r.presence.heardUntil.Store(&time.Time{})
	r.presence.Add(nil)
}

// StayedAway notes that a bot which was linked when the relay stopped has not come back.
func (b *Bot) StayedAway() {
	_ = b.Change(func(s *State) bool { s.Linked = false; return false }) // it fails only for a bot that has been removed
	b.registry.presence.AddLazy(b)
}
