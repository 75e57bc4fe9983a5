package registry

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// maxSkew is how wrong a bot's clock may be before a warning names it.
const maxSkew = 30 * time.Second

const maxShellWarnings = 8

// Record is what the store holds of a bot.
type Record struct {
	Name     string               `json:"name"`
	Key      identity.Fingerprint `json:"key"`
	Labels   fleet.Labels         `json:"labels"`
	Enrolled time.Time            `json:"enrolled"`
	Revoked  bool                 `json:"revoked,omitempty"`
	Clone    bool                 `json:"clone,omitempty"`
	// Founded is when the name was enrolled, if this machine took it over from another.
	Founded time.Time `json:"founded,omitzero"`

	// Epoch counts the bot's stores. Store names the present one, and Session the
	// last process that linked with it. JournalSeq is how far that store's journal had come.
	Epoch      uint64 `json:"epoch"`
	Store      uint64 `json:"store"`
	Session    string `json:"session"`
	JournalSeq uint64 `json:"mark"`

	Report    wire.Report `json:"report"`
	Transport string      `json:"transport"`
	// Linked stays true while the relay is down, so that a restart costs no write.
	Linked   bool      `json:"linked"`
	LastSeen time.Time `json:"last_seen,omitzero"`
}

// State is a bot at one moment. It never changes.
type State struct {
	Record
	// View is what targets match.
	View    fleet.Bot
	Catalog *Catalog
	// Online is true while this relay holds its link. Otherwise AwaySince says since when it has not.
	Online    bool
	AwaySince time.Time
	// Removed is true once the name is free, or another key's.
	Removed bool
}

// Gone reports whether the bot can never link again.
func (s *State) Gone() bool { return s.Revoked || s.Removed }

// Bot is one enrolled key.
type Bot struct {
	Name     string
	registry *Registry
	caller   *gateway.Caller
	state    atomic.Pointer[State]

	// What each heartbeat says, which is never written.
	heard, latency, skew atomic.Int64
	journalSeq           atomic.Uint64
	loads                atomic.Pointer[Loads]
	traffic              atomic.Pointer[fleet.Traffic]
	shellWarnings        atomic.Pointer[[]string]

	mu       sync.Mutex // held across a change
	revision uint64
}

// State returns the bot as it is now.
func (b *Bot) State() *State { return b.state.Load() }

func (r *Registry) addBot(row store.Row[Record], started time.Time) *Bot {
	record := row.Value
	caller, _ := gateway.NewCaller(fleet.Grant{Name: record.Name, Role: fleet.RoleBot}, record.Key) // it has no target to parse
	if record.Revoked {
		caller.Revoke()
	}
	b := &Bot{Name: record.Name, registry: r, caller: caller, revision: row.Revision}
	state := State{Record: *record, AwaySince: started}
	if !record.Linked {
		// It is counted back from started, so that it is not in the future and no later jump of the clock moves it.
		away := started.Sub(cmp.Or(record.LastSeen, record.Enrolled))
		state.AwaySince = started.Add(-max(away, 0))
	}
	b.journalSeq.Store(record.JournalSeq)
	b.publish(state)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.bots[b.Name], r.added, r.unsorted = b, append(r.added, b), true
	r.callers[credential{fleet.KindCertificate, record.Key}] = caller
	return b
}

func (b *Bot) publish(s State) {
	if s.Catalog == nil {
		s.Catalog = b.registry.catalogs.intern(&s.Report)
	}
	s.View = fleet.Bot{
		Name: s.Name, Status: fleet.BotOffline, Labels: s.Labels, Version: s.Report.Version, Transport: s.Transport,
		Facts: s.Report.Facts, Enrolled: cmp.Or(s.Founded, s.Enrolled), Key: s.Key.Short(), Epoch: s.Epoch, Clone: s.Clone,
	}
	if s.Gone() {
		s.View.Status = fleet.BotRevoked
	} else if s.Online {
		s.View.Status = fleet.BotOnline
	}
	b.state.Store(&s)
}

// Change edits a copy of the bot's state, and stores the record if edit returns
// true. An edit that changes the report sets Catalog to nil.
func (b *Bot) Change(edit func(*State) (write bool)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.State()
	if before.Removed {
		return fleet.NotFound("%s has been removed", b.Name)
	}
	s := *before
	if edit(&s) {
		if s.Store == before.Store {
			s.JournalSeq = b.journalSeq.Load()
		}
		revision, err := b.registry.botTable.Put(b.Name, &s.Record, b.revision)
		if err != nil {
			return err
		}
		b.revision = revision
	}
	if s.Store != before.Store {
		b.journalSeq.Store(s.JournalSeq)
	}
	b.publish(s)
	if s.Revoked {
		b.caller.Revoke()
	}
	if s.Revoked != before.Revoked || s.Clone != before.Clone || !maps.Equal(s.Labels, before.Labels) {
		b.registry.changed(b)
	}
	return nil
}

