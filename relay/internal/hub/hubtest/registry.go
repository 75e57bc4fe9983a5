package hubtest

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// botNames are the bots of every test. They are enrolled as fake time begins, and have never linked.
var botNames = []string{"a", "b", "c", "d"}

// shared serves one test after another, since opening a registry costs ten syncs.
var shared struct {
	store    *store.Store
	registry *registry.Registry
	initial  map[*registry.Bot]*registry.State
}

// Main is the TestMain of a package that uses this one.
func Main(m *testing.M) {
	if err := runWithStore(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithStore(m *testing.M) error {
	dir, err := os.MkdirTemp("", "hubtest")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	shared.store, err = store.Open(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer shared.store.Close()
	table, err := store.OpenTable[registry.Record](context.Background(), shared.store, "bots")
	if err != nil {
		return err
	}
	fakeTimeBegins := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, name := range botNames {
		record := &registry.Record{Name: name, Key: identity.Hash([]byte(name)), Enrolled: fakeTimeBegins}
		if _, err := table.Put(name, record, 0); err != nil {
			return err
		}
	}
	defer closeRegistry()
	m.Run()
	return nil
}

// Registry returns a registry whose bots are as they were enrolled. It must be called outside a bubble.
func Registry(t testing.TB) *registry.Registry {
	gone := func(bot *registry.Bot) bool { return bot.State().Gone() }
	if shared.registry == nil || slices.ContainsFunc(shared.registry.All(), gone) {
		reopenRegistry(t) // a revocation cannot be undone
	}
	for bot, initial := range shared.initial {
		Check(t, bot.Change(func(state *registry.State) bool {
			*state = *initial
			return false
		}))
	}
	return shared.registry
}

func reopenRegistry(t testing.TB) {
	closeRegistry()
	addresses := func(string) transport.Addresses { return transport.Addresses{} }
	bots, err := registry.Open(t.Context(), registry.Config{Store: shared.store, Relay: addresses})
	Check(t, err)
	shared.registry = bots
	shared.initial = map[*registry.Bot]*registry.State{}

	// A bot's first request makes a channel that lasts as long as the registry. That must belong to no bubble.
	relay := New(t, bots)
	defer relay.Stop()
	for _, bot := range bots.All() {
		shared.initial[bot] = bot.State()
		relay.Request(bot.Name, http.MethodPost, wire.ResultsPath, "")
	}
}

func closeRegistry() {
	if shared.registry != nil {
		shared.registry.Close()
		shared.registry = nil
	}
}
