package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

// extras are what one folder of the destination has, and the source has not.
type extras struct {
	// names lead to the folder, and info tells it from another that has taken its place.
	names   []string
	info    fs.FileInfo
	entries []string
	// partials are the partial files of other attempts. They are not the user's, and so are never listed.
	partials []string
}

// checkDelete refuses Delete, before anything is written, if the sender may not learn the names that it would remove.
func (r *receiver[P]) checkDelete(place P) error {
	if !r.Options.Delete {
		return nil
	}
	revealed, err := r.Reveal(place)
	if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		refusal := *problem
		refusal.Detail = "--delete names what it removes, so it needs the right to read: " + problem.Detail
		return &refusal
	} else if err != nil {
		return err
	}
	return revealed.Close()
}

// listToRemove returns what a folder holds, by name.
func (r *receiver[P]) listToRemove(folder P) (map[string]fs.FileInfo, error) {
	revealed, err := r.Reveal(folder)
	if err != nil {
		return nil, err
	}
	defer revealed.Close()
	entries := map[string]fs.FileInfo{}
	err = revealed.ReadDir(func(info fs.FileInfo) bool {
		entries[info.Name()] = info
		return len(entries) <= MaxEntries
	})
	if len(entries) > MaxEntries {
		return nil, fmt.Errorf("--delete takes folders of up to %d names", MaxEntries)
	}
	return entries, err
}

// spare keeps Delete from removing the name of an item. If something of another kind has that name,
// it is removed now, so that no link leads the copy, and with it Delete, out of the destination.
func (r *receiver[P]) spare(parent *folder[P], item *wire.Item) (isCleared bool, err error) {
	name := item.Names[len(item.Names)-1]
	if parent.unsent == nil || name != filepath.Base(name) { // Child refuses such a name
		return false, nil
	}
	info, isListed := parent.unsent[name]
	delete(parent.unsent, name)
	if !isListed {
		// The file system may know it under another spelling, as with letter case.
		root, _ := parent.place.Where()
		if info, err = root.Lstat(name); err != nil {
			return false, nil
		}
		maps.DeleteFunc(parent.unsent, func(_ string, other fs.FileInfo) bool { return os.SameFile(info, other) })
	}
	isInTheWay := item.IsFile() && !info.Mode().IsRegular() || item.Type == wire.ItemFolder && !info.IsDir()
	if !isInTheWay {
		return false, nil
	}
	return true, r.remove(parent.place, item.Names)
}

// noteExtras is called when the sender has named all that it has in the folders from depth on.
func (r *receiver[P]) noteExtras(depth int) error {
	for _, f := range r.folders[depth:] {
		if len(f.unsent) == 0 {
			continue
		}
		info, err := f.place.Stat()
		if err != nil {
			return err
		}
		found := extras{names: f.names, info: info}
		for _, name := range slices.Sorted(maps.Keys(f.unsent)) {
			if partial.IsName(name) {
				found.partials = append(found.partials, name)
			} else {
				found.entries = append(found.entries, name)
			}
		}
		r.extras = append(r.extras, found)
		r.extraCount += len(f.unsent)
	}
	if r.extraCount > MaxEntries {
		return fmt.Errorf("--delete has found more than its limit of %d names to remove, and has removed none of them", MaxEntries)
	}
	return nil
}

func (r *receiver[P]) removeExtras() error {
	if r.isIncomplete {
		return nil // what could not be read may be the new name of what would be removed
	}
	if err := r.noteExtras(0); err != nil {
		return err
	}
	// An empty source is more often a failed build, or a disk that is not mounted, than a wish.
	if len(r.last) == 0 && slices.ContainsFunc(r.extras, func(e extras) bool { return len(e.entries) > 0 }) {
		return fleet.Conflict("the source is empty, so --delete would remove all that is there; nothing was removed")
	}
	for _, e := range r.extras {
		if err := r.removeFrom(e); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver[P]) removeFrom(e extras) error {
	folder, err := descend(r.folders[0].place, e.names, e.info)
	if err != nil {
		return err
	}
	defer folder.Close()
	for _, name := range e.entries {
		if err := r.remove(folder, append(slices.Clip(e.names), name)); err != nil {
			return err
		}
	}
	if r.Options.DryRun {
		return nil
	}
	root, _ := folder.Where()
	for _, name := range e.partials {
		partial.RemoveAbandoned(root, name)
	}
	return r.committer.syncer.Sync(root)
}

// descend enters the folder that names lead to, which must still be the one that info describes.
func descend[P Place[P]](from P, names []string, info fs.FileInfo) (folder P, err error) {
	if folder, err = from.Enter(); err != nil {
		return folder, err
	}
	for _, name := range names {
		place, err := folder.Child(name)
		_ = folder.Close()
		if err != nil {
			return folder, err
		}
		folder, err = place.Enter()
		_ = place.Close()
		if err != nil {
			return folder, err
		}
	}
	if now, _ := folder.Stat(); !os.SameFile(now, info) {
		_ = folder.Close()
		return folder, fmt.Errorf("the folder %q was replaced during the copy; try again", strings.Join(names, "/"))
	}
	return folder, nil
}

// remove removes the last of names from folder, with all that it holds, and tells the sender of each.
func (r *receiver[P]) remove(folder P, names []string) error {
	if len(names) > wire.MaxDepth {
		return fmt.Errorf("--delete takes folders that lie up to %d deep", wire.MaxDepth)
	}
	name := names[len(names)-1]
	root, _ := folder.Where()
	info, err := root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && info.IsDir() {
		err = r.empty(folder, names, info)
	}
	if err == nil && !r.Options.DryRun {
		err = folder.Remove(name)
	}
	if err != nil {
		return err
	}
	removed := &wire.Placed{Item: wire.Item{Type: wire.ItemRemoved, Names: names}}
	removed.Path, removed.Inside = r.chosen()
	r.placed(removed)
	// The audit learns of removals from these answers, so none is made once they no longer get through.
	return errors.Join(r.write(removed), r.flush())
}

func (r *receiver[P]) empty(parent P, names []string, info fs.FileInfo) error {
	folder, err := descend(parent, names[len(names)-1:], info)
	if err != nil {
		return err
	}
	defer folder.Close()
	entries, err := r.listToRemove(folder)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if err := r.remove(folder, append(slices.Clip(names), name)); err != nil {
			return err
		}
	}
	return nil
}
