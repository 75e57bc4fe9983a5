package policy

import (
	"maps"
	"math"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// The bounds of spool.max.
const (
	DefaultSpool = 1 << 30
	minSpool     = 1 << 20
)

// Connection is one of the owner's connections, with its variables filled in. Printing it shows no secret.
type Connection struct {
	URL     string
	Write   bool
	Headers map[string]string
	CA      string
	// These are for S3.
	Endpoint, Region, AccessKey, SecretKey string
}

func (Connection) String() string { return "a private connection" }

// GoString is String.
func (c Connection) GoString() string { return c.String() }

// SpoolMax returns how many bytes the spool may hold.
func (p *Policy) SpoolMax() int64 { return p.spool }

// Connection returns the owner's connection of that name.
func (p *Policy) Connection(name string) (Connection, bool) {
	c, found := p.connections[name]
	c.Headers = maps.Clone(c.Headers)
	return c, found
}

// Connections returns the names of the owner's connections.
func (p *Policy) Connections() []string { return slices.Sorted(maps.Keys(p.connections)) }

// AdmitConnect refuses unless the fleet's connections may lead to the host and port.
func (p *Policy) AdmitConnect(address string) error {
	return p.admitAddress(p.connect, address, "connect", "the fleet to connect to")
}

// AdmitListen refuses unless a collector may listen on the address.
func (p *Policy) AdmitListen(address string) error {
	return p.admitAddress(p.listen, address, "listen", "the fleet to listen on")
}

// admitAddress compares names as written and looks none up, so that DNS cannot widen the policy.
func (p *Policy) admitAddress(allowed []string, address, key, what string) error {
	if plain, ok := plainAddress(address); ok && slices.Contains(allowed, plain) {
		return nil
	}
	return p.refuse(what+" "+shown(address), p.outline.allowing(key, strconv.Quote(fleet.Clip(address, 300))))
}

// plainAddress returns the one spelling of a host and port.
func plainAddress(address string) (string, bool) {
	host, port, err := net.SplitHostPort(address)
	number, badPort := strconv.ParseUint(port, 10, 16)
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.String()
	}
	return net.JoinHostPort(strings.ToLower(host), strconv.FormatUint(number, 10)),
		err == nil && badPort == nil && number > 0 && !strings.ContainsAny(host, "*/@ ")
}

func (r *reader) addresses(n *yaml.Node, what string) (addresses []string) {
	r.Items(n, func(n *yaml.Node) {
		v := r.value(n, what)
		address, ok := plainAddress(v.Text())
		if !ok {
			r.Fail(n, fleet.Invalid("%q in %s is not a host and port", fleet.Clip(v.String(), 200), what).WithHint("write each out, as in db.internal:5432"))
		}
		addresses = append(addresses, address)
	})
	return addresses
}

func (r *reader) spoolSize(n *yaml.Node) int64 {
	v := r.value(n, "spool.max")
	// A comma could be a decimal point, and would be skipped.
	size, err := humanize.ParseBytes(v.Text())
	if err != nil || strings.Contains(v.Text(), ",") || size < minSpool || size > math.MaxInt64 {
		r.Fail(n, fleet.Invalid("spool.max cannot be %q", fleet.Clip(v.String(), 80)).WithHint("write a size of at least 1MiB, such as 500MiB or 2GiB"))
	}
	return int64(size)
}

func (r *reader) connections(n *yaml.Node) map[string]Connection {
	connections := map[string]Connection{}
	r.Entries(n, "connections", func(name string, key, spec *yaml.Node) {
		var c Connection
		r.Fields(spec, "the connection "+fleet.PrintableLine(fleet.Clip(name, 80)), yamlfile.Keys{
			"url":   func(n *yaml.Node) { c.URL = r.url(n) },
			"write": r.flag("write", &c.Write),
			"ca":    func(n *yaml.Node) { c.CA = r.value(n, "ca").Text() },

			"endpoint":   func(n *yaml.Node) { c.Endpoint = r.value(n, "endpoint").Text() },
			"region":     func(n *yaml.Node) { c.Region = r.value(n, "region").Text() },
			"access_key": func(n *yaml.Node) { c.AccessKey = r.value(n, "access_key").Text() },
			"secret_key": func(n *yaml.Node) { c.SecretKey = r.value(n, "secret_key").Text() },
			"headers": func(n *yaml.Node) {
				c.Headers = map[string]string{}
				r.Entries(n, "headers", func(name string, _, n *yaml.Node) { c.Headers[name] = r.value(n, "a header").Text() })
			},
		})
		if c.URL == "" {
			r.Fail(key, fleet.Invalid("the connection %q has no url", fleet.Clip(name, 80)).WithHint("add one, as in `url: postgres://reader@db.internal/erp`"))
		}
		connections[name] = c
	})
	return connections
}

func (r *reader) url(n *yaml.Node) string {
	text := r.value(n, "url").URL()
	if u, err := url.Parse(text); err != nil || u.Scheme == "" || u.Opaque != "" {
		r.Fail(n, fleet.Invalid("the url is not valid").WithHint("write it like scheme://user:${PASSWORD}@host:port/path"))
	}
	return text
}
