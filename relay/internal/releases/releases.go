// Package releases owns the signed code that a relay hands out: releases, pushed
// plugins, the deltas between their files, and the public half of the key. It checks
// signatures so that a mistake is found early. Bots check them again, and do not rely on that.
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
	"github.com/edgectl/edgectl/relay/internal/content"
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
	Content   *content.Service
	Log       *slog.Logger
}

// Upgrades is the service that tells bots to install releases.
type Upgrades interface {
	// Ordered returns the release that a bot has been told to install, or nil.
	Ordered(*registry.Bot) *fleet.Release
	// WhileUnneeded calls use unless a rollout needs the version, and lets none start meanwhile.
	WhileUnneeded(version string, use func() error) error
}

// Service holds the signed code.
type Service struct {
	Config
	ctx       context.Context
	stop      context.CancelFunc
	upgrades  Upgrades
	deltas    deltas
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
	// Standing has the latest last.
	Standing []standing `json:"standing,omitempty"`
	// Enrolled tells each bot that has plugins from a later one of its name.
	Enrolled map[string]time.Time `json:"enrolled,omitempty"`
	// Policies are the manifests of managed policies.
	Policies []fleet.Signed `json:"policies,omitempty"`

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
	if err := s.migrate(ctx); err != nil {
		return nil, err
	}
	if err := s.followRevocations(); err != nil {
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.Documents.Provide(release.PluginsDocument, documents.Kind{For: s.pluginsDocument, Heard: s.heardOfPlugins})
	return s, nil
}

// Close stops the making of deltas.
func (s *Service) Close() {
	s.stop()
	s.deltas.diffing.Lock()
	defer s.deltas.diffing.Unlock()
}

// change stores what edit makes of a copy of the catalog.
func (s *Service) change(edit func(*catalog) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	c := *s.catalog.Load()
	c.Format, c.Rotations, c.Releases, c.Plugins = format, slices.Clone(c.Rotations), slices.Clone(c.Releases), slices.Clone(c.Plugins)
	c.Standing = slices.Clone(c.Standing)
	c.Policies = slices.Clone(c.Policies)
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
	return nil
}

func (c *catalog) manifests() (all []*fleet.Signed) {
	for i := range c.Releases {
		all = append(all, &c.Releases[i].Manifest)
	}
	for i := range c.Plugins {
		all = append(all, &c.Plugins[i].Manifest)
	}
	for i := range c.Standing {
		all = append(all, &c.Standing[i].Manifest)
	}
	for i := range c.Policies {
		all = append(all, &c.Policies[i])
	}
	return all
}

func (c *catalog) digests() (digests []string) {
	for _, r := range c.Releases {
		digests = appendDigests(digests, r.Files)
	}
	for _, p := range c.Plugins {
		digests = appendDigests(digests, p.Files)
	}
	for _, st := range c.Standing {
		digests = appendDigests(digests, st.Files)
	}
	return digests
}

func appendDigests(digests []string, files []fleet.ReleaseFile) []string {
	for _, f := range files {
		digests = append(digests, f.SHA256)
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
func (s *Service) verify(ctx context.Context, caller *gateway.Caller, c *catalog, signed fleet.Signed, kind release.Kind) (*release.Manifest, error) {
	key, err := c.key()
	if err != nil {
		return nil, err
	}
	m, err := release.Verify(signed, kind, key)
	if err != nil {
		return nil, err
	}
	files := make([]fleet.Content, len(m.Files))
	for i, f := range m.Files {
		files[i] = f.Content()
	}
	return m, s.Content.Check(ctx, caller, release.Scope, files)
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

func (s *Service) publish(ctx context.Context, caller *gateway.Caller, in *struct{ Body fleet.Signed }) (published *fleet.Release, err error) {
	if err := mayPublish(caller); err != nil {
		return nil, err
	}
	var fresh bool
	err = s.change(func(c *catalog) error {
		m, err := s.verify(ctx, caller, c, in.Body, release.KindRelease)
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
			return fleet.Conflict("the relay holds %d releases, which is the limit", maxReleases).WithHint("`edgectl release remove VERSION` takes an old one away")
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
		return fleet.Denied("%s has a narrowed role, and a release is the whole fleet's", caller.By).WithHint("ask an admin to do it")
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

// Mount adds the routes.
func (s *Service) Mount(g *gateway.Gateway, upgrades Upgrades) {
	s.upgrades = upgrades
	route := func(pattern string, need gateway.Need, id, summary string) gateway.Route {
		return gateway.Route{Pattern: pattern, Need: need, ID: id, Summary: summary}
	}
	gateway.Handle(g, route("GET /v1/releases", gateway.Viewer, "list-releases", "List published versions"), s.list)
	gateway.Handle(g, route("POST /v1/releases", gateway.Operator, "publish-release", "Publish a signed manifest whose files have been uploaded"), s.publish)
	gateway.Handle(g, route("DELETE /v1/releases/{version}", gateway.Operator, "remove-release", "Remove a version that no bot runs and no rollout needs"), s.remove)
	gateway.Handle(g, route("GET /v1/release-key", gateway.Viewer, "get-release-key", "Show the public key that signs releases"), s.keys)
	gateway.Handle(g, route("GET /v1/release-key/manifests", gateway.Owner, "list-manifests", "List all that the release key has signed"), s.manifests)
	gateway.Handle(g, route("POST /v1/release-key", gateway.Owner, "set-release-key", "Set or rotate the public key that signs releases"), s.setKey)
	gateway.Handle(g, route("GET /v1/plugins", gateway.Viewer, "list-plugins", "List pushed plugins, by bot"), s.listPlugins)
	gateway.Handle(g, route("GET /v1/plugins/standing", gateway.Monitor, "list-standing-plugins", "List the pushes that also go to bots which match later"), s.listStanding)
	gateway.Handle(g, route("POST /v1/plugins", gateway.Operator, "change-plugins", "Push signed plugins, or remove one"), s.changePlugins)
	s.mountFiles(g)
}
