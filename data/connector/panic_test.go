package connector_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
)

const password = "hunter2-secret"

// buggy is a source and a sink that panics in the one step that is named.
type buggy struct {
	in      string
	dialled net.Conn
}

func (b *buggy) step(name string) error {
	if b.in == name {
		panic("cannot " + name + " with " + password)
	}
	return nil
}

func (b *buggy) Close() error                                      { return b.step("close") }
func (b *buggy) Write(context.Context, []*connector.Message) error { return b.step("write") }

func (b *buggy) Read(context.Context) (*pipe.Batch, error) {
	return &pipe.Batch{Ack: func(context.Context) error { return b.step("ack") }}, b.step("read")
}

func (b *buggy) open(ctx context.Context, env connector.Env) error {
	b.dialled, _ = env.Dial(ctx, nil, "tcp", "")
	return b.step("open")
}

type buggySource struct{ bug *buggy }

func (buggySource) Check() ([]string, error) { return []string{"c"}, nil }
func (s buggySource) Open(ctx context.Context, env connector.Env, _ []byte) (pipe.Source, error) {
	return s.bug, s.bug.open(ctx, env)
}

type buggySink struct{ bug *buggy }

func (buggySink) Check(*connector.Connection) error { return nil }
func (s buggySink) Open(ctx context.Context, to connector.Destination) (connector.Writer, error) {
	return s.bug, s.bug.open(ctx, to.Env)
}

// inMemory dials nothing outside the process.
type inMemory struct{ connector.Machine }

func (inMemory) Dial(context.Context, *connector.Connection, string, string) (net.Conn, error) {
	conn, _ := net.Pipe()
	return conn, nil
}

func TestAConnectorsPanicIsAnErrorThatSaysWhereAndHoldsNoSecret(t *testing.T) {
	connection := &connector.Connection{URL: "mqtt://edge:" + password + "@broker.invalid"}
	env := inMemory{connector.Machine{Connections: func(string) *connector.Connection { return connection }}}
	collect := func(kind connector.Kind) error {
		source, err := kind.Open(t.Context(), env, []byte("{}"), nil)
		if err != nil {
			return err
		}
		batch, err := source.Read(t.Context())
		if err != nil {
			return err
		}
		return errors.Join(batch.Ack(t.Context()), source.Close())
	}
	deliver := func(kind connector.Kind) error {
		w, err := kind.OpenSink(t.Context(), []byte("{}"), connector.Destination{Connection: connection, Env: env})
		if err != nil {
			return err
		}
		return errors.Join(w.Write(t.Context(), nil), w.Close())
	}
	check := func(use func(connector.Kind) error, steps ...string) {
		for _, step := range steps {
			bug := &buggy{in: step}
			err := use(connector.Kind{
				Schemes: []string{"mqtt"},
				New:     func() connector.Spec { return &buggySource{bug} },
				NewSink: func() connector.SinkSpec { return &buggySink{bug} },
			})
			if err == nil || !strings.Contains(err.Error(), "cannot "+step+" with ***, in connector_test.(*buggy).step (panic_test.go:") {
				t.Errorf("a panic in %s gave %v", step, err)
			}
			if closed := bug.dialled.SetDeadline(time.Time{}) != nil; closed != (step == "open") {
				t.Errorf("after a panic in %s, whether its connection was closed for it is %t", step, closed)
			}
		}
	}
	check(collect, "open", "read", "ack", "close")
	check(deliver, "open", "write", "close")
}
