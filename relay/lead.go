package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/cluster"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// standBack is how long a relay that could not lead leaves the lease to the others.
const standBack = time.Second

// candidate is a relay's part in its cluster: it follows the lead, and leads when the lease falls to it.
type candidate struct {
	*Relay
	cluster *store.Cluster
	me      store.Holder
	// followed is the last holder of the lease that it has seen.
	followed string
	// ready is closed once it can serve, as the lead or through it.
	ready     chan struct{}
	markReady func()
	fail      context.CancelCauseFunc
}

// join returns once the relay can serve.
func (r *Relay) join(ctx context.Context) (err error) {
	c := &candidate{Relay: r, me: store.Holder{Relay: r.id}, ready: make(chan struct{})}
	c.markReady = sync.OnceFunc(func() { close(c.ready) })
	if c.me.Addresses, err = r.peerAddresses(); err != nil {
		return err
	}
	if c.me.Lake, err = r.checkLake(); err != nil {
		return err
	}
	if c.cluster, err = store.Join(ctx, r.config.NATS, r.config.Log); err != nil {
		return err
	}
	r.onClose(c.cluster.Close)
	data, err := filepath.Abs(r.config.Data)
	if err != nil {
		return err
	}
	r.node = cluster.NewNode(r.config.Log, c.cluster.InTouch)
	r.node.Before = r.beforePassing
	// Machines that were made from one image can share a name and a folder.
	seat := identity.Hash(fmt.Append(nil, r.name(), data, c.me.Addresses)).Short()
	r.roster = &cluster.Roster{Cluster: c.cluster, Seat: seat, Me: c.me, Self: r.describe, Moved: r.moved}

	var running sync.WaitGroup
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.failed, c.fail = context.WithCancelCause(context.Background())
	r.handler, r.halt = r.node, func() {
		stop()
		running.Wait()
	}
	r.onClose(r.halt)
	running.Go(func() { c.stand(life) })
	select {
	case <-c.ready:
	case <-ctx.Done():
	case <-r.failed.Done():
	}
	if err := errors.Join(ctx.Err(), context.Cause(r.failed)); err != nil {
		return err
	}
	// Not sooner, or bots would be given the addresses of a relay that was refused.
	_ = r.roster.Refresh(ctx) // Keep tries again
	r.moved()
	running.Go(func() { r.roster.Keep(life) })
	return nil
}

// peerAddresses are where the other relays reach this one.
func (r *Relay) peerAddresses() ([]string, error) {
	host, port, _ := net.SplitHostPort(r.Addr())
	if r.config.PeerAddress == "" {
		return withPort(ownHosts(host), port), nil
	}
	given := transport.Addresses{Direct: withPort([]string{r.config.PeerAddress}, port)}
	if err := given.Check(); err != nil {
		return nil, fleet.Invalid("--peer-address: %v", err)
	}
	return given.Direct, nil
}

func (c *candidate) isReady() bool {
	select {
	case <-c.ready:
		return true
	default:
		return false
	}
}

// stand goes on until ctx ends. What keeps a relay from leading stops it only at its start:
// later it is still of use to its callers, and another may do better.
func (c *candidate) stand(ctx context.Context) {
	defer c.node.Follow(store.Holder{})
	for {
		s, err := c.cluster.Lead(ctx, c.me, func(holder store.Holder) { c.follow(ctx, holder) })
		if ctx.Err() != nil && s == nil {
			return
		} else if err != nil {
			c.fail(err)
			return
		}
		err = c.lead(ctx, s)
		if ctx.Err() != nil {
			return
		} else if !c.isReady() && errors.Is(context.Cause(s.Failed()), store.ErrClosed) {
			c.fail(err)
			return
		}
		c.config.Log.Warn("this relay no longer leads", "reason", err)
		if !errors.Is(err, store.ErrReplaced) && await.Sleep(ctx, standBack) != nil {
			return
		}
	}
}

func (c *candidate) follow(ctx context.Context, holder store.Holder) {
	if c.authority == nil && holder.ID != "" {
		// A new fleet's first lead is about to make it.
		if authority, _ := store.Peek[identity.Authority](ctx, c.cluster, authorityTable, authorityTable); authority != nil {
			if err := c.adopt(authority); err != nil {
				c.fail(err)
				return
			}
		}
	}
	if len(holder.Addresses) > 0 && holder.ID != c.followed { // a restore holds the lease too, and has none
		c.followed = holder.ID
		if holder.Lake != c.me.Lake {
			c.config.Log.Warn("this relay's --lake is not the lead's; unless both name one place, records will wait in their streams while this one leads",
				"here", cmp.Or(c.me.Lake, "none"), "lead", cmp.Or(holder.Lake, "none"))
		}
	}
	if c.authority != nil && holder.ID != "" {
		c.node.Follow(holder)
		c.markReady()
	} else {
		c.node.Follow(store.Holder{})
	}
}

// lead runs the services for one term, and returns why that ended.
func (c *candidate) lead(ctx context.Context, s *store.Store) error {
	term, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(s.Failed(), func() { end(context.Cause(s.Failed())) })()
	began := time.Now()
	if err := cmp.Or(s.CheckWhole(term), c.checkNotNew(term)); err != nil {
		s.Close()
		return err
	}
	all, err := c.openServices(term, s)
	if err != nil {
		return err
	}
	defer all.close()
	c.config.Log.Info("this relay now leads", "opened_in", time.Since(began).Round(time.Millisecond))
	c.services.Store(all)
	c.node.Lead(c.leading(all), s)
	c.markReady()
	<-term.Done()
	all.halt()
	c.services.Store(nil)
	c.node.Follow(store.Holder{})
	return context.Cause(term)
}

// moved passes on news of the relays' addresses.
func (r *Relay) moved() {
	if all := r.services.Load(); all != nil {
		all.hub.Readdress()
	}
	if err := r.writeAbout(); err != nil {
		r.config.Log.Warn("`relay admin` will not know of the other relays", "error", err)
	}
	r.updateContext()
}
