package deploy

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/edgectl/edgectl/internal/partial"
)

// folders opens the real folders of a change, and keeps the last one open, since steps come in the order of their paths.
type folders struct {
	dir  string
	root *os.Root
}

// open returns the folder, which is valid until the next call.
func (f *folders) open(dir string) (*os.Root, error) {
	if f.root != nil && f.dir == dir {
		return f.root, nil
	}
	f.close()
	root, err := openReal(dir)
	f.dir, f.root = dir, root
	return root, err
}

func (f *folders) close() {
	if f.root != nil {
		_ = f.root.Close()
		f.root = nil
	}
}

// openReal opens a folder by a path that had no link in it when the policy allowed it. If a link or a
// file has since taken the place of a folder on the way, that folder does not exist: the link is not followed.
func openReal(dir string) (*os.Root, error) {
	above := filepath.Dir(dir)
	if above == dir {
		return os.OpenRoot(dir)
	}
	parent, err := openReal(above)
	if errors.Is(err, fs.ErrPermission) {
		return os.OpenRoot(dir) // a bot that is not root may pass through a folder that it cannot open
	}
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	info, err := parent.Lstat(filepath.Base(dir))
	if err != nil {
		return nil, err
	}
	if runtime.GOOS == "windows" && info.Mode()&fs.ModeIrregular != 0 {
		return os.OpenRoot(dir) // a mounted volume, which the policy does not resolve either
	}
	if !info.IsDir() {
		return nil, fs.ErrNotExist
	}
	// The "/." makes it fail, rather than wait, if a pipe has just taken the folder's place.
	root, err := parent.OpenRoot(filepath.Base(dir) + "/.")
	if err != nil {
		return nil, err
	}
	if opened, _ := root.Stat("."); !os.SameFile(opened, info) {
		_ = root.Close()
		return nil, fs.ErrNotExist
	}
	return root, nil
}

func exists(root *os.Root, name string) bool {
	_, err := root.Lstat(name)
	return err == nil
}

// syncBatch is how many files are held open to share a sync.
const syncBatch = 256

// syncer makes many files and folders durable with few waits for the disk.
type syncer struct {
	shared partial.Syncer
	open   []*os.File
}

// add takes a file over. It is synced and closed by the time that flush returns.
func (s *syncer) add(f *os.File) error {
	s.open = append(s.open, f)
	if len(s.open) < syncBatch {
		return nil
	}
	return s.flush()
}

// addFolders adds those of some real folders that exist.
func (s *syncer) addFolders(dirs map[string]bool) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a folder, and NTFS journals names
	}
	var opener folders
	defer opener.close()
	for dir := range dirs {
		root, err := opener.open(dir)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		folder, err := root.Open(".")
		if err != nil {
			return err
		}
		if err := s.add(folder); err != nil {
			return err
		}
	}
	return nil
}

func (s *syncer) flush() error {
	defer s.close()
	return s.shared.SyncFiles(s.open)
}

func (s *syncer) close() {
	for _, f := range s.open {
		_ = f.Close() // a failure to write shows in the sync
	}
	s.open = nil
}

// syncFolders makes what a change has done to names durable.
func syncFolders(c *change) error {
	dirs := map[string]bool{}
	for _, s := range c.Steps {
		switch {
		case s.Kind == setRights:
			dirs[filepath.Join(s.Dir, s.Name)] = true
		case s.Kind != fill || c.Phase == undoing:
			dirs[s.Dir] = true
		}
	}
	var batch syncer
	defer batch.close()
	if err := batch.addFolders(dirs); err != nil {
		return err
	}
	return batch.flush()
}
