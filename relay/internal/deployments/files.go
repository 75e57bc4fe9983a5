package deployments

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/relay/internal/content"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// outlinesOf returns a deployment's manifests and templates, which say what else it needs.
func outlinesOf(spec *config.Deployment) (outlines []fleet.Content) {
	for _, p := range spec.Files {
		if p.Source.Kind != fleet.SourceFile {
			outlines = append(outlines, fleet.Content{SHA256: p.Source.SHA256, Size: p.Source.Size})
		}
	}
	return outlines
}

// checkContents returns an error unless the relay has all of a version's files, and the caller may use them. That includes
// those of a folder whose place another file takes, since they are kept with it, and could then be named by a later push.
func (s *Service) checkContents(ctx context.Context, caller *gateway.Caller, v *version) error {
	var contents []fleet.Content
	for _, p := range v.Entry.Spec.Files {
		contents = append(contents, fleet.Content{SHA256: p.Source.SHA256, Size: p.Source.Size})
		if p.Source.Kind != fleet.SourceFolder {
			continue
		}
		held, err := s.readManifest(ctx, p.Source.SHA256)
		if err != nil {
			return err
		}
		contents = append(contents, held...)
	}
	return s.Content.Check(ctx, caller, fleet.DeployAction(v.Name), contents)
}

func (s *Service) readManifest(ctx context.Context, digest string) (contents []fleet.Content, err error) {
	encoded, err := s.Content.ReadAll(ctx, digest, deployment.MaxManifest)
	if err != nil {
		return nil, err
	}
	manifest, err := deployment.DecodeManifest(encoded)
	if err != nil {
		return nil, err
	}
	for _, f := range manifest.Files {
		if f.IsRegular() {
			contents = append(contents, fleet.Content{SHA256: f.SHA256, Size: f.Size})
		}
	}
	return contents, nil
}

// digestCache has the digests in each kept manifest. They are interned, since most revisions share most of their files.
type digestCache struct {
	mu        sync.Mutex
	manifests map[string][]unique.Handle[string]
}

// keptSpecs returns, by name, each revision of a deployment that a bot may get or `config rollback` may bring back.
func (s *Service) keptSpecs() map[string][]config.Deployment {
	specs := map[string][]config.Deployment{}
	for _, file := range s.FleetFile.Kept() {
		for name, entry := range file.Deployments {
			specs[name] = append(specs[name], entry.Spec)
		}
	}
	for name, versions := range s.current.Load().versions {
		for _, v := range versions {
			specs[name] = append(specs[name], v.Entry.Spec)
		}
	}
	return specs
}

// needed implements content.User.Needed.
func (s *Service) needed() map[string][]string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	s.digests.mu.Lock()
	defer s.digests.mu.Unlock()
	manifests := map[string][]unique.Handle[string]{}
	needed := map[string][]string{}
	for name, specs := range s.keptSpecs() {
		sources := map[fleet.Source]bool{}
		for _, spec := range specs {
			for _, p := range spec.Files {
				sources[p.Source] = true
			}
		}
		digests := map[string]bool{}
		for source := range sources {
			digests[source.SHA256] = true
			if source.Kind != fleet.SourceFolder {
				continue
			}
			held, err := s.digestsInLocked(ctx, source.SHA256)
			if err != nil {
				s.Log.Warn("no file is freed while a deployment's manifest cannot be read", "deployment", name, "error", err)
				digests[content.Unknown] = true
			}
			manifests[source.SHA256] = held
			for _, digest := range held {
				digests[digest.Value()] = true
			}
		}
		needed[name] = slices.Collect(maps.Keys(digests))
	}
	s.digests.manifests = manifests
	return needed
}

// digestsInLocked returns none for a manifest that the store has lost, since its files are of no use without it.
func (s *Service) digestsInLocked(ctx context.Context, manifest string) ([]unique.Handle[string], error) {
	if held := s.digests.manifests[manifest]; held != nil {
		return held, nil
	}
	contents, err := s.readManifest(ctx, manifest)
	if err != nil && fleet.AsProblem(err).Status != http.StatusNotFound {
		return nil, err
	}
	var held []unique.Handle[string]
	for _, c := range contents {
		held = append(held, unique.Make(c.SHA256))
	}
	return held, nil
}

// mayUpload implements content.User.MayUpload.
func (s *Service) mayUpload(caller *gateway.Caller, name string) error {
	if caller.Meets(gateway.Owner) {
		return fleet.CheckDeploymentName(name)
	}
	_, err := s.pushable(caller, name)
	return err
}

// owed implements content.User.Owed. A bot may fetch only what its present order names.
func (s *Service) owed(_ context.Context, bot *registry.Bot, name string) (content.Lookup, error) {
	state := bot.State()
	a, has := s.assignmentOf(state, name)
	if !has || a.clash != nil || a.served == nil || a.served.fault != nil {
		return nil, content.ErrNotOwed
	}
	v := a.served
	// Only the digests are kept, so that a request holds one rendered file at a time.
	rendered := sync.OnceValue(func() map[string]string {
		paths := map[string]string{}
		if order, err := v.orderFor(&state.View); err == nil {
			for _, f := range order.Files {
				paths[f.SHA256] = f.Path
			}
		}
		return paths
	})
	return func(digest string) (content.Source, error) {
		if v.stored[digest] {
			return content.Stored, nil
		}
		t := v.templates[rendered()[digest]]
		if t == nil {
			return content.Source{}, content.ErrNotOwed
		}
		text, err := t.Render(v.dataFor(&state.View))
		return content.Rendered(text), err
	}, nil
}
