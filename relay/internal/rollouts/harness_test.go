package rollouts

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

var app = Subject{fleet.RolloutDeployment, "app"}

// rig is the service over a real store and registry. The test plays the bots, and the service that owns the subject.
type rig struct {
	*Service
	t     testing.TB
	dir   string
	admin *gateway.Caller
	away  map[string]bool
	stop  func()
}

func botName(i int) string { return fmt.Sprintf("b%d", i) }

// newRig has the bots b0, b1 and so on, all online.
func newRig(t testing.TB, bots int) *rig {
	g := &rig{t: t, dir: t.TempDir(), away: map[string]bool{}}
	g.admin = g.caller(fleet.Grant{Name: "admin", Role: fleet.RoleAdmin})
	s, err := store.Open(g.dir, slog.New(slog.DiscardHandler))
	g.check(err)
	table, err := store.OpenTable[registry.Record](t.Context(), s, "bots")
	g.check(err)
	const writers = 64 // so that they share syncs
	var writing sync.WaitGroup
	for first := range writers {
		writing.Go(func() {
			for i := first; i < bots; i += writers {
				name := botName(i)
				if _, err := table.Put(name, &registry.Record{Name: name, Key: identity.Hash([]byte(name)), Linked: true}, 0); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writing.Wait()
	s.Close()
	g.open()
	t.Cleanup(func() { g.stop() })
	return g
}

func (g *rig) check(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func (g *rig) caller(grant fleet.Grant) *gateway.Caller {
	caller, err := gateway.NewCaller(grant, identity.Fingerprint{})
	g.check(err)
	return caller
}

func (g *rig) open() {
	ctx, log := context.Background(), slog.New(slog.DiscardHandler)
	s, err := store.Open(g.dir, log)
	g.check(err)
	logs, err := events.Open(ctx, s)
	g.check(err)
	bots, err := registry.Open(ctx, registry.Config{Store: s, Events: logs, Invites: g.dir})
	g.check(err)
	if bots.IsNew() {
		g.check(bots.AddFirstAdmin(identity.Hash([]byte("admin"))))
	}
	for _, bot := range bots.All() {
		g.setOnline(bot, !g.away[bot.Name])
	}
	links := hub.New(bots, hub.StoredRecords{}, logs, log)
	g.Service, err = Open(ctx, Config{Store: s, Registry: bots, Events: logs, Documents: documents.New(links, bots, s.OnHold)})
	g.check(err)
	g.stop = func() {
		g.Close()
		links.Stop()
		bots.Close()
		logs.Close()
		s.Close()
	}
}

func (g *rig) restart() {
	g.stop()
	g.open()
}

// restore restarts as from a backup, in which the rollout with this id is under way.
func (g *rig) restore(id string) {
	g.stop()
	s, err := store.Open(g.dir, slog.New(slog.DiscardHandler))
	g.check(err)
	held, err := Restored(g.t.Context(), s)
	s.Close()
	g.open()
	if err != nil || len(held) != 1 || held[0] != id {
		g.t.Fatalf("the restore holds %v, %v", held, err)
	}
}

// setOnline makes a bot one that is linked, or one that has been away for long.
func (g *rig) setOnline(bot *registry.Bot, online bool) {
	g.away[bot.Name] = !online
	g.check(bot.Change(func(state *registry.State) bool {
		state.Online, state.AwaySince = online, time.Now().Add(-time.Hour)
		return false
	}))
}

// start rolls a revision of the app out to the bots that are named, or to all.
func (g *rig) start(revision int, pace fleet.Pace, names ...string) *fleet.Rollout {
	g.t.Helper()
	var bots []*registry.Bot
	for _, name := range names {
		bots = append(bots, g.Registry.Bot(name))
	}
	if bots == nil {
		bots = g.Registry.All()
	}
	r, err := g.Start(Change{Subject: app, Revision: revision, Bots: bots, Pace: pace, By: "admin", Action: "deploy:app"})
	g.check(err)
	return r
}

// say reports for each bot in turn, with a step after each.
func (g *rig) say(revision int, state fleet.UpgradeState, names ...string) {
	for _, name := range names {
		g.Report(app, name, revision, state, "")
		g.check(g.step(nil))
	}
}

func (g *rig) steer(caller *gateway.Caller, name string) error {
	for _, v := range verbs {
		if v.name == name {
			id := g.Latest(app).ID
			return g.step(func() error { return g.steerLocked(caller, id, v) })
		}
	}
	return fmt.Errorf("there is no verb %q", name)
}

// served returns the revision of each bot as a digit, and then that of a bot that is enrolled later.
func (g *rig) served() (digits string) {
	for _, bot := range g.Registry.All() {
		digits += fmt.Sprint(g.Revision(app, bot.Name))
	}
	return fmt.Sprint(digits, " ", g.Revision(app, "later"))
}

func (g *rig) want(state fleet.RolloutState, served string) {
	g.t.Helper()
	g.check(g.step(nil))
	if r := g.Latest(app); r.State != state || g.served() != served {
		g.t.Fatalf("it is %s with %s and serves %q; want %s and %q", r.State, r.Counts, g.served(), state, served)
	}
}
