// Package runs owns dispatch and results: every accepted run ends in exactly one
// result for each of its bots, and a status never lies.
//
// Unfinished and recent runs are in memory under one lock, and a start rebuilds them from the
// journal's tail. Checkpoints move the others to pages on disk, and keep only their ids.
// A method whose name ends in Locked needs that lock, whatever its receiver.
//
// An event, such as a new link or a timer, only schedules the tasks that it concerns.
// Before the lock is released, advanceLocked looks at each of them afresh and decides
// its next step. A step that must survive a crash takes effect once its entry is on disk.
package runs

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"sync/atomic"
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
	Record(event fleet.Event) error
	Flush()
}

// Config is what the service needs.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Hub      *hub.Hub
	Events   Events
	// Note records an event that is about no run that was sent.
	Note func(fleet.Event)
	Limits
}

// Service dispatches runs.
type Service struct {
	Config
	gateway *gateway.Gateway
	storage storage
	// local is nil in the service that is itself the history of local runs.
	local *localRuns
	// logs are the journal, and the shares of large outputs that are in use.
	logs         [maxShares + 1]atomic.Pointer[sizedLog]
	journal      *sizedLog
	pages, index entryLog
	group        *commit.Group[entry]
	upkeepDue    atomic.Bool
	started      time.Time
	stopLoops    context.CancelFunc
	loops        sync.WaitGroup

	// These are used only by the writer, which is the goroutine that calls write.
	writeBuffer    []byte
	tail           tail
	indexTrimmedTo uint64
	// owners has the sender whose large results go to each share, from share 1 on.
	owners []string
	// outputsFit is whether the disk had room for outputs when it was last asked, and unchecked is the bytes written since.
	outputsFit bool
	unchecked  int64

	mu      sync.Mutex
	stopped bool
	// held is true until the store's hold ends. No task takes a step meanwhile, but to end.
	held bool
	// runs are those that are not yet in pages.
	runs       map[fleet.RunID]*run
	lastNumber uint64
	bots       map[*registry.Bot]*botState
	lastRoom   room
	digestKey  []byte
	// scheduled are the tasks to advance before the lock is released.
	scheduled []*task
	open      load
	openBy    map[string]load
	// backlog is the bytes that wait for the disk, and backlogOfRuns those of them that could not be let go.
	backlog, backlogOfRuns int
	backlogFell            sync.Cond
	history                history
	earlyCancels           map[earlyCancel]time.Time
	// pickOffset rotates, so that bots which are equally good for Any take turns.
	pickOffset int
	ended      map[fleet.Status]int64
	timer      Timer
}

// Open rebuilds the runs from the last checkpoint, and takes up the unfinished ones.
func Open(ctx context.Context, config Config) (*Service, error) {
	storage := realStorage{config.Store, config.Registry}
	local, err := openLocal(ctx, config, storage)
	if err != nil {
		return nil, err
	}
	s, err := open(ctx, config, storage)
	if err != nil {
		local.history.Close()
		return nil, err
	}
	s.local = local
	return s, nil
}

func open(ctx context.Context, config Config, storage storage) (*Service, error) {
	s := newService(config, storage)
	if err := s.rebuild(ctx); err != nil {
		return nil, err
	}
	s.begin()
	s.Hub.Listen(s)
	s.Registry.OnChange(s.botChanged)
	s.Registry.OnRevoke(s.senderRevoked)
	return s, nil
}

// rebuild reads the runs from the logs.
func (s *Service) rebuild(ctx context.Context) error {
	if err := s.load(ctx); err != nil {
		return err
	}
	if err := s.checkTail(ctx); err != nil {
		return err
	}
	return s.replay(ctx, s.tail.from)
}

// begin starts the writer and the loops, and takes up the unfinished runs.
func (s *Service) begin() {
	s.group = commit.Start(s.write)
	s.mu.Lock()
	s.resumeLocked()
	s.settleAndUnlock()
	// The history is within its limits, and the disk has what room can be made, before anything is served.
	s.askForUpkeep()
	<-s.group.Flushed()

	running, stop := context.WithCancel(context.Background())
	s.stopLoops = stop
	s.loops.Go(func() { s.keepUp(running) })
	s.loops.Go(func() { s.awaitResume(running) })
}

// awaitResume lets every task go on once the store is not on hold.
func (s *Service) awaitResume(ctx context.Context) {
	select {
	case <-s.storage.Resumed():
	case <-ctx.Done():
		return
	}
	s.mu.Lock()
	defer s.settleAndUnlock()
	s.checkHoldLocked()
}

// checkHoldLocked reports whether the store is on hold, and schedules every task if that has just ended.
func (s *Service) checkHoldLocked() bool {
	if s.held && !s.storage.OnHold() {
		s.held = false
		for _, b := range s.bots {
			s.scheduleBotLocked(b)
		}
	}
	return s.held
}

func newService(config Config, storage storage) *Service {
	config.History = cmp.Or(config.History, defaultHistory)
	config.Runs = cmp.Or(config.Runs, defaultRuns)
	config.Patience = cmp.Or(config.Patience, defaultPatience)
	s := &Service{
		Config:       config,
		storage:      storage,
		started:      time.Now(),
		held:         storage.OnHold(),
		history:      history{pageOf: map[fleet.RunID]*page{}},
		runs:         map[fleet.RunID]*run{},
		bots:         map[*registry.Bot]*botState{},
		openBy:       map[string]load{},
		earlyCancels: map[earlyCancel]time.Time{},
		ended:        map[fleet.Status]int64{},
	}
	s.backlogFell.L = &s.mu
	return s
}

// Stop makes the service take no more steps. Unfinished runs go on at the next start.
func (s *Service) Stop() {
	s.stopLoops()
	s.loops.Wait()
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
	if s.local != nil {
		s.local.history.Close()
	}
}

// Stats returns how many results are still to come, and the counts of those since the start.
func (s *Service) Stats() (pending int, ended map[fleet.Status]int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open.tasks, maps.Clone(s.ended)
}
