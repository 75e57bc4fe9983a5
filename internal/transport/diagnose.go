package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// Check is one finding of Diagnose.
type Check struct {
	// Name is "settings", "dns", "proxy" or a transport.
	Name    string `json:"name"`
	Address string `json:"address,omitempty"`
	OK      bool   `json:"ok"`
	Skipped bool   `json:"skipped,omitempty"`
	Detail  string `json:"detail"`
	// Advice says what to do about a failure, or what to ask the network's owner for.
	Advice     string  `json:"advice,omitempty"`
	DurationMS float64 `json:"duration_ms"`
}

// Diagnose tries DNS, the proxy and each transport at each address, all at once.
func (d *Dialer) Diagnose(ctx context.Context, to Addresses) []Check {
	if err := d.Check(); err != nil {
		return []Check{{Name: "settings", Detail: err.Error()}}
	}
	var checks []*Check
	var running sync.WaitGroup
	start := func(name, address string, run func(context.Context, *Check)) {
		if slices.ContainsFunc(checks, func(c *Check) bool { return c.Name == name && c.Address == address }) {
			return
		}
		c := &Check{Name: name, Address: address}
		checks = append(checks, c)
		running.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
			defer cancel()
			began := time.Now()
			run(ctx, c)
			c.DurationMS = float64(time.Since(began).Microseconds()) / 1000
		})
	}
	for _, address := range to.of(SSE) {
		u, err := parseTunnelURL(address)
		if err != nil {
			continue // its transports will say so
		}
		via, err := d.proxyFor(u.Scheme, hostPort(u))
		if err != nil {
			return []Check{{Name: "settings", Detail: err.Error()}}
		}
		start("dns", u.Hostname(), func(ctx context.Context, c *Check) { checkDNS(ctx, c, via) })
		if via != nil {
			start("proxy", via.url.Host, func(ctx context.Context, c *Check) { d.checkProxy(ctx, c, via) })
		}
	}
	for _, kind := range Kinds() {
		for _, address := range to.of(kind) {
			start(string(kind), address, d.checkTransport)
		}
	}
	running.Wait()
	if len(checks) == 0 {
		return []Check{{Name: "settings", Detail: "no address of the relay is known"}}
	}
	results := make([]Check, len(checks))
	for i, c := range checks {
		results[i] = *c
	}
	return results
}

func checkDNS(ctx context.Context, c *Check, via *proxy) {
	if _, err := netip.ParseAddr(c.Address); err == nil {
		c.Skipped, c.Detail = true, "an IP address needs no lookup"
	} else if via != nil {
		c.Skipped, c.Detail = true, "the proxy looks the name up"
	} else if ips, err := net.DefaultResolver.LookupHost(ctx, c.Address); err != nil {
		c.Detail, c.Advice = explain(err), adviseDNS(c.Address)
	} else {
		c.OK, c.Detail = true, "resolves to "+strings.Join(ips, ", ")
	}
}

func (d *Dialer) checkProxy(ctx context.Context, c *Check, via *proxy) {
	conn, err := via.dial(ctx, d)
	if err != nil {
		c.Detail, c.Advice = explain(err), advise(H2, c.Address, err)
		return
	}
	_ = conn.Close()
	c.OK, c.Detail = true, "takes connections"
}

func (d *Dialer) checkTransport(ctx context.Context, c *Check) {
	kind := Kind(c.Name)
	if !slices.Contains(d.allowed(), kind) {
		c.Skipped, c.Detail = true, fmt.Sprintf("the transport is set to %s", d.Only)
		return
	}
	conn, err := d.dialOne(ctx, kind, c.Address)
	if err != nil {
		c.Detail = explain(errors.Unwrap(err))
		c.Skipped = errors.Is(err, errProxiedUDP)
		if !c.Skipped {
			c.Advice = advise(kind, c.Address, err)
		}
		return
	}
	_ = conn.Close()
	c.OK, c.Detail = true, "reached the relay"
}

func adviseDNS(name string) string {
	return fmt.Sprintf("Check the spelling of %s, and ask the network's owner to let this machine resolve it.", name)
}

// advise says what would cure err.
func advise(kind Kind, address string, err error) string {
	if u, err := parseTunnelURL(address); err == nil {
		address = hostPort(u)
	}
	if refusal, ok := errors.AsType[*proxyError](err); ok {
		return refusal.advice(kind, address)
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return adviseDNS(dns.Name)
	}
	if errors.Is(err, errBuffered) {
		return "Nothing is needed if poll works. For sse, ask for response buffering to be turned off for " + address + "."
	}
	if _, ok := errors.AsType[*answerError](err); ok {
		return "Check that the relay is running, and that whatever serves " + address + " passes this URL on to its tunnel."
	}
	if _, ok := errors.AsType[*rejectedError](err); ok {
		return "Check that " + address + " is this fleet's relay. If something on the way opens TLS, sse and poll work through it."
	}
	protocol := "TCP"
	if kind == H3 {
		protocol = "UDP"
	}
	allow := fmt.Sprintf("the network's owner to allow outbound %s to %s", protocol, address)
	switch {
	case isRefused(err):
		return "Check that the relay is running there. If it is, ask " + allow + "."
	case kind == H3:
		return "Ask " + allow + ". The other transports work without it."
	}
	return "Ask " + allow + ", or for a proxy to give as --proxy."
}

func (e *proxyError) advice(kind Kind, address string) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](e.err); ok {
		return "Ask the network's owner for the certificate of the proxy's authority, and give it as --proxy-ca."
	}
	switch {
	case e.status == 0:
		return "Check the proxy's address with the network's owner."
	case e.status == http.StatusProxyAuthRequired:
		return "Ask the network's owner for a Basic user name and password, and give them as --proxy http://USER:PASSWORD@" + e.address + "."
	case e.status >= 500 && e.status != http.StatusNotImplemented:
		return "Check that the relay is running, and ask the network's owner whether the proxy can reach " + address + "."
	case kind == H2:
		return "Ask the network's owner to allow CONNECT to " + address + " through the proxy."
	}
	return "Ask the network's owner to allow " + address + " through the proxy. Without CONNECT, the relay needs an http:// tunnel address (--tunnel-listen)."
}
