package http

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/edgectl/edgectl/data/connector"
)

// offers holds a *offer for each socket of this process that may outlast its collector.
var offers sync.Map

type offer struct {
	port   string
	giveUp func()
}

// Offer has Bind call giveUp when it cannot have the port of address. giveUp closes the socket if no collector needs it.
func Offer(address string, giveUp func()) (withdraw func()) {
	_, port, _ := net.SplitHostPort(address)
	o := &offer{port, giveUp}
	offers.Store(o, nil)
	return func() { offers.Delete(o) }
}

// Bind opens a TCP port, also one that a collector which is gone has left open.
func Bind(ctx context.Context, env connector.Env, address string) (net.Listener, error) {
	socket, err := env.Listen(ctx, address)
	if _, isSystems := errors.AsType[*net.OpError](err); !isSystems {
		return socket, err
	}
	_, port, _ := net.SplitHostPort(address)
	for key := range offers.Range {
		if o := key.(*offer); o.port == port {
			o.giveUp()
		}
	}
	return env.Listen(ctx, address)
}
