package transport

import (
	"net"
	"sync"
	"time"
)

const (
	// fullRecord is the most that a TLS record holds. What is at least as long is nearly always followed by more.
	fullRecord = 16 << 10
	// gatherSize is how much is gathered at most, and gatherTime how long it waits if no more follows.
	gatherSize, gatherTime = 128 << 10, time.Millisecond
)

var gathered = sync.Pool{New: func() any { return new(make([]byte, 0, gatherSize+2*fullRecord)) }}

// gatherConn lies under TLS, which would make a system call of each record of a large write, or of a fast stream that it reads.
// It sends full records together with what follows them, and reads ahead for as long as much is waiting.
type gatherConn struct {
	net.Conn

	mu    sync.Mutex
	held  *[]byte
	timer *time.Timer
	err   error

	// These are the one reader's. ahead is the unread part of borrowed, which is nil unless there is some.
	isFast   bool
	borrowed *[]byte
	ahead    []byte
}

func (c *gatherConn) Read(p []byte) (int, error) {
	if c.borrowed == nil && !c.isFast {
		n, err := c.Conn.Read(p)
		c.isFast = n >= fullRecord/2 && n == len(p)
		return n, err
	}
	var err error
	if c.borrowed == nil {
		c.borrowed = gathered.Get().(*[]byte)
		room := (*c.borrowed)[:cap(*c.borrowed)]
		var n int
		n, err = c.Conn.Read(room)
		c.ahead, c.isFast = room[:n], n == len(room)
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	if len(c.ahead) > 0 {
		return n, nil // a connection that has failed says so again
	}
	gathered.Put(c.borrowed)
	c.borrowed, c.ahead = nil, nil
	return n, err
}

func (c *gatherConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	if c.held == nil {
		if len(p) < fullRecord {
			return c.Conn.Write(p)
		}
		c.held = gathered.Get().(*[]byte)
		if c.timer == nil {
			c.timer = time.AfterFunc(gatherTime, c.expire)
		} else {
			c.timer.Reset(gatherTime)
		}
	}
	*c.held = append(*c.held, p...)
	if len(p) < fullRecord || len(*c.held) >= gatherSize {
		c.flush()
	}
	return len(p), c.err
}

func (c *gatherConn) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		c.flush()
	}
}

func (c *gatherConn) flush() {
	c.timer.Stop()
	_, c.err = c.Conn.Write(*c.held)
	*c.held = (*c.held)[:0]
	gathered.Put(c.held)
	c.held = nil
}
