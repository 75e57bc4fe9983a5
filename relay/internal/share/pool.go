// Package share owns how identities share what the relay has only so much of, be it memory or places.
//
// Three rules make a pool fair. Half of it is kept for the first request of each identity, and of the other half none
// takes more than it leaves. Memory is reserved as bytes arrive, and not on a sender's word. And while
// anyone waits, requests whose peers have stalled are ended, so that they hold nobody up.
package share

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// smallClaim is the memory that a request gets at once, from a further quarter, though the pool is full.
	smallClaim = 32 << 10
	// sweepEvery is how often stalled requests are looked for while anyone waits.
	sweepEvery = 100 * time.Millisecond
)

// Pool is so many bytes or places.
type Pool struct {
	size int64
	// patience is how long a holder's peer may take over one piece while others wait.
	patience time.Duration
	isMemory bool

	mu      sync.Mutex
	used    int64
	holders map[string]*holder
	// firsts are the waiting claims that are the oldest of their identities, and extras the other waiting ones.
	firsts, extras list.List
	// overdrawn may take memory beyond the size. Without it, bodies that have partly arrived could all wait for each other.
	overdrawn *Claim
	sweeping  bool
}

// holder is an identity that has claims.
type holder struct {
	name    string
	held    int64
	waiting int
	// claims are in order of age.
	claims list.List
}

// Places returns a pool of so many requests at once.
func Places(size int64, patience time.Duration) *Pool {
	return &Pool{size: size, patience: patience, holders: map[string]*holder{}}
}

// Memory returns a pool of so many bytes. It can exceed them by a quarter, and by one request.
func Memory(size int64, patience time.Duration) *Pool {
	p := Places(size, patience)
	p.isMemory = true
	return p
}

// Claim is what one request has of a pool.
type Claim struct {
	pool *Pool
	peer *Peer

	// These are guarded by the pool's lock. holder is nil once the claim has been released.
	holder *holder
	among  *list.Element
	held   int64
	// While it waits, it is queued in queue for wanted more. granted is closed when it has that.
	queue   *list.List
	queued  *list.Element
	wanted  int64
	granted chan struct{}
}

// Claim begins a claim of nothing, which must be released. peer is nil unless the request waits for one while it holds the claim.
func (p *Pool) Claim(identity string, peer *Peer) *Claim {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.holders[identity]
	if h == nil {
		h = &holder{name: identity}
		p.holders[identity] = h
	}
	c := &Claim{pool: p, peer: peer, holder: h}
	c.among = h.claims.PushBack(c)
	return c
}

// Enter waits for one place.
func (p *Pool) Enter(ctx context.Context, identity string, peer *Peer) (leave func(), err error) {
	c := p.Claim(identity, peer)
	if err := c.Take(ctx, 1); err != nil {
		c.Release()
		return nil, err
	}
	return c.Release, nil
}

// TryEnter takes one place if the identity may have it now. It is for requests that stay, and so are not worth waiting for.
func (p *Pool) TryEnter(identity string) (leave func(), ok bool) {
	c := p.Claim(identity, nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.admitsLocked(c, 1) {
		p.releaseLocked(c)
		return nil, false
	}
	p.grantLocked(c, 1)
	return c.Release, true
}

// Take waits until the claim has n more.
func (c *Claim) Take(ctx context.Context, n int64) error {
	p := c.pool
	p.mu.Lock()
	if c.holder == nil {
		p.mu.Unlock()
		return ErrStalled
	}
	if p.admitsLocked(c, n) {
		p.grantLocked(c, n)
		p.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	c.wanted, c.granted = n, granted
	p.enqueueLocked(c)
	p.serveLocked()
	if !p.sweeping {
		p.sweeping = true
		go p.sweep()
	}
	p.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		p.dequeueLocked(c)
		p.serveLocked()
		return ctx.Err()
	}
}

// Release gives back all that the claim has. It may be called again.
func (c *Claim) Release() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.pool.releaseLocked(c)
}

func (c *Claim) isFirstLocked() bool { return c.holder.claims.Front() == c.among }

// admitsLocked reports whether a claim that does not wait may have n more at once.
func (p *Pool) admitsLocked(c *Claim, n int64) bool {
	isSmall := p.isMemory && c.held+n <= smallClaim && c.holder.held <= p.size/2
	if c == p.overdrawn || isSmall && p.used+n <= p.size+p.size/4 {
		return true
	}
	return p.firsts.Len() == 0 && p.fitsLocked(c, n)
}

