package await

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"
)

// Backoff spaces out the tries of something that keeps failing.
type Backoff struct {
	// First is the first pause. Each later one is Growth times as long, up to Longest.
	First, Longest time.Duration
	// Growth is 2 if zero.
	Growth float64
	// Jitter is the share by which a pause may be shorter or longer, so that many callers do not try at once.
	Jitter float64

	pause time.Duration
}

// Next returns how long to pause after one more failure.
func (b *Backoff) Next() time.Duration {
	if b.pause == 0 {
		b.pause = b.First
	} else {
		grown := float64(b.pause) * cmp.Or(b.Growth, 2)
		b.pause = min(time.Duration(grown), b.Longest)
	}
	spread := b.Jitter * (2*rand.Float64() - 1)
	return time.Duration(float64(b.pause) * (1 + spread))
}

// Sleep pauses after one more failure, as the function Sleep does.
func (b *Backoff) Sleep(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Reset makes the next failure count as a first one.
func (b *Backoff) Reset() { b.pause = 0 }
