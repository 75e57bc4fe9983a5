// Package rollouts owns which version each bot should run. A rollout gives orders
// wave by wave, and shells say how they got on. Shells repeat themselves whenever
// their bots link, so progress is written once a second and none is lost for good.
package rollouts

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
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

	// mu is taken inside the documents' locks, so nothing of theirs is called under it.
	mu       sync.Mutex
	rollouts []*rollout
	// latest is each bot's place in the last rollout that named it.
	latest map[string]*member
	ready  map[string]release.Readiness
	// stale are the bots whose orders have changed since the last step.
	stale []string
}

// Open reads the rollouts, and goes on with them.
func Open(ctx context.Context, config Config) (s *Service, err error) {
	config.Patience = cmp.Or(config.Patience, time.Minute)
	s = &Service{Config: config, latest: map[string]*member{}, ready: map[string]release.Readiness{}}
	var stored []*rollout
	if s.storage, stored, err = openStorage(ctx, config.Store); err != nil {
		return nil, err
	}
	for _, r := range stored {
		s.adopt(r)
	}
	s.Documents.Provide(release.UpgradeDocument, documents.Kind{For: s.document, Heard: s.heard})
	s.Events.SeesRollout = s.concerns
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.Registry.OnRevoke(s.onRevoke)
	s.Registry.OnChange(s.forgetGone)
	if err := s.step(s.finishRevocations); err != nil {
		return nil, err
	}
	s.tasks.Go(func() {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		for s.ctx.Err() == nil {
			select {
			case <-ticker.C:
			case <-s.ctx.Done():
			}
			_ = s.step(nil) // a failed write stops the relay
		}
	})
	return s, nil
}

// Close writes what waits.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.tasks.Wait()
	_ = s.step(s.saveSoaks)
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
	for _, r := range s.rollouts {
		s.advance(r, time.Now())
		writes = append(writes, s.storage.changes(r)...)
	}
	if r := s.prune(); r != nil {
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
	for _, name := range stale {
		if bot := s.Registry.Bot(name); bot != nil {
			s.Documents.Sync(bot)
		}
	}
	return nil
}

// order returns what a bot should install, and nils if nothing.
func (s *Service) order(bot string) (*release.Order, *fleet.Release) {
	m := s.latest[bot]
	if m == nil || !m.ordered || m.State.Ended() || !m.rollout.moving() && !m.State.Swapping() {
		return nil, nil
	}
	r := m.rollout
	published, err := s.Releases.Release(r.Version)
	if err != nil {
		return nil, nil
	}
	return &release.Order{Rollout: r.ID, Release: published.Manifest, Probation: r.ProbationTime, Check: r.Check != ""}, published
}

// Ordered returns the release that a bot has been told to install, or nil.
func (s *Service) Ordered(bot *registry.Bot) *fleet.Release {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, published := s.order(bot.Name)
	return published
}

// document is only a notice. The shell asks for the order itself, as it would if the bot were broken.
func (s *Service) document(bot *registry.Bot) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if order, _ := s.order(bot.Name); order != nil {
		return []byte(order.Rollout)
	}
	return nil
}

func (s *Service) heard(bot *registry.Bot, held documents.Held) {
	var ready release.Readiness
	if json.Unmarshal(held.Status, &ready) == nil {
		ready.Hold = fleet.Clip(ready.Hold, maxDetail)
		s.mu.Lock()
		defer s.mu.Unlock()
		if !bot.State().Gone() {
			s.ready[bot.Name] = ready
		}
	}
}

func (s *Service) forgetGone(bot *registry.Bot) {
	if bot.State().Gone() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.ready, bot.Name)
	}
}
