// Package cluster owns how relays on one NATS cluster serve as one. Each ends its callers' TLS, QUIC
// and tunnels. The lead, which holds the store's lease, runs the services, and the others pass
// each request on to it. A request that finds no lead waits for one.
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// leadWait is how long a request waits for a lead, which outlasts a takeover.
	leadWait = 20 * time.Second
	// redial is the pause before a lead that could not be reached is tried again.
	redial = 250 * time.Millisecond
)

// Node is one relay's handler. Authority must be set before it serves.
type Node struct {
	Authority *identity.Authority
	// Before, if set, sees each request that is about to be passed on, with a way to the lead. It may answer it itself.
	Before func(w http.ResponseWriter, r *http.Request, lead http.RoundTripper) (answered bool)

	log *slog.Logger
	// inTouch reports whether NATS has lately said who leads.
	inTouch func() bool
	// complain keeps a fleet's worth of requests from each logging the same thing.
	complain rate.Sometimes

	links atomic.Int64
	role  atomic.Pointer[role]
	mu    sync.Mutex // held across a change of role
}

// role is what a relay does with requests, until ctx ends. With neither term nor lead, they wait.
type role struct {
	ctx  context.Context
	end  context.CancelFunc
	term *term
	lead *peer
}

// NewNode returns a node that knows of no lead yet.
func NewNode(log *slog.Logger, inTouch func() bool) *Node {
	n := &Node{log: log, inTouch: inTouch, complain: rate.Sometimes{Interval: 10 * time.Second}}
	n.become(func(*role) {})
	return n
}

func (n *Node) become(set func(*role)) {
	next := new(role)
	next.ctx, next.end = context.WithCancel(context.Background())
	set(next)
	if old := n.role.Swap(next); old != nil {
		old.end()
		if old.term != nil {
			old.term.handlers.Lock()
		}
	}
}

// Follow passes requests on to the holder of the lease from now on. With no holder, they wait.
// It ends the requests that were passed to another, and waits for those that this relay was serving itself.
func (n *Node) Follow(holder store.Holder) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if now := n.role.Load(); now.term == nil && now.lead.id() == holder.ID {
		return
	}
	n.become(func(r *role) {
		if holder.ID != "" {
			r.lead = newPeer(r.ctx, n, holder)
		}
	})
}

// Lead serves requests with handler from now on, for as long as the lease is held.
func (n *Node) Lead(handler http.Handler, lease Lease) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.become(func(r *role) { r.term = &term{ctx: r.ctx, handler: handler, lease: lease} })
}

// Links returns how many bots' connections end at this relay.
func (n *Node) Links() int { return int(n.links.Load()) }

// IsPeer reports whether a request is another relay's own, or one that it passed on. Only relays hold the authority's key.
func (n *Node) IsPeer(r *http.Request) bool {
	key, ok := gateway.PeerKey(r)
	return ok && key == n.Authority.Fingerprint()
}

func (n *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	passed := n.IsPeer(r)
	if passed {
		r = unwrap(w, r)
	} else if r.URL.Path == wire.LinkPath {
		n.links.Add(1)
		defer n.links.Add(-1)
	}
	waiting, stop := context.WithTimeout(r.Context(), leadWait)
	defer stop()
	for began := time.Now(); ; {
		role, why := n.role.Load(), "no relay leads the fleet at the moment"
		switch {
		case role.term != nil && role.term.enter():
			stop()
			role.term.serve(w, r)
			return
		case role.lead != nil && passed:
			disown(w, why) // the relay that sent it is about to hear of the change
			return
		case role.lead != nil:
			err := role.lead.pass(waiting, w, r)
			if err == nil {
				return
			} else if errors.Is(err, errDeposed) {
				if !hasBody(r) {
					break
				}
				n.giveUp(w, r, why)
				return
			}
			why = "this relay cannot reach the one that leads the fleet"
			// Sooner than this, the lead has more likely died and its lease not yet run out.
			if time.Since(began) > leadWait/2 && r.Context().Err() == nil && n.inTouch() {
				n.complain.Do(func() { n.log.Warn(why+"; give that one a --peer-address", "error", err) })
			}
		}
		select {
		case <-role.ctx.Done():
		case <-time.After(redial):
		case <-waiting.Done():
			if passed {
				disown(w, why)
			} else {
				n.giveUp(w, r, why)
			}
			return
		}
	}
}

// disown hands a request back to the relay that passed it on.
func disown(w http.ResponseWriter, why string) {
	w.Header().Set(deposedHeader, "1")
	refuse(w, why)
}

func refuse(w http.ResponseWriter, why string) {
	gateway.Refuse(w, fleet.Problemf(http.StatusServiceUnavailable, "%s", why).
		WithHint("try again soon; if this goes on, look at the relays' logs and at their NATS servers"))
}

// Lease is the lead's hold on the store.
type Lease interface {
	Held() error
	Failed() context.Context
}

// term is one spell as the lead.
type term struct {
	ctx     context.Context
	handler http.Handler
	lease   Lease
	// handlers is held for reading by each request, and for good once the term has ended.
	handlers sync.RWMutex
}

func (t *term) enter() bool { return t.lease.Held() == nil && t.handlers.TryRLock() }

// serve follows enter. A request that outlasts the term is broken off, as it would be if the relay had stopped.
func (t *term) serve(w http.ResponseWriter, r *http.Request) {
	defer t.handlers.RUnlock()
	ctx, finish := tie(t.ctx, w, r)
	defer finish()
	t.handler.ServeHTTP(w, r.WithContext(ctx))
	// The term ends a moment after the store fails. An answer from between the two may rest on a write that was lost.
	if t.lease.Failed().Err() != nil {
		panic(http.ErrAbortHandler)
	}
}

// tie returns the context of a request that must end with life, even while it reads or writes.
// finish must be deferred. It breaks the response off if life has ended, so that a part is not taken for the whole.
func tie(life context.Context, w http.ResponseWriter, r *http.Request) (ctx context.Context, finish func()) {
	ctx, cancel := context.WithCancel(r.Context())
	cut := make(chan struct{})
	untie := context.AfterFunc(life, func() {
		defer close(cut)
		control, past := http.NewResponseController(w), time.Unix(1, 0)
		_, _ = control.SetWriteDeadline(past), control.SetReadDeadline(past)
		cancel()
	})
	return ctx, func() {
		cancel()
		if !untie() {
			<-cut
			panic(http.ErrAbortHandler)
		}
	}
}