func (p *Pool) fitsLocked(c *Claim, n int64) bool {
	if c.isFirstLocked() {
		return p.used+n <= p.size
	}
	return c.holder.held+n <= p.size/2-p.used
}

func (p *Pool) grantLocked(c *Claim, n int64) {
	c.held += n
	c.holder.held += n
	p.used += n
}

func (p *Pool) enqueueLocked(c *Claim) {
	c.queue = &p.extras
	if c.isFirstLocked() {
		c.queue = &p.firsts
	}
	c.queued = c.queue.PushBack(c)
	c.holder.waiting++
}

func (p *Pool) dequeueLocked(c *Claim) {
	if c.queue != nil {
		c.queue.Remove(c.queued)
		c.queue = nil
		c.holder.waiting--
	}
}

// serveLocked gives what is free to those who wait: to first requests strictly in turn, and then to any others that may have it.
func (p *Pool) serveLocked() {
	serve := func(c *Claim) {
		p.dequeueLocked(c)
		p.grantLocked(c, c.wanted)
		close(c.granted)
	}
	for p.firsts.Len() > 0 {
		c := p.firsts.Front().Value.(*Claim)
		if !p.fitsLocked(c, c.wanted) {
			if !p.isMemory || p.overdrawn != nil {
				return
			}
			p.overdrawn = c
		}
		serve(c)
	}
	for next := p.extras.Front(); next != nil && p.used < p.size/2; {
		c := next.Value.(*Claim)
		next = next.Next()
		if p.fitsLocked(c, c.wanted) {
			serve(c)
		}
	}
}

func (p *Pool) releaseLocked(c *Claim) {
	h := c.holder
	if h == nil {
		return
	}
	p.dequeueLocked(c)
	p.grantLocked(c, -c.held)
	h.claims.Remove(c.among)
	c.holder = nil
	if p.overdrawn == c {
		p.overdrawn = nil
	}
	if h.claims.Len() == 0 {
		delete(p.holders, h.name)
	} else if oldest := h.claims.Front().Value.(*Claim); oldest.queue == &p.extras {
		p.dequeueLocked(oldest)
		p.enqueueLocked(oldest)
	}
	p.serveLocked()
}

// sweep ends stalled requests for as long as anyone waits.
func (p *Pool) sweep() {
	for {
		p.mu.Lock()
		ended := p.evictLocked()
		p.sweeping = p.hasWaitersLocked()
		goOn := p.sweeping
		p.mu.Unlock()
		for _, peer := range ended {
			go peer.End() // it may have to wait for its connection
		}
		if !goOn {
			return
		}
		time.Sleep(sweepEvery)
	}
}

func (p *Pool) hasWaitersLocked() bool { return p.firsts.Len()+p.extras.Len() > 0 }

// evictLocked releases stalled claims, the largest first, until nobody waits. It returns their peers, which are to be ended.
// Stalled claims that hold less than an eighth between them are not why the pool is full, and stay.
func (p *Pool) evictLocked() (ended []*Peer) {
	type stall struct {
		claim *Claim
		since time.Duration
	}
	var stalls []stall
	var held int64
	for _, h := range p.holders {
		for e := h.claims.Front(); e != nil; e = e.Next() {
			c := e.Value.(*Claim)
			// An identity's only request never gives way to another's second.
			isSafe := c.isFirstLocked() && p.firsts.Len() == 0 && h.waiting == 0
			if c.peer == nil || c.held == 0 || isSafe {
				continue
			}
			if since := c.peer.stalledFor(); since >= p.patience {
				stalls = append(stalls, stall{c, since})
				held += c.held
			}
		}
	}
	slices.SortFunc(stalls, func(a, b stall) int {
		return cmp.Or(cmp.Compare(b.claim.held, a.claim.held), cmp.Compare(b.since, a.since))
	})
	for _, s := range stalls {
		if !p.hasWaitersLocked() {
			break
		}
		if held >= p.size/8 || s.claim == p.overdrawn {
			ended = append(ended, s.claim.peer)
			p.releaseLocked(s.claim)
		}
	}
	return ended
}
