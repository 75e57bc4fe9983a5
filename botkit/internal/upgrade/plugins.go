package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/actions"
	"github.com/edgectl/edgectl/botkit/internal/digests"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/transport"
)

// plugins keeps the folder of pushed plugins as the relay's document says.
type plugins struct{ *host.Host }

func (p *plugins) folder() string { return filepath.Join(p.Dir, actions.PushedDir) }

func (p *plugins) keep(ctx context.Context, document *host.Document) {
	document.Keep(ctx, func(link *host.Link, data []byte) (done bool) {
		statuses := p.sync(ctx, link.Conn.Bulk(transport.AnySize), data)
		p.Warn("release key", release.TrustWarning(p.Dir))
		report(document, statuses)
		return !slices.ContainsFunc(statuses, func(s release.PluginStatus) bool { return s.State == fleet.PluginWaiting })
	})
}

// sync installs what it can. A plugin whose new revision is refused or must wait stays as it was.
func (p *plugins) sync(ctx context.Context, relay http.RoundTripper, data []byte) (statuses []release.PluginStatus) {
	var wanted release.Plugins
	if data != nil && json.Unmarshal(data, &wanted) != nil {
		return nil
	}
	if len(wanted.Rotations) > 0 {
		_, _ = release.Trusted(p.Dir, wanted.Rotations) // only to remember them
	}
	named := map[string][]string{}
	for _, signed := range wanted.Plugins {
		claimed, err := release.Parse(signed.Text)
		if err != nil {
			continue
		}
		status := release.PluginStatus{Name: claimed.Plugin, Revision: release.Revision(signed), State: fleet.PluginInstalled}
		if named[claimed.Plugin], err = p.install(ctx, relay, signed, wanted.Rotations); err != nil {
			status.State, status.Detail = fleet.PluginWaiting, err.Error()
			if problem, ok := errors.AsType[*fleet.Problem](err); ok && problem.Status == http.StatusBadRequest || errors.Is(err, transfer.ErrMismatch) {
				status.State = fleet.PluginRefused
				p.Log.Error("a plugin was refused", "plugin", claimed.Plugin, "reason", err)
			}
		}
		statuses = append(statuses, status)
	}
	entries, _ := os.ReadDir(p.folder()) // there may be none
	for _, entry := range entries {
		name := entry.Name()
		plugin := release.PluginName(name)
		if files, ok := named[plugin]; name[0] == '.' || ok && (files == nil || slices.Contains(files, name)) {
			continue
		}
		if err := os.Remove(filepath.Join(p.folder(), name)); err != nil {
			statuses = append(statuses, release.PluginStatus{Name: plugin, State: fleet.PluginWaiting, Detail: err.Error()})
		} else {
			p.Log.Info("a plugin's file was removed", "file", name)
		}
	}
	return statuses
}

// install returns the names of the plugin's files. All are fetched and checked before any is put in place.
func (p *plugins) install(ctx context.Context, relay http.RoundTripper, signed fleet.Signed, rotations []fleet.Signed) (names []string, err error) {
	key, err := release.Trusted(p.Dir, rotations)
	if err != nil {
		return nil, err
	}
	manifest, err := release.Verify(signed, release.KindPlugin, key)
	if err != nil {
		return nil, err
	}
	program, err := manifest.Executable(release.Platform)
	if err != nil {
		return nil, err
	}
	var staged []string
	for _, file := range manifest.Files {
		if file != program && !file.IsNotes() {
			continue
		}
		names = append(names, file.Name)
		if release.DigestOf(filepath.Join(p.folder(), file.Name)) == file.SHA256 {
			_ = digests.Expect(p.folder(), file.Name, file.SHA256) // 0.1.0 made no record, and the disk may take none
			continue
		}
		mends := digests.Check(p.folder(), file.Name) != nil && digests.Expects(p.folder(), file.Name, file.SHA256)
		if reason := hold(p.Host); reason != "" && !mends {
			return nil, errors.New(reason)
		}
		d := &transfer.Download{Relay: relay, File: file.Content(), Work: filepath.Join(p.folder(), ".download"), Base: filepath.Join(p.folder(), file.Name)}
		path := filepath.Join(p.folder(), "."+file.Name)
		if err := d.To(ctx, path, 0o755); err != nil {
			return nil, err
		}
		if err := digests.Expect(p.folder(), file.Name, file.SHA256); err != nil {
			return nil, err
		}
		staged = append(staged, path)
	}
	for _, path := range staged {
		name := strings.TrimPrefix(filepath.Base(path), ".")
		if err := errors.Join(os.Rename(path, filepath.Join(p.folder(), name)), disk.SyncDir(p.folder())); err != nil {
			return nil, err
		}
		p.Log.Info("a plugin's file was installed", "file", name, "revision", release.Revision(signed))
	}
	return names, nil
}
