package deploy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/internal/partial"
)

// step is what a change does at one path. It names the real folder, since the policy
// was asked when it was planned, and a change that has begun must end whatever that now says.
type step struct {
	Kind stepKind `json:"kind"`
	Path string   `json:"path"`
	// Dir has no link in its path.
	Dir  string `json:"dir"`
	Name string `json:"name"`
	// Rights and OldRights are those of a setRights.
	Rights    *folderRights `json:"rights,omitempty"`
	OldRights *folderRights `json:"old_rights,omitempty"`
}

type stepKind string

const (
	// create puts a file, a link or a whole folder where there was nothing, and replace where there was something.
	create  stepKind = "create"
	replace stepKind = "replace"
	// fill is for what lies in a new folder, and so comes into place with that.
	fill stepKind = "fill"
	// remove is for a file that leaves. A folder that leaves is pruned after the commit, if it is empty then.
	remove stepKind = "remove"
	prune  stepKind = "prune"
	// setRights gives a folder another mode or owner.
	setRights stepKind = "rights"
)

type folderRights struct {
	Mode  fs.FileMode `json:"mode"`
	Owner string      `json:"owner,omitempty"`
}

// plan is how to get from the real files to a set.
type plan struct {
	// steps and differences go together, by index.
	steps       []step
	differences []*difference
	// result is the wanted set, with what the deployment will then have made.
	result *set
	// needsActivation says that a file has new content, even if somebody has put that there already.
	needsActivation bool
}

func (p *plan) changesFiles() bool {
	return slices.ContainsFunc(p.steps, func(s step) bool { return s.Kind != prune })
}

// paths returns those at which a change alters anything.
func (c *change) paths() (paths []string) {
	for _, s := range c.Steps {
		if s.Kind != prune {
			paths = append(paths, s.Path)
		}
	}
	return paths
}

// plan returns the way to a set, or why it is refused.
func (w *worker) plan(ctx context.Context, had, wanted *set) (*plan, error) {
	found, err := w.survey(ctx, had, wanted, w.digests)
	if err != nil {
		return nil, err
	}
	if err := found.firstError(); err != nil {
		return nil, err
	}
	p := &plan{result: resultOf(had, wanted, found.differences)}
	for _, d := range found.differences {
		p.add(d, kindOf(d))
	}
	if had == nil {
		return p, nil
	}
	defer found.close()
	byFoldedPath := map[string]string{}
	for _, e := range wanted.Entries {
		byFoldedPath[strings.ToLower(e.Path)] = e.Path
	}
	for i := range had.Entries {
		old := &had.Entries[i]
		if now := p.result.find(old.Path); now != nil {
			p.needsActivation = p.needsActivation || now.Blob != old.Blob || now.Link != old.Link
			continue
		}
		if !old.Made || isUnderFile(wanted, old.Path) {
			continue
		}
		d, err := found.leaving(old, byFoldedPath[strings.ToLower(old.Path)])
		switch {
		case err != nil:
			return nil, err
		case d == nil:
		case old.Folder:
			p.add(d, prune)
		default:
			p.add(d, remove)
		}
	}
	return p, nil
}

func kindOf(d *difference) stepKind {
	switch {
	case d.parent != nil:
		return fill
	case d.onlyRights:
		return setRights
	case d.old != nil:
		return replace
	}
	return create
}

func (p *plan) add(d *difference, kind stepKind) {
	s := step{Kind: kind, Path: d.Path, Dir: d.dir, Name: d.name}
	if kind == setRights {
		s.Rights = &folderRights{Mode: d.Mode | 0o700, Owner: d.Owner}
		s.OldRights = &folderRights{Mode: d.old.Mode().Perm(), Owner: partial.OwnerText(d.old)}
	}
	p.steps = append(p.steps, s)
	p.differences = append(p.differences, d)
}

