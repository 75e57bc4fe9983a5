package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/shirou/gopsutil/v4/disk"
)

const (
	// diskPatience bounds one operation. A disk that takes longer has failed.
	diskPatience = 2 * time.Minute
	// healthEvery is how often the server is asked why a write has not been answered.
	healthEvery = 250 * time.Millisecond
)

// Open starts a store in dir: a JetStream server inside this process, which nothing else can reach.
// It refuses a store that has lost something vital, and leaves that as it found it.
func Open(dir string, log *slog.Logger) (*Store, error) {
	if err := refuseUnfinished(dir); err != nil {
		return nil, err
	}
	keepSpare(dir, 0)
	return start(dir, log, serving)
}

// purpose is what an embedded store is started for.
type purpose int

const (
	serving purpose = iota
	// A store that is being filled is synced once, at the end.
	filling
	// A store that is being repaired has all of its blocks read, and goes on without even what is vital.
	repairing
)

func start(dir string, log *slog.Logger, why purpose) (*Store, error) {
	guard, err := openGuard(dir, log, why)
	if err != nil {
		return nil, err
	}
	srv, err := server.NewServer(&server.Options{
		ServerName: "edgectl", DontListen: true, NoSigs: true,
		JetStream: true, StoreDir: dir, SyncAlways: why != filling,
		// Each log has a retention of its own. The default is a share of the free disk, which shrinks as we fill it.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 20,
		MaxPayload: MaxEntry + 1<<20, MaxPending: 1 << 30, WriteDeadline: diskPatience,
	})
	if err != nil {
		guard.witness.close()
		return nil, fmt.Errorf("start the store: %w", err)
	}
	s := newStore()
	s.server, s.guard = srv, guard
	s.room = func() Room {
		usage, err := disk.Usage(dir)
		if err != nil {
			return Room{} // a write will say what is wrong with the disk
		}
		return Room{usage.Total, usage.Free}
	}
	s.close = func() {
		if s.conn != nil {
			s.conn.Close()
		}
		srv.Shutdown()
		srv.WaitForShutdown()
		guard.witness.close()
	}
	srv.SetLogger(serverLog{log, s.fail}, false, false)
	srv.Start()
	err = context.Cause(s.failed)
	if err == nil && !srv.ReadyForConnections(diskPatience) {
		err = errors.New("it did not become ready")
	}
	if err == nil {
		s.conn, err = nats.Connect("", nats.InProcessServer(srv), nats.NoReconnect(), nats.Timeout(diskPatience), nats.FlusherTimeout(diskPatience))
	}
	if err == nil {
		s.js, err = jetstream.New(s.conn, jetstream.WithDefaultTimeout(diskPatience))
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("start the store in %s: %w", dir, err)
	}
	return s, nil
}

// watchWrite fails the store if the write that is about to be made cannot succeed, and
// is stopped once that write has been answered. The server never answers a write that its
// disk refused, so only its health check tells that from one which is slow.
func (st *stream) watchWrite() (stop func()) {
	var answered atomic.Bool
	timer := time.AfterFunc(healthEvery, func() {
		for !answered.Load() {
			// Once it has been answered, its stream may be removed, which is no fault.
			if err := st.health(); err != nil && !answered.Load() {
				st.store.fail(err)
				return
			}
			time.Sleep(healthEvery)
		}
	})
	return func() {
		answered.Store(true)
		timer.Stop()
	}
}

// health returns why the embedded server can no longer write to the stream, or nil.
func (st *stream) health() error {
	options := server.HealthzOptions{Account: server.DEFAULT_GLOBAL_ACCOUNT, Stream: streamPrefix + st.name, Details: true}
	for _, fault := range st.store.server.Healthz(&options).Errors {
		// A server that is merely busy can fail the other checks.
		switch fault.Type {
		case server.HealthzErrorStream:
			return fmt.Errorf("the disk refused a write: %s", fault.Error)
		case server.HealthzErrorJetStream:
			return errors.New("the store has shut down, as it does when it has no permission to write in its folder")
		}
	}
	return nil
}

// serverLog passes on what an operator could act on.
type serverLog struct {
	log  *slog.Logger
	fail context.CancelCauseFunc
}

func (serverLog) Noticef(string, ...any) {}
func (serverLog) Debugf(string, ...any)  {}
func (serverLog) Tracef(string, ...any)  {}

func (l serverLog) Warnf(format string, args ...any) {
	l.log.Debug("store: " + fmt.Sprintf(format, args...))
}

func (l serverLog) Errorf(format string, args ...any) {
	l.log.Error("store: " + fmt.Sprintf(format, args...))
}

func (l serverLog) Fatalf(format string, args ...any) { l.fail(fmt.Errorf(format, args...)) }
