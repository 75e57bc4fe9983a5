// Package consoles owns who may open a console or a forward, the list of consoles, and their recordings.
//
// The stream of either runs from the operator to the bot, which is how it outlives the relay. The relay joins their
// pipes. For a console it also records the output, and lets the bot forget none of that before it is on disk.
package consoles

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	defaultRetain = 30 * 24 * time.Hour
	defaultQuota  = 8 << 30
	// leastCharge is what even an empty recording counts for, so that the quota bounds their number too.
	leastCharge = 32 << 10
	expireEvery = time.Minute
	// maxExports is how many recordings are read at once.
	maxExports = 16
)

// Config is what the service stands on.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Hub      *hub.Hub
	Events   *events.Logs
	// IsDiskLow reports whether the store's disk is down to its reserve.
	IsDiskLow func() bool
	// Retain is how long a recording is kept after its end, and Quota the bytes of all of them. Zero means the default.
	Retain time.Duration
	Quota  int64
}

// Service is the relay's part in consoles and forwards.
type Service struct {
	Config
	table      *store.Table[row]
	recordings *store.Log
	exports    *share.Pool
	life       context.Context
	stop       func()
	background sync.WaitGroup

	mu       sync.Mutex
	consoles map[string]*console
	// unsettled are those that a bot may still have.
	unsettled map[*console]bool
	// charged is how much of the quota each identity's recordings take, and total their sum.
	charged map[string]int64
	total   int64
	// forwarded counts each identity's open connections.
	forwarded map[string]int
}

// Open reads the list of consoles, and takes up again those that a bot may still have.
func Open(ctx context.Context, config Config) (*Service, error) {
	config.Retain, config.Quota = cmp.Or(config.Retain, defaultRetain), cmp.Or(config.Quota, defaultQuota)
	s := &Service{
		Config: config, exports: share.Places(maxExports, gateway.BusyPatience),
		consoles: map[string]*console{}, unsettled: map[*console]bool{}, charged: map[string]int64{}, forwarded: map[string]int{},
	}
	var err error
	if s.table, err = store.OpenTable[row](ctx, s.Store, "consoles"); err != nil {
		return nil, err
	}
	if s.recordings, err = s.Store.Log(ctx, "recordings", store.Retention{}); err != nil {
		return nil, err
	}
	rows, err := s.table.Rows(ctx)
	if err != nil {
		return nil, err
	}
	s.life, s.stop = context.WithCancel(context.Background())
	for _, stored := range rows {
		s.addLocked(newConsole(s, *stored.Value, stored.Revision)) // nothing else runs yet
	}
	// A crash may have come between a revocation and the end of its consoles.
	s.endWhere(func(r *row) bool { return !s.Registry.IsMember(r.By) }, "its user's access has ended", registry.RevokedWhileDown)
	s.Registry.OnRevoke(func(name, by string) []fleet.EndedWork {
		return s.endWhere(func(r *row) bool { return r.By == name }, name+" was revoked", by)
	})
	for _, c := range s.allUnsettled() {
		s.background.Go(c.follow)
	}
	s.background.Go(s.keepExpiring)
	return s, nil
}

// Close leaves the consoles running on their bots.
func (s *Service) Close() {
	s.stop()
	s.background.Wait()
}

func (s *Service) addLocked(c *console) {
	r := c.snapshot()
	s.consoles[r.ID] = c
	if !r.Settled {
		s.unsettled[c] = true
	}
	s.chargeLocked(r.By, leastCharge+r.Size)
}

func (s *Service) chargeLocked(identity string, bytes int64) {
	s.total += bytes
	s.charged[identity] += bytes
	if s.charged[identity] == 0 {
		delete(s.charged, identity)
	}
}

// charge counts more of an identity's recordings, and returns an error if it may now record no more.
func (s *Service) charge(identity string, bytes int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chargeLocked(identity, bytes)
	return s.checkRoomLocked(identity)
}

