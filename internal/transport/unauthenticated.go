package transport

import (
	"container/heap"
	"container/list"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// limits bound what callers can cost a relay before they have authenticated.
type limits struct {
	guests   int           // connections at once, and as many tunnel sessions
	stay     time.Duration // the life of each
	bytes    int64         // what each may send
	requests int32         // what each may have in progress
	// patience is how long a guest is safe from being put out for another from its own
	// address, and how long one that is over a limit is held in case Trust is on its way.
	patience time.Duration
	// patientPerCore is how many patient callers get in each second, after the first patientBurst.
	patientPerCore rate.Limit
	patientBurst   int
	// lanes is how many connections for bulk there may be. Each is an open file, which a link on QUIC is not.
	lanes int32
}

func defaultLimits() limits {
	return limits{
		guests: 4096, stay: 30 * time.Second, bytes: 512 << 10, requests: 32, patience: 5 * time.Second,
		patientPerCore: handshakesPerCore, patientBurst: 256, lanes: 1024,
	}
}

var errUntrusted = errors.New("over the limits of a caller that has not authenticated")

// unauthenticated holds the connections that have not authenticated. There is no quota per address,
// as a whole site may share one. Instead, when it is full, the most crowded address gives way.
type unauthenticated struct {
	limits
	openLanes atomic.Int32

	mu      sync.Mutex
	count   int
	sources map[netip.Prefix]*crowd
	crowds  crowds
}

// crowd is the guests from one source.
type crowd struct {
	list.List     // of *guest, oldest first
	index     int // in crowds
}

// crowds is a heap with the largest first.
type crowds []*crowd

func (h crowds) Len() int           { return len(h) }
func (h crowds) Less(i, j int) bool { return h[i].Len() > h[j].Len() }

func (h crowds) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *crowds) Push(c any) {
	c.(*crowd).index, *h = len(*h), append(*h, c.(*crowd))
}

func (h *crowds) Pop() any {
	last := (*h)[len(*h)-1]
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}

func newUnauthenticated(limits limits) *unauthenticated {
	return &unauthenticated{limits: limits, sources: map[netip.Prefix]*crowd{}}
}

// guest is a connection or tunnel session, from its arrival to its end.
type guest struct {
	unauthenticated *unauthenticated
	kind            Kind
	source          netip.Prefix
	arrived         time.Time
	hangUp          func()        // must not block
	left            chan struct{} // closed when it is trusted or gone

	trusted  atomic.Bool
	requests atomic.Int32
	// spare marks a connection that carries the tunnel, which resumes if it is cut. It gives way at
	// any age, or strangers behind a reverse proxy could keep trusted sessions' connections out.
	spare atomic.Bool
	// isLane marks a connection for bulk, for as long as it counts against their limit.
	isLane atomic.Bool

	// Guarded by unauthenticated.mu, and nil once it has left.
	place  *list.Element
	expiry *time.Timer
}

// sourceOf groups IPv6 addresses by network, since one machine can use a whole /64.
func sourceOf(remote string) netip.Prefix {
	address, _ := netip.ParseAddrPort(remote)
	ip := address.Addr().Unmap()
	source, _ := ip.Prefix(min(ip.BitLen(), 64))
	return source
}

// admit returns a new guest, or nil if there is no room.
func (u *unauthenticated) admit(kind Kind, remote string, hangUp func()) *guest {
	g := &guest{unauthenticated: u, kind: kind, source: sourceOf(remote), arrived: time.Now(), hangUp: hangUp, left: make(chan struct{})}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.count >= u.guests {
		victim := u.victim(g.source)
		if victim == nil {
			return nil
		}
		u.remove(victim)
		go victim.hangUp()
	}
	own := u.sources[g.source]
	if own == nil {
		own = &crowd{}
		u.sources[g.source] = own
		heap.Push(&u.crowds, own)
	}
	g.place = own.PushBack(g)
	heap.Fix(&u.crowds, own.index)
	g.expiry = time.AfterFunc(u.stay, g.expel)
	u.count++
	return g
}

// victim picks who makes room for a newcomer from source. A crowd's recent arrivals are
// not put out for more of the same crowd, or in a rush none would have time to finish.
func (u *unauthenticated) victim(source netip.Prefix) *guest {
	own, largest := u.sources[source], u.crowds[0]
	if own != nil && own.Len() == largest.Len() {
		largest = own
	}
	oldest := largest.Front().Value.(*guest)
	if largest == own && !oldest.spare.Load() && time.Since(oldest.arrived) < u.patience {
		return nil
	}
	return oldest
}

func (u *unauthenticated) remove(g *guest) bool {
	if g.place == nil {
		return false
	}
	guests := u.sources[g.source]
	guests.Remove(g.place)
	if guests.Len() == 0 {
		delete(u.sources, g.source)
		heap.Remove(&u.crowds, guests.index)
	} else {
		heap.Fix(&u.crowds, guests.index)
	}
	u.count--
	g.expiry.Stop()
	g.place, g.expiry = nil, nil
	close(g.left)
	return true
}

// crowded reports whether so many are waiting that some may have forged their address.
func (u *unauthenticated) crowded() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.count >= u.guests/4
}

// leave frees the guest's place, and reports whether it still had one.
func (g *guest) leave() bool {
	g.unauthenticated.mu.Lock()
	defer g.unauthenticated.mu.Unlock()
	return g.unauthenticated.remove(g)
}

func (g *guest) trust() {
	if !g.trusted.Swap(true) {
		g.leave()
	}
}

// expel hangs up on a guest that has yet to authenticate.
func (g *guest) expel() {
	if g.leave() {
		g.hangUp()
	}
}

// detain holds a guest that is over a limit, and reports whether it was trusted meanwhile.
// If not, it is hung up on. An honest caller gets here when its data outruns its first handler.
func (g *guest) detain() bool {
	select {
	case <-g.left:
	case <-time.After(g.unauthenticated.patience):
		g.expel()
	}
	return g.trusted.Load()
}
