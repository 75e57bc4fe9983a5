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
}

func defaultLimits() limits {
	return limits{
		guests: 4096, stay: 30 * time.Second, bytes: 512 << 10, requests: 32, patience: 5 * time.Second,
		patientPerCore: handshakesPerCore, patientBurst: 256,
	}
}

var errUntrusted = errors.New("over the limits of a caller that has not authenticated")

// lobby holds the connections that have not authenticated. There is no quota per address,
// as a whole site may share one. Instead, when it is full, the most crowded address gives way.
type lobby struct {
	limits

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

func newLobby(limits limits) *lobby {
	return &lobby{limits: limits, sources: map[netip.Prefix]*crowd{}}
}

// guest is a connection or tunnel session, from its arrival to its end.
type guest struct {
	lobby   *lobby
	kind    Kind
	source  netip.Prefix
	arrived time.Time
	hangUp  func()        // must not block
	left    chan struct{} // closed when it is trusted or gone

	trusted  atomic.Bool
	requests atomic.Int32
	// spare marks a connection that carries the tunnel, which resumes if it is cut. It gives way at
	// any age, or strangers behind a reverse proxy could keep trusted sessions' connections out.
	spare atomic.Bool

	// Guarded by lobby.mu, and nil once it has left.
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
func (l *lobby) admit(kind Kind, remote string, hangUp func()) *guest {
	g := &guest{lobby: l, kind: kind, source: sourceOf(remote), arrived: time.Now(), hangUp: hangUp, left: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count >= l.guests {
		victim := l.victim(g.source)
		if victim == nil {
			return nil
		}
		l.remove(victim)
		go victim.hangUp()
	}
	own := l.sources[g.source]
	if own == nil {
		own = &crowd{}
		l.sources[g.source] = own
		heap.Push(&l.crowds, own)
	}
	g.place = own.PushBack(g)
	heap.Fix(&l.crowds, own.index)
	g.expiry = time.AfterFunc(l.stay, g.expel)
	l.count++
	return g
}

// victim picks who makes room for a newcomer from source. A crowd's recent arrivals are
// not put out for more of the same crowd, or in a rush none would have time to finish.
func (l *lobby) victim(source netip.Prefix) *guest {
	own, largest := l.sources[source], l.crowds[0]
	if own != nil && own.Len() == largest.Len() {
		largest = own
	}
	oldest := largest.Front().Value.(*guest)
	if largest == own && !oldest.spare.Load() && time.Since(oldest.arrived) < l.patience {
		return nil
	}
	return oldest
}

func (l *lobby) remove(g *guest) bool {
	if g.place == nil {
		return false
	}
	guests := l.sources[g.source]
	if guests.Remove(g.place); guests.Len() == 0 {
		delete(l.sources, g.source)
		heap.Remove(&l.crowds, guests.index)
	} else {
		heap.Fix(&l.crowds, guests.index)
	}
	l.count--
	g.expiry.Stop()
	g.place, g.expiry = nil, nil
	close(g.left)
	return true
}

// crowded reports whether so many are waiting that some may have forged their address.
func (l *lobby) crowded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count >= l.guests/4
}

// leave frees the guest's place, and reports whether it still had one.
func (g *guest) leave() bool {
	g.lobby.mu.Lock()
	defer g.lobby.mu.Unlock()
	return g.lobby.remove(g)
}

func (g *guest) trust() {
	if !g.trusted.Swap(true) {
		g.leave()
	}
}

// expel hangs up on a guest that is still in the lobby.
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
	case <-time.After(g.lobby.patience):
		g.expel()
	}
	return g.trusted.Load()
}
