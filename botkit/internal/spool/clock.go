package spool

import (
	"math/rand/v2"
	"time"
)

// Leap is the least step forward of the machine's clock that is not taken for time passing.
// A smaller one cannot be told from a machine that was off or asleep.
const Leap = 180 * 24 * time.Hour

// jumpSince returns how far the clock has been set forward or back since it showed then, or zero if it may not have been.
func jumpSince(then time.Time) time.Duration {
	now := time.Now()
	jump := now.Round(0).Sub(then.Round(0)) - now.Sub(then)
	if then.IsZero() || -time.Minute < jump && jump < Leap {
		return 0
	}
	return jump
}

// noteClock comes before each write, under the writing lock. The relay corrects all the times in
// a request alike, and a request has one numbering. So a jump of the clock starts another.
func (l *Lane) noteClock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if jumpSince(l.lastWrites[l.store]) != 0 {
		l.store = rand.Uint64() | 1
	}
	l.lastWrites[l.store] = time.Now()
}

// Clock returns the present time by the clock as it was set when a parcel was written. From that
// the relay can correct the parcel's times, even if the clock has jumped while it waited.
func (l *Lane) Clock(p Parcel) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Add(-jumpSince(l.lastWrites[p.store]))
}
