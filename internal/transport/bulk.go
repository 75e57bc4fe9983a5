package transport

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// near is the round trip below which the processor, and not the path, is likely to limit a copy.
	near = 10 * time.Millisecond
	// detourTime is how long TCP has to connect on such a path, and detourRest how long it is left alone if it does not.
	detourTime, detourRest = 500 * time.Millisecond, 10 * time.Minute
	// maxDetours is how many streams of one connection have their own at a time.
	maxDetours = 16
)

// detour is the way over TCP to where an HTTP/3 connection leads. A byte costs twice the processor time on QUIC.
type detour struct {
	dial      func(context.Context) (*Conn, error)
	roundTrip func() time.Duration
	failed    atomic.Pointer[time.Time]
	taken     atomic.Int32
}

// OpenBulk is Open for a stream that may carry gigabytes. If c is HTTP/3 to a near relay that
// TCP reaches too, the stream gets an HTTP/2 connection of its own, which ends with it or with c.
func (c *Conn) OpenBulk(ctx context.Context, path string) (Stream, error) {
	own := c.detour.take(ctx)
	if own == nil {
		return c.Open(ctx, path)
	}
	go func() {
		defer c.detour.taken.Add(-1)
		select {
		case <-c.Done():
			_ = own.Close()
		case <-own.Done():
		}
	}()
	stream, err := own.Open(ctx, path)
	if err != nil {
		_ = own.Close()
		return c.Open(ctx, path)
	}
	return ownStream{stream, own}, nil
}

// take returns nil if there is no detour, or it is not worth taking.
func (d *detour) take(ctx context.Context) *Conn {
	if d == nil || d.roundTrip() > near {
		return nil
	}
	if failed := d.failed.Load(); failed != nil && time.Since(*failed) < detourRest {
		return nil
	}
	if d.taken.Add(1) > maxDetours {
		d.taken.Add(-1)
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, detourTime)
	defer cancel()
	conn, err := d.dial(brief)
	if err != nil {
		d.taken.Add(-1)
		if ctx.Err() == nil {
			d.failed.Store(new(time.Now()))
		}
	}
	return conn
}

// ownStream is the only stream of its connection.
type ownStream struct {
	Stream
	conn *Conn
}

func (s ownStream) Close() error {
	defer s.conn.Close()
	return s.Stream.Close()
}
