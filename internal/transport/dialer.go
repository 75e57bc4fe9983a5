package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

// How long an attempt runs alone before the next one joins it. The tunnel costs a relay
// most, so a relay that is merely busy is given longer before bots turn to it.
const (
	addressHeadStart = 150 * time.Millisecond
	directHeadStart  = 300 * time.Millisecond
	tunnelHeadStart  = time.Second
	// patience is how many times longer a patient dialer waits before it tries another transport.
	patience = 4
)

// ErrBest means that there is no better transport to try.
var ErrBest = errors.New("there is no better transport to try")

// Dialer connects to a relay. It keeps no state, and is safe for concurrent use.
type Dialer struct {
	// TLS holds the caller's certificate and decides which relay to trust.
	TLS *tls.Config
	// Only, unless empty or Auto, is the one transport to use.
	Only Kind
	// Proxy is the URL of a proxy for every connection. If empty, the environment decides.
	Proxy string
	// ProxyCA is PEM: authorities, beside the system's, that vouch for an https proxy.
	ProxyCA   []byte
	UserAgent string
	// Bearer, if set, is a key that each request shows to the relay, inside TLS.
	Bearer string
	// Patient is for a caller that nobody is waiting on. A busy relay answers it with a *BusyError.
	Patient bool
	// Socket, if set, carries its HTTP/3 connections. Otherwise each has a UDP socket of its own.
	Socket *Socket
	// Metered is for a caller that pays for each byte. Its Conn sends no keep-alives, so the
	// caller must itself send something in each MeteredQuietUDP or MeteredQuietTCP.
	Metered bool
	// Limit, if set, caps the Bulk of its connections, and Counter counts all of their bytes.
	Limit   *Limit
	Counter *Counter

	// isDetour marks the copy of a Dialer that makes a Conn's connections for bulk.
	isDetour bool
}

// Check reports a mistake in Only, Proxy or ProxyCA.
func (d *Dialer) Check() error {
	only, err := ParseKind(string(d.Only))
	if err != nil {
		return err
	}
	if d.Proxy != "" {
		if _, err := parseProxy(d.Proxy); err != nil {
			return err
		}
		if only == H3 {
			return fmt.Errorf("%w: choose a transport other than h3", errProxiedUDP)
		}
	}
	_, err = parseAuthorities(d.ProxyCA)
	return err
}

// Dial races the transports and addresses, with a head start for last, if that is a
// transport, and then for the better. ctx bounds only the dial.
func (d *Dialer) Dial(ctx context.Context, to Addresses, last Kind) (*Conn, error) {
	if err := d.Check(); err != nil {
		return nil, err
	}
	kinds := d.allowed()
	if i := slices.Index(kinds, last); i > 0 {
		kinds = slices.Insert(slices.Delete(kinds, i, i+1), 0, last)
	}
	attempts := d.plan(to, kinds)
	switch {
	case len(attempts) > 0:
		return race(ctx, attempts)
	case len(to.Direct) > 0:
		return nil, errProxiedUDP
	case len(to.Tunnel) > 0:
		return nil, fmt.Errorf("the relay has only tunnel addresses, which %s cannot use", d.Only)
	}
	return nil, errors.New("no address of the relay is known")
}

// Better is like Dial, but tries only the transports that are better than than.
func (d *Dialer) Better(ctx context.Context, to Addresses, than Kind) (*Conn, error) {
	if err := d.Check(); err != nil {
		return nil, err
	}
	attempts := d.plan(to, slices.DeleteFunc(d.allowed(), func(kind Kind) bool {
		return slices.Index(Kinds(), kind) >= slices.Index(Kinds(), than)
	}))
	if len(attempts) == 0 {
		return nil, ErrBest
	}
	return race(ctx, attempts)
}

func (d *Dialer) allowed() []Kind {
	if only, _ := ParseKind(string(d.Only)); only != Auto {
		return []Kind{only}
	}
	return Kinds()
}

// plan returns an attempt for each of kinds that has an address to try.
func (d *Dialer) plan(to Addresses, kinds []Kind) []attempt {
	var attempts []attempt
	for _, kind := range kinds {
		var each []attempt
		for _, address := range to.of(kind) {
			if kind == H3 && d.proxied(address) {
				continue
			}
			each = append(each, attempt{addressHeadStart, func(ctx context.Context) (*Conn, error) {
				return d.dialOne(ctx, kind, address)
			}})
		}
		if len(each) == 0 {
			continue
		}
		after := directHeadStart
		if kind.tunnelled() {
			after = tunnelHeadStart
		}
		if d.Patient {
			after *= patience
		}
		attempts = append(attempts, attempt{after, func(ctx context.Context) (*Conn, error) { return race(ctx, each) }})
	}
	return attempts
}

func (d *Dialer) dialOne(ctx context.Context, kind Kind, address string) (conn *Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	switch kind {
	case H3:
		conn, err = d.dialH3(ctx, address)
	case H2:
		conn, err = d.dialH2(ctx, address)
	default:
		conn, err = d.dialTunnel(ctx, kind, address)
	}
	if err != nil {
		return nil, &dialError{kind, address, asBusy(err)}
	}
	return conn, nil
}

func (d *Dialer) mutualTLS(host, protocol string) *tls.Config {
	config := d.TLS.Clone()
	config.ServerName = cmp.Or(config.ServerName, host)
	config.NextProtos = []string{protocol, ALPN}
	if d.Patient {
		config.NextProtos = append(config.NextProtos, patientALPN)
	}
	if d.isDetour {
		config.NextProtos = append(config.NextProtos, detourALPN)
	}
	if d.isQuiet() {
		config.NextProtos = append(config.NextProtos, meteredALPN)
	}
	if verify := config.VerifyConnection; verify != nil {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if err := verify(state); err != nil {
				return &rejectedError{err}
			}
			return nil
		}
	}
	return config
}

// isQuiet reports whether connections go without keep-alives. A detour's have them, since they carry no heartbeats.
func (d *Dialer) isQuiet() bool { return d.Metered && !d.isDetour }

// dialTCP is where every TCP connection is made, to a relay or to a proxy.
func (d *Dialer) dialTCP(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if d.isQuiet() {
		stopKeepAlive(conn)
	}
	return d.Counter.followTCP(conn.(*net.TCPConn)), nil
}

func (d *Dialer) userAgent() string { return cmp.Or(d.UserAgent, "edgectl") }
