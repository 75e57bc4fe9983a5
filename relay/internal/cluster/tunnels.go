package cluster

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/transport"
)

// Tunnels passes each request of a tunnel's session to the relay at which that was opened,
// so that a proxy may spread them over the relays as it likes.
type Tunnels struct {
	Node   *Node
	Roster *Roster

	mu    sync.Mutex
	homes map[string]*peer
}

// Route returns the handler of tunnel requests, of which own takes those for this relay's sessions.
func (t *Tunnels) Route(own http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := transport.HomeOf(r)
		if t.Node.IsPeer(r) {
			own.ServeHTTP(w, unwrap(w, r))
			return
		} else if id == "" || id == t.Roster.Me.Relay {
			own.ServeHTTP(w, r)
			return
		}
		// A relay that has just started is on every roster within a beat.
		waiting, stop := context.WithTimeout(r.Context(), 3*beat)
		defer stop()
		home := t.home(id)
		for ; home == nil && waiting.Err() == nil; home = t.home(id) {
			time.Sleep(redial)
		}
		if home == nil {
			w.WriteHeader(http.StatusGone)
		} else if home.pass(waiting, w, r) != nil {
			w.WriteHeader(http.StatusBadGateway) // the caller tries again
		}
	})
}

// home returns the way to a relay that is alive, or nil.
func (t *Tunnels) home(id string) *peer {
	holder, life := t.Roster.find(id)
	if life == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.homes[id]; p != nil && p.ctx == life {
		return p
	}
	if t.homes == nil {
		t.homes = map[string]*peer{}
	}
	for other, p := range t.homes {
		if p.ctx.Err() != nil {
			delete(t.homes, other)
		}
	}
	t.homes[id] = newPeer(life, t.Node, holder)
	return t.homes[id]
}
