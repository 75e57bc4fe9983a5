package lake

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// placeIDFile is at the top of a place. It goes with a copy of the files, so a lake can move, and is known by whatever path.
const placeIDFile = "_lake.json"

const placeTable, placeKey = "lake", "place"

// placeID names the folder or bucket that holds a lake. In the store it also says where the place was last seen.
type placeID struct {
	Format   int    `json:"format"`
	ID       string `json:"id"`
	Location string `json:"location,omitempty"`
}

// place knows whether Files is where the fleet's lake is.
type place struct {
	table *store.Table[placeID]

	// known is nil until the fleet has written to a lake. found is set once Files has proved to be that.
	known atomic.Pointer[placeID]
	found atomic.Bool

	mu       sync.Mutex // held across a check
	revision uint64
	probed   bool
}

func (p *place) load(ctx context.Context, s *store.Store) (err error) {
	if p.table, err = store.OpenTable[placeID](ctx, s, placeTable); err != nil {
		return err
	}
	rows, err := p.table.Rows(ctx)
	if err != nil || len(rows) == 0 {
		return err
	}
	p.known.Store(rows[0].Value)
	p.revision = rows[0].Revision
	return disk.CheckFormat("the lake's place", rows[0].Value.Format, storeFormat)
}

// Location returns where the fleet's lake was last seen, or "" if nothing has been written to one.
func (s *Service) Location() string {
	if known := s.place.known.Load(); known != nil {
		return known.Location
	}
	return ""
}

// absent is the problem of a relay that has no Files.
func (s *Service) absent() error {
	if known := s.place.known.Load(); known != nil {
		return fleet.Conflict("the fleet's lake is in %s, and this relay was started with no --lake", known.Location).
			WithHint("start every relay with --lake and that place, or a copy of it; records wait in their streams until then")
	}
	return fleet.Conflict("this cluster has no lake, so records wait in their streams").
		WithHint("start every relay with --lake s3://BUCKET/PREFIX, or a folder that they all share")
}

// readable reports whether the fleet has a lake to read. It is an error if it has one, and that is not within reach.
func (s *Service) readable(ctx context.Context) (bool, error) {
	switch known := s.place.known.Load() != nil; {
	case s.Files == nil && known:
		return false, s.absent()
	case !known || s.place.found.Load():
		return s.Files != nil, nil
	}
	return true, s.findPlace(ctx, false)
}

// findPlace fails unless Files is the fleet's lake. It becomes that if the fleet has none, or with adopt.
func (s *Service) findPlace(ctx context.Context, adopt bool) error {
	p, here := &s.place, s.Files.Locate("")
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.known.Load()
	adopt = adopt || known == nil
	there, err := s.readPlaceID(ctx, adopt)
	if err != nil {
		return err
	}
	if !adopt && (there == nil || there.ID != known.ID) {
		p.found.Store(false)
		detail := fmt.Sprintf("the fleet's lake is in %s, and %s is not that place or a copy of it", known.Location, here)
		if here == known.Location {
			detail = here + " does not hold the fleet's lake: it was emptied, is not mounted, or is not shared among the relays"
		}
		return fleet.Conflict("%s", detail).
			WithHint("give --lake the right place, or copy all of its files here; if they are lost, `edgectl lake adopt` goes on without them")
	}
	there.Location = here
	if known == nil || *there != *known {
		revision, err := p.table.Put(placeKey, there, p.revision)
		if err != nil {
			return err
		}
		p.known.Store(there)
		p.revision = revision
	}
	p.found.Store(true)
	return nil
}

// readPlaceID returns nil if the place has none, unless it is to make one.
func (s *Service) readPlaceID(ctx context.Context, create bool) (*placeID, error) {
	if create && s.Confirm != nil {
		if err := s.Files.Tidy(ctx, placeIDFile); err != nil {
			return nil, err
		}
	}
	m := &placeID{Format: storeFormat, ID: rand.Text()}
	data, err := objects.Read(ctx, s.Files, placeIDFile, 4<<10)
	switch {
	case errors.Is(err, fs.ErrNotExist) && create:
		data, _ = json.Marshal(m) // it is plain data
		return m, s.put(ctx, placeIDFile, "", data)
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case json.Unmarshal(data, m) != nil:
		return nil, fmt.Errorf("%s is damaged", s.Files.Locate(placeIDFile))
	}
	return m, disk.CheckFormat(s.Files.Locate(placeIDFile), m.Format, storeFormat)
}

// adopt makes Files the fleet's lake, and writes to it whatever it lacks of what the streams still hold.
func (s *Service) adopt(ctx context.Context, lakes []*streamLake) error {
	// The readers go back first, so that no crash leaves the place adopted and those records out of it.
	for _, sl := range lakes {
		if err := sl.rewind(ctx); err != nil {
			return err
		}
	}
	return s.findPlace(ctx, true)
}

func (sl *streamLake) rewind(ctx context.Context) error {
	select {
	case sl.writing <- struct{}{}:
		defer func() { <-sl.writing }()
		return sl.reader.Rewind()
	case <-ctx.Done():
		return ctx.Err()
	}
}
