// Package rollouts owns which version each bot should run, and which revision it should have of a deployment,
// a policy or the fleet file. A rollout gives orders wave by wave, and bots say how they got on. They repeat
// themselves whenever they link, so progress is written once a second and none is lost for good.
//
// Waves, halting and steering are the same for all kinds. upgrades.go and shells.go have what is special to
// upgrades, and revisions.go and assignments.go what the services that own the other kinds call.
package rollouts

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/releases"
	"github.com/edgectl/edgectl/relay/internal/runs"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Config is what the service needs.
type Config struct {
	Store     *store.Store
	Registry  *registry.Registry
	Events    *events.Logs
	Documents *documents.Service
	Releases  *releases.Service
	Runs      *runs.Service
	// Patience is how long a wave waits for a bot that has gone away. It is a minute if zero.
	Patience time.Duration
}

// Service carries out rollouts.
type Service struct {
	Config
	ctx     context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup
	storage *storage
	// stepping is held across a step and its writes, so that they reach the store in order.
	stepping sync.Mutex
	// urgent asks for a step before the next second's.
	urgent      chan struct{}
	assignments assignments

	// mu is taken inside the documents' locks, so nothing of theirs is called under it.
	mu       sync.Mutex
	rollouts []*rollout
	// latest is each bot's place in the last upgrade that named it.
	latest map[string]*member
	ready  map[string]release.Readiness
	// subjects has the newest rollout of each subject that has not been ended.
	subjects map[Subject]*rollout
	// stale are the bots whose orders have changed since the last step.
	stale []string
}

// Open reads the rollouts, and goes on with them.
func Open(ctx context.Context, config Config) (s *Service, err error) {
	config.Patience = cmp.Or(config.Patience, time.Minute)
	s = &Service{
		Config: config, urgent: make(chan struct{}, 1),
		latest: map[string]*member{}, ready: map[string]release.Readiness{}, subjects: map[Subject]*rollout{},
	}
	var stored []*rollout
	if s.storage, stored, err = openStorage(ctx, config.Store); err != nil {
		return nil, err
	}
	for _, r := range stored {
		s.adoptLocked(r)
	}
	s.Documents.Provide(release.UpgradeDocument, documents.Kind{For: s.document, Heard: s.heard})
	s.Events.SeesRollout = s.concerns
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.Registry.OnRevoke(s.onRevoke)
	s.Registry.OnChange(s.forgetGone)
	if err := s.step(s.finishRevocationsLocked); err != nil {
		return nil, err
	}
	s.tasks.Go(s.keepStepping)
	return s, nil
}

func (s *Service) keepStepping() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		// A failed write stops the relay.
		select {
		case <-ticker.C:
			_ = s.step(nil)
			s.noteProgress()
		case <-s.urgent:
			_ = s.step(nil)
		case <-s.ctx.Done():
			return
		}
	}
}

// stepSoon asks for a step, and does not wait for it.
func (s *Service) stepSoon() {
	select {
	case s.urgent <- struct{}{}:
	default:
	}
}

// Close writes what waits.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.tasks.Wait()
	_ = s.step(s.saveSoaksLocked)
}

// step makes a change, if there is one, moves every rollout on, writes the outcome, and then tells the bots.
func (s *Service) step(change func() error) error {
	s.stepping.Lock()
	defer s.stepping.Unlock()
	s.mu.Lock()
	if change != nil {
		if err := change(); err != nil {
			s.mu.Unlock()
			return err
		}
	}
	var writes []func() error
	assigned := map[Subject]*assignment{}
	for _, r := range s.rollouts {
		s.advanceLocked(r, time.Now())
		changes := s.storage.changes(r)
		writes = append(writes, changes...)
		if !r.IsUpgrade() && (len(changes) > 0 || !r.assigned) {
			assigned[r.subject()], r.assigned = nil, true
		}
	}
	for subject := range assigned {
		assigned[subject] = assignmentOf(s.subjects[subject])
	}
	if r := s.pruneLocked(); r != nil {
		writes = append(writes, s.storage.removal(r))
	}
	stale := s.stale
	s.stale = nil
	s.mu.Unlock()

	for _, write := range writes {
		if err := write(); err != nil {
			return err
		}
	}
	if s.assignments.publish(assigned) {
		s.Documents.Sync(s.Registry.All()...)
		return nil
	}
	for _, name := range stale {
		if bot := s.Registry.Bot(name); bot != nil {
			s.Documents.Sync(bot)
		}
	}
	return nil
}
