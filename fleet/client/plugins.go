package client

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
)

// Plugins lists the plugins that have been pushed to the bots of a target, or to any if it is empty.
func (c *Client) Plugins(ctx context.Context, target string) ([]fleet.Plugin, error) {
	return get[[]fleet.Plugin](ctx, c, "/v1/plugins"+targetQuery(target))
}

// StandingPlugins lists the pushes that also go to bots which match later, oldest first.
func (c *Client) StandingPlugins(ctx context.Context) ([]fleet.StandingPlugin, error) {
	return get[[]fleet.StandingPlugin](ctx, c, "/v1/plugins/standing")
}

// SignPlugins signs and uploads plugins, for ChangePlugins to push, and returns their names. Files of one
// name make one plugin: a script, or a program for each platform, and NAME.yaml, which describes its arguments.
func (c *Client) SignPlugins(ctx context.Context, key KeyFile, files ...string) (signed []fleet.Signed, names []string, err error) {
	var manifests []release.Manifest
	paths := map[string]string{}
	for _, path := range files {
		file, _, err := release.Inspect(path)
		if err != nil {
			return nil, nil, err
		}
		file.Name, paths[file.SHA256] = filepath.Base(path), path
		if file.Platform == "" && !file.IsNotes() {
			if err := checkScript(path); err != nil {
				return nil, nil, err
			}
		}
		name := release.PluginName(file.Name)
		if !slices.Contains(names, name) {
			names, manifests = append(names, name), append(manifests, release.Manifest{Kind: release.KindPlugin, Plugin: name})
		}
		m := &manifests[slices.Index(names, name)]
		m.Files = append(m.Files, file)
	}
	for _, m := range manifests {
		if !slices.ContainsFunc(m.Files, func(f fleet.ReleaseFile) bool { return !f.IsNotes() }) {
			return nil, nil, fleet.Invalid("%s describes a plugin, and the plugin itself is missing", m.Files[0].Name).WithHint("push the two together")
		}
	}
	signed, err = c.signAndUpload(ctx, key, paths, manifests...)
	return signed, names, err
}

// checkScript finds here what would otherwise fail on every bot. A file that is signed is never tidied.
func checkScript(path string) error {
	if ext := strings.ToLower(filepath.Ext(path)); ext == ".bat" || ext == ".cmd" {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, 512))
	switch line, _, _ := strings.Cut(string(start), "\n"); {
	case err != nil:
		return err
	case strings.HasPrefix(line, "\ufeff") || strings.HasPrefix(line, "\xff\xfe") || strings.HasPrefix(line, "\xfe\xff"):
		return fleet.Invalid("%s starts with a byte order mark, so it cannot be run", path).WithHint("save it as UTF-8 without one")
	case !strings.HasPrefix(line, "#!"):
		return fleet.Invalid("%s is neither a program nor a script that starts with #!", path)
	case strings.HasSuffix(line, "\r"):
		return fleet.Invalid("the lines of %s end in CRLF, so it cannot be run", path).WithHint("save it with LF")
	}
	return nil
}

// ChangePlugins pushes or removes plugins. Without change.Yes, a change to several bots is refused
// with a Problem of status 428 that lists them. Bots that are offline follow when they return.
func (c *Client) ChangePlugins(ctx context.Context, change fleet.PluginChange) ([]fleet.Plugin, error) {
	return post[[]fleet.Plugin](ctx, c, "/v1/plugins", change)
}

// WaitPlugins returns the named plugins of a target's bots, once each bot that is online has answered.
func (c *Client) WaitPlugins(ctx context.Context, target string, names ...string) ([]fleet.Plugin, error) {
	return poll(ctx, func() ([]fleet.Plugin, error) {
		list, err := c.Plugins(ctx, target)
		return slices.DeleteFunc(list, func(p fleet.Plugin) bool { return !slices.Contains(names, p.Name) }), err
	}, func(list []fleet.Plugin) bool {
		return !slices.ContainsFunc(list, func(p fleet.Plugin) bool { return p.State == fleet.PluginPending || p.State == fleet.PluginRemoving })
	})
}
