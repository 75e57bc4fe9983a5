// Package runs owns dispatch and results: every accepted run ends in exactly one
// result for each of its bots, and a status never lies.
//
// All state is in memory under one lock, and is rebuilt at start from the runs log.
// A method whose name ends in Locked needs that lock, whatever its receiver.
//
// An event, such as a new link or a timer, only schedules the tasks that it concerns.
// Before the lock is released, advanceLocked looks at each of them afresh and decides
// its next step. A step that must survive a crash takes effect once its entry is on disk.
package runs

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Limits bound the history, and the waits that a run does not set for itself. Zero means the default.
type Limits struct {
	// History is how long runs are kept. They go sooner if there are more than Runs.
	History time.Duration
	Runs    int
	// Patience is how long a bot that has gone away is waited for.
	Patience time.Duration
}

// Defaults and limits. docs/limits.md lists them.
const (
	defaultHistory  = 30 * 24 * time.Hour
	defaultRuns     = 200_000
	defaultPatience = time.Minute

	maxHistoryResults = 2_000_000
	maxHistoryBytes   = 2 << 30

	maxOpenRuns  = 100_000
	maxOpenTasks = 1_000_000
	maxOpenArgs  = 512 << 20
	// maxBacklog is how many bytes may wait for the disk before large results are read no further.
	maxBacklog = 128 << 20
	// maxRunOutput is the output that one run keeps. Its bots share it, but each keeps at least minBotOutput.
	maxRunOutput = 256 << 20
	minBotOutput = 4 << 10
)

// Events is the audit log of runs. It is *events.Logs outside tests.
type Events interface {
	// Audited returns the last entry of the runs log that was audited before this start.
	Audited() uint64
	RecordRuns(position uint64, items []events.Item)
	Flush()
}

// entryLog holds the runs log. It is *store.Log outside tests.
type entryLog interface {
	Append(data []byte) (seq uint64, err error)
	Get(ctx context.Context, seq uint64) (store.Entry, error)
	All(ctx context.Context) iter.Seq2[store.Entry, error]
	Trim(ctx context.Context, seq uint64) error
}

// Config is what the service needs.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Hub      *hub.Hub
	Events   Events
	Limits
}

// Service dispatches runs.
type Service struct {
	Config
	gateway     *gateway.Gateway
	log         entryLog
	storeErr    func() error // why the store has failed, or nil
	group       *commit.Group[entry]
	writeBuffer []byte // used only by write
	stopTrimmer context.CancelFunc
	trimmer     sync.WaitGroup

	mu      sync.Mutex
	stopped bool
	runs    map[fleet.RunID]*run
	bots    map[*registry.Bot]*botState
	// scheduled are the tasks to advance before the lock is released.
	scheduled []*task
	open      load
	// backlog is the bytes that wait for the disk.
	backlog      int
	backlogFell  sync.Cond
	history      history
	earlyCancels map[earlyCancel]time.Time
	// pickOffset rotates, so that bots which are equally good for Any take turns.
	pickOffset int
	ended      map[fleet.Status]int64
}

// load is what unfinished runs hold: how many they are, the results that they lack, and the bytes of their arguments.
type load struct{ runs, tasks, args int }

// Open rebuilds the runs from the log, and takes up the unfinished ones.
func Open(ctx context.Context, config Config) (*Service, error) {
	log, err := openLog(ctx, config.Store)
	if err != nil {
		return nil, err
	}
	storeErr := func() error { return context.Cause(config.Store.Failed()) }
	return open(ctx, config, log, storeErr)
}

func openLog(ctx context.Context, s *store.Store) (*store.Log, error) {
	return s.Log(ctx, "runs", store.Retention{})
}

func open(ctx context.Context, config Config, log entryLog, storeErr func() error) (*Service, error) {
	s := newService(config, log)
	s.storeErr = storeErr
	if err := s.replay(ctx); err != nil {
		return nil, err
	}
	s.group = commit.Start(s.write)
	s.mu.Lock()
	s.resumeLocked()
	s.settleAndUnlock()

	s.Hub.Listen(s)
	s.Registry.OnChange(s.botChanged)
	trimming, stop := context.WithCancel(context.Background())
	s.stopTrimmer = stop
	s.trimmer.Go(func() { s.keepTrimmed(trimming) })
	return s, nil
}

func newService(config Config, log entryLog) *Service {
	config.History = cmp.Or(config.History, defaultHistory)
	config.Runs = cmp.Or(config.Runs, defaultRuns)
	config.Patience = cmp.Or(config.Patience, defaultPatience)
	s := &Service{
		Config:       config,
		log:          log,
		runs:         map[fleet.RunID]*run{},
		bots:         map[*registry.Bot]*botState{},
		earlyCancels: map[earlyCancel]time.Time{},
		ended:        map[fleet.Status]int64{},
	}
	s.backlogFell.L = &s.mu
	return s
}

// Stop makes the service take no more steps. Unfinished runs go on at the next start.
func (s *Service) Stop() {
	s.stopTrimmer()
	s.trimmer.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for _, b := range s.bots {
		for _, t := range b.tasks {
			t.stopTimerLocked()
		}
	}
	s.backlogFell.Broadcast()
}

// Close stops the service, and writes the entries that are still queued.
func (s *Service) Close() {
	s.Stop()
	s.group.Close()
}

// Stats returns how many results are still to come, and the counts of those since the start.
func (s *Service) Stats() (pending int, ended map[fleet.Status]int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open.tasks, maps.Clone(s.ended)
}
