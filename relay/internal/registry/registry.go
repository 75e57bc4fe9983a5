// Package registry owns who belongs to the fleet: bots, people, keys, and the
// tokens and groups that let them in. It is read from memory and written through to the store.
package registry

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Config is what a registry needs.
type Config struct {
	Store  *store.Store
	Events *events.Logs
	// Relay and CA go into tokens. Relay returns the addresses in the order in which one caller should try them.
	Relay func(caller string) transport.Addresses
	CA    identity.Fingerprint
	// Invites is the folder in which WriteInvite leaves them.
	Invites string
	Version string
}

// Registry is the fleet's members.
type Registry struct {
	Config
	botTable     *store.Table[Record]
	tokenTable   *store.Table[token]
	memberTable  *store.Table[member]
	groupTable   *store.Table[fleet.SSOGroup]
	removedTable *store.Table[removedBot]
	catalogs     catalogs
	presence     *presenceLog
	entrants     *commit.Group[*entrant]
	listeners    []func(*Bot)
	witness      func(...Admission)
	hasEnded     func(Admission) bool
	enders       []func(name, by string) []fleet.EndedWork
	stop         context.CancelFunc
	upkeep       sync.WaitGroup

	// labelling is held from the reading of the old labels until the new ones are stored.
	labelling sync.Mutex
	// admitting is held across each change to who belongs, and guards tokens.
	admitting sync.Mutex
	tokens    map[identity.Fingerprint]store.Row[token]
	swept     time.Time
	// removals are the rows of removed, the oldest first.
	removals []store.Row[removedBot]

	mu      sync.RWMutex
	bots    map[string]*Bot
	removed map[string]store.Row[removedBot]
	members map[string]store.Row[member]
	// origins has every member by Origin. expiring has those, by name, with a key whose end is yet to be stored.
	origins  map[identity.Fingerprint]*member
	expiring map[string]*member
	groups   map[string]store.Row[fleet.SSOGroup]
	callers  map[credential]*gateway.Caller
	// sorted is bots by name. While unsorted is set, it lacks added and may have some that were removed.
	sorted, added []*Bot
	unsorted      bool
}

// credential has its kind, so that a public key cannot be shown as a bearer key with the same hash.
type credential struct {
	kind fleet.IdentityKind
	key  identity.Fingerprint
}

