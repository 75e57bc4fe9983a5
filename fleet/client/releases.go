package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
)

// Releases lists the published versions, oldest first.
func (c *Client) Releases(ctx context.Context) ([]fleet.Release, error) {
	return get[[]fleet.Release](ctx, c, "/v1/releases")
}

// Publication is a version to publish.
type Publication struct {
	// Files are its executables, one for each platform.
	Files []string
	// Version is read from the files if it is empty. MinVersion is the lowest that a bot which takes it will go back to.
	Version, MinVersion string
	Key                 KeyFile
}

// PublishRelease signs a release, and gives it to the relay. Publishing the same again does no harm.
func (c *Client) PublishRelease(ctx context.Context, p Publication) (*fleet.Release, error) {
	m, paths := release.Manifest{Kind: release.KindRelease, Version: p.Version, MinVersion: p.MinVersion}, map[string]string{}
	for _, path := range p.Files {
		file, built, err := release.Inspect(path)
		switch {
		case err != nil:
			return nil, err
		case file.Platform == "":
			return nil, fleet.Invalid("%s is not an executable for Linux, macOS or Windows", path).WithHint("publish the program itself, not an archive or a script")
		case built != "" && m.Version != "" && !release.Same(built, m.Version):
			return nil, fleet.Invalid("%s was built as version %s, not %s", path, fleet.Clip(built, 80), fleet.Clip(m.Version, 80)).
				WithHint(`bots would refuse it; the version is set with -ldflags "-X main.version=V"`)
		}
		m.Version, m.Files, paths[file.SHA256] = cmp.Or(m.Version, built), append(m.Files, file), path
	}
	if m.Version == "" {
		return nil, fleet.Invalid("the version cannot be read from the files").WithHint("give the one that the bot reports with --version")
	}
	// With a release of that version already there, only its own files can be wanted, so a refusal need not wait for an upload.
	published, err := c.Releases(ctx)
	if err != nil {
		return nil, err
	}
	var known []fleet.ReleaseFile
	if i := slices.IndexFunc(published, func(r fleet.Release) bool { return release.Same(r.Version, m.Version) }); i >= 0 {
		m.Version, known = published[i].Version, published[i].Files
		if slices.ContainsFunc(m.Files, func(f fleet.ReleaseFile) bool { return !slices.Contains(known, f) }) {
			return nil, release.AlreadyPublished(m.Version)
		}
	}
	signed, err := c.signAndUpload(ctx, p.Key, paths, m)
	if err != nil {
		return nil, err
	}
	return post[*fleet.Release](ctx, c, "/v1/releases", signed[0])
}

// signAndUpload signs manifests, and uploads the files that paths has by digest.
func (c *Client) signAndUpload(ctx context.Context, from KeyFile, paths map[string]string, manifests ...release.Manifest) (signed []fleet.Signed, err error) {
	for _, m := range manifests {
		if err := m.Check(); err != nil {
			return nil, err
		}
	}
	key, err := c.signingKey(ctx, from)
	if err != nil {
		return nil, err
	}
	for _, m := range manifests {
		slices.SortFunc(m.Files, func(a, b fleet.ReleaseFile) int { return cmp.Compare(a.Platform+a.Name, b.Platform+b.Name) })
		signed = append(signed, m.Sign(key))
	}
	var files []UploadFile
	for _, m := range manifests {
		for _, f := range m.Files {
			files = append(files, fileAt(paths[f.SHA256], f.Content()))
		}
	}
	_, err = c.Upload(ctx, Upload{Scope: release.Scope, Files: files})
	if errors.Is(err, errKeepsNoContent) {
		err = c.uploadToOldRelay(ctx, files)
	}
	return signed, err
}

// uploadToOldRelay sends each file whole, as a relay of version 0.1.0 takes it.
func (c *Client) uploadToOldRelay(ctx context.Context, files []UploadFile) error {
	for _, file := range files {
		err := c.sendBody(ctx, http.MethodPut, release.FilesPath+file.SHA256, file.Size, func(w io.Writer) error {
			f, err := file.Open()
			if err != nil {
				return err
			}
			defer f.Close()
			z := release.Compressor(w)
			_, err = io.Copy(z, f)
			return errors.Join(err, z.Close())
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// RemoveRelease takes a version off the relay, which then frees its files. It is refused while a bot runs it, or a rollout needs it.
func (c *Client) RemoveRelease(ctx context.Context, version string) (*fleet.Release, error) {
	if version == "" {
		return nil, fleet.Invalid("the version is empty")
	}
	return answer[*fleet.Release](ctx, c, http.MethodDelete, "/v1/releases/"+url.PathEscape(version), nil)
}

// PublishLauncher is PublishRelease for a script that starts a program which the
// bots already have, as the demo's do. It goes only to bots on this machine's platform.
func (c *Client) PublishLauncher(ctx context.Context, version, path string) (*fleet.Release, error) {
	file, _, err := release.Inspect(path)
	if err != nil {
		return nil, err
	}
	file.Platform = release.Platform
	manifest := release.Manifest{Kind: release.KindRelease, Version: version, Files: []fleet.ReleaseFile{file}}
	signed, err := c.signAndUpload(ctx, KeyFile{}, map[string]string{file.SHA256: path}, manifest)
	if err != nil {
		return nil, err
	}
	return post[*fleet.Release](ctx, c, "/v1/releases", signed[0])
}