// resultOf returns wanted with a note of what the deployment has made, and with the folders that it made for it.
func resultOf(had, wanted *set, differences []*difference) *set {
	made := map[string]bool{}
	for _, d := range differences {
		made[d.Path] = d.old == nil
	}
	isMade := func(at string) bool {
		if old := had.find(at); old != nil {
			return old.Made
		}
		return made[at]
	}
	result := &set{ID: wanted.ID, Order: wanted.Order, Entries: slices.Clone(wanted.Entries)}
	seen := map[string]bool{}
	for i, e := range wanted.Entries {
		result.Entries[i].Made = isMade(e.Path)
		for dir := path.Dir(e.Path); len(dir) > 1 && !seen[dir]; dir = path.Dir(dir) {
			seen[dir] = true
			if wanted.find(dir) == nil && isMade(dir) {
				implied := entry{Made: true, Implied: true}
				implied.Path, implied.Folder = dir, true
				result.Entries = append(result.Entries, implied)
			}
		}
	}
	slices.SortFunc(result.Entries, func(a, b entry) int { return strings.Compare(a.Path, b.Path) })
	return result
}

// isUnderFile reports whether a path lies in a folder whose place a file or a link takes. It leaves with that folder.
func isUnderFile(wanted *set, at string) bool {
	for dir := path.Dir(at); len(dir) > 1; dir = path.Dir(dir) {
		if e := wanted.find(dir); e != nil {
			return !e.Folder
		}
	}
	return false
}

// leaving returns where an entry that leaves the deployment is, or nil if it has gone, or something of another kind has its place.
// twin is a wanted path that differs only in letter case, and so may be the same file.
func (s *survey) leaving(old *entry, twin string) (*difference, error) {
	d := &difference{File: old.File}
	if link, _ := s.link(old.Path); link != nil {
		if old.Link == "" {
			return nil, nil
		}
		d.dir, d.name = realPath(s.folder.Root), path.Base(old.Path)
		return d, nil
	}
	place, err := s.place(old.Path)
	if err == nil {
		defer place.Close()
		d.old, err = place.Stat()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case policy.IsRefusal(err):
		return nil, nil // the owner has taken the path back, so it stays
	case err != nil:
		if _, notThere := os.Lstat(s.localPath(old.Path)); errors.Is(notThere, syscall.ENOTDIR) {
			return nil, nil
		}
		return nil, err
	case old.Link != "" || d.old.IsDir() != old.Folder || twin != "" && s.isSameFile(twin, d.old):
		return nil, nil
	}
	d.dir, d.name = realPath(place.Root), place.Name
	if old.Folder {
		d.dir, d.name = filepath.Split(filepath.Join(d.dir, d.name))
		d.dir = filepath.Clean(d.dir)
		return d, nil
	}
	if !d.old.Mode().IsRegular() {
		return nil, nil
	}
	isAsLeft, err := s.holds(place, d.old, &old.File)
	d.isEdited = !isAsLeft
	return d, err
}

func (s *survey) isSameFile(at string, info fs.FileInfo) bool {
	other, err := os.Stat(s.localPath(at))
	return err == nil && os.SameFile(info, other)
}

// checkRoom refuses a plan that would fill a disk.
func (p *plan) checkRoom() error {
	type volume struct {
		name   string
		device uint64
	}
	volumes := map[string]volume{}
	needs := map[volume]int64{}
	for i, d := range p.differences {
		if p.steps[i].Kind == remove {
			continue
		}
		top := d
		for top.parent != nil {
			top = top.parent
		}
		v, known := volumes[top.dir]
		if !known {
			info, err := os.Stat(top.dir)
			if err != nil {
				return failedAt(top.Path, err)
			}
			v = volume{filepath.VolumeName(top.dir), stampOf(info).device}
			volumes[top.dir] = v
		}
		needs[v] += d.Size
	}
	for dir, v := range volumes {
		if err := checkRoom(dir, dir, needs[v]); err != nil {
			return err
		}
		delete(needs, v)
	}
	return nil
}

// checkRoom refuses if the disk of dir, which an error calls name, has not size bytes free. If it does not say, the writing will.
func checkRoom(dir, name string, size int64) error {
	if size <= 0 {
		return nil
	}
	usage, err := disk.Usage(dir)
	if err != nil || usage.Total == 0 || usage.Free >= uint64(size) {
		return nil
	}
	return fmt.Errorf("there is no space left for it on the disk of %s: it needs %d bytes, and %d are free", name, size, usage.Free)
}
