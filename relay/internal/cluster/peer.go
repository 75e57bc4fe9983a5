package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// linksPerLine share a connection, so that frames for many bots leave in one write.
	linksPerLine = 2000
	// requestsPerLine is so few that callers who have stopped reading cannot fill a connection's window between them.
	requestsPerLine = 60
	// spareLines stay open with nothing on them.
	spareLines = 2
)

var errOtherRelay = errors.New("another relay answered at that address")

// HostName is what the certificate of the relay process with this id names, so that peers
// know it from another at the same private address. The name never resolves.
func HostName(id string) string { return id + ".invalid" }

// peer is the way to another relay, until ctx ends.
type peer struct {
	ctx             context.Context
	node            *Node
	holder          store.Holder
	links, requests lines
	// failing is when the dials that have all failed since began, or nil.
	failing atomic.Pointer[time.Time]
}

func newPeer(ctx context.Context, node *Node, holder store.Holder) *peer {
	p := &peer{ctx: ctx, node: node, holder: holder}
	p.links = lines{peer: p, room: linksPerLine, dialing: make(chan struct{}, 1)}
	p.requests = lines{peer: p, room: requestsPerLine, dialing: make(chan struct{}, 1)}
	return p
}

func (p *peer) id() string {
	if p == nil {
		return ""
	}
	return p.holder.ID
}

func (p *peer) dial(ctx context.Context) (*transport.Conn, error) {
	authority := p.node.Authority
	config, err := identity.ClientTLS(authority.Key, authority.Fingerprint())
	if err != nil {
		return nil, err
	}
	pinned := config.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := pinned(state); err != nil {
			return err
		} else if state.PeerCertificates[0].VerifyHostname(HostName(p.holder.Relay)) != nil {
			return errOtherRelay
		}
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	dialer := transport.Dialer{TLS: config, Only: transport.H2, UserAgent: "edgectl-relay"}
	return dialer.Dial(ctx, transport.Addresses{Direct: p.holder.Addresses}, "")
}

// lines are the connections that carry one sort of request.
type lines struct {
	peer    *peer
	room    int
	dialing chan struct{} // held while a connection is made

	mu   sync.Mutex
	open []*line
}

type line struct {
	conn   *transport.Conn
	used   int
	forget func() bool
}

func (l *line) dead() bool {
	select {
	case <-l.conn.Done():
		l.forget()
		return true
	default:
		return false
	}
}

// take returns a connection with room for one more request.
func (ls *lines) take(ctx context.Context) (conn *transport.Conn, release func(), err error) {
	l := ls.find()
	if l == nil {
		if l, err = ls.add(ctx); err != nil {
			return nil, nil, err
		}
	}
	return l.conn, func() { ls.release(l) }, nil
}

func (ls *lines) find() *line {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.open = slices.DeleteFunc(ls.open, (*line).dead)
	for _, l := range ls.open {
		if l.used < ls.room {
			l.used++
			return l
		}
	}
	return nil
}

func (ls *lines) add(ctx context.Context) (*line, error) {
	select {
	case ls.dialing <- struct{}{}:
		defer func() { <-ls.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-ls.peer.ctx.Done():
		return nil, ls.peer.ctx.Err()
	}
	if l := ls.find(); l != nil {
		return l, nil
	}
	began := time.Now()
	conn, err := ls.peer.dial(ctx)
	if err != nil {
		ls.peer.failing.CompareAndSwap(nil, &began)
		return nil, err
	}
	ls.peer.failing.Store(nil)
	l := &line{conn: conn, used: 1, forget: context.AfterFunc(ls.peer.ctx, func() { _ = conn.Close() })}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.open = append(ls.open, l)
	return l, nil
}

func (ls *lines) release(l *line) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.used--
	if at := slices.Index(ls.open, l); l.used == 0 && at >= spareLines {
		ls.open = slices.Delete(ls.open, at, at+1)
		l.forget()
		go l.conn.Close()
	}
}
