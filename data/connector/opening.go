package connector

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/edgectl/edgectl/internal/panics"
)

// openSafely calls open, and returns its panic as an error. It then closes what open had dialled,
// which nothing else can reach: each new try would otherwise hold one more of the server's connections.
func openSafely(env Env, open func(Env) error) error {
	watched := &openingEnv{Env: env}
	err := panics.Call(func() error { return open(watched) })
	dialled := watched.finish()
	if _, panicked := errors.AsType[*panics.Error](err); panicked {
		for _, conn := range dialled {
			_ = conn.Close()
		}
	}
	return err
}

// openingEnv remembers the connections that are dialled until finish is called.
type openingEnv struct {
	Env
	mu       sync.Mutex
	dialled  []net.Conn
	finished bool
}

func (e *openingEnv) Dial(ctx context.Context, c *Connection, network, address string) (net.Conn, error) {
	conn, err := e.Env.Dial(ctx, c, network, address)
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil && !e.finished {
		e.dialled = append(e.dialled, conn)
	}
	return conn, err
}

func (e *openingEnv) finish() []net.Conn {
	e.mu.Lock()
	defer e.mu.Unlock()
	dialled := e.dialled
	e.dialled, e.finished = nil, true
	return dialled
}
