// Package lake owns the Parquet copy of each stream, and reading across it and the stream.
//
// The files are the only record of what has been written. A day's files hold its records in
// the order of _seq, so after a crash the newest one says which records to pass over. Records
// wait in the stream, not in memory: a pass takes them from there when enough have come.
package lake

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

const (
	// storeFormat is the version of the place's mark, and of the list of columns.
	storeFormat = 1
	// ReaderName is that of the lake among the readers of each stream.
	ReaderName = "lake"

	// Records are written once they have waited for maxWait, or take dueBytes or a quarter of the quota in their stream.
	maxWait  = 30 * time.Second
	dueBytes = 8 << 20
	// maxPasses is how many streams are written at once, which bounds the memory that it takes.
	maxPasses = 2
	// maxSearches run at once, and others wait.
	maxSearches = 16
	// maxRetryWait ends the doubling of the wait after a failure.
	maxRetryWait = time.Minute
)

// Config is what the service needs.
type Config struct {
	Store   *store.Store
	Streams *streams.Service
	Events  *events.Logs
	Log     *slog.Logger
	// Files is nil if there is no lake. Records then wait in their streams.
	Files objects.Shared
	// Confirm is set on a cluster. It returns nil only if this relay led at some moment during the call.
	Confirm func() error
}

// Service is the lake.
type Service struct {
	Config
	// self is the caller as which the relay reads its own streams.
	self *gateway.Caller
	// These have a token for each that is under way.
	passes, searches chan struct{}
	stop             context.CancelFunc
	running          sync.WaitGroup
	place            place

	mu      sync.Mutex
	shelves map[string]*shelf
}

// shelf is one stream's part of the lake.
type shelf struct {
	*Service
	name   string
	reader *streams.Reader

	// writing has a token while files are written or removed, and guards tidied.
	writing chan struct{}
	tidied  bool
	// committing is held for reading by whoever needs the stream to keep what the lake lacks.
	committing sync.RWMutex

	state     sync.Mutex
	summaries map[string]summary
	schedule
}

// schedule is when a shelf is next worked on.
type schedule struct {
	busy bool
	// waiting is since when there have been records to write.
	waiting time.Time
	// expired is when files past the retention, which was retain, were last removed.
	expired time.Time
	retain  time.Duration
	failure error
	retry   time.Time
	wait    time.Duration
}

// Open starts writing. The place need not be within reach: records wait in their streams until it is.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{
		Config: config, self: &gateway.Caller{Grant: fleet.Grant{Role: fleet.RoleAdmin}},
		passes: make(chan struct{}, maxPasses), searches: make(chan struct{}, maxSearches), shelves: map[string]*shelf{},
	}
	if err := s.Streams.HoldAll(ReaderName); err != nil {
		return nil, err
	}
	if err := s.place.load(ctx, s.Store); err != nil {
		return nil, err
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	if s.Files == nil {
		problem := fleet.AsProblem(s.absent())
		s.Log.Warn(problem.Detail, "hint", problem.Hint)
		return s, nil
	}
	s.running.Go(func() { s.watch(ctx) })
	return s, nil
}

// Close stops writing. What has not been written stays in the streams.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
}

// shelf returns the shelf of a stream that exists.
func (s *Service) shelf(name string) (*shelf, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sh := s.shelves[name]; sh != nil {
		return sh, nil
	}
	reader, err := s.Streams.Reader(name, ReaderName)
	if err != nil {
		return nil, err
	}
	sh := &shelf{Service: s, name: name, reader: reader, writing: make(chan struct{}, 1), summaries: map[string]summary{}}
	s.shelves[name] = sh
	return sh, nil
}

func (s *Service) watch(ctx context.Context) {
	// A wrong --lake is best heard of at the start.
	if _, err := s.readable(ctx); err != nil && ctx.Err() == nil {
		s.Log.Error("open the lake", "error", err)
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for _, stream := range s.Streams.List(s.self) {
			if stream.Name == fleet.EventsStream || stream.LastSeq == 0 || ctx.Err() != nil {
				continue
			}
			if sh, err := s.shelf(stream.Name); err != nil {
				s.Log.Error("open a stream for the lake", "stream", stream.Name, "error", err)
			} else if sh.claim(&stream, time.Now()) {
				s.running.Go(func() {
					_ = sh.flush(ctx) // it keeps the failure
					sh.state.Lock()
					defer sh.state.Unlock()
					sh.busy = false
				})
			}
		}
	}
}

// pending returns how many records have yet to be written.
func (sh *shelf) pending() uint64 {
	through, _ := sh.reader.Committed()
	last, _ := sh.reader.End()
	return last - min(through, last)
}

// claim reports whether work is due, and then marks the shelf as busy.
func (sh *shelf) claim(stream *fleet.Stream, now time.Time) bool {
	pending, retain := sh.pending(), sh.Streams.Settings(sh.name).LakeRetain
	sh.state.Lock()
	defer sh.state.Unlock()
	if sh.busy || now.Before(sh.retry) {
		return false
	}
	if pending == 0 || sh.waiting.IsZero() {
		sh.waiting = now
	}
	size := float64(stream.Bytes) * float64(pending) / float64(max(stream.Records, 1))
	sh.busy = sh.failure != nil || now.Sub(sh.waiting) >= maxWait || size >= float64(min(dueBytes, stream.Quota/4)) || sh.expiryDue(retain, now)
	return sh.busy
}

func (c *schedule) expiryDue(retain time.Duration, now time.Time) bool {
	return retain > 0 && (retain != c.retain || now.Sub(c.expired) >= min(retain, time.Hour))
}

// flush writes every record that the stream now holds, and applies the retention if that is due.
func (sh *shelf) flush(ctx context.Context) error {
	for _, token := range []chan struct{}{sh.writing, sh.passes} {
		select {
		case token <- struct{}{}:
			defer func() { <-token }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	began, retain := time.Now(), sh.Streams.Settings(sh.name).LakeRetain
	sh.state.Lock()
	expiring := sh.expiryDue(retain, began)
	sh.state.Unlock()
	err := sh.write(ctx)
	if errors.Is(err, objects.ErrReplaced) {
		err = sh.write(ctx) // the last change of an earlier lead came first
	}
	if err == nil && expiring {
		err = sh.expire(ctx, began.Add(-retain))
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}

	sh.state.Lock()
	defer sh.state.Unlock()
	if err == nil {
		if sh.waiting, sh.failure, sh.retry, sh.wait = began, nil, began, 0; expiring {
			sh.expired, sh.retain = began, retain
		}
		return nil
	}
	err = fmt.Errorf("the lake cannot be written: %w", err)
	if sh.failure == nil {
		sh.Log.Error("write to the lake", "stream", sh.name, "error", err)
		sh.Events.Note(fleet.Event{Type: fleet.EventLakeFailed, Detail: sh.name + ": " + err.Error()})
	}
	sh.failure, sh.wait = err, min(max(2*sh.wait, time.Second), maxRetryWait)
	sh.retry = time.Now().Add(sh.wait)
	return err
}

// commit lets the stream drop the records through this number.
func (sh *shelf) commit(through uint64) error {
	sh.committing.Lock()
	defer sh.committing.Unlock()
	return sh.reader.Commit(through, nil)
}
