package transport

import (
	"context"
	"io"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Bulk passes in steps of stepTime's worth, so that it never fills a slow line's queue for longer.
	stepTime = 50 * time.Millisecond
	// leastStep is about a packet, since a smaller step would be mostly headers.
	leastStep = 1100
	// headerShare is how much of a rate is left for the headers of packets.
	headerShare = 0.07
	// A stream's window holds windowTime's worth. That is all that can arrive ahead of
	// the rate, and it is enough to reach the rate on a round trip of up to 350 ms.
	windowTime  = 500 * time.Millisecond
	leastWindow = 8 << 10
)

// Limit caps the bulk of all the connections that share it, each way. A nil one caps nothing.
type Limit struct {
	perSecond     int64
	send, receive *rate.Limiter
}

// NewLimit returns the limit of so many bytes a second on the wire, or nil for 0.
func NewLimit(perSecond int64) *Limit {
	if perSecond <= 0 {
		return nil
	}
	step := min(max(float64(perSecond)*stepTime.Seconds(), leastStep), streamWindow)
	payload := rate.Limit(perSecond) * (1 - headerShare)
	return &Limit{perSecond, rate.NewLimiter(payload, int(step)), rate.NewLimiter(payload, int(step))}
}

// ShareReceiving lets downloads use only a share of the rate, while another process has the rest. 1 gives it all back.
func (l *Limit) ShareReceiving(share float64) {
	if l != nil {
		l.receive.SetLimit(l.send.Limit() * rate.Limit(share))
	}
}

// window returns how much the relay may send on a stream before it is read. Reading slowly
// caps the wire only through this, which is why it takes a new connection to change a Limit.
func (l *Limit) window() int {
	if l == nil {
		return streamWindow
	}
	return int(min(max(float64(l.perSecond)*windowTime.Seconds(), leastWindow), streamWindow))
}

// limitedReader pays for what it has read before it hands that over.
type limitedReader struct {
	io.ReadCloser
	ctx     context.Context
	limiter *rate.Limiter
}

func (r limitedReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p[:min(len(p), r.limiter.Burst())])
	if cause := pay(r.ctx, r.limiter, n); cause != nil {
		return 0, cause
	}
	return n, err
}

// pay waits until n bytes may pass. The limiter's own WaitN would fail ahead of a deadline, with an error that callers do not know.
func pay(ctx context.Context, limiter *rate.Limiter, n int) error {
	if n == 0 {
		return nil
	}
	turn := limiter.ReserveN(time.Now(), n)
	delay := turn.Delay()
	if delay == 0 {
		return nil
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		turn.Cancel()
		return context.Cause(ctx)
	}
}
