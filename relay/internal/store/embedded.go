package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/shirou/gopsutil/v4/disk"
)

// diskPatience bounds one operation. A disk that takes longer has failed.
const diskPatience = 2 * time.Minute

// Open starts a store in dir: a JetStream server inside this process, which nothing else can reach.
func Open(dir string, log *slog.Logger) (*Store, error) {
	if err := refuseUnfinished(dir); err != nil {
		return nil, err
	}
	return start(dir, log, true)
}

func start(dir string, log *slog.Logger, syncAlways bool) (*Store, error) {
	srv, err := server.NewServer(&server.Options{
		ServerName: "edgectl", DontListen: true, NoSigs: true,
		JetStream: true, StoreDir: dir, SyncAlways: syncAlways,
		// Each log has a retention of its own. The default is a share of the free disk, which shrinks as we fill it.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 20,
		MaxPayload: MaxEntry + 1<<20, MaxPending: 1 << 30, WriteDeadline: diskPatience,
	})
	if err != nil {
		return nil, fmt.Errorf("start the store: %w", err)
	}
	s := newStore()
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
	}
	srv.SetLogger(serverLog{log, s.fail}, false, false)
	srv.Start()
	if err = context.Cause(s.failed); err == nil && !srv.ReadyForConnections(diskPatience) {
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
	text := fmt.Sprintf(format, args...)
	l.log.Error("store: " + text)
	// After this the server answers no write to that stream, and tells only its log why.
	if _, cause, ok := strings.Cut(text, "ritical write error: "); ok {
		l.fail(errors.New("write to the store: " + cause))
	}
}

func (l serverLog) Fatalf(format string, args ...any) { l.fail(fmt.Errorf(format, args...)) }
