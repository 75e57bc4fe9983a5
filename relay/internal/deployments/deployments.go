// Package deployments owns which files each bot should have. It checks and renders a deployment before
// it is applied, gives each bot its orders as the rollout reaches it, and keeps what the bots say of them.
package deployments

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/relay/internal/content"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/fleetfile"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/rollouts"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// tidyEvery is how often missing facts are looked for, those that were fixed are written, and revisions that no bot needs are forgotten.
const tidyEvery = time.Second

// Config is what the service needs.
type Config struct {
	Store     *store.Store
	Registry  *registry.Registry
	Hub       *hub.Hub
	Events    *events.Logs
	Documents *documents.Service
	Content   *content.Service
	Rollouts  *rollouts.Service
	FleetFile *fleetfile.Service
	Log       *slog.Logger
	// Secret is known only to the fleet's relays. It keeps the seal of a deployment's vars from being guessed at.
	Secret []byte
}

// Service keeps bots' files as the fleet file's deployments say.
type Service struct {
	Config
	table   *store.Table[record]
	current atomic.Pointer[catalog]
	digests digestCache
	stop    context.CancelFunc
	tidying sync.WaitGroup

	// writing is held across a change of the catalog or of a stored row.
	writing sync.Mutex
	// mayForget is set when a rollout has moved on, so that an earlier revision may be of no more use.
	mayForget atomic.Bool

	// mu is taken inside the documents' locks, so nothing of theirs or of the rollouts' is called under it.
	mu   sync.Mutex
	bots map[*registry.Bot]map[string]*progress
	// lackingFacts has the bots that were refused for a missing fact, each as it then was.
	lackingFacts map[*registry.Bot]*registry.State
}

// catalog is the deployments at one moment. It never changes.
type catalog struct {
	// versions has, for each deployment, the revisions that some bot has or may yet get, oldest first.
	versions map[string][]*version
	// latest has the newest of each, by name.
	latest  []*version
	clashes map[[2]string]string
}

func newCatalog(versions map[string][]*version) *catalog {
	c := &catalog{versions: versions}
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		c.latest = append(c.latest, c.newest(name))
	}
	c.clashes = findClashes(c.latest)
	return c
}

// newest returns nil if there is no such deployment.
func (c *catalog) newest(name string) *version {
	if all := c.versions[name]; len(all) > 0 {
		return all[len(all)-1]
	}
	return nil
}

// find returns nil if that revision is not kept.
func (c *catalog) find(name string, revision int) *version {
	for _, v := range c.versions[name] {
		if v.Revision == revision {
			return v
		}
	}
	return nil
}

func subjectOf(name string) rollouts.Subject {
	return rollouts.Subject{Kind: fleet.RolloutDeployment, Name: name}
}

// Open reads the deployments, and goes on with their rollouts.
func Open(ctx context.Context, config Config) (*Service, error) {
	s := &Service{Config: config, bots: map[*registry.Bot]map[string]*progress{}, lackingFacts: map[*registry.Bot]*registry.State{}}
	if err := s.load(ctx); err != nil {
		return nil, err
	}
	s.Documents.Provide(deployment.Document, documents.Kind{For: s.document, Heard: s.heard})
	s.Content.Register("deploy", content.User{Needed: s.needed, MayUpload: s.mayUpload, Owed: s.owed})
	s.Registry.OnChange(s.forgetGone)
	s.Rollouts.OnChange(func(rollouts.Subject) { s.mayForget.Store(true) })
	s.FleetFile.Deployer = s
	if err := s.resumeRollouts(); err != nil {
		return nil, err
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.mayForget.Store(true)
	s.tidying.Go(func() {
		for await.Sleep(ctx, tidyEvery) == nil {
			s.serveNewFacts()
			_ = s.tidy() // a failed write stops the relay
		}
	})
	return s, nil
}

// Close writes what waits.
func (s *Service) Close() {
	s.stop()
	s.tidying.Wait()
	_ = s.tidy()
}

// resumeRollouts does what a stop in the middle of an apply left undone.
func (s *Service) resumeRollouts() error {
	c := s.current.Load()
	for _, subject := range s.Rollouts.Subjects(fleet.RolloutDeployment) {
		if c.newest(subject.Name) != nil {
			continue
		}
		if err := s.Rollouts.End(subject, ""); err != nil {
			return err
		}
	}
	for _, v := range c.latest {
		if _, err := s.Rollouts.Start(v.change(s.botsOf(v), nil)); err != nil {
			s.Log.Error("a deployment's rollout cannot start; apply a new revision of it", "deployment", v.Name, "error", err)
		}
	}
	return nil
}

// botsOf returns the bots of a version's target, by name.
func (s *Service) botsOf(v *version) (bots []*registry.Bot) {
	for _, bot := range s.Registry.All() {
		if v.isFor(bot.State()) {
			bots = append(bots, bot)
		}
	}
	return bots
}

func (s *Service) forgetGone(bot *registry.Bot) {
	if !bot.State().Gone() {
		return
	}
	s.mu.Lock()
	delete(s.bots, bot)
	delete(s.lackingFacts, bot)
	s.mu.Unlock()
	for _, versions := range s.current.Load().versions {
		for _, v := range versions {
			v.notes.forget(bot.Name)
		}
	}
}
