// Package lake owns the Parquet copy of each stream, and reading across it and the stream.
//
// The files are the only record of what has been written. A day's files hold its records in
// the order of _seq, so after a crash the newest one says which records to pass over. Records
// wait in the stream, not in memory: a pass takes them from there when enough have come.
//
// A catalog in the store says what each file should hold, so that one which is damaged or
// missing is named, and can be written again from the stream.
package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

const (
	// storeFormat is the version of the place's ID file, and of the list of columns.
	storeFormat = 1
	// ReaderName is that of the lake among the readers of each stream.
	ReaderName = "lake"

	// Records are written once they have waited for usualWait, or take dueBytes or a quarter of the quota in their stream.
	// A file that is costly to replace is left alone for sparingWait, unless they take that much.
	usualWait, sparingWait = 30 * time.Second, 5 * time.Minute
	dueBytes               = 8 << 20
	// maxPasses is how many streams are written at once, which bounds the memory that it takes.
	maxPasses = 2
	// maxSearches run at once, with the checks, and others wait.
	maxSearches = 32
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
	// now is the clock of the schedule.
	now func() time.Time
	// These have a token for each that is under way.
	passes   *semaphore.Weighted
	searches *share.Pool
	stop     context.CancelFunc
	running  sync.WaitGroup
	place    place
	// surveyed is closed, by markSurveyed, once the lake has been looked over since the start.
	surveyed     chan struct{}
	markSurveyed func()

	catalogTable *store.Table[entry]
	// folders is held while a deleted stream's folder is emptied, and while folders are taken for lost streams.
	folders sync.Mutex

	mu    sync.Mutex
	lakes map[string]*streamLake
	// stored are the catalogs that the store had at the start.
	stored map[string]*catalog
}

// streamLake is one stream's part of the lake.
type streamLake struct {
	*Service
	name    string
	reader  *streams.Reader
	catalog *catalog

	// writing is held across a pass or a mend, and guards tidied and schema. changing is held across one change of a file or of the catalog.
	writing, changing *semaphore.Weighted
	tidied            bool
	// schema is what the stream's schema file was last made to hold.
	schema []byte
	// committing is held for reading by whoever needs the stream to keep what the lake lacks.
	committing sync.RWMutex

	state sync.Mutex
	// columnsHarm is what was wrong with the list of columns when it was last read.
	columnsHarm fleet.LakeHarm
	schedule
}

// schedule is when a stream's lake is next worked on.
type schedule struct {
	busy bool
	// waiting is since when there have been records to write.
	waiting time.Time
	// spareUntil is when a file that the last pass left, and that is costly to replace, may be replaced again.
	spareUntil time.Time
	// schemaDue is set if the schema file was found not to describe the files.
	schemaDue bool
	// expired is when files past the retention, which was retain, were last removed.
	expired time.Time
	retain  time.Duration
	failure error
	retry   time.Time
	pauses  await.Backoff
}

// Open starts writing. The place need not be within reach: records wait in their streams until it is.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{
		Config: config, self: &gateway.Caller{Grant: fleet.Grant{Role: fleet.RoleAdmin}}, now: time.Now,
		passes: semaphore.NewWeighted(maxPasses), searches: share.Places(maxSearches, gateway.BusyPatience),
		lakes: map[string]*streamLake{}, surveyed: make(chan struct{}),
	}
	s.markSurveyed = sync.OnceFunc(func() { close(s.surveyed) })
	if err := s.Streams.HoldAll(ReaderName); err != nil {
		return nil, err
	}
	if err := s.place.load(ctx, s.Store); err != nil {
		return nil, err
	}
	var err error
	if s.catalogTable, s.stored, err = loadCatalogs(ctx, s.Store); err != nil {
		return nil, err
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	if s.Files == nil {
		problem := fleet.AsProblem(s.absent())
		s.Log.Warn(problem.Detail, "hint", problem.Hint)
		s.markSurveyed()
		return s, nil
	}
	s.running.Go(func() { s.keepSurveying(ctx) })
	s.running.Go(func() { s.watch(ctx) })
	return s, nil
}

// Close stops writing. What has not been written stays in the streams.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
}

// streamLake returns the part of the lake of a stream that exists.
func (s *Service) streamLake(name string) (*streamLake, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sl := s.lakes[name]; sl != nil && !sl.reader.IsDeleted() {
		return sl, nil
	}
	reader, err := s.Streams.ReaderOfExisting(name, ReaderName)
	if err != nil {
		return nil, err
	}
	if s.Streams.IsDeleting(name) {
		return nil, fleet.Problemf(http.StatusServiceUnavailable, "the lake still has files of the deleted stream %s", name).
			WithHint("the relay keeps trying to remove them, and its log says why it cannot; new records wait in the stream")
	}
	sl := &streamLake{Service: s, name: name, reader: reader, catalog: s.stored[name], writing: semaphore.NewWeighted(1), changing: semaphore.NewWeighted(1)}
	if sl.catalog == nil {
		sl.catalog = newCatalog(s.catalogTable)
	}
	sl.pauses = await.Backoff{First: time.Second, Longest: maxRetryWait}
	s.lakes[name] = sl
	return sl, nil
}

