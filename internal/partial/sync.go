package partial

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"
)

const (
	// fewSyncs is how many files and folders are still synced one by one. A sync of the
	// whole file system also waits for what others have written, so it pays only for more.
	fewSyncs = 16
	// syncsAtOnce lets a file system that must be asked for each file put many in one commit of its journal.
	syncsAtOnce = 16
)

// SyncFolder makes the names in root durable.
func SyncFolder(root *os.Root) error { return new(Syncer).Sync(root) }

// Syncer makes the files and folders of one copy durable, with as few waits for the disk as it can.
type Syncer struct {
	count int
	// whole are the file systems that have been synced as a whole, by device.
	whole map[uint64]bool
}

// Commit puts finished files in place, each durably and all at once, and syncs some more folders with theirs.
// It returns how many of the files it has put in place. It discards the others.
func (s *Syncer) Commit(files []*File, folders []*os.Root) (placed int, err error) {
	contents := make([]*os.File, len(files))
	for i, f := range files {
		contents[i] = f.File
	}
	err = s.sync(contents)
	for err == nil && placed < len(files) {
		if err = files[placed].rename(); err == nil {
			folders = append(folders, files[placed].root)
			placed++
		}
	}
	for _, f := range files[placed:] {
		f.Discard() // after a failed sync, what reads back may not be what is on the disk
	}
	if failure := s.Sync(folders...); failure != nil {
		return 0, failure
	}
	return placed, err
}

// Sync makes the names in folders durable.
func (s *Syncer) Sync(folders ...*os.Root) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a folder, and NTFS journals names
	}
	var opened []*os.File
	seen := map[*os.Root]bool{}
	for _, root := range folders {
		if seen[root] {
			continue
		}
		seen[root] = true
		folder, err := root.Open(".")
		if err != nil {
			return err
		}
		defer folder.Close()
		opened = append(opened, folder)
	}
	return s.sync(opened)
}

// IsSynced reports whether all that was in a folder before this Syncer's first use is known to be durable.
func (s *Syncer) IsSynced(folder *os.Root) bool {
	info, err := folder.Stat(".")
	return err == nil && s.whole[deviceOf(info)]
}

func (s *Syncer) sync(files []*os.File) error {
	s.count += len(files)
	// Once is worth it even for a trickle, since IsSynced then spares the folders that have not changed.
	if len(files) > fewSyncs || s.count > fewSyncs && len(s.whole) == 0 {
		var err error
		if files, err = s.syncFileSystems(files); err != nil {
			return err
		}
	}
	var group errgroup.Group
	group.SetLimit(syncsAtOnce)
	for _, f := range files {
		group.Go(f.Sync)
	}
	return group.Wait()
}

// syncFileSystems returns the files whose file systems cannot be synced as a whole.
func (s *Syncer) syncFileSystems(files []*os.File) (rest []*os.File, err error) {
	synced := map[uint64]bool{}
	for _, f := range files {
		info, err := f.Stat()
		if err != nil {
			return nil, err
		}
		device := deviceOf(info)
		if _, tried := synced[device]; !tried {
			err := syncFileSystem(f)
			if err != nil && !errors.Is(err, errors.ErrUnsupported) {
				return nil, err
			}
			synced[device] = err == nil
		}
		if !synced[device] {
			rest = append(rest, f)
			continue
		}
		if err := writeFailure(f); err != nil {
			return nil, err
		}
		if s.whole == nil {
			s.whole = map[uint64]bool{}
		}
		s.whole[device] = true
	}
	return rest, nil
}
