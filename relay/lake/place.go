package lake

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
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

	// known is nil until the fleet has written to a lake. harm is what was wrong with its ID file when that was last read.
	known atomic.Pointer[placeID]
	harm  atomic.Value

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

func (p *place) harmToID() fleet.LakeHarm {
	harm, _ := p.harm.Load().(fleet.LakeHarm)
	return harm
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
	case !known:
		return s.Files != nil, nil
	}
	return true, s.findPlace(ctx, false)
}

// findPlace fails unless Files is the fleet's lake. It becomes that if the fleet has none, or with adopt.
func (s *Service) findPlace(ctx context.Context, adopt bool) error {
	p, here := &s.place, s.Files.Locate("")
	if there, err := s.readPlaceID(ctx); err != nil {
		return err
	} else if known := p.known.Load(); known != nil && there.harm == "" && *known == there.placeID {
		p.harm.Store(there.harm)
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.known.Load()
	adopt = adopt || known == nil
	if adopt && s.Confirm != nil {
		if err := s.Files.Tidy(ctx, placeIDFile); err != nil {
			return err
		}
	}
	there, err := s.readPlaceID(ctx)
	switch {
	case err != nil:
		return err
	case adopt && there.harm != "":
		there.ID = rand.Text()
		err = s.writePlaceID(ctx, there.ID, there.version)
	case adopt:
	case there.harm != "":
		return s.vouchForPlace(ctx, there.harm)
	case there.ID != known.ID:
		return s.wrongPlace()
	}
	if err != nil {
		return err
	}
	found := &placeID{Format: storeFormat, ID: there.ID, Location: here}
	if known == nil || *found != *known {
		revision, err := p.table.Put(placeKey, found, p.revision)
		if err != nil {
			return err
		}
		p.known.Store(found)
		p.revision = revision
	}
	p.harm.Store(fleet.LakeHarm(""))
	return nil
}

func (s *Service) wrongPlace() error {
	known, here := s.Location(), s.Files.Locate("")
	detail := fmt.Sprintf("the fleet's lake is in %s, and %s is not that place or a copy of it", known, here)
	if here == known {
		detail = here + " does not hold the fleet's lake: it was emptied, is not mounted, or is not shared among the relays"
	}
	return fleet.Conflict("%s", detail).
		WithHint("give --lake the right place, or copy all of its files here; if they are lost, `edgectl lake adopt` goes on without them")
}

// vouchForPlace takes a place whose ID file is harmed for the lake, if it has a file that this fleet wrote.
func (s *Service) vouchForPlace(ctx context.Context, harm fleet.LakeHarm) error {
	for _, reader := range s.Streams.Readers(ReaderName) {
		listed, err := s.Files.List(ctx, reader.Stream)
		if err != nil {
			return err
		}
		isOurs := func(info objects.Info) bool {
			at, _ := parseName(info.Name)
			return slices.ContainsFunc(reader.Epochs(), func(e streams.Epoch) bool { return e.Name == at.epoch })
		}
		if !slices.ContainsFunc(listed, isOurs) {
			continue
		}
		if s.place.harmToID() == "" {
			s.announce(placeIDFile, harm)
		}
		s.place.harm.Store(harm)
		return nil
	}
	return s.wrongPlace()
}

// foundID is what the ID file of Files says, unless it is harmed.
type foundID struct {
	placeID
	harm    fleet.LakeHarm
	version string
}

func (s *Service) readPlaceID(ctx context.Context) (there foundID, err error) {
	data, version, err := readSmall(ctx, s.Files, placeIDFile, 4<<10)
	there.version = version
	known := s.place.known.Load()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		there.harm = fleet.LakeMissing
	case err != nil:
		return there, err
	case known != nil && differInOneByte(data, encodePlaceID(known.ID)):
		there.harm = fleet.LakeDamaged // it is neither another lake's, nor of a later format
	case json.Unmarshal(data, &there.placeID) != nil || there.ID == "":
		there.harm = fleet.LakeDamaged
	default:
		there.Location = s.Files.Locate("")
		return there, disk.CheckFormat(s.Files.Locate(placeIDFile), there.Format, storeFormat)
	}
	return there, nil
}

func differInOneByte(a, b []byte) bool {
	differences := 0
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			differences++
		}
	}
	return len(a) == len(b) && differences == 1
}

func encodePlaceID(id string) []byte {
	data, _ := json.Marshal(placeID{Format: storeFormat, ID: id}) // it is plain data
	return data
}

func (s *Service) writePlaceID(ctx context.Context, id, version string) error {
	return s.put(ctx, placeIDFile, version, encodePlaceID(id))
}

// mendPlaceID writes the ID file again, in a place that has been vouched for.
func (s *Service) mendPlaceID(ctx context.Context) error {
	there, err := s.readPlaceID(ctx)
	if err == nil && there.harm != "" {
		err = s.writePlaceID(ctx, s.place.known.Load().ID, there.version)
	}
	if err != nil {
		return err
	}
	return s.findPlace(ctx, false)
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

// rewind goes back to the stream's oldest record, and forgets the files that the place lacks.
func (sl *streamLake) rewind(ctx context.Context) error {
	end, err := sl.beginWriting(ctx)
	if err != nil {
		return err
	}
	defer end()
	sl.schema = nil
	if err := sl.reader.Rewind(); err != nil {
		return err
	}
	return sl.changeFiles(ctx, func() error {
		listed, err := sl.Files.List(ctx, sl.name)
		if err != nil {
			return err
		}
		for _, f := range sl.catalog.during(everything) {
			_, present := slices.BinarySearchFunc(listed, f.Name, func(info objects.Info, name string) int { return cmp.Compare(info.Name, name) })
			if present {
				continue
			}
			if err := sl.catalog.drop(f.Name); err != nil {
				return err
			}
		}
		return sl.catalog.putUnaccounted(sl.name, 0)
	})
}