func (s *Service) watch(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for _, stream := range s.Streams.List(s.self) {
			if stream.Name == fleet.EventsStream || ctx.Err() != nil {
				continue
			}
			sl, err := s.streamLake(stream.Name)
			if err != nil && !s.isDeleted(stream.Name) {
				s.Log.Error("open a stream for the lake", "stream", stream.Name, "error", err)
			} else if err == nil && sl.claim(&stream) {
				s.running.Go(func() { sl.work(ctx) })
			}
		}
	}
}

// work does what was claimed.
func (sl *streamLake) work(ctx context.Context) {
	_ = sl.flush(ctx) // it keeps the failure
	sl.state.Lock()
	defer sl.state.Unlock()
	sl.busy = false
}

// pending returns how many records have yet to be written.
func (sl *streamLake) pending() uint64 {
	through, _ := sl.reader.Committed()
	return sl.reader.CountAfter(through)
}

// claim reports whether work is due, and if so notes that it is under way.
func (sl *streamLake) claim(stream *fleet.Stream) bool {
	now, pending, retain := sl.now(), sl.pending(), sl.retention()
	sl.state.Lock()
	defer sl.state.Unlock()
	if sl.busy || now.Before(sl.retry) {
		return false
	}
	if pending == 0 || sl.waiting.IsZero() {
		sl.waiting = now
	}
	size := float64(stream.Bytes) * float64(pending) / float64(max(stream.Records, 1))
	isLarge := size >= float64(min(dueBytes, stream.Quota/4))
	hasWaited := now.Sub(sl.waiting) >= usualWait && !now.Before(sl.spareUntil)
	sl.busy = sl.failure != nil || sl.schemaDue || hasWaited || isLarge || sl.isRewound() || sl.expiryDueLocked(retain, now)
	return sl.busy
}

// isHoldingBack reports whether records wait only to spare a file, and would otherwise have been written.
func (sl *streamLake) isHoldingBack() bool {
	now := sl.now()
	sl.state.Lock()
	defer sl.state.Unlock()
	return sl.failure == nil && now.Sub(sl.waiting) >= usualWait && now.Before(sl.spareUntil)
}

// isRewound reports whether records from before the last restore have yet to be compared with the files.
func (sl *streamLake) isRewound() bool {
	through, _ := sl.reader.Committed()
	epochs := sl.reader.Epochs()
	return through < epochs[len(epochs)-1].After && sl.pending() > 0
}

func (sl *streamLake) expiryDueLocked(retain time.Duration, now time.Time) bool {
	return retain > 0 && !sl.Store.OnHold() && (retain != sl.retain || now.Sub(sl.expired) >= min(retain, time.Hour))
}

// beginWriting waits until the stream's files may be written, by the caller alone until it calls end.
func (sl *streamLake) beginWriting(ctx context.Context) (end func(), err error) {
	if err := sl.writing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := sl.checkExists(); err != nil {
		sl.writing.Release(1)
		return nil, err
	}
	if err := sl.passes.Acquire(ctx, 1); err != nil {
		sl.writing.Release(1)
		return nil, err
	}
	return func() {
		sl.passes.Release(1)
		sl.writing.Release(1)
	}, nil
}

// flush writes every record that the stream now holds, and writes the schema and applies the retention if those are due.
func (sl *streamLake) flush(ctx context.Context) error {
	end, err := sl.beginWriting(ctx)
	if err != nil {
		return err
	}
	defer end()
	began, retain := sl.now(), sl.retention()
	sl.state.Lock()
	expiring, describing := sl.expiryDueLocked(retain, began), sl.schemaDue
	sl.state.Unlock()
	err = sl.write(ctx)
	if errors.Is(err, objects.ErrReplaced) {
		err = sl.write(ctx) // the last change of an earlier lead came first
	}
	if err == nil && describing {
		err = sl.describeAgain(ctx)
	}
	if err == nil && expiring {
		err = sl.expire(ctx)
	}
	if stopped := cmp.Or(ctx.Err(), sl.checkExists()); err != nil && stopped != nil {
		return stopped
	}

	sl.state.Lock()
	defer sl.state.Unlock()
	if err == nil {
		sl.waiting, sl.failure, sl.retry = began, nil, began
		sl.pauses.Reset()
		if expiring {
			sl.expired, sl.retain = began, retain
		}
		return nil
	}
	err = fmt.Errorf("the lake cannot be written: %w", err)
	if sl.failure == nil {
		sl.Log.Error("write to the lake", "stream", sl.name, "error", err)
		sl.Events.Note(fleet.Event{Type: fleet.EventLakeFailed, Detail: sl.name + ": " + err.Error()})
	}
	sl.failure = err
	sl.retry = sl.now().Add(sl.pauses.Next())
	return err
}

// commit lets the stream drop the records through this number.
func (sl *streamLake) commit(through uint64) error {
	sl.committing.Lock()
	defer sl.committing.Unlock()
	return sl.reader.Commit(through, nil)
}