// Open reads the registry from the store.
func Open(ctx context.Context, config Config) (*Registry, error) {
	r := &Registry{
		Config: config,
		tokens: map[identity.Fingerprint]store.Row[token]{}, bots: map[string]*Bot{}, removed: map[string]store.Row[removedBot]{},
		members: map[string]store.Row[member]{}, callers: map[credential]*gateway.Caller{},
		origins: map[identity.Fingerprint]*member{}, expiring: map[string]*member{}, groups: map[string]store.Row[fleet.SSOGroup]{},
		witness: func(...Admission) {}, hasEnded: func(Admission) bool { return false },
	}
	presences, latest, err := openPresence(ctx, r.Store, r.All)
	if err != nil {
		return nil, err
	}
	started := time.Now()
	r.botTable, err = load(ctx, r.Store, "bots", func(row store.Row[Record]) error {
		latest[row.Value.Name].override(row.Value)
		presences.cover(row.Value, started)
		r.addBot(row, started)
		return nil
	})
	if err != nil {
		return nil, err
	}
	r.tokenTable, err = load(ctx, r.Store, "tokens", func(row store.Row[token]) error {
		r.tokens[row.Value.Hash] = row
		return nil
	})
	if err != nil {
		return nil, err
	}
	r.removedTable, err = load(ctx, r.Store, "removed", func(row store.Row[removedBot]) error {
		r.removed[row.Value.Name] = row
		r.removals = append(r.removals, row)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if r.groupTable, err = load(ctx, r.Store, "sso-groups", r.loadGroup); err != nil {
		return nil, err
	}
	if r.memberTable, err = load(ctx, r.Store, "members", r.loadMember); err != nil {
		return nil, err
	}
	r.presence, presences.Group = presences, commit.Start(presences.write)
	r.entrants = commit.Start(r.enrollAll)
	var background context.Context
	background, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.upkeep.Go(func() { r.keepLastSeen(background) })
	return r, nil
}

func load[T any](ctx context.Context, s *store.Store, name string, add func(store.Row[T]) error) (*store.Table[T], error) {
	table, err := store.OpenTable[T](ctx, s, name)
	if err != nil {
		return nil, err
	}
	rows, err := table.Rows(ctx)
	for i := 0; err == nil && i < len(rows); i++ {
		err = add(rows[i])
	}
	return table, err
}

// Close writes what waits.
func (r *Registry) Close() {
	r.stop()
	r.upkeep.Wait()
	r.entrants.Close()
	r.saveLastSeen()
	r.presence.Close()
}

// OnChange adds what is called when a bot is labelled, revoked, removed, replaced
// or found to be a clone. It must not call Change, and is added before the relay serves.
func (r *Registry) OnChange(listener func(*Bot)) { r.listeners = append(r.listeners, listener) }

func (r *Registry) changed(b *Bot) {
	for _, listener := range r.listeners {
		listener(b)
	}
}

// Authenticate implements gateway.Directory.
func (r *Registry) Authenticate(kind fleet.IdentityKind, key identity.Fingerprint) (*gateway.Caller, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	caller := r.callers[credential{kind, key}]
	switch {
	case caller == nil:
		return nil, fleet.Problemf(http.StatusUnauthorized, "the relay does not know this key: it was revoked, removed or replaced, or never let in").
			WithHint("ask an admin for a new token or key")
	case caller.Role == fleet.RoleBot && caller.Revoked():
		return nil, fleet.Problemf(http.StatusUnauthorized, "%s has been revoked", caller.By).
			WithHint("an admin can let it back in with `edgectl enroll %s --replace`", caller.Name)
	case caller.Ending() == nil && r.isOver(caller.Term): // KeepTerms has yet to notice
		return caller, expiredEnding(r.members[caller.Name].Value, caller.Term).Problem
	}
	return caller, caller.CheckAdmitted()
}

// Bot returns the named bot, or nil.
func (r *Registry) Bot(name string) *Bot {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.bots[name]
}

// BotOf returns the bot that a caller is, or nil if its key is no longer that bot's.
func (r *Registry) BotOf(caller *gateway.Caller) *Bot {
	if b := r.Bot(caller.Name); b != nil && b.caller == caller && !caller.Revoked() {
		return b
	}
	return nil
}

// View returns the named bot as targets see it, or nil.
func (r *Registry) View(name string) *fleet.Bot {
	if b := r.Bot(name); b != nil {
		return &b.State().View
	}
	return nil
}

// All returns every bot, by name. The slice is shared.
func (r *Registry) All() []*Bot {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.unsorted {
		return r.sorted
	}
	// Only the newcomers are sorted, since during an enrolment there are some at every call.
	byName := func(a, b *Bot) int { return strings.Compare(a.Name, b.Name) }
	slices.SortFunc(r.added, byName)
	all, rest := make([]*Bot, 0, len(r.sorted)+len(r.added)), r.sorted
	for _, b := range r.added {
		at, _ := slices.BinarySearchFunc(rest, b, byName)
		all, rest = append(append(all, rest[:at]...), b), rest[at:]
	}
	all = append(all, rest...)
	if len(all) > len(r.bots) {
		all = slices.DeleteFunc(all, func(b *Bot) bool { return r.bots[b.Name] != b })
	}
	r.sorted, r.added, r.unsorted = all, nil, false
	return all
}

// Match returns the bots that a target picks among those that are visible, by
// name. It is an error if there are none, or if a bot that is named in full is missing.
func (r *Registry) Match(text string, visible func(*Bot) bool) ([]*Bot, error) {
	if b := r.Bot(text); b != nil && visible(b) {
		return []*Bot{b}, nil
	}
	target, err := fleet.ParseTarget(text)
	if err != nil {
		return nil, err
	}
	names, only := target.Names()
	candidates := make([]*Bot, len(names))
	for i, name := range names {
		candidates[i] = r.Bot(name)
		if candidates[i] == nil || !visible(candidates[i]) {
			return nil, r.noSuchBot(name, visible)
		}
	}
	if !only {
		candidates = r.All()
	}
	var picked []*Bot
	for _, b := range candidates {
		if target.Match(&b.State().View) && visible(b) {
			picked = append(picked, b)
		}
	}
	if len(picked) == 0 {
		return nil, r.suggest(fleet.NotFound("no bot matches %q", fleet.Clip(text, 200)), text, visible)
	}
	return picked, nil
}

// SeenBy returns the test of whether a bot is within a caller's grant.
func SeenBy(caller *gateway.Caller) func(*Bot) bool {
	return func(b *Bot) bool { return caller.Sees(&b.State().View) }
}

// Named returns the bot of that name, if the caller sees it.
func (r *Registry) Named(caller *gateway.Caller, name string) (*Bot, error) {
	if b := r.Bot(strings.ToLower(name)); b != nil && SeenBy(caller)(b) {
		return b, nil
	}
	return nil, r.noSuchBot(name, SeenBy(caller))
}

func (r *Registry) noSuchBot(name string, visible func(*Bot) bool) error {
	return r.suggest(fleet.NotFound("there is no bot %q", fleet.Clip(name, 80)), name, visible)
}

// suggest offers the nearest name, or for a selector the nearest label.
func (r *Registry) suggest(problem *fleet.Problem, text string, visible func(*Bot) bool) error {
	candidates := map[string]bool{}
	for _, b := range r.All() {
		if !visible(b) {
			continue
		}
		problem.Hint = "`edgectl bots` lists them"
		if !strings.Contains(text, "=") {
			candidates[b.Name] = true
			continue
		}
		for key, value := range b.State().Labels {
			candidates[key+"="+value] = true
		}
	}
	if problem.Hint == "" {
		return problem.WithHint("there are none yet, and `edgectl enroll` adds one")
	}
	target, _ := fleet.ParseTarget(text) // one that is invalid tests nothing
	if slip := target.CheckSpelling(r.views(visible), nil); slip != nil {
		problem.Hint = slip.Error()
	}
	return problem.Suggest(text, slices.Collect(maps.Keys(candidates)))
}

// Vanished returns a stand-in for a bot that has been removed or replaced.
func (r *Registry) Vanished(name string) *Bot {
	b := &Bot{Name: name, registry: r}
	b.publish(State{Record: Record{Name: name}, Removed: true})
	return b
}
