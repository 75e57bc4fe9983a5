// Package hubtest runs a real hub, gateway and registry on fake time, for the tests
// of the hub and of the services that listen to it. Requests travel over pipes in
// memory, and the test plays the bots.
//
// The store cannot be used from a synctest bubble. So the registry is read from it
// before the bubble begins, and what the hub would write stays in memory.
package hubtest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// people may call the relay, besides the bots.
var people = []fleet.Grant{
	{Name: "ada", Role: fleet.RoleOperator},
	{Name: "bob", Role: fleet.RoleOperator},
	{Name: "vic", Role: fleet.RoleViewer},
	{Name: "only-b", Role: fleet.RoleOperator, Bots: "b"},
}

// Relay is the part of a relay that holds links.
type Relay struct {
	Registry *registry.Registry
	Hub      *hub.Hub
	Gateway  *gateway.Gateway

	t       testing.TB
	callers map[identity.Fingerprint]*gateway.Caller
	// running counts the handlers and the test's own readers, which end with requests.
	running     sync.WaitGroup
	requests    context.Context
	endRequests context.CancelFunc

	mu       sync.Mutex
	events   []fleet.Event
	writes   int
	writeErr error
}

// Run calls test in a synctest bubble, with a relay that has been started. Tests must not be parallel.
func Run(t *testing.T, test func(*testing.T, *Relay)) {
	bots := Registry(t)
	synctest.Test(t, func(t *testing.T) { test(t, New(t, bots)) })
}

// New starts a relay, which stops when the test ends.
func New(t testing.TB, bots *registry.Registry) *Relay {
	r := &Relay{Registry: bots, t: t, callers: map[identity.Fingerprint]*gateway.Caller{}}
	for _, grant := range people {
		key := identity.Hash([]byte(grant.Name))
		caller, err := gateway.NewCaller(grant, key)
		Check(t, err)
		r.callers[key] = caller
	}
	r.Start()
	t.Cleanup(r.Stop)
	return r
}

// Start gives the relay a new hub and a new gateway.
func (r *Relay) Start() {
	r.requests, r.endRequests = context.WithCancel(context.Background())
	r.Hub = hub.New(r.Registry, r, r, slog.New(slog.DiscardHandler))
	r.Gateway = gateway.New(r, "test", r.Note)
	r.Hub.Mount(r.Gateway)
}

// Stop stops the hub, and then ends every request, as a relay does.
func (r *Relay) Stop() {
	r.Hub.Stop()
	r.endRequests()
	r.running.Wait()
}

// Authenticate implements gateway.Directory. The bearer key of a person or a bot is its name.
func (r *Relay) Authenticate(_ fleet.IdentityKind, key identity.Fingerprint) (*gateway.Caller, error) {
	if caller := r.callers[key]; caller != nil {
		return caller, nil
	}
	return r.Registry.Authenticate(fleet.KindCertificate, key)
}

// Note implements hub.Events.
func (r *Relay) Note(event fleet.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

// Events returns the events that have been noted.
func (r *Relay) Events() []fleet.Event {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// Change implements hub.Records. It counts a write instead of making it.
func (r *Relay) Change(bot *registry.Bot, edit func(*registry.State) bool) error {
	var failure error
	err := bot.Change(func(state *registry.State) bool {
		before := *state
		if edit(state) {
			failure = r.write()
		}
		if failure != nil {
			*state = before
		}
		return false
	})
	if err != nil {
		return err
	}
	return failure
}

// SavePresence implements hub.Records.
func (r *Relay) SavePresence(*registry.Bot) { _ = r.write() }

func (r *Relay) write() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes++
	return r.writeErr
}

// Writes returns how often the hub has written to the store.
func (r *Relay) Writes() int {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.writes
}

// FailWrites makes each later write of the hub's fail with err.
func (r *Relay) FailWrites(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writeErr = err
}

// Edit changes a bot as an admin would, and waits for what follows from that.
func (r *Relay) Edit(name string, edit func(*registry.State)) {
	Check(r.t, r.Registry.Bot(name).Change(func(state *registry.State) bool {
		edit(state)
		return false
	}))
	synctest.Wait()
}

// State returns a bot's state once all is quiet.
func (r *Relay) State(name string) *registry.State {
	synctest.Wait()
	return r.Registry.Bot(name).State()
}

// Pass lets fake time go by, and waits for what that causes.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal ends the test unless got and want print alike.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if fmt.Sprintf("%+v", got) != fmt.Sprintf("%+v", want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
