// Package releases owns the signed code that a relay hands out: releases, pushed
// plugins, their files, and the public half of the key. It checks signatures so
// that a mistake is found early. Bots check them again, and do not rely on that.
package releases

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"aead.dev/minisign"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	format       = 1
	maxReleases  = 1000
	maxRotations = 100
	// maxCatalog bounds the one row, and maxSigned the part of it that a rotation must send again.
	maxCatalog, maxSigned = 48 << 20, 3 << 20
)

// Config is what the service needs.
type Config struct {
	Store     *store.Store
	Registry  *registry.Registry
	Events    *events.Logs
	Hub       *hub.Hub
	Documents *documents.Service
	Log       *slog.Logger
}

// Service holds the signed code.
type Service struct {
	Config
	files     *files
	table     *store.Table[catalog]
	refreshes refreshes

	changing sync.Mutex
	revision uint64
	catalog  atomic.Pointer[catalog]
}

// catalog is one row, so that a rotation replaces the key and every signature together. It never changes in place.
type catalog struct {
	Format int `json:"format"`
	fleet.ReleaseKeys
	Releases []fleet.Release `json:"releases"`
	Plugins  []pushed        `json:"plugins"`
	// Enrolled tells each bot that has plugins from a later one of its name.
	Enrolled map[string]time.Time `json:"enrolled,omitempty"`

	pluginsOf map[string][]*pushed
}

// Open reads the catalog.
func Open(ctx context.Context, config Config) (s *Service, err error) {
	s = &Service{Config: config}
	s.refreshes.again = map[*registry.Bot]bool{}
	if s.table, err = store.OpenTable[catalog](ctx, config.Store, "releases"); err != nil {
		return nil, err
	}
	rows, err := s.table.Rows(ctx)
	if err != nil {
		return nil, err
	}
	c := &catalog{}
	for _, row := range rows {
		c, s.revision = row.Value, row.Revision
	}
	if err := disk.CheckFormat("the store's releases table", c.Format, format); err != nil {
		return nil, err
	}
	c.index()
	s.catalog.Store(c)
	if s.files, err = openFiles(ctx, config.Store, config.Log); err != nil {
		return nil, err
	}
	s.Documents.Provide(release.PluginsDocument, documents.Kind{For: s.pluginsDocument, Heard: s.heardOfPlugins})
	return s, nil
}

// Close stops the making of deltas.
func (s *Service) Close() { s.files.close() }

// change stores what edit makes of a copy of the catalog.
func (s *Service) change(edit func(*catalog) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	c := *s.catalog.Load()
	c.Format, c.Rotations, c.Releases, c.Plugins = format, slices.Clone(c.Rotations), slices.Clone(c.Releases), slices.Clone(c.Plugins)
	if err := edit(&c); err != nil {
		return err
	}
	signed, _ := json.Marshal(c.manifests()) // both are plain data
	if all, _ := json.Marshal(&c); len(all) > maxCatalog || len(signed) > maxSigned {
		return fleet.Conflict("the lists of releases and pushed plugins are at their limit").WithHint("remove plugins that are not needed")
	}
	revision, err := s.table.Put("catalog", &c, s.revision)
	if err != nil {
		return err
	}
	c.index()
	s.revision = revision
	s.catalog.Store(&c)
	return s.files.sweep(c.digests())
}

func (c *catalog) manifests() (all []*fleet.Signed) {
	for i := range c.Releases {
		all = append(all, &c.Releases[i].Manifest)
	}
	for i := range c.Plugins {
		all = append(all, &c.Plugins[i].Manifest)
	}
	return all
}

func (c *catalog) digests() map[string]bool {
	digests := map[string]bool{}
	for _, signed := range c.manifests() {
		if m, err := release.Parse(signed.Text); err == nil {
			for _, f := range m.Files {
				digests[f.SHA256] = true
			}
		}
	}
	return digests
}

func (c *catalog) key() (minisign.PublicKey, error) {
	if c.Key == "" {
		return minisign.PublicKey{}, fleet.Conflict("the fleet has no release key").WithHint("`edgectl release keygen` makes it")
	}
	return release.ParseKey(c.Key)
}

// verify returns a manifest that the fleet's key has signed, and whose files are all here.
func (s *Service) verify(c *catalog, signed fleet.Signed, kind release.Kind) (*release.Manifest, error) {
	key, err := c.key()
	if err != nil {
		return nil, err
	}
	m, err := release.Verify(signed, kind, key)
	if err != nil {
		return nil, err
	}
	for _, f := range m.Files {
		if stored := s.files.get(f.SHA256); stored == nil || stored.Size != f.Size {
			return nil, fleet.Conflict("the file %s has not been uploaded", f.SHA256)
		}
	}
	return m, nil
}

