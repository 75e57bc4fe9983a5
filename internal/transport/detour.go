package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// detourALPN marks a lane's handshake, so that a relay can refuse it and still take links.
	detourALPN = "edgectl-bulk"
	// longPath is the round trip from which loss, and not the processor, is likely to limit a transfer.
	longPath = 2 * time.Millisecond
	// maxLanes is how many lanes a Conn has at most. Beyond that, transfers share them.
	maxLanes = 16
	// laneIdle is how long an unused lane is kept. It is closed before it would need a ping.
	laneIdle = 5 * time.Second
	// TCP is left alone for blockedRest if it does not connect, and for brokenRest if it fails during a transfer.
	blockedRest, brokenRest = 10 * time.Minute, time.Minute
)

// detour is the way over TCP to where a Conn leads. It holds the connections for bulk, which are its lanes.
type detour struct {
	dial      func(context.Context) (*Conn, error)
	roundTrip func() time.Duration
	// ended is the Conn's Done. No lane outlives it.
	ended <-chan struct{}
	idle  time.Duration

	mu        sync.Mutex
	lanes     []*lane
	restUntil time.Time
	// isSuspect is set from when a dial is late or fails until one succeeds. No request waits meanwhile.
	isSuspect bool
}

type lane struct {
	// dialled is closed once conn is set, or will stay nil.
	dialled chan struct{}
	conn    *Conn
	close   context.CancelFunc

	// Guarded by detour.mu.
	users  int
	expiry *time.Timer
}

// addDetour gives c a detour to address, unless HTTP/2 is not allowed. It goes through any proxy that a link would.
func (d *Dialer) addDetour(c *Conn, address string, roundTrip func() time.Duration) {
	if d.isDetour || !slices.Contains(d.allowed(), H2) {
		return
	}
	dialer := *d
	dialer.isDetour = true
	dial := func(ctx context.Context) (*Conn, error) { return dialer.dialOne(ctx, H2, address) }
	c.detour = &detour{dial: dial, roundTrip: roundTrip, ended: c.done, idle: laneIdle}
}

// take returns a lane that may still be connecting, or nil if TCP is being left alone. The caller releases it.
func (d *detour) take() *lane {
	d.mu.Lock()
	defer d.mu.Unlock()
	var best *lane
	if len(d.lanes) > 0 {
		best = slices.MinFunc(d.lanes, func(a, b *lane) int { return a.users - b.users })
	}
	// One dial at a time is enough to find out whether TCP is back.
	hasRoom := len(d.lanes) < maxLanes && !d.isSuspect
	if (best == nil || best.users > 0 && hasRoom) && time.Now().After(d.restUntil) {
		ctx, cancel := context.WithCancel(context.Background())
		best = &lane{dialled: make(chan struct{}), close: cancel}
		d.lanes = append(d.lanes, best)
		go d.run(ctx, best)
	}
	if best != nil {
		best.users++
	}
	return best
}

// takeSoon returns a connected lane, or nil if there is none in the time that size bytes are worth waiting.
func (d *detour) takeSoon(ctx context.Context, size int64) *lane {
	l := d.take()
	if l == nil {
		return nil
	}
	if wait := d.worthWaiting(size); wait > 0 {
		select {
		case <-l.dialled:
		case <-ctx.Done():
		case <-time.After(wait):
			d.mu.Lock()
			d.isSuspect = l.conn == nil
			d.mu.Unlock()
		}
	}
	d.mu.Lock()
	isConnected := l.conn != nil
	d.mu.Unlock()
	if !isConnected {
		d.release(l)
		return nil
	}
	return l
}

// worthWaiting allows for two round trips and a slow processor. A large request also allows for a lost SYN, which takes a second.
func (d *detour) worthWaiting(size int64) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isSuspect {
		return 0
	}
	roundTrip := d.roundTrip()
	wait := 300*time.Millisecond + 3*roundTrip
	if roundTrip >= longPath && (size == AnySize || size >= 1<<20) {
		wait += time.Second
	}
	return wait
}

// rest has no lane dialled for a while.
func (d *detour) rest(period time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.restUntil = time.Now().Add(period)
}

func (d *detour) release(l *lane) {
	d.mu.Lock()
	defer d.mu.Unlock()
	l.users--
	d.expireLocked(l)
}

// expireLocked has a connected lane closed if it stays unused.
func (d *detour) expireLocked(l *lane) {
	if l.users > 0 || l.conn == nil {
		return
	}
	if l.expiry != nil {
		l.expiry.Reset(d.idle)
		return
	}
	l.expiry = time.AfterFunc(d.idle, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if l.users == 0 {
			d.removeLocked(l)
		}
	})
}

func (d *detour) removeLocked(l *lane) {
	d.lanes = slices.DeleteFunc(d.lanes, func(other *lane) bool { return other == l })
	l.close()
}

// run connects a lane, and closes it when it is removed or the Conn ends.
func (d *detour) run(ctx context.Context, l *lane) {
	go func() {
		select {
		case <-d.ended:
			l.close()
		case <-ctx.Done():
		}
	}()
	conn, err := d.dial(ctx)
	d.noteDial(l, conn, err)
	if err != nil {
		return
	}
	defer conn.Close()
	select {
	case <-ctx.Done():
	case <-conn.Done():
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if l.users > 0 {
		d.restUntil = time.Now().Add(brokenRest)
	}
	d.removeLocked(l)
}

func (d *detour) noteDial(l *lane, conn *Conn, err error) {
	defer close(l.dialled)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isSuspect = err != nil
	if err == nil {
		l.conn = conn
		d.expireLocked(l)
		return
	}
	d.restUntil = time.Now().Add(blockedRest)
	if busy, ok := errors.AsType[*BusyError](err); ok {
		d.restUntil = busy.Until
	}
	d.removeLocked(l)
}
