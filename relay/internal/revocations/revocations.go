// Package revocations owns what the fleet remembers for the relay of who belongs. Each bot keeps a copy of the signed
// revocations, and a voucher for itself. So neither a restore nor a damaged disk lets anyone in again, or strands a bot.
package revocations

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/revocation"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// revoker is the name under which a revocation that the registry had lost is audited.
	revoker = "relay:witness"
	// kept is more than a bot keeps, so that the summary of one that is behind can still be checked.
	kept = 2 * revocation.Window
	// logSize holds that many, even if each has an entry of its own.
	logSize = kept * 256
)

// Config is what the service needs.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Hub      *hub.Hub
	Events   *events.Logs
	// Key is the authority's.
	Key *identity.Key
	Log *slog.Logger
}

// Service signs revocations, and keeps each bot's copy current.
type Service struct {
	Config
	log       *store.Log
	returning returning
	// enforcing is held while the registry is brought into line.
	enforcing sync.Mutex
	// writing is held from the choice of what to add until it is in the list.
	writing sync.Mutex

	mu        sync.Mutex
	list      revocation.List
	ended     map[registry.Admission]bool
	witnesses map[*hub.Link]*witness
}

// Open reads the revocations. Enforce must follow, once the services that end a revoked identity's work are open.
func Open(ctx context.Context, c Config) (_ *Service, err error) {
	s := &Service{Config: c, list: revocation.List{Keep: kept}, ended: map[registry.Admission]bool{}, witnesses: map[*hub.Link]*witness{}}
	if s.log, err = c.Store.Log(ctx, "revocations", store.Retention{Bytes: logSize}); err != nil {
		return nil, err
	}
	for entry, err := range s.log.All(ctx) {
		if err != nil {
			return nil, err
		}
		var stored wire.Revocations
		if err := wire.Unmarshal(entry.Data, &stored); err != nil {
			return nil, fmt.Errorf("read entry %d of the revocations: %w", entry.Seq, err)
		}
		s.remember(stored.Items)
	}
	c.Registry.OnShutOut(s.sign, s.hasEnded)
	c.Hub.Listen(s)
	return s, nil
}

func (s *Service) remember(items []wire.Revocation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list.Add(items)
	if len(s.ended) > 2*kept {
		clear(s.ended)
		items = s.list.All()
	}
	for i := range items {
		s.ended[items[i].Admission] = true
	}
}

func (s *Service) hasEnded(admission registry.Admission) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended[admission]
}

// sign makes a revocation of each admission that has none.
func (s *Service) sign(admissions ...registry.Admission) {
	s.writing.Lock()
	defer s.writing.Unlock()
	var items []wire.Revocation
	for _, admission := range admissions {
		if s.hasEnded(admission) {
			continue
		}
		item := wire.Revocation{Serial: s.list.Last() + uint64(len(items)) + 1, Admission: admission}
		item.Signature = s.Key.Sign(revocation.Statement(&item))
		items = append(items, item)
	}
	_ = s.addWriting(items) // the relay stops, and the revocation is not acknowledged
}

// learn takes in what a bot has handed back, as far as the relay had signed it.
func (s *Service) learn(items []wire.Revocation) error {
	s.mu.Lock()
	news := s.list.Lacking(items)
	s.mu.Unlock()
	news = slices.DeleteFunc(news, func(item wire.Revocation) bool { return !s.Key.Signed(revocation.Statement(&item), item.Signature) })
	if len(news) == 0 {
		return nil
	}
	s.writing.Lock()
	err := s.addWriting(s.list.Lacking(news)) // another bot may have been quicker
	s.writing.Unlock()
	if err != nil {
		return err
	}
	return s.Enforce()
}

// addWriting stores new revocations, and sends them on. The caller holds writing.
func (s *Service) addWriting(items []wire.Revocation) error {
	for page := range slices.Chunk(items, wire.MaxRevocations) {
		if _, err := s.log.Append(wire.Marshal(&wire.Revocations{Items: page})); err != nil {
			return err
		}
		s.remember(page)
		s.SendAll()
	}
	return nil
}

// Enforce revokes whoever has a revocation and is still let in.
func (s *Service) Enforce() error {
	s.enforcing.Lock()
	defer s.enforcing.Unlock()
	names, err := s.Registry.RevokeAgain(revoker, s.hasEnded)
	if err != nil || len(names) == 0 {
		return err
	}
	s.Log.Warn("the store had lost revocations, which are in force again", "count", len(names), "of", names[:min(len(names), 10)])
	return s.Store.AmendHold(func(hold *fleet.Hold) { hold.Revoked = slices.Concat(hold.Revoked, names) })
}
