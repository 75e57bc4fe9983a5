package fleetfile

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	revisionFormat = 1
	maxRevisions   = 100
	// retirement is how long a bot may still deliver what it collected for a collector that has been removed.
	retirement = 7 * 24 * time.Hour
)

// revision is an applied file, as it is stored. It holds no variable's value.
type revision struct {
	Format int `json:"format"`
	fleet.Revision
	// Text is checked again by a rollback. File is what it meant when it was applied, so that
	// a later version with stricter checks still starts, and can go back to it.
	Text    string       `json:"text"`
	File    *config.File `json:"file"`
	Retired []right      `json:"retired,omitempty"`
	Pacing  pacing       `json:"pacing,omitzero"`
}

// right lets bots write to a stream.
type right struct {
	Stream string    `json:"stream"`
	Bots   string    `json:"bots"`
	Until  time.Time `json:"until,omitzero"`
}

func rightsIn(file *config.File) (rights []right) {
	for _, use := range file.Uses() {
		if r := (right{Stream: use.Stream, Bots: use.Bots}); use.Bots != "" && !slices.Contains(rights, r) {
			rights = append(rights, r)
		}
	}
	return rights
}

// lingers reports whether a right that ends at until, or never if that is zero, still holds.
func (s *Service) lingers(until time.Time) bool {
	return until.IsZero() || !s.Store.Expired(until.Add(-retirement), retirement)
}

// retired returns the rights that still linger once next has replaced r.
func (s *Service) retired(r *revision, next *config.File) (retired []right) {
	kept := rightsIn(next)
	for _, old := range slices.Concat(r.Retired, rightsIn(r.File)) {
		if old.Until.IsZero() {
			old.Until = time.Now().UTC().Add(retirement)
		}
		if s.lingers(old.Until) && !slices.Contains(kept, right{Stream: old.Stream, Bots: old.Bots}) {
			retired = append(retired, old)
		}
	}
	return retired
}

func (s *Service) load(ctx context.Context) (err error) {
	if s.table, err = store.OpenTable[revision](ctx, s.Store, "config"); err != nil {
		return err
	}
	if s.revisions, err = s.table.Rows(ctx); err != nil {
		return err
	}
	return disk.CheckFormat("the stored fleet file", s.latest().Format, revisionFormat)
}

func (s *Service) latest() *revision {
	if len(s.revisions) == 0 {
		return &revision{File: &config.File{}}
	}
	return s.revisions[len(s.revisions)-1].Value
}

func (s *Service) find(number int) (*revision, error) {
	for _, row := range s.revisions {
		if row.Value.Revision.Revision == number {
			return row.Value, nil
		}
	}
	return nil, fleet.NotFound("there is no revision %d", number).WithHint("`edgectl config history` lists the last %d", maxRevisions)
}

// save stores the next revision. Its number is its key, so only one can take it.
func (s *Service) save(r *revision) error {
	at, err := s.table.Put(strconv.Itoa(r.Revision.Revision), r, 0)
	if err != nil {
		return err
	}
	s.revisions = append(s.revisions, store.Row[revision]{Value: r, Revision: at})
	// A write that fails stops the relay, and the row is then removed by a later save.
	inUse := s.Rollouts.InUse(subject)
	s.revisions = slices.DeleteFunc(s.revisions, func(row store.Row[revision]) bool {
		number := row.Value.Revision.Revision
		return number <= r.Revision.Revision-maxRevisions && !slices.Contains(inUse, number) && s.table.Delete(row.Revision) == nil
	})
	return nil
}

func (s *Service) history() []fleet.Revision {
	s.applying.Lock()
	defer s.applying.Unlock()
	all := []fleet.Revision{}
	for _, row := range s.revisions {
		all = append(all, row.Value.Revision)
	}
	return all
}

func (s *Service) show(caller *gateway.Caller, number int) (_ *fleet.Config, err error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	r := s.latest()
	if number != 0 {
		if r, err = s.find(number); err != nil {
			return nil, err
		}
	}
	return &fleet.Config{Revision: r.Revision, Text: r.File.HidingArgs(func(action string) bool { return !caller.MaySend(action, false) }).Text()}, nil
}
