package transport

import (
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

// Kind names a transport.
type Kind string

// The transports, best first. Auto lets the dialer choose.
const (
	Auto Kind = "auto"
	H3   Kind = fleet.TransportH3
	H2   Kind = fleet.TransportH2
	SSE  Kind = fleet.TransportSSE
	Poll Kind = fleet.TransportPoll
)

const (
	// ALPN is offered, beside the real protocol, in a Dialer's mutual-TLS handshakes. By it
	// a relay that also has a public certificate knows to present the pinned one.
	ALPN = "edgectl"
	// Origin is the origin of requests through a Conn.
	Origin = "https://" + originHost

	originHost = "relay"
)

// Kinds returns every transport, best first.
func Kinds() []Kind {
	var kinds []Kind
	for _, name := range fleet.Transports() {
		kinds = append(kinds, Kind(name))
	}
	return kinds
}

// ParseKind reads a transport's name. An empty one means Auto.
func ParseKind(s string) (Kind, error) {
	kind := Kind(strings.ToLower(strings.TrimSpace(s)))
	switch {
	case kind == "":
		return Auto, nil
	case kind == Auto || slices.Contains(Kinds(), kind):
		return kind, nil
	}
	return "", fmt.Errorf("there is no transport %q: use auto or one of %s", s, strings.Join(fleet.Transports(), ", "))
}

func (k Kind) tunnelled() bool { return k == SSE || k == Poll }
