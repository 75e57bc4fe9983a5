package deploy

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/edgectl/edgectl/internal/partial"
)

// Each function here tells from the hidden names how far a step has come, so it can be run again after a crash at any point.

// each calls do for the steps of some kinds, in their order, and stops at the first error.
func (w *worker) each(c *change, kinds []stepKind, do func(root *os.Root, i int, s *step) error) error {
	var opener folders
	defer opener.close()
	for i := range c.Steps {
		s := &c.Steps[i]
		if !slices.Contains(kinds, s.Kind) {
			continue
		}
		root, err := opener.open(s.Dir)
		if err == nil {
			err = do(root, i, s)
		}
		if err != nil {
			return failedAt(s.Path, err)
		}
	}
	return nil
}

// eachBackwards calls do for all steps whose folders exist, last first. It goes on after an error, and returns the first.
func (w *worker) eachBackwards(c *change, do func(root *os.Root, i int, s *step) error) (first error) {
	var opener folders
	defer opener.close()
	for i := len(c.Steps) - 1; i >= 0; i-- {
		s := &c.Steps[i]
		root, err := opener.open(s.Dir)
		if err == nil {
			err = do(root, i, s)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && first == nil {
			first = failedAt(s.Path, err)
		}
	}
	return first
}

func (w *worker) rename(root *os.Root, from, to string) error {
	err := root.Rename(from, to)
	w.reached("renamed")
	return err
}

// swap puts the staged files in place, durably.
func (w *worker) swap(c *change) error {
	hasMoved := false
	err := w.each(c, []stepKind{replace}, func(root *os.Root, i int, s *step) error {
		if !exists(root, c.newName(i)) || exists(root, c.oldName(i)) {
			return nil
		}
		hasMoved = true
		return w.rename(root, s.Name, c.oldName(i))
	})
	if err == nil && hasMoved {
		err = syncFolders(c) // or a power cut could keep the new name and lose the old file
	}
	if err != nil {
		return err
	}
	err = w.each(c, []stepKind{create, replace, remove, setRights}, func(root *os.Root, i int, s *step) error {
		switch {
		case s.Kind == setRights:
			return s.Rights.give(root, s.Name)
		case s.Kind == remove && exists(root, s.Name) && !exists(root, c.oldName(i)):
			return w.rename(root, s.Name, c.oldName(i))
		case s.Kind != remove && exists(root, c.newName(i)):
			return w.rename(root, c.newName(i), s.Name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return syncFolders(c)
}

func (r *folderRights) give(root *os.Root, name string) error {
	owner, err := partial.FindOwner(r.Owner)
	if err != nil {
		return err
	}
	return giveFolder(root, name, partial.Rights{Mode: &r.Mode, Owner: owner})
}

// firstNotSwapped returns the path of a step that is not in the state in which the swap leaves it, if there is one.
func (w *worker) firstNotSwapped(c *change) (path string) {
	for i := range c.Steps {
		s := &c.Steps[i]
		if s.Kind == prune || s.Kind == setRights {
			continue
		}
		_, placeErr := os.Lstat(filepath.Join(s.Dir, s.Name))
		_, oldErr := os.Lstat(filepath.Join(s.Dir, c.oldName(i)))
		isPlaced, hasOld := placeErr == nil, oldErr == nil
		if s.Kind == remove && isPlaced && !hasOld || s.Kind != remove && !isPlaced || s.Kind == replace && !hasOld {
			return s.Path
		}
	}
	return ""
}

// undo puts the old files back, durably. A new folder in which the app has put files of its own stays, with only those.
func (w *worker) undo(c *change) error {
	err := w.eachBackwards(c, func(root *os.Root, i int, s *step) error {
		var err error
		switch {
		case s.Kind == prune:
			return nil
		case s.Kind == setRights:
			return s.OldRights.give(root, s.Name)
		case s.Kind == fill, s.Kind == create && !exists(root, c.newName(i)):
			err = w.takeAway(root, s.Name, c.newName(i))
		case s.Kind != create && exists(root, c.oldName(i)):
			err = w.restore(root, c, i)
		}
		if err != nil {
			return err
		}
		_ = root.RemoveAll(c.newName(i)) // Windows keeps a program that is still running
		return nil
	})
	if err != nil {
		return err
	}
	return syncFolders(c)
}

// takeAway removes an empty folder, and gives anything else but a folder the name aside.
func (w *worker) takeAway(root *os.Root, name, aside string) error {
	info, err := root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		_ = root.Remove(name) // it fails unless it is empty
		return nil
	case runtime.GOOS == "windows":
		return w.rename(root, name, aside)
	}
	defer w.reached("removed")
	return root.Remove(name)
}

// restore gives the old file of step i its name back.
func (w *worker) restore(root *os.Root, c *change, i int) error {
	name := c.Steps[i].Name
	old, err := root.Lstat(c.oldName(i))
	if err != nil {
		return err
	}
	now, err := root.Lstat(name)
	if err == nil && (old.IsDir() || now.IsDir() || runtime.GOOS == "windows") {
		if err := w.takeAway(root, name, c.newName(i)); err != nil {
			return err
		}
		if exists(root, name) {
			w.log.Warn("a folder with files that the deployment did not make is moved aside", "path", c.Steps[i].Path, "to", c.hidden(i, "kept"))
			if err := w.rename(root, name, c.hidden(i, "kept")); err != nil {
				return err
			}
		}
	}
	if err := w.rename(root, c.oldName(i), name); err != nil {
		return err
	}
	// If the file was never replaced, both names were its own, and the rename did nothing.
	return root.RemoveAll(c.oldName(i))
}

// discard removes what was staged for a change whose swap has not begun.
func (w *worker) discard(c *change) {
	err := w.eachBackwards(c, func(root *os.Root, i int, s *step) error {
		if s.Kind != create && s.Kind != replace {
			return nil
		}
		defer w.reached("removed")
		return errors.Join(root.RemoveAll(c.newName(i)), root.RemoveAll(c.oldName(i)))
	})
	if err := errors.Join(err, syncFolders(c)); err != nil {
		w.log.Warn("staged files of a deployment are left under hidden names", "error", err)
	}
}

// clean removes the old files of a committed change, and the folders that have left with them.
func (w *worker) clean(c *change) {
	err := w.eachBackwards(c, func(root *os.Root, i int, s *step) error {
		if s.Kind != replace && s.Kind != remove || !exists(root, c.oldName(i)) {
			return nil
		}
		defer w.reached("removed")
		return root.RemoveAll(c.oldName(i))
	})
	if err != nil {
		w.log.Warn("old files of a deployment are left under hidden names", "error", err)
	}
	_ = w.eachBackwards(c, func(root *os.Root, _ int, s *step) error {
		if info, err := root.Lstat(s.Name); s.Kind != prune || err != nil || !info.IsDir() {
			return nil
		}
		return root.Remove(s.Name) // it fails unless it is empty
	})
}
