package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"

	"github.com/edgectl/edgectl/fleet"
)

// LockFile is what Lock leaves in a folder.
const LockFile = "lock"

// locks returns those of a folder. Its lock file cannot be made on a disk that is read-only or
// full, and can be deleted while it is held. So where the system allows, the folder itself is locked too.
func locks(dir string, fileFlag int) []*flock.Flock {
	all := []*flock.Flock{flock.New(filepath.Join(dir, LockFile), flock.SetFlag(fileFlag))}
	if runtime.GOOS != "windows" {
		all = append(all, flock.New(dir, flock.SetFlag(os.O_RDONLY)))
	}
	return all
}

// Lock makes dir if need be, and holds it until unlock is called or the process ends.
// holder names the kind of process that could be holding it.
func Lock(dir, holder string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Held takes the lock for a moment, and a process that was just killed may still have it.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	all := locks(dir, os.O_CREATE|os.O_RDONLY)
	unlock = func() {
		for _, lock := range all {
			_ = lock.Unlock()
		}
	}
	var failures []error
	for _, lock := range all {
		held, err := lock.TryLock()
		if !held && err == nil {
			held, _ = lock.TryLockContext(ctx, 20*time.Millisecond) // it fails when the time is up
		}
		if err != nil {
			failures = append(failures, err)
		} else if !held {
			unlock()
			return nil, fleet.Conflict("another %s is using %s", holder, dir).WithHint("stop it, or give this one another folder")
		}
	}
	// A lock file that this user may not open is most likely held by another's process.
	if len(failures) == len(all) || len(failures) > 0 && errors.Is(failures[0], fs.ErrPermission) && exists(all[0].Path()) {
		unlock()
		return nil, fmt.Errorf("lock %s: %w", dir, failures[0])
	}
	return unlock, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Held reports whether a process has locked dir.
func Held(dir string) (bool, error) {
	for i, lock := range locks(dir, os.O_RDONLY) {
		free, err := lock.TryRLock()
		_ = lock.Close()
		if err == nil && !free {
			return true, nil
		}
		// Not every file system can lock a folder.
		if isFile := i == 0; isFile && err != nil && !errors.Is(err, fs.ErrNotExist) {
			return true, err
		}
	}
	return false, nil
}
