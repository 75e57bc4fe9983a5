// Package store owns the relay's durable state: logs, compare-and-swap tables and
// blobs on NATS JetStream, inside this process or on a cluster. A write that has
// returned is on disk, or on most of three servers.
//
// A store has one writer. On a cluster that is the holder of the lease, and each
// stream listens only on a subject that names the holder's term, so NATS itself
// turns away a writer that has been replaced.
package store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgectl/edgectl/fleet"
)

// MaxEntry is the size of the largest log entry or table value.
const MaxEntry = 60 << 20

// Store is the writer's hold on the state.
type Store struct {
	client
	// server and guard are nil on a cluster.
	server *server.Server
	guard  *guard
	// term and lease are zero unless the store is on a cluster.
	term   uint64
	lease  *lease
	failed context.Context
	fail   context.CancelCauseFunc
	close  func()
	room   func() Room

	// imported is set only in a store that is being restored.
	imported time.Time

	// spill holds the entries that are too large for one message of the cluster's.
	spill  *spill
	sweeps sweeps
	hold   hold
	expiry expiry
	// frozen is held for reading by each write.
	frozen sync.RWMutex
	// kept is held for reading by each Keep, and by whoever removes something that cannot be put off.
	kept sync.RWMutex

	mu      sync.Mutex
	keepers int
	putOff  []func() error
	// opened are the streams that can be written to.
	opened map[string]*stream
}

// Room is the space that a store has. Total is zero if that is not known.
type Room struct{ Total, Free uint64 }

func newStore() *Store {
	s := &Store{opened: map[string]*stream{}}
	s.failed, s.fail = context.WithCancelCause(context.Background())
	return s
}

// Failed ends, with the cause, once a write has failed or the lease is lost. What
// the store holds is then in doubt, and must be read afresh.
func (s *Store) Failed() context.Context { return s.failed }

// Fail is for an owner whose change is half made, and that only reading the store afresh can finish.
func (s *Store) Fail(cause error) { s.fail(cause) }

func (s *Store) wrote(what string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("write to the store's %s: %w", what, err)
	s.fail(err)
	if s.clustered {
		// The next lead can tell whether it was stored, so callers that can ask again safely should.
		return fleet.Problemf(http.StatusServiceUnavailable, "%v", err)
	}
	return err
}

// Room returns the space that is left.
func (s *Store) Room() Room { return s.room() }

// Close stops the store, or gives up the lease.
func (s *Store) Close() { s.close() }

// Freeze waits for the writes under way, and holds up all others until thaw is called.
func (s *Store) Freeze() (thaw func()) {
	s.frozen.Lock()
	return sync.OnceFunc(s.frozen.Unlock)
}

// Keep puts off the trimming of logs and the removal of blobs until release is called.
// A log's own Retention goes on.
func (s *Store) Keep() (release func() error) {
	s.kept.RLock()
	s.mu.Lock()
	s.keepers++
	s.mu.Unlock()
	return sync.OnceValue(func() (err error) {
		defer s.kept.RUnlock()
		s.mu.Lock()
		var due []func() error
		s.keepers--
		if s.keepers == 0 {
			due, s.putOff = s.putOff, nil
		}
		s.mu.Unlock()
		for _, remove := range due {
			err = errors.Join(err, remove())
		}
		return err
	})
}

// unfenced does what NATS would let a replaced writer do too, so each attempt looks at the lease first.
func (s *Store) unfenced(ctx context.Context, do func(context.Context) error) error {
	return s.retry(ctx, func(ctx context.Context) error {
		if err := s.Held(); err != nil {
			return err
		}
		return do(ctx)
	})
}

// drop removes what nothing refers to any more, now or after Keep. What the durable state has
// let go of no successor can want, unless that has since made another log of the same name.
func (s *Store) drop(remove func(context.Context) error) error {
	attempt := func() error { return s.unfenced(s.failed, remove) }
	s.frozen.RLock()
	defer s.frozen.RUnlock()
	s.mu.Lock()
	kept := s.keepers > 0
	if kept {
		s.putOff = append(s.putOff, attempt)
	}
	s.mu.Unlock()
	if kept {
		return nil
	}
	return attempt()
}

// DiscardLog removes the named log, if there is one, with all that it holds.
func (s *Store) DiscardLog(ctx context.Context, name string) error {
	s.kept.Lock()
	defer s.kept.Unlock()
	err := s.Confirm()
	if err == nil {
		s.guard.forget(name)
		err = s.unfenced(ctx, func(ctx context.Context) error { return s.js.DeleteStream(ctx, streamPrefix+name) })
	}
	if err == nil || errors.Is(err, jetstream.ErrStreamNotFound) {
		s.mu.Lock()
		delete(s.opened, name)
		s.mu.Unlock()
		err = s.spill.drop(name, func(uint64) bool { return true })
	}
	if err != nil {
		return fmt.Errorf("remove the store's %s log: %w", name, err)
	}
	return nil
}