// checkRoomLocked keeps half of the quota from each identity, so that one person's flood does not lock all others out.
func (s *Service) checkRoomLocked(identity string) error {
	const hint = "an admin can start the relay with a larger --recordings-quota, or a shorter --recordings-retain"
	switch {
	case s.total >= s.Quota:
		return fleet.Problemf(http.StatusInsufficientStorage, "the recordings have filled their quota of %s", humanize.IBytes(uint64(s.Quota))).WithHint(hint)
	case s.charged[identity] >= s.Quota/2:
		return fleet.Problemf(http.StatusInsufficientStorage, "the recordings of %s have filled one identity's half of the quota, which is %s",
			identity, humanize.IBytes(uint64(s.Quota/2))).WithHint(hint)
	case s.IsDiskLow():
		return fleet.Problemf(http.StatusInsufficientStorage, "the relay's disk has no room for recordings").WithHint("make room on it")
	}
	return nil
}

// admit adds a new console, unless its user is at a limit or has just lost their access.
func (s *Service) admit(caller *gateway.Caller, c *console) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmp.Or(caller.CheckAdmitted(), s.checkRoomLocked(caller.By)); err != nil {
		return err
	}
	open := 0
	for other := range s.unsettled {
		if r := other.snapshot(); r.By == caller.By && r.Ended == nil {
			open++
		}
	}
	if open >= fleet.MaxConsolesOfIdentity {
		return fleet.Problemf(http.StatusTooManyRequests, "%s has %d consoles open, which is the limit", caller.By, open).
			WithHint("`edgectl consoles` lists them, and `edgectl consoles end` ends one")
	}
	s.addLocked(c)
	return nil
}

// remove forgets a console that is settled. Its entries in the recordings are left to be trimmed.
func (s *Service) remove(c *console) error {
	if err := c.deleteRow(); err != nil {
		return err
	}
	r := c.snapshot()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.consoles, r.ID)
	delete(s.unsettled, c)
	s.chargeLocked(r.By, -leastCharge-r.Size)
	return nil
}

func (s *Service) markSettled(c *console) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unsettled, c)
}

func (s *Service) all() []*console {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.consoles))
}

func (s *Service) allUnsettled() []*console {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.unsettled))
}

// endWhere ends the consoles that are still open and match, and lists them.
func (s *Service) endWhere(matches func(*row) bool, reason, by string) (ended []fleet.EndedWork) {
	for _, c := range s.allUnsettled() {
		r := c.snapshot()
		if r.Ended == nil && matches(&r) && c.end(reason, by) == nil { // a failed write stops the relay, whose next start tries again
			ended = append(ended, fleet.EndedWork{Kind: "console", ID: r.ID, Outcome: "ended"})
		}
	}
	slices.SortFunc(ended, func(a, b fleet.EndedWork) int { return cmp.Compare(a.ID, b.ID) })
	return ended
}

// keepExpiring applies the retention until the service closes.
func (s *Service) keepExpiring() {
	for s.life.Err() == nil {
		_ = s.expire(s.life) // the next round makes up for it
		_ = await.Sleep(s.life, min(expireEvery, s.Retain))
	}
}

// expire removes the consoles whose retention is over, and then the entries that no other needs.
func (s *Service) expire(ctx context.Context) error {
	// This comes first, so that each entry up to last is of a console in the list.
	first, last, err := s.recordings.Bounds(ctx)
	if err != nil {
		return err
	}
	keepFrom := last + 1
	for _, c := range s.all() {
		if r := c.snapshot(); r.Settled && s.Store.Expired(*r.Ended, s.Retain) {
			if err := s.remove(c); err != nil {
				return err
			}
		} else if own := c.firstEntry(); own > 0 {
			keepFrom = min(keepFrom, own)
		}
	}
	if keepFrom <= first || s.Store.OnHold() {
		return nil
	}
	return s.recordings.Trim(ctx, keepFrom)
}
