// Package fleetfile owns the applied fleet file: its revisions, each bot's slice
// of it, what the bots say of theirs, and the collectors that run on the relay.
package fleetfile

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/collecting"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/trial"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/rollouts"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// Config is what the service needs.
type Config struct {
	Store     *store.Store
	Registry  *registry.Registry
	Documents *documents.Service
	Rollouts  *rollouts.Service
	Streams   *streams.Service
	Events    *events.Logs
	Log       *slog.Logger
	// Kinds are the sources that a fleet file may name.
	Kinds connector.Kinds
	// Private are the folders that hold the fleet's keys, which no collector may read.
	Private []string
	// Dir is the relay's own folder.
	Dir string
}

// Service keeps the fleet doing what the fleet file says.
type Service struct {
	Config
	// Deployer must be set before the relay serves.
	Deployer Deployer

	table *store.Table[revision]
	local *collecting.Set
	// orders are the rewinds that have yet to be made.
	orders *rewindOrders
	// paused has, for each of the relay's own collectors that waits for room, the reason.
	paused  sync.Map
	current atomic.Pointer[inForce]
	parts   []Part
	kept    atomic.Pointer[[]*config.File]

	// applying is held from the reading of the present revision until the next is in force.
	applying  sync.Mutex
	revisions []store.Row[revision]
	followers []func(*config.Plan)

	mu     sync.Mutex
	spools map[string]spoolNews
}

// inForce is a revision that bots are served.
type inForce struct {
	*config.Plan
	writers map[string][]writer // by stream
	// earlier is nil unless this is the present revision and has a rollout. It then has those that bots keep until
	// its rollout reaches them, and beforeRollouts is the one that they had when the fleet file had no rollout.
	earlier        map[int]*inForce
	beforeRollouts int
	// rolledOut is the number under which its rollout knows it, or 0.
	rolledOut int
}

func newInForce(r *revision) *inForce {
	p := &inForce{Plan: r.File.Plan(r.Revision.Revision, variable), writers: map[string][]writer{}}
	for _, right := range slices.Concat(rightsIn(r.File), r.Retired) {
		if bots, err := fleet.ParseGrant(right.Bots); err == nil {
			p.writers[right.Stream] = append(p.writers[right.Stream], writer{bots, right.Until})
		}
	}
	return p
}

// writer is the right of a target to write to a stream, for good if until is zero.
type writer struct {
	bots  fleet.Target
	until time.Time
}

// Open puts the stored revision into force.
func Open(ctx context.Context, c Config) (*Service, error) {
	s := &Service{Config: c, spools: map[string]spoolNews{}, parts: []Part{collectorsPart}}
	s.local = &collecting.Set{Kinds: c.Kinds, Sink: s.sink, Log: c.Log, Passes: trial.OpenPasses(c.Dir, "collectors", c.Log)}
	s.local.Env = guarded{connector.Machine{Connections: s.local.Connection}, c.Private}
	if err := s.load(ctx); err != nil {
		return nil, err
	}
	if err := s.openRewinds(ctx); err != nil {
		return nil, err
	}
	// A collector that came before the rules on its stream would take its first records past them.
	c.Documents.Provide(config.Document, documents.Kind{For: s.sliceOf, Heard: s.heard, Last: true})
	s.provideSchedules()
	c.Registry.OnChange(s.forgetGone)
	// None of these faults keeps the relay from starting, since it takes a relay to apply a better file.
	if err := s.enforce(s.latest()); err != nil {
		c.Log.Error("the fleet file is not wholly in force", "error", err)
	}
	for _, err := range s.current.Load().Unfilled {
		c.Log.Error(err.Error())
	}
	for _, refusal := range s.latest().File.Refusals(c.Kinds) {
		c.Log.Error(refusal)
	}
	return s, nil
}

// Close stops the relay's own collectors.
func (s *Service) Close() {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.local.Stop()
}

func variable(name string) (string, error) {
	if value, set := os.LookupEnv(name); set {
		return value, nil
	}
	return "", fleet.Invalid("the variable %s is not set on the relay", name).WithHint("add it to the relay's environment, and restart the relay")
}

// enforce makes a stored revision the one that streams, bots and the relay's own collectors follow.
func (s *Service) enforce(r *revision) error {
	s.noteKept()
	next := newInForce(r)
	if r.Pacing.Rollout != 0 {
		s.keepEarlier(next, r.Pacing)
	}
	s.current.Store(next)
	specs, err := r.File.StreamSpecs()
	if err == nil {
		err = s.Streams.Configure(specs, s.mayWrite)
	}
	err = cmp.Or(err, s.dropStaleRewinds())
	s.applyOwn()
	for _, follow := range s.followers {
		follow(next.Plan)
	}
	s.Documents.Sync(s.Registry.All()...)
	return err
}

// applyOwn starts and stops the relay's own collectors.
func (s *Service) applyOwn() {
	s.local.Apply(cmp.Or(s.current.Load().Slice(nil), &config.Slice{}), nil, false)
}

// Follow calls follow with the revision in force, and then with each next one, once its streams exist.
func (s *Service) Follow(follow func(*config.Plan)) {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.followers = append(s.followers, follow)
	follow(s.current.Load().Plan)
}

// Env returns the environment of a connector on the relay, which keeps it out of the fleet's keys.
func (s *Service) Env(plan *config.Plan) connector.Env {
	find := func(name string) *connector.Connection {
		c, _ := plan.Connection(name) // the cause was logged when the plan was made
		return c
	}
	return guarded{connector.Machine{Connections: find}, s.Private}
}

func (s *Service) mayWrite(bot, stream string) bool {
	view := s.Registry.View(bot)
	allows := func(w writer) bool { return w.bots.Match(view) && s.lingers(w.until) }
	return view != nil && (slices.ContainsFunc(s.current.Load().writers[stream], allows) || slices.ContainsFunc(s.inForceFor(bot).writers[stream], allows))
}

func (s *Service) forgetGone(bot *registry.Bot) {
	if bot.State().Gone() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.spools, bot.Name)
	}
}

func (s *Service) sliceOf(bot *registry.Bot) []byte {
	state := bot.State()
	if state.Gone() {
		return nil
	}
	return s.PlanFor(bot).Slice(&state.View).Encode()
}
