// Package knowledge owns named, versioned values: it keeps them, trains those that are
// models, and tells each bot which of them, and which rules, it should have.
package knowledge

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/fleetfile"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/lake"
)

const storeFormat = 1

// Config is what the service needs.
type Config struct {
	Store     *store.Store
	Registry  *registry.Registry
	Documents *documents.Service
	FleetFile *fleetfile.Service
	Events    *events.Logs
	Lake      *lake.Service
	Log       *slog.Logger
}

// Service is the fleet's knowledge.
type Service struct {
	Config
	table *store.Table[item]
	blobs *store.Blobs
	// writing is held across a change to the store.
	writing sync.Mutex
	// These bound the trainings, the values that are in memory, and the files that are being sent.
	training, putting, downloading *share.Pool
	stop                           context.CancelFunc
	running                        sync.WaitGroup

	mu   sync.Mutex
	view *view
	// otherViews have the same names as view, under other revisions of the fleet file.
	otherViews map[*config.File]*view
	// changed is raised when there is another view.
	changed await.Signal
}

// item is a name with its versions. Once stored it never changes.
type item struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	Bots   string `json:"bots,omitempty"`
	// Current is the version in force, and Newest the highest number given.
	Current  int             `json:"current"`
	Newest   int             `json:"newest"`
	Versions []version       `json:"versions"`
	Training *fleet.Training `json:"training,omitempty"`
	// TrainedAs is the spec at the last training. Streams are all that it has been learned from.
	TrainedAs string   `json:"trained_as,omitempty"`
	Streams   []string `json:"streams,omitempty"`
}

type version struct {
	fleet.KnowledgeVersion
	Blob store.Blob `json:"blob"`
}

// version returns one by its number, or with 0 the one in force, or nil.
func (it *item) version(number int) *version {
	for i, v := range it.Versions {
		if v.Version == number || number == 0 && v.Version == it.Current {
			return &it.Versions[i]
		}
	}
	return nil
}

// Open reads the store. Nothing is trained or pushed until Apply.
func Open(ctx context.Context, c Config) (s *Service, err error) {
	s = &Service{
		Config: c, training: share.Places(1, 0), putting: share.Memory(fleet.MaxKnowledgeSize, gateway.BusyPatience),
		downloading: share.Places(maxDownloads, busyPieceTime),
	}
	if s.table, err = store.OpenTable[item](ctx, c.Store, "knowledge"); err != nil {
		return nil, err
	}
	rows, err := s.table.Rows(ctx)
	if err != nil {
		return nil, err
	}
	items, kept := map[string]store.Row[item]{}, map[string]bool{}
	for _, row := range rows {
		if err := disk.CheckFormat("the knowledge "+row.Value.Name, row.Value.Format, storeFormat); err != nil {
			return nil, err
		}
		items[row.Value.Name] = row
		for _, v := range row.Value.Versions {
			kept[v.Blob.ID] = true
		}
	}
	if s.blobs, err = c.Store.Blobs(ctx, "knowledge_files", kept); err != nil {
		return nil, err
	}
	s.view, s.otherViews = newView(items, nil), map[*config.File]*view{}
	c.Documents.Provide(rule.KnowledgeDocument, documents.Kind{For: s.wantedBy})
	c.Documents.Provide(rule.Document, documents.Kind{For: s.rulesOf, Heard: func(bot *registry.Bot, _ documents.Held) { c.FleetFile.Heard(bot) }})
	c.FleetFile.AddPart(s.rulesPart())
	background, stop := context.WithCancel(c.Store.Failed())
	s.stop = stop
	s.running.Go(func() { s.schedule(background) })
	return s, nil
}

// Close ends any scheduled training.
func (s *Service) Close() {
	s.stop()
	s.running.Wait()
}

// change stores an edit of a name, and pushes it. An edit that leaves nothing removes the name.
func (s *Service) change(name string, limit gateway.ChangeLimit, edit func(*item) error) (*item, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	v, _ := s.now()
	row, had := v.items[name]
	before := v.item(name)
	if _, isModel := v.file.Models[name]; !had && !isModel && len(v.items) >= fleet.MaxKnowledge {
		return nil, fleet.Conflict("there are %d names, which is the limit", len(v.items)).WithHint("`edgectl knowledge remove` frees one")
	}
	it := *before
	it.Versions, it.Streams = slices.Clone(it.Versions), slices.Clone(it.Streams)
	err := edit(&it)
	if len(it.Versions) > fleet.KeptVersions {
		it.Versions = it.Versions[1:]
	}
	if err == nil && limit.MaxChanged > 0 {
		err = limit.Check(s.reached(name, v, v.with(name, store.Row[item]{Value: &it})))
	}
	if empty := len(it.Versions) == 0 && it.Training == nil; err == nil && !empty {
		row.Revision, err = s.table.Put(name, &it, row.Revision)
		row.Value = &it
	} else if err == nil && had {
		err, row.Value = s.table.Delete(row.Revision), nil
	}
	if err != nil {
		return nil, err
	}
	s.update(func(v *view) *view { return v.with(name, row) })
	for _, old := range before.Versions {
		if it.version(old.Version) == nil {
			_ = s.blobs.Delete(old.Blob) // the next start drops what is left
		}
	}
	s.Documents.Sync(s.Registry.All()...)
	return &it, nil
}

// reached returns the bots that would have other content under the name, or lose it.
func (s *Service) reached(name string, before, after *view) (bots []string) {
	digest := func(v *view, bot *registry.Bot) string {
		if current := v.item(name).version(0); current != nil && v.audiences[name].has(bot) {
			return current.SHA256
		}
		return ""
	}
	for _, bot := range s.Registry.All() {
		if digest(before, bot) != digest(after, bot) {
			bots = append(bots, bot.Name)
		}
	}
	return bots
}

// add makes content the next version, unless it is in force already and undamaged. also makes the rest of the change.
func (s *Service) add(ctx context.Context, name string, content []byte, about fleet.KnowledgeVersion, limit gateway.ChangeLimit, also func(*item)) (*item, error) {
	sum := sha256.Sum256(content)
	about.SHA256, about.Size, about.Time = hex.EncodeToString(sum[:]), int64(len(content)), time.Now().UTC()
	blob, err := s.blobs.Put(ctx, bytes.NewReader(content))
	if err != nil {
		return nil, fmt.Errorf("store %s: %w", name, err)
	}
	it, err := s.change(name, limit, func(it *item) error {
		if current := it.version(0); current == nil || current.SHA256 != about.SHA256 || !s.blobs.Whole(ctx, current.Blob) {
			it.Newest++
			about.Version, it.Current = it.Newest, it.Newest
			it.Versions = append(it.Versions, version{about, blob})
		}
		also(it)
		return nil
	})
	if err != nil || it.version(0).Blob != blob {
		err = errors.Join(err, s.blobs.Delete(blob))
	}
	return it, err
}

func (s *Service) content(ctx context.Context, v *version) ([]byte, error) {
	data := make([]byte, v.Size)
	_, err := io.ReadFull(s.blobs.Read(ctx, v.Blob, 0), data)
	return data, err
}

func encode[T any](v T) []byte {
	data, _ := json.Marshal(v) // it is plain data
	return data
}