// retire takes the bot out of memory, once write has taken it out of the store.
func (b *Bot) retire(write func(revision uint64) error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := *b.State()
	if s.Removed {
		return fleet.NotFound("%s has been removed", b.Name)
	}
	if err := write(b.revision); err != nil {
		return err
	}
	s.Removed = true
	b.publish(s)
	r := b.registry
	r.mu.Lock()
	delete(r.callers, credential{fleet.KindCertificate, s.Key})
	delete(r.bots, b.Name)
	r.unsorted = true
	r.mu.Unlock()
	b.caller.Revoke()
	r.changed(b)
	return nil
}

// Heard notes a heartbeat: the bot's clock, and the last round trip that it measured.
func (b *Bot) Heard(clock time.Time, latency time.Duration) {
	now := time.Now()
	b.heard.Store(now.UnixNano())
	b.latency.Store(int64(latency))
	if !clock.IsZero() {
		b.skew.Store(int64(clock.Sub(now)))
	}
}

// Seen notes a sign of life that says nothing more.
func (b *Bot) Seen() { b.heard.Store(time.Now().UnixNano()) }

// SetTraffic notes the bot's count of its bytes, unless its date is not one.
func (b *Bot) SetTraffic(traffic *fleet.Traffic) {
	if _, err := time.Parse(time.DateOnly, traffic.Date); err == nil {
		b.traffic.Store(traffic)
	}
}

// SetShellWarnings notes what the bot's shell warns of, which it can do when the bot itself cannot.
func (b *Bot) SetShellWarnings(warnings []string) {
	var kept []string
	for _, warning := range warnings[:min(len(warnings), maxShellWarnings)] {
		kept = append(kept, fleet.PrintableLine(fleet.Clip(warning, 1000)))
	}
	b.shellWarnings.Store(&kept)
}

// JournalSeq returns the highest journal sequence that the bot's present store is known to have reached.
func (b *Bot) JournalSeq() uint64 { return b.journalSeq.Load() }

// RaiseJournalSeq raises JournalSeq if store is the present one, and reports whether it did.
func (b *Bot) RaiseJournalSeq(store, journalSeq uint64) bool {
	if b.State().Store != store || journalSeq <= b.journalSeq.Load() {
		return false
	}
	b.journalSeq.Store(journalSeq)
	return true
}

func (b *Bot) lastSeen(s *State) time.Time {
	if s.Online {
		return time.Unix(0, b.heard.Load()).UTC()
	}
	return s.LastSeen
}

// Describe returns the bot as the API shows it.
func (b *Bot) Describe() fleet.Bot {
	s := b.State()
	view := s.View
	view.Labels, view.Facts = orEmpty(view.Labels), orEmpty(view.Facts)
	if seen := b.lastSeen(s); !seen.IsZero() {
		view.LastSeen = &seen
	}
	if s.Online {
		view.LatencyMS = float64(b.latency.Load()/1000) / 1000
	}
	view.Network = s.Report.Network
	if view.Network != nil { // else it may have gone back to a version that does not count
		view.Traffic = b.traffic.Load()
	}
	view.Warnings = []string{}
	if s.Clone {
		view.Warnings = append(view.Warnings, CloneWarning(b.Name))
	}
	if skew := time.Duration(b.skew.Load()); skew > maxSkew {
		view.Warnings = append(view.Warnings, fmt.Sprintf("its clock is %s ahead", fleet.FormatDuration(skew)))
	} else if skew < -maxSkew {
		view.Warnings = append(view.Warnings, fmt.Sprintf("its clock is %s behind", fleet.FormatDuration(skew.Abs())))
	}
	view.Warnings = slices.Concat(view.Warnings, s.Report.Warnings)
	if said := b.shellWarnings.Load(); said != nil {
		for _, warning := range *said {
			if !slices.Contains(view.Warnings, warning) {
				view.Warnings = append(view.Warnings, warning)
			}
		}
	}
	if view.Warnings == nil {
		view.Warnings = []string{}
	}
	return view
}

// CloneWarning says what a clone is, and how to put it right.
func CloneWarning(name string) string {
	return "two machines are live with this bot's key, so it takes only read-only actions; " +
		"run the copy with a new token and name, or the one that stays with a token from `edgectl enroll " + name + " --replace`"
}

func orEmpty[M ~map[string]string](m M) M {
	if m == nil {
		return M{}
	}
	return m
}

func merged(labels, set fleet.Labels, remove []string) fleet.Labels {
	out := fleet.Labels{}
	maps.Copy(out, labels)
	for _, key := range remove {
		delete(out, key)
	}
	maps.Copy(out, set)
	return out
}
