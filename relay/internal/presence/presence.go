// Package presence owns the events bot.missing and bot.back. It counts how long each bot has been away
// in the time that a relay has spent running, so neither a stop nor a step of the clock adds to that.
package presence

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// lookEvery is how often the bots are looked at. One pass over all costs less than a timer for each.
	lookEvery = time.Second
	// longestStep is the most that counts between two looks, so that a relay which was suspended does not blame its bots.
	longestStep = 5 * time.Second
)

// Config is what the service needs.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Events   *events.Logs
}

// Service tells of bots that stay away, and of their return.
type Service struct {
	Config
	missingAfter atomic.Int64

	// Only Open and Run use the rest.
	tracker    *tracker
	checkpoint *checkpoints
}

// Open reads which bots were away. It must be called before any bot can link.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{Config: config, tracker: newTracker()}
	s.SetMissingAfter(fleet.DefaultMissingAfter)
	checkpoint, stored, err := openCheckpoints(ctx, config)
	if err != nil {
		return nil, err
	}
	s.checkpoint = checkpoint
	for name, absence := range stored {
		if bot := s.Registry.Bot(name); bot != nil {
			s.tracker.restore(bot.State(), absence)
		}
	}
	return s, s.checkpoint.save(s.tracker)
}

// SetMissingAfter says how long a bot may be away. It applies also to those that are away now.
func (s *Service) SetMissingAfter(d time.Duration) { s.missingAfter.Store(int64(d)) }

// Run watches the bots until ctx ends.
func (s *Service) Run(ctx context.Context) {
	last := time.Now()
	for await.Sleep(ctx, lookEvery) == nil {
		now := time.Now()
		s.look(min(now.Sub(last), longestStep))
		last = now
		if s.checkpoint.isDue(s.tracker) && s.checkpoint.save(s.tracker) != nil {
			return // the relay stops
		}
	}
	_ = s.checkpoint.save(s.tracker) // without it, the next start reads more of the events
}

func (s *Service) look(elapsed time.Duration) {
	states := func(yield func(*registry.State) bool) {
		for _, bot := range s.Registry.All() {
			if !yield(bot.State()) {
				return
			}
		}
	}
	if s.Store.OnHold() {
		elapsed = 0 // a held relay may expect bots that have since been removed
	}
	for _, event := range s.tracker.look(states, elapsed, time.Duration(s.missingAfter.Load())) {
		s.Events.Note(event)
	}
}
