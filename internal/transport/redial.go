package transport

import (
	"errors"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

// settled is how long a link must last for the next failure to count as a first one.
const settled = 2 * time.Second

// Pace spaces out the dials of a caller that never gives up.
type Pace struct{ delays await.Backoff }

// RedialPace is for a caller that has lost its connection. Its longest wait, with
// jitter, is well within the minute for which the relay waits for a bot.
func RedialPace() Pace {
	return Pace{await.Backoff{First: 150 * time.Millisecond, Longest: 15 * time.Second, Growth: 1.5, Jitter: 0.7}}
}

// ClimbPace is for a caller that has a connection, and wants one on a better transport.
// Where UDP is dropped for good, every attempt is wasted bytes, so they become rare.
func ClimbPace() Pace {
	return Pace{await.Backoff{First: 2 * time.Second, Longest: 20 * time.Minute, Growth: 1.6, Jitter: 0.3}}
}

// After returns how long to wait after err, which may be nil. A busy relay knows best.
func (p *Pace) After(err error) time.Duration {
	if busy, ok := errors.AsType[*BusyError](err); ok {
		return time.Until(busy.Until)
	}
	return p.delays.Next()
}

// Lasted says how long a link stood before it ended.
func (p *Pace) Lasted(d time.Duration) {
	if d > settled {
		p.Reset()
	}
}

// Reset makes the next failure count as a first one.
func (p *Pace) Reset() { p.delays.Reset() }
