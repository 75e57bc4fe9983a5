// Package streams owns the relay's streams: what bots upload and devices publish,
// how repeats are known, how long records stay, and who has yet to read them.
//
// A stream is a log in the store. One entry holds all the batches that arrived
// during the last sync, compressed as they came.
package streams

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// storeFormat is the version of a stream's row, its log and its readers.
const storeFormat = 1

// removalFormat is that of a row with erased records, or of a tombstone. An earlier version would show what they hide, so it must refuse them.
const removalFormat = 2

const streamsTable, readersTable = "streams", "readers"

// Config is what the service needs.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Events   *events.Logs
	Log      *slog.Logger
	// Reserve is how many bytes of the store's room streams leave free. Zero is the default.
	Reserve int64
}

// Service is the fleet's streams.
type Service struct {
	Config
	streamTable *store.Table[streamRow]
	readerTable *store.Table[readerRow]
	marksTable  *store.Table[deletedMarks]
	mayWrite    atomic.Pointer[func(bot, stream string) bool]
	budgets
	stop    context.CancelFunc
	running sync.WaitGroup

	copying sync.Mutex

	creating sync.Mutex // held across making a stream or a reader, and guards holders
	holders  []string

	mu       sync.Mutex
	journals map[string]*journal
	added    await.Signal
	// tombstones are by the name of the deleted stream.
	tombstones map[string]store.Row[streamRow]
	// marks are too.
	marks  map[string]store.Row[deletedMarks]
	closed bool
}

// streamRow holds the spec too, so that retention is right before the fleet file has been read.
type streamRow struct {
	Format  int         `json:"format"`
	Name    string      `json:"name"`
	Spec    stream.Spec `json:"spec"`
	Epochs  Epochs      `json:"epochs"`
	Evicted uint64      `json:"evicted,omitempty"`
	// Reserved is above every number that has been given out, or 0 if only version 0.1.0 has given any.
	Reserved uint64         `json:"reserved,omitempty"`
	Gaps     gaps           `json:"gaps,omitempty"`
	Damage   damage         `json:"damage,omitzero"`
	Untimed  untimedExample `json:"untimed,omitzero"`
	// Erased is all that is hidden, with that of an unfinished Erasure.
	Erased  *Erased  `json:"erased,omitempty"`
	Erasure *Erasure `json:"erasure,omitempty"`
	// Audit is the event of an erasure or a deletion, until the audit log has it.
	Audit *fleet.Event `json:"audit,omitempty"`
}

// Open reads the streams from the store.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{Config: config, journals: map[string]*journal{}, budgets: newBudgets()}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	if err := s.load(ctx); err != nil {
		s.Close()
		return nil, err
	}
	s.running.Go(func() { s.sweep(background) })
	s.running.Go(func() { s.followEvents(background) })
	return s, nil
}

func (s *Service) load(ctx context.Context) (err error) {
	if s.streamTable, err = store.OpenTable[streamRow](ctx, s.Store, streamsTable); err != nil {
		return err
	}
	rows, err := s.streamTable.Rows(ctx)
	if err != nil {
		return err
	}
	if err := s.loadDeletedMarks(ctx); err != nil {
		return err
	}
	live, tombstones, left := sortRows(rows)
	s.tombstones = tombstones
	for _, row := range live {
		j, err := s.openJournal(ctx, row)
		if err != nil {
			return err
		}
		s.journals[j.name] = j
	}
	if err := s.loadReaders(ctx, left); err != nil {
		return err
	}
	for _, name := range s.Deleting() {
		if err := s.discard(ctx, name, left[name]); err != nil {
			return err
		}
	}
	for _, j := range s.journals {
		if err := j.passReaders(); err != nil {
			return err
		}
		if err := j.audit(); err != nil {
			return err
		}
	}
	_, err = s.create(fleet.EventsStream, eventsSpec, true)
	return err
}

// Close stores what waits. Later writes are refused.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
	s.creating.Lock()
	s.closed = true
	s.creating.Unlock()
	for _, j := range s.all() {
		j.close()
	}
}

func (s *Service) journal(name string) *journal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.journals[name]
}

func (s *Service) all() []*journal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.journals))
}

// Names returns the streams that users write to, in order, and a channel that is closed when there is another.
func (s *Service) Names() ([]string, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.journals)), isReserved), s.added.Next()
}

