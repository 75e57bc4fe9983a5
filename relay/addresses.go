package relay

import (
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/cluster"
)

// maxOwnAddresses keeps tokens short on a machine with many interfaces.
const maxOwnAddresses = 3

// advertised returns where tokens and linked bots are told that the relay is.
func advertised(config *Config, l *transport.Listener) (transport.Addresses, error) {
	host, port, _ := net.SplitHostPort(l.Addr())
	a := transport.Addresses{Tunnel: config.AdvertiseTunnel}
	a.Direct = withPort(config.Advertise, port)
	if len(a.Direct) == 0 {
		a.Direct = withPort(ownHosts(host), port)
	}
	if len(a.Tunnel) == 0 && l.TunnelAddr() != "" {
		host, port, _ := net.SplitHostPort(l.TunnelAddr())
		if net.ParseIP(host).IsUnspecified() {
			host, _, _ = net.SplitHostPort(a.Direct[0])
		}
		a.Tunnel = []string{"http://" + net.JoinHostPort(host, port)}
	}
	if len(a.Direct) > identity.MaxAddresses || len(a.Tunnel) > identity.MaxAddresses {
		return a, fleet.Invalid("a relay can advertise up to %d addresses and as many tunnel URLs", identity.MaxAddresses)
	}
	if err := a.Check(); err != nil {
		return a, fleet.Invalid("%v", err)
	}
	return a, nil
}

// withPort adds port to each address that has none.
func withPort(addresses []string, port string) (whole []string) {
	for _, address := range addresses {
		if _, _, err := net.SplitHostPort(address); err != nil && !strings.Contains(address, "/") {
			address = net.JoinHostPort(strings.Trim(address, "[]"), port)
		}
		whole = append(whole, address)
	}
	return whole
}

// addressesFor returns those of all the fleet's relays, in the order in which a caller should try them.
func (r *Relay) addressesFor(caller string) transport.Addresses {
	if r.roster == nil {
		return r.addresses
	}
	return r.roster.Addresses(caller)
}

// localAddresses are the fleet's, led by one that works from this machine whatever its network does.
func (r *Relay) localAddresses() transport.Addresses {
	host, port, _ := net.SplitHostPort(r.Addr())
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return transport.Addresses{Direct: []string{net.JoinHostPort(host, port)}}.Then(r.addressesFor(""), identity.MaxAddresses)
}

// name is how the relay is listed.
func (r *Relay) name() string {
	host, port, _ := net.SplitHostPort(r.Addr())
	if name, err := os.Hostname(); err == nil && net.ParseIP(host).IsUnspecified() {
		host = name
	}
	return net.JoinHostPort(host, port)
}

// ownHosts returns the addresses at which a listener on host can be reached.
func ownHosts(host string) []string {
	if !net.ParseIP(host).IsUnspecified() {
		return []string{host}
	}
	var hosts []string
	addresses, _ := net.InterfaceAddrs() // loopback is left if they cannot be listed
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() && len(hosts) < maxOwnAddresses {
			hosts = append(hosts, network.IP.String())
		}
	}
	return append(hosts, "127.0.0.1")
}

// hosts returns the names that the relay's certificate is for.
func (r *Relay) hosts() []string {
	listening, _, _ := net.SplitHostPort(r.Addr())
	hosts := append(ownHosts(listening), "localhost", "127.0.0.1", "::1")
	if name, err := os.Hostname(); err == nil && fleet.CheckName(strings.ToLower(name)) == nil {
		hosts = append(hosts, name)
	}
	for _, address := range r.addresses.Direct {
		host, _, _ := net.SplitHostPort(address)
		hosts = append(hosts, host)
	}
	for _, address := range r.addresses.Tunnel {
		if u, err := url.Parse(address); err == nil {
			hosts = append(hosts, u.Hostname())
		}
	}
	if r.node != nil {
		hosts = append(hosts, cluster.HostName(r.id))
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
