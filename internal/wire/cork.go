package wire

import (
	"sync"
	"time"
)

const (
	// corkFrames is how many frames a Reader deals with before what they caused is let go,
	// so that the next stage has work meanwhile.
	corkFrames = 64
	// corkTime is how long a Writer waits for a Reader that has got stuck on a frame.
	corkTime = time.Millisecond
)

// Cork keeps together frames that arrived together. While one of its Readers has more
// to hand, its idle Writers wait for that instead of each sending a packet for the first.
// The zero Cork is ready to use.
type Cork struct {
	mu      sync.Mutex
	holders int
	era     int // counts the times that all holds were broken
	waiting []*Writer
	timer   *time.Timer
	pacer   pacer
}

// launch has w start writing, now or soon.
func (c *Cork) launch(w *Writer) {
	if c == nil {
		go w.drain()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holders == 0 {
		c.pacer.start(w)
		return
	}
	c.waiting = append(c.waiting, w)
	if c.timer == nil {
		c.timer = time.AfterFunc(corkTime, c.pop)
	} else if len(c.waiting) == 1 {
		c.timer.Reset(corkTime)
	}
}

// pop breaks every hold, so that a Reader which has stalled or gone delays others only once.
func (c *Cork) pop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders, c.era = 0, c.era+1
	c.start()
}

func (c *Cork) start() {
	for _, w := range c.waiting {
		c.pacer.start(w)
	}
	clear(c.waiting)
	c.waiting = c.waiting[:0]
}

// hold is a Reader's part in a Cork.
type hold struct{ frames, era int }

// release is called before each read, with whether some of a frame has arrived.
func (h *hold) release(c *Cork, more bool) {
	if h.frames == 0 || more && h.frames < corkFrames {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	h.frames = 0
	if h.era == c.era {
		c.holders--
	}
	if len(c.waiting) > 0 {
		c.timer.Stop()
		c.start()
	}
}

// take is called as a frame is handed over, with whether some of another has arrived.
func (h *hold) take(c *Cork, more bool) {
	if h.frames > 0 {
		h.frames++
	} else if c != nil && more {
		c.mu.Lock()
		defer c.mu.Unlock()
		*h, c.holders = hold{1, c.era}, c.holders+1
	}
}