// Used reports whether a stream has ever had a record.
func (s *Service) Used(name string) bool {
	j := s.journal(name)
	if j == nil {
		return false
	}
	held, _ := j.now()
	return j.gaps().lastGiven(held.after.Records) > 0
}

// Removed returns the number through which a stream has let go of its records.
func (s *Service) Removed(name string) uint64 {
	j := s.journal(name)
	if j == nil {
		return 0
	}
	held, _ := j.now()
	return held.before.Records
}

func isReserved(name string) bool {
	return name == fleet.EventsStream || strings.HasSuffix(name, deadSuffix)
}

// Settings returns what the fleet file says of a stream, or the defaults.
func (s *Service) Settings(name string) *stream.Settings {
	if j := s.journal(name); j != nil {
		return j.settings.Load()
	}
	defaults, _ := stream.Spec{}.Settings()
	return defaults
}

// writable returns a stream that users may write to, which exists once something names it.
func (s *Service) writable(name string) (*journal, error) {
	if err := fleet.CheckStreamName(name); err != nil {
		return nil, err
	}
	return s.create(name, stream.Spec{}, false)
}

// create returns the named journal, and makes it if need be. One that is not needed is held to the limit.
func (s *Service) create(name string, spec stream.Spec, needed bool) (*journal, error) {
	if j := s.journal(name); j != nil {
		return j, nil
	}
	s.creating.Lock()
	defer s.creating.Unlock()
	if j := s.journal(name); j != nil {
		return j, nil
	} else if s.closed {
		return nil, gateway.Stopping()
	}
	if of, isDead := strings.CutSuffix(name, deadSuffix); isDead && s.journal(of) == nil {
		return nil, noStream(of)
	}
	if names, _ := s.Names(); !needed && len(names) >= fleet.MaxStreams {
		return nil, fleet.Conflict("there are %d streams, which is the limit", len(names)).
			WithHint("write to one of them, and tell records apart by a field; or free one with `edgectl streams delete`")
	} else if low := s.lowDisk(); !needed && low != nil {
		return nil, low
	}
	row := &streamRow{Format: storeFormat, Name: name, Spec: spec, Epochs: Epochs{newEpoch(0)}, Reserved: reserveStep}
	revision, err := s.streamTable.Put(name, row, 0)
	if err != nil {
		return nil, err
	}
	j, err := s.openJournal(context.Background(), store.Row[streamRow]{Value: row, Revision: revision})
	if err != nil {
		_ = s.streamTable.Delete(revision) // so that the next attempt starts afresh
		return nil, err
	}
	for i := 0; err == nil && i < len(s.holders) && !isReserved(name); i++ {
		_, err = j.reader(s.holders[i])
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journals[name] = j
	s.added.Raise()
	return j, err
}

// Configure puts a fleet file into effect. Each stream in specs exists from now on,
// so it should have an empty Spec for those that only a collector names. All others
// go back to the defaults. mayWrite says whether a bot's collectors name a stream.
func (s *Service) Configure(specs map[string]stream.Spec, mayWrite func(bot, stream string) bool) error {
	for name, spec := range specs {
		if err := fleet.CheckStreamName(name); err != nil {
			return err
		} else if err := spec.Check(); err != nil {
			return fmt.Errorf("stream %s: %w", name, err)
		}
	}
	for name, spec := range specs {
		if _, err := s.create(name, spec, true); err != nil {
			return err
		}
	}
	names, _ := s.Names()
	for _, name := range names {
		if err := s.journal(name).configure(specs[name]); err != nil {
			return err
		}
		if dead := s.journal(name + deadSuffix); dead != nil {
			if err := dead.configure(deadSpec(s.Settings(name))); err != nil {
				return err
			}
		}
	}
	s.mayWrite.Store(&mayWrite)
	return nil
}

func (j *journal) configure(spec stream.Spec) error {
	settings, err := spec.Settings()
	if err != nil {
		return err
	}
	if j.settings.Swap(settings).Quota != settings.Quota {
		j.mu.Lock()
		j.full = nil
		j.mu.Unlock()
	}
	return j.changeRow(func(row *streamRow) (changed bool) {
		changed, row.Spec = !reflect.DeepEqual(row.Spec, spec), spec
		return changed
	})
}

func (j *journal) spec() stream.Spec { return j.stored.Load().Spec }
