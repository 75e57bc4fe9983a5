package syslog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/http"
)

// ports are those that this process has listened on.
type ports struct {
	limits    limits
	mu        sync.Mutex
	byAddress map[string]*port
}

func (known *ports) at(address string) *port {
	known.mu.Lock()
	defer known.mu.Unlock()
	if known.byAddress[address] == nil {
		queue := known.limits.queue
		known.byAddress[address] = &port{
			address: address, limits: known.limits,
			inbox:   connector.NewInbox[*message](int(2 * queue / overhead)),
			udpRoom: semaphore.NewWeighted(queue),
			tcpRoom: semaphore.NewWeighted(queue),
		}
	}
	return known.byAddress[address]
}

// port is an address with the messages that came to it. It outlasts a listener, since no sender sends a message again.
type port struct {
	address string
	limits  limits
	// inbox has a place for all that the rooms can hold, so to put a message in never waits.
	inbox            *connector.Inbox[*message]
	udpRoom, tcpRoom *semaphore.Weighted
	losses           losses
	// unstored have left the inbox, and the spool does not have them yet. They belong to the listener that has the claim.
	unstored []*message

	mu      sync.Mutex
	claimed bool
	// claims counts them, so that the end of an earlier one's linger shuts nothing.
	claims int
	// stopWatching, if set, ends the wait for the end of the last claim's collector.
	stopWatching func() bool
	// collectorEnded is closed once the collector of the last claim is gone.
	collectorEnded <-chan struct{}
	// sockets is nil while the port is shut.
	sockets *sockets
	shutAt  time.Time
}

// sockets are a port's two, for as long as they are open.
type sockets struct {
	tcp net.Listener
	udp *net.UDPConn
	// life ends when they are shut, or with the failure of one.
	life    context.Context
	end     context.CancelCauseFunc
	running sync.WaitGroup
	// withdraw ends their offer to other listeners.
	withdraw func()
}

// message is one that waits for the spool.
type message struct {
	text   []byte
	sender []byte
	// fault is set if it did not come whole.
	fault error
	// room is where it has its cost reserved.
	room *semaphore.Weighted
	// endsBatch is the Heard of the batch in which it was last, if any.
	endsBatch time.Time
}

func cost(text []byte) int64 { return int64(len(text)) + overhead }

// claim gives the port to one listener, and opens it if it is shut. It then returns since when it was, as far as that is known.
func (p *port) claim(ctx context.Context, env connector.Env, lastHeard time.Time) (deafSince time.Time, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claimed {
		return time.Time{}, fmt.Errorf("another collector listens on %s", p.address)
	}
	if err := env.AdmitListen(p.address); err != nil {
		p.shutLocked()
		return time.Time{}, err
	}
	if p.sockets == nil {
		if err := p.openLocked(ctx, env); err != nil {
			return time.Time{}, err
		}
		if !lastHeard.IsZero() {
			deafSince = cmp.Or(p.shutAt, lastHeard)
		}
	}
	if p.stopWatching != nil {
		p.stopWatching()
	}
	p.claimed = true
	p.claims++
	return deafSince, nil
}

func (p *port) openLocked(ctx context.Context, env connector.Env) error {
	tcp, err := http.Bind(ctx, env, p.address)
	if err != nil {
		return err
	}
	udp, err := env.ListenUDP(ctx, p.address)
	if err != nil {
		return errors.Join(err, tcp.Close())
	}
	_ = udp.SetReadBuffer(socketBuffer) // the system may grant less
	s := &sockets{tcp: tcp, udp: udp, withdraw: http.Offer(p.address, p.shutIfAbandoned)}
	s.life, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	s.running.Go(func() { s.end(p.receive(udp)) })
	s.running.Go(func() { p.accept(s) })
	p.sockets, p.losses.kernelSeen = s, 0
	return nil
}

// release ends a claim. Sockets that work stay open for the next: for as long as the collector
// runs, since it tries again after a failure, and then a little longer, for one that replaces it.
func (p *port) release(collector context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.claimed, p.collectorEnded = false, collector.Done()
	p.losses.forgetUnstoredGaps()
	if p.sockets.life.Err() != nil {
		p.shutLocked()
		return
	}
	claims := p.claims
	p.stopWatching = context.AfterFunc(collector, func() {
		time.AfterFunc(p.limits.linger, func() { p.shutUnlessClaimedSince(claims) })
	})
}

func (p *port) shutUnlessClaimedSince(claims int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claims == claims {
		p.shutLocked()
	}
}

// shutIfAbandoned cuts a linger short.
func (p *port) shutIfAbandoned() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claimed {
		return
	}
	select {
	case <-p.collectorEnded:
		p.shutLocked()
	default:
	}
}

func (p *port) shutLocked() {
	s := p.sockets
	if s == nil {
		return
	}
	s.withdraw()
	s.end(net.ErrClosed)
	p.losses.noteKernel(kernelDrops(s.udp))
	_ = s.tcp.Close() // nothing was written to either
	_ = s.udp.Close()
	s.running.Wait()
	p.sockets, p.shutAt = nil, time.Now()
}

// forgetStored lets go of the messages up to the end of the batch that was heard then, and returns their number.
func (p *port) forgetStored(heard time.Time) int {
	count := len(p.unstored)
	for count > 0 && (heard.IsZero() || !p.unstored[count-1].endsBatch.Equal(heard)) {
		count--
	}
	p.unstored = slices.Delete(p.unstored, 0, count)
	return count
}
