package await

import (
	"cmp"
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff spaces out the tries of something that keeps failing.
type Backoff struct {
	// First is the first pause. Each later one is Growth times as long, up to Longest.
	First, Longest time.Duration
	// Growth is 2 if zero.
	Growth float64
	// Jitter is the share by which a pause may be shorter or longer, so that many callers do not try at once.
	Jitter float64

	pauses backoff.ExponentialBackOff
}

// Next returns how long to pause after one more failure.
func (b *Backoff) Next() time.Duration {
	b.pauses.InitialInterval = b.First
	b.pauses.MaxInterval = b.Longest
	b.pauses.Multiplier = cmp.Or(b.Growth, 2)
	b.pauses.RandomizationFactor = b.Jitter
	return b.pauses.NextBackOff()
}

// Sleep pauses after one more failure, as the function Sleep does.
func (b *Backoff) Sleep(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Reset makes the next failure count as a first one.
func (b *Backoff) Reset() { b.pauses.Reset() }
