package policy

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
)

const maxForwards = 1000

// forward is an address of allow.forward.
type forward struct {
	endpoint
	dial string // as the owner spells it
}

// endpoint is a host and port in the one spelling by which they are compared.
type endpoint struct {
	host string
	port uint16
}

// ForwardAddress returns what to dial for a forward to asked, if allow.forward lists that address in any spelling.
// The answer is always the owner's own text, and no name is looked up, so neither a spelling nor DNS can widen the policy.
func (p *Policy) ForwardAddress(asked string) (dial string, err error) {
	wanted, ok := parseEndpoint(withoutLeadingZeros(asked))
	if !ok {
		return "", fleet.Denied("this machine's policy does not allow a forward to %q, which is not a host and port", fleet.Clip(asked, fleet.MaxForwardAddress)).
			WithHint("write it like 127.0.0.1:8080, printer.lan:631 or [::1]:22")
	}
	for _, listed := range p.forward {
		if listed.endpoint == wanted {
			return listed.dial, nil
		}
	}
	for _, listed := range p.forward {
		if listed.port == wanted.port && (namesLoopback(listed.host, wanted.host) || namesLoopback(wanted.host, listed.host)) {
			return listed.dial, nil
		}
	}
	return "", p.refuse("a forward to "+wanted.String(), p.outline.allowing("forward", strconv.Quote(wanted.String())))
}

func namesLoopback(name, ip string) bool {
	return name == "localhost" && (ip == "127.0.0.1" || ip == "::1")
}

func (e endpoint) String() string { return net.JoinHostPort(e.host, strconv.Itoa(int(e.port))) }

var (
	hostName = regexp.MustCompile(`^(\w[\w-]*\.)*\w[\w-]*$`)
	// Some resolvers read a name that ends in a number as an address: 127.1, 2130706433, 0x7f.0x1.
	endsInNumber = regexp.MustCompile(`(^|\.)(\d+|0[xX][[:xdigit:]]*)$`)
	zoneName     = regexp.MustCompile(`^[\w.-]*$`)
	serviceName  = regexp.MustCompile(`^[A-Za-z][\w-]*$`)
	paddedIPv4   = regexp.MustCompile(`^0*(\d{1,3})\.0*(\d{1,3})\.0*(\d{1,3})\.0*(\d{1,3}):`)
)

// withoutLeadingZeros reads 192.168.001.010 as decimal, as a printer's display means it.
func withoutLeadingZeros(address string) string {
	return paddedIPv4.ReplaceAllString(address, "$1.$2.$3.$4:")
}

// parseEndpoint reports false for anything but one port of one host.
func parseEndpoint(address string) (endpoint, bool) {
	host, service, err := net.SplitHostPort(address)
	if err != nil || len(address) > fleet.MaxForwardAddress {
		return endpoint{}, false
	}
	port := portNumber(service)
	if ip, err := netip.ParseAddr(host); err == nil {
		ip = ip.Unmap()
		return endpoint{ip.String(), port}, port > 0 && !ip.WithZone("").IsUnspecified() && zoneName.MatchString(ip.Zone())
	}
	host = strings.TrimSuffix(host, ".")
	return endpoint{strings.ToLower(host), port}, port > 0 && hostName.MatchString(host) && !endsInNumber.MatchString(host)
}

// portNumber returns 0 unless service is a port's number, or a name such as ssh that this machine has for one.
func portNumber(service string) uint16 {
	if serviceName.MatchString(service) {
		port, _ := net.LookupPort("tcp", service)
		return uint16(port)
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

func (r *reader) forwards(n *yaml.Node) (forwards []forward) {
	r.Items(n, func(n *yaml.Node) {
		v := r.value(n, "an address of allow.forward")
		listed, err := parseForward(v.Text(), v.String())
		r.Fail(n, err)
		forwards = append(forwards, listed)
		if len(forwards) > maxForwards {
			r.Fail(n, fleet.Invalid("allow.forward has more than the limit of %d addresses", maxForwards).WithHint("list only those that operators need"))
		}
	})
	return forwards
}

// parseForward reads an address of the owner's. written is how to show it, with no variable filled in.
func parseForward(address, written string) (forward, error) {
	if listed, ok := parseEndpoint(address); ok {
		return forward{listed, address}, nil
	}
	problem := fleet.Invalid("%q in allow.forward is not one host and one port", fleet.Clip(written, 200))
	if _, ok := parseEndpoint(withoutLeadingZeros(address)); ok {
		return forward{}, problem.WithHint("leave out the leading zeros, which some programs read as octal")
	}
	return forward{}, problem.WithHint(`write each out, with no wildcard or range, as in [127.0.0.1:8080, printer.lan:631, "[::1]:22"]`)
}
