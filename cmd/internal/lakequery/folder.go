package lakequery

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const folderPrefix, lockName = "edgectl-query-", "lock"

// folder holds the files of one query, for this user alone. It is locked for as long as the query's process lives.
type folder struct {
	path string
	lock *flock.Flock
}

func makeFolder() (*folder, error) {
	removeAbandoned()
	path, err := os.MkdirTemp("", folderPrefix)
	if err != nil {
		return nil, err
	}
	f := &folder{path, flock.New(filepath.Join(path, lockName))}
	if err := f.lock.Lock(); err != nil {
		return nil, errors.Join(err, f.remove())
	}
	return f, nil
}

func (f *folder) join(name string) string { return filepath.ToSlash(filepath.Join(f.path, name)) }

func (f *folder) remove() error {
	_ = f.lock.Close() // first, since Windows removes no file that is open
	return os.RemoveAll(f.path)
}

// removeAbandoned removes what queries that were killed have left, since it may hold records that have been erased since.
func removeAbandoned() {
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), folderPrefix) {
			continue
		}
		path := filepath.Join(os.TempDir(), entry.Name())
		if !mayBeStarting(path) {
			other := &folder{path, flock.New(filepath.Join(path, lockName), flock.SetFlag(os.O_RDONLY))}
			if free, _ := other.lock.TryLock(); free {
				_ = other.remove() // another user's cannot be removed
			}
		}
	}
}

// mayBeStarting reports whether a folder's query may have yet to lock it. It then holds nothing else.
func mayBeStarting(path string) bool {
	entries, _ := os.ReadDir(path)
	info, err := os.Stat(path)
	return err != nil || len(entries) <= 1 && time.Since(info.ModTime()) < time.Minute
}
