// Package entities owns the relay's live objects: it feeds streams to internal/data/flow, checkpoints
// the state with the streams' positions, serves it to watchers, and keeps a feed for each sink.
package entities

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// storeFormat is the version of checkpoints and feeds.
const storeFormat = 1

// A family's readers and its log have these before its fingerprint.
const readerPrefix, logPrefix = "entities:", "entities_"

// Config is what the service needs.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Streams  *streams.Service
	Log      *slog.Logger
}

// Service is the fleet's entities.
type Service struct {
	Config
	applying sync.Mutex
	closed   bool
	// Each watcher has a place in one of these.
	exactPlaces, broadPlaces *share.Pool

	// mu guards the engines, and all below. Nobody holds it for more than a few hundred entities.
	mu       sync.Mutex
	families []*family
	refused  []refusedKind
	feeds    map[string]*Feed
	// version counts changes, and removal is that of the last removal. They hold within an epoch.
	epoch            string
	version, removal uint64
	// Watchers of one entity are by its URI.
	broad []*watcher
	exact map[string][]*watcher
	count int
}

// refusedKind is a URI pattern that does not run, because an earlier version stored an expression of its
// family that this one refuses. The family's checkpoint and its places in its streams are left as they are.
type refusedKind struct {
	*flow.Kind
	why error
}

// New returns a service with no entities, until Apply.
func New(c Config) *Service {
	return &Service{
		Config: c, feeds: map[string]*Feed{}, exact: map[string][]*watcher{}, epoch: store.NewEpochName(),
		exactPlaces: share.Places(maxWatchers, 0), broadPlaces: share.Places(maxBroadWatchers, 0),
	}
}

// Close stops, after a last checkpoint.
func (s *Service) Close() {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.closed = true
	for _, f := range s.families {
		f.stop()
	}
}

// Apply puts a fleet file into effect. A family whose definition is as it was keeps its state.
func (s *Service) Apply(ctx context.Context, file *config.File) error {
	s.applying.Lock()
	defer s.applying.Unlock()
	if s.closed {
		return nil
	}
	feeds, err := s.openFeeds(ctx, file.Taps)
	if err != nil {
		return err
	}
	wanted := flow.Families(file.EntitySpecs())
	// All that must stop do so first, since a feed may pass from one family to another.
	var families []*family
	for _, f := range s.families {
		i := slices.IndexFunc(wanted, func(specs map[string]flow.Spec) bool { return reflect.DeepEqual(specs, f.specs) })
		if i < 0 || !maps.Equal(f.tapped, tapsOf(file, f.specs)) {
			f.stop()
		}
		if i >= 0 {
			families, wanted = append(families, f), slices.Delete(wanted, i, i+1)
		}
	}
	var refused []refusedKind
	for _, specs := range wanted {
		f, failure := s.openFamily(ctx, specs, feeds)
		if _, is := errors.AsType[*expr.RefusedError](failure); is {
			for _, k := range flow.Describe(specs) {
				refused = append(refused, refusedKind{k, failure})
			}
			continue
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("the entities %s: %w", strings.Join(slices.Sorted(maps.Keys(specs)), ", "), failure))
			continue
		}
		families = append(families, f)
	}
	s.mu.Lock()
	if !slices.Equal(s.families, families) {
		s.startEpochLocked()
	}
	before := s.feeds
	s.families, s.refused, s.feeds = families, refused, feeds
	s.mu.Unlock()
	for _, f := range families {
		f.start(tapsOf(file, f.specs), feeds)
	}
	for sink, feed := range before {
		if last, _ := feed.end(); feeds[sink] == nil {
			err = errors.Join(err, feed.log.Trim(ctx, last+1))
		}
	}
	return errors.Join(err, s.discardUnused(ctx, file))
}

func tapsOf(file *config.File, specs map[string]flow.Spec) map[string]config.Tap {
	taps := maps.Clone(file.Taps)
	maps.DeleteFunc(taps, func(_ string, tap config.Tap) bool {
		_, has := specs[tap.Kind]
		return !has
	})
	return taps
}

func (s *Service) openFeeds(ctx context.Context, taps map[string]config.Tap) (feeds map[string]*Feed, err error) {
	feeds = map[string]*Feed{}
	for sink := range taps {
		feeds[sink] = s.feeds[sink]
		if feeds[sink] == nil {
			if feeds[sink], err = openFeed(ctx, s.Store, sink); err != nil {
				return nil, err
			}
		}
	}
	return feeds, nil
}

// discardUnused goes by the readers, which are made first and removed last, so that it finds what a crash left too.
func (s *Service) discardUnused(ctx context.Context, file *config.File) error {
	used := map[string]bool{}
	for _, specs := range flow.Families(file.EntitySpecs()) {
		used[flow.Fingerprint(specs)] = true
	}
	for _, r := range s.Streams.Readers(readerPrefix) {
		if id := strings.TrimPrefix(r.Name, readerPrefix); !used[id] {
			if err := s.Store.DiscardLog(ctx, logPrefix+id); err != nil {
				return err
			} else if err := r.Delete(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Feed returns the feed of a sink that the fleet file in force taps entities for, at what it has committed.
func (s *Service) Feed(sink string) (*Feed, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	feed := s.feeds[sink]
	if feed == nil {
		return nil, fmt.Errorf("no entities are kept for the sink %s", sink)
	}
	feed.Rewind()
	return feed, nil
}

// versioned returns a reader of what follows the format number.
func versioned(what string, data []byte) (*wire.Codec, error) {
	if len(data) == 0 {
		return wire.ReadState(nil), nil
	}
	return wire.ReadState(data[1:]), disk.CheckFormat(what, int(data[0]), storeFormat)
}