func (c *catalog) find(version string) *fleet.Release {
	for i := range c.Releases {
		if release.Same(c.Releases[i].Version, version) {
			return &c.Releases[i]
		}
	}
	return nil
}

// Release returns a published version, which must not be changed.
func (s *Service) Release(version string) (*fleet.Release, error) {
	c := s.catalog.Load()
	if r := c.find(version); r != nil {
		return r, nil
	}
	return nil, fleet.NotFound("version %s has not been published", fleet.Clip(version, 80)).
		WithHint("`edgectl release list` shows those that have, and `edgectl release publish FILE` adds one")
}

// Rotations returns the chain that leads to the fleet's present key.
func (s *Service) Rotations() []fleet.Signed { return s.catalog.Load().Rotations }

func (s *Service) publish(_ context.Context, caller *gateway.Caller, in *struct{ Body fleet.Signed }) (published *fleet.Release, err error) {
	if err := mayPublish(caller); err != nil {
		return nil, err
	}
	var fresh bool
	err = s.change(func(c *catalog) error {
		m, err := s.verify(c, in.Body, release.KindRelease)
		if err != nil {
			return err
		}
		published = c.find(m.Version)
		if published != nil && published.Manifest.Text != in.Body.Text {
			return release.AlreadyPublished(published.Version)
		} else if published != nil {
			published.Manifest = in.Body // the key may have been replaced
			return nil
		} else if len(c.Releases) >= maxReleases {
			return fleet.Conflict("the relay holds %d releases, which is the limit", maxReleases)
		}
		published, fresh = &fleet.Release{
			Version: m.Version, MinVersion: m.MinVersion, Files: m.Files, Published: time.Now().UTC(), By: caller.By, Manifest: in.Body,
		}, true
		c.Releases = append(c.Releases, *published)
		return nil
	})
	if err == nil && fresh {
		err = s.Events.Record(fleet.Event{Type: fleet.EventReleasePublished, By: caller.By, Detail: published.Version})
	}
	return published, err
}

// mayPublish keeps what the whole fleet shares from those who answer for part of it.
func mayPublish(caller *gateway.Caller) error {
	if caller.Narrowed() {
		return fleet.Denied("%s has a narrowed role, and a release is the whole fleet's", caller.By).WithHint("ask an admin to publish it")
	}
	return nil
}

func (s *Service) list(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]fleet.Release, error) {
	running := map[string]int{}
	bots, err := s.Registry.Listed(caller, "")
	for _, bot := range bots {
		running[bot.State().View.Version]++
	}
	list := append([]fleet.Release{}, s.catalog.Load().Releases...)
	for i := range list {
		for version, n := range running {
			if release.Same(version, list[i].Version) {
				list[i].Bots += n
			}
		}
	}
	return list, err
}

// Mount adds the routes. ordered returns the release that a bot has been told to install, or nil.
func (s *Service) Mount(g *gateway.Gateway, ordered func(*registry.Bot) *fleet.Release) {
	route := func(pattern string, need gateway.Need, id, summary string) gateway.Route {
		return gateway.Route{Pattern: pattern, Need: need, ID: id, Summary: summary}
	}
	gateway.Handle(g, route("GET /v1/releases", gateway.Viewer, "list-releases", "List published versions"), s.list)
	gateway.Handle(g, route("POST /v1/releases", gateway.Operator, "publish-release", "Publish a signed manifest whose files have been uploaded"), s.publish)
	gateway.Handle(g, route("GET /v1/release-key", gateway.Viewer, "get-release-key", "Show the public key that signs releases"), s.keys)
	gateway.Handle(g, route("GET /v1/release-key/manifests", gateway.Owner, "list-manifests", "List all that the release key has signed"), s.manifests)
	gateway.Handle(g, route("POST /v1/release-key", gateway.Owner, "set-release-key", "Set or rotate the public key that signs releases"), s.setKey)
	gateway.Handle(g, route("GET /v1/plugins", gateway.Viewer, "list-plugins", "List pushed plugins, by bot"), s.listPlugins)
	gateway.Handle(g, route("POST /v1/plugins", gateway.Operator, "change-plugins", "Push signed plugins, or remove one"), s.changePlugins)
	g.Raw(gateway.Route{Pattern: "PUT " + release.FilesPath + "{digest}", Need: gateway.Operator}, s.upload)
	g.Raw(gateway.Route{Pattern: "GET " + release.FilesPath + "{digest}", Need: gateway.Bot}, s.downloader(ordered))
}
