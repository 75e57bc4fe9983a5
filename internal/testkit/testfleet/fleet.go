// Package testfleet starts a real relay and real bots on loopback for tests:
// inside the test's process, or as processes of the built binary.
package testfleet

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay"
)

// Fleet is a relay inside the test, with its admin's client.
type Fleet struct {
	*client.Client
	T      testing.TB
	Config relay.Config
	Relay  *relay.Relay
	// Transport, if set, is the only one that its clients and bots use.
	Transport transport.Kind
	stop      func()
	// starts counts those of the relay. A copy of the Fleet shares it.
	starts *atomic.Int64
}

// Option changes a fleet before it starts.
type Option func(*Fleet)

// Start starts a relay, which stops with the test.
func Start(t testing.TB, options ...Option) *Fleet {
	t.Helper()
	f := &Fleet{T: t, starts: new(atomic.Int64), Config: relay.Config{
		Data: t.TempDir(), Listen: FreeAddress(t), Operator: contexts.Folder(t.TempDir()), Version: "test",
		Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
	for _, option := range options {
		option(f)
	}
	f.StartRelay()
	t.Cleanup(func() { f.StopRelay() })
	f.Client = f.Open(string(f.Config.Operator))
	return f
}

// OnEachTransport runs a test once for each transport, side by side.
func OnEachTransport(t *testing.T, test func(*testing.T, *Fleet), options ...Option) {
	t.Parallel()
	for _, kind := range transport.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, Start(t, append([]Option{func(f *Fleet) { f.Transport = kind }}, options...)...))
		})
	}
}

// StartRelay starts the relay again, on the same folder and port.
func (f *Fleet) StartRelay() {
	f.T.Helper()
	f.starts.Add(1)
	var r *relay.Relay
	var err error
	// A child that another test forked as the last relay stopped holds that relay's sockets until it has started.
	Await(f.T, "the relay's port", func() bool {
		r, err = relay.Open(context.Background(), f.Config)
		return err == nil || !strings.Contains(err.Error(), "address already in use")
	})
	Check(f.T, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- r.Serve(ctx) }()
	f.Relay, f.Config.Listen = r, r.Addr()
	f.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			f.T.Errorf("the relay stopped with: %v", err)
		}
	})
}

// StopRelay stops the relay as a signal would.
func (f *Fleet) StopRelay() { f.stop() }

// RestartRelay stops the relay and starts it again.
func (f *Fleet) RestartRelay() {
	f.T.Helper()
	f.StopRelay()
	f.StartRelay()
}

// Open returns a client for the current context of a settings folder.
func (f *Fleet) Open(config string) *client.Client {
	f.T.Helper()
	c, err := client.Open(client.Options{Config: config, Transport: string(f.Transport)})
	Check(f.T, err)
	f.T.Cleanup(func() { _ = c.Close() })
	return c
}

// Login returns the client of a new identity.
func (f *Fleet) Login(grant fleet.Grant) *client.Client {
	f.T.Helper()
	invite, err := f.Invite(f.T.Context(), fleet.InviteRequest{Grant: grant})
	Check(f.T, err)
	c, err := client.Login(f.T.Context(), invite.Token, client.Options{Config: f.T.TempDir(), Transport: string(f.Transport)})
	Check(f.T, err)
	f.T.Cleanup(func() { _ = c.Close() })
	return c
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Patience is how long a test waits for a condition. It is long, since the machine may be busy.
const Patience = 2 * time.Minute

// Await waits until done returns true.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Within is for what the product itself waits only so long for. It ends the test if try
// fails, unless that took the whole wait, as it can on a busy machine: then it tries again.
func Within(t testing.TB, wait time.Duration, try func() error) {
	t.Helper()
	Await(t, "a try that is not held up", func() bool {
		began := time.Now()
		err := try()
		if time.Since(began) < wait {
			Check(t, err)
		}
		return err == nil
	})
}

// Write makes a file, with its folder, and returns its path.
func Write(t testing.TB, path, text string) string {
	t.Helper()
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Read returns a file's text, or "" if there is none.
func Read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}
