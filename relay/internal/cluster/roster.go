package cluster

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// A relay announces itself each beat. After silence it is not alive, and after memory it is forgotten.
const beat, silence, memory = time.Second, 6 * time.Second, time.Hour

// Roster is the fleet's relays, as one of them knows them.
type Roster struct {
	Cluster *store.Cluster
	// Seat is the same at each start of this relay in one place, so that it replaces its own last announcement.
	Seat string
	// Me is how other relays reach this process, and Self describes it as it is now.
	Me   store.Holder
	Self func() fleet.Relay
	// Moved is called when the relays' addresses have changed.
	Moved func()

	mu     sync.Mutex
	relays []fleet.Relay
	alive  map[string]*presence // by the id of the process
}

// announcement is what a relay says of itself.
type announcement struct {
	fleet.Relay
	Peer store.Holder `json:"peer"`
}

// presence lasts while a relay is alive.
type presence struct {
	holder store.Holder
	ctx    context.Context
	end    context.CancelFunc
}

// Keep announces this relay and reads of the others, until ctx ends.
func (r *Roster) Keep(ctx context.Context) {
	defer r.take(nil)
	for tick := time.Tick(beat); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if before := r.Addresses(""); r.Refresh(ctx) == nil && !reflect.DeepEqual(before, r.Addresses("")) {
			r.Moved()
		}
	}
}

// Refresh announces and reads once.
func (r *Roster) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*beat)
	defer cancel()
	if err := store.Announce(ctx, r.Cluster, r.Seat, &announcement{r.Self(), r.Me}); err != nil {
		return err
	}
	all, err := store.Announced[announcement](ctx, r.Cluster)
	if err != nil || len(all) == 0 {
		return err
	}
	var listed []announcement
	for _, a := range all {
		// The times are NATS's, and the last is no older than this relay's own, so its clock plays no part.
		quiet := all[len(all)-1].Time.Sub(a.Time)
		if quiet > memory {
			_ = store.Forget(ctx, r.Cluster, a) // another relay may have been first
			continue
		}
		a.Value.Alive = quiet < silence
		if !a.Value.Alive {
			a.Value.Links = 0
		}
		listed = append(listed, a.Value)
	}
	r.take(listed)
	return nil
}

func (r *Roster) take(listed []announcement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	was := r.alive
	r.relays, r.alive = nil, map[string]*presence{}
	for _, a := range listed {
		r.relays = append(r.relays, a.Relay)
		if !a.Alive {
			continue
		}
		p := was[a.Peer.Relay]
		delete(was, a.Peer.Relay)
		if p == nil {
			p = &presence{holder: a.Peer}
			p.ctx, p.end = context.WithCancel(context.Background())
		}
		r.alive[a.Peer.Relay] = p
	}
	for _, p := range was {
		p.end()
	}
	r.relays = slices.DeleteFunc(r.relays, func(gone fleet.Relay) bool { // if it has come back with another seat
		return !gone.Alive && slices.ContainsFunc(listed, func(a announcement) bool { return a.Alive && a.Name == gone.Name })
	})
	slices.SortFunc(r.relays, func(a, b fleet.Relay) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Started.Compare(b.Started)) })
}

// find returns how to reach a relay's process, and a context that lasts while it is alive, or nil.
func (r *Roster) find(id string) (store.Holder, context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.alive[id]; p != nil {
		return p.holder, p.ctx
	}
	return store.Holder{}, nil
}

// Relays returns every relay, by name.
func (r *Roster) Relays() []fleet.Relay {
	r.mu.Lock()
	relays := slices.Clone(r.relays)
	r.mu.Unlock()
	if len(relays) == 0 {
		return []fleet.Relay{r.Self()}
	}
	return relays
}

// Addresses returns those of all relays, in an order that depends on who asks, so that callers
// spread over the relays. Each relay's first address comes before any one's second.
func (r *Roster) Addresses(asker string) transport.Addresses {
	relays := r.Relays()
	if len(relays) > identity.MaxAddresses { // as when each start has a new name; those that have gone must not crowd out the rest
		relays = slices.DeleteFunc(relays, func(relay fleet.Relay) bool { return !relay.Alive })
	}
	rank := make(map[string]string, len(relays))
	for _, relay := range relays {
		rank[relay.Name] = identity.Hash([]byte(asker + " " + relay.Name)).Short()
	}
	slices.SortStableFunc(relays, func(a, b fleet.Relay) int { return cmp.Compare(rank[a.Name], rank[b.Name]) })
	var all transport.Addresses
	for i := range identity.MaxAddresses {
		for _, relay := range relays {
			if i < len(relay.Addresses) {
				all.Direct = append(all.Direct, relay.Addresses[i])
			}
			if i < len(relay.Tunnels) {
				all.Tunnel = append(all.Tunnel, relay.Tunnels[i])
			}
		}
	}
	return all.Then(transport.Addresses{}, identity.MaxAddresses)
}
