package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

const (
	// clockTable has one row, whose key is the table's name.
	clockTable = "clock"
	// clockEvery is how often the clock is looked at. A jump is written down then or before any other write, and otherwise the time each upkeepEvery.
	clockEvery  = time.Second
	upkeepEvery = time.Minute
	// leastRoom is the space below which the time is not written down, since a write that fails stops the relay.
	leastRoom = 1 << 20
)

// expiry decides what is old enough to be deleted.
type expiry struct {
	mu    sync.Mutex
	clock steadyClock
	// read is when the machine's clock was last read, with its monotonic part.
	read time.Time
	// jumps counts those that this process has seen, and savedJumps those that the store has.
	jumps, savedJumps int
	// unreported is the size of the last jump, until that has been told.
	unreported time.Duration
	// keeper is nil in a store that is only restored, repaired or read.
	keeper *Timekeeper
}

// readLocked brings the steady clock up to date, and returns what the machine's clock says.
func (e *expiry) readLocked() (wall time.Time) {
	now := time.Now()
	wall = now.Round(0).UTC()
	var elapsed time.Duration
	if !e.read.IsZero() {
		elapsed = now.Sub(e.read)
	}
	if e.clock.Now.IsZero() {
		e.clock.Now = wall
	}
	e.read = now
	if e.clock.advance(wall, elapsed) {
		e.jumps++
		e.unreported = wall.Sub(e.clock.Now)
	}
	return wall
}

// Expired reports whether what was written at some time may be deleted, if it is to be kept for keep.
// Every deletion by age asks this. It takes no clock's word that has jumped, and is false on hold.
func (s *Store) Expired(written time.Time, keep time.Duration) bool {
	if s.OnHold() {
		return false
	}
	e := &s.expiry
	e.mu.Lock()
	defer e.mu.Unlock()
	wall := e.readLocked()
	return e.clock.Now.Sub(e.clock.trueTime(written, wall)) > keep
}

// WouldExpire is what Expired will say once there is no hold, and no doubt of a clock that is ahead.
func (s *Store) WouldExpire(written time.Time, keep time.Duration) bool {
	e := &s.expiry
	e.mu.Lock()
	defer e.mu.Unlock()
	wall := e.readLocked()
	written = e.clock.trueTime(written, wall)
	return max(wall.Sub(written), e.clock.Now.Sub(written)) > keep
}

// ClockDoubt returns how far the machine's clock is ahead of the time by which things expire, or behind if negative.
func (s *Store) ClockDoubt() time.Duration {
	e := &s.expiry
	e.mu.Lock()
	defer e.mu.Unlock()
	wall := e.readLocked()
	return wall.Sub(e.clock.Now)
}

// JumpBetween reports whether the machine's clock jumped, or the relay was off for long, between two times that it gave.
func (s *Store) JumpBetween(a, b time.Time) bool {
	return s.anyJump(func(j jump) bool { return j.covers(a) != j.covers(b) })
}

// DuringJump reports whether the machine's clock gave a time while it was in doubt.
func (s *Store) DuringJump(t time.Time) bool {
	return s.anyJump(func(j jump) bool { return j.covers(t) })
}

func (s *Store) anyJump(matches func(jump) bool) bool {
	e := &s.expiry
	e.mu.Lock()
	defer e.mu.Unlock()
	e.readLocked()
	return slices.ContainsFunc(e.clock.Jumps, matches)
}

// Timekeeper writes down the time, so that the next start can tell whether the clock has jumped.
type Timekeeper struct {
	store *Store
	table *Table[steadyClock]

	mu       sync.Mutex // held across a save
	revision uint64
}

// LoadClock reads the time that was last written down. It comes before any service is opened.
func (s *Store) LoadClock(ctx context.Context) (*Timekeeper, error) {
	table, row, err := OpenSingle[steadyClock](ctx, s, clockTable)
	if err != nil {
		return nil, err
	}
	keeper := &Timekeeper{store: s, table: table, revision: row.Revision}
	s.expiry.mu.Lock()
	s.expiry.keeper = keeper
	if row.Value != nil {
		s.expiry.clock = *row.Value
		s.expiry.read = time.Now()
	}
	s.expiry.mu.Unlock()
	if row.Value == nil {
		return keeper, keeper.save()
	}
	return keeper, nil
}

// Run keeps the time, and applies each log's Retention.Age, until ctx ends. It tells jumped of each jump of the clock.
func (k *Timekeeper) Run(ctx context.Context, jumped func(offset time.Duration)) {
	lastUpkeep := time.Now()
	for {
		due, offset := time.Since(lastUpkeep) >= upkeepEvery, k.store.expiry.takeUnreported()
		if (due || offset != 0) && k.save() != nil {
			return // the relay stops
		}
		if offset != 0 {
			jumped(offset)
		}
		if due {
			k.store.expireLogs(ctx)
			lastUpkeep = time.Now()
		}
		if await.Sleep(ctx, clockEvery) != nil {
			return
		}
	}
}

// takeUnreported returns how far the clock has jumped since the last call.
func (e *expiry) takeUnreported() (offset time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.readLocked()
	offset, e.unreported = e.unreported, 0
	return offset
}

// saveJump comes before each write. What bears the time of a clock that has gone back would
// otherwise seem old, and be deleted, if the relay ended before it had written down the jump.
func (e *expiry) saveJump() error {
	e.mu.Lock()
	e.readLocked()
	keeper, isSaved := e.keeper, e.savedJumps == e.jumps
	e.mu.Unlock()
	if keeper == nil || isSaved {
		return nil
	}
	return keeper.save()
}

// save writes down the clock.
func (k *Timekeeper) save() (err error) {
	if room := k.store.Room(); room.Total > 0 && room.Free < leastRoom {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	e := &k.store.expiry
	e.mu.Lock()
	e.readLocked()
	clock, jumps := e.clock, e.jumps
	clock.Jumps = slices.Clone(clock.Jumps)
	e.mu.Unlock()
	if k.revision, err = k.table.Put(clockTable, &clock, k.revision); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.savedJumps = jumps
	return nil
}
