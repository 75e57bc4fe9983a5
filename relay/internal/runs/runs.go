// Package runs owns dispatch and results: every accepted run ends in exactly one
// result for each of its bots, and a status never lies.
//
// All state is in memory under one lock, and is rebuilt at start from the runs
// log. Whatever happens, the tasks that it touches are looked at afresh by
// advance, which alone decides what comes next. What must survive a crash takes
// effect only once its entry is on disk.
package runs

import (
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

// Limits bound the history, and the waits that are not a run's own. Zero means the default.
type Limits struct {
	// History is how long runs are kept. They go sooner if there are more than Runs.
	History time.Duration
	Runs    int
	// Patience is how long a bot that has gone away is waited for.
	Patience time.Duration
}

// Defaults and limits. docs/limits.md lists them.
const (
	defaultHistory = 30 * 24 * time.Hour
	defaultRuns    = 200_000
	maxResults     = 2_000_000
	maxBytes       = 2 << 30

	maxOpenRuns  = 100_000
	maxOpenTasks = 1_000_000
	maxOpenArgs  = 512 << 20
	// maxBacklog is how much may wait for the disk before results are read no further.
	maxBacklog = 128 << 20
	// runOutput is the output that one run keeps, shared among its bots, none of which keeps less than minKeep.
	runOutput, minKeep = 256 << 20, 4 << 10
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
	storeFailed context.Context
	group       *commit.Group[entry]
	scratch     []byte // the log writer's
	stop        context.CancelFunc
	trimmer     sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	runs    map[fleet.RunID]*run
	bots    map[*registry.Bot]*botState
	due     []*task // to be advanced before the lock is let go
	open    load
	backlog int
	drained *sync.Cond
	history history
	vetoes  map[veto]time.Time
	turn    int // breaks ties for Any
	ended   map[fleet.Status]int64
}

// load is what unfinished runs hold.
type load struct{ runs, tasks, args int }

// botState is one bot's share of the work.
type botState struct {
	bot   *registry.Bot
	link  *hub.Link
	tasks map[fleet.RunID]*task
	// queue is the queued runs that have yet to start, in the order sent. lead is the last that did.
	queue []*task
	lead  *task
	// sending is the size of the arguments that are out on link, and held the tasks that wait for it to fall.
	sending int
	held    []*task
}

// Open rebuilds the runs from the log, and takes up the unfinished ones.
func Open(ctx context.Context, config Config) (*Service, error) {
	log, err := config.Store.Log(ctx, "runs", store.Retention{})
	if err != nil {
		return nil, err
	}
	return open(ctx, config, log, config.Store.Failed())
}

func open(ctx context.Context, config Config, log entryLog, storeFailed context.Context) (*Service, error) {
	s := &Service{
		Config: config, log: log, storeFailed: storeFailed, runs: map[fleet.RunID]*run{}, bots: map[*registry.Bot]*botState{},
		vetoes: map[veto]time.Time{}, ended: map[fleet.Status]int64{},
	}
	s.drained = sync.NewCond(&s.mu)
	if s.History == 0 {
		s.History = defaultHistory
	}
	if s.Runs == 0 {
		s.Runs = defaultRuns
	}
	if s.Patience == 0 {
		s.Patience = time.Minute
	}
	if err := s.replay(ctx); err != nil {
		return nil, err
	}
	s.group = commit.Start(s.write)
	s.mu.Lock()
	s.resume()
	s.unlock()

	s.Hub.Listen(s)
	s.Registry.OnChange(s.botChanged)
	ctx, s.stop = context.WithCancel(context.Background())
	s.trimmer.Go(func() { s.keepTrimmed(ctx) })
	return s, nil
}

// Stop takes no more steps. Unfinished runs go on at the next start.
func (s *Service) Stop() {
	s.stop()
	s.trimmer.Wait()
	s.mu.Lock()
	s.closed = true
	for _, b := range s.bots {
		for _, t := range b.tasks {
			t.sleep()
		}
	}
	s.drained.Broadcast()
	s.mu.Unlock()
}

// Close stops, and writes what waits.
func (s *Service) Close() {
	s.Stop()
	s.group.Close()
}

// Stats returns how many bots have yet to give a result, and the results since the start.
func (s *Service) Stats() (pending int, ended map[fleet.Status]int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open.tasks, maps.Clone(s.ended)
}

func (s *Service) botState(bot *registry.Bot) *botState {
	b := s.bots[bot]
	if b == nil {
		b = &botState{bot: bot, tasks: map[fleet.RunID]*task{}}
		s.bots[bot] = b
	}
	return b
}

// touch has a task advanced before the lock is let go.
func (s *Service) touch(t *task) {
	if t != nil && !t.due {
		t.due = true
		s.due = append(s.due, t)
	}
}

// settle advances every task that was touched, and those that this touches in turn.
func (s *Service) settle() {
	if len(s.due) == 0 {
		return
	}
	now := time.Now()
	for i := 0; i < len(s.due); i++ {
		t := s.due[i]
		if s.due[i], t.due = nil, false; !s.closed {
			s.advance(t, now)
		}
	}
	s.due = s.due[:0]
}

func (s *Service) unlock() {
	s.settle()
	s.mu.Unlock()
}
