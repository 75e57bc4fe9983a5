package objects

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path"
)

// Shared is a Store that writers use in turn, of whom one may be paused at any instruction and wake after its turn.
// Each must Tidy a prefix before it reads what it will change there. Then an earlier writer's change either came before
// that reading, or makes a change that rests on the reading fail with ErrReplaced, or never happens.
type Shared interface {
	Store
	// CreateIf is Create, for a draft that is committed only if the guard holds.
	CreateIf(ctx context.Context, name string, guard Guard) (Draft, error)
	// RemoveIf is Remove, if the guard holds.
	RemoveIf(ctx context.Context, name string, guard Guard) error
	// Folders returns the names of the folders at the top, in order.
	Folders(ctx context.Context) ([]string, error)
}

// Guard is the condition of a change.
type Guard struct {
	// Version is that of the file as it was read, or "" if there was none.
	Version string
	// Confirm returns nil only if it was this writer's turn at some moment during the call.
	Confirm func() error
}

func versionOf(info fs.FileInfo) string {
	return fmt.Sprint(info.Size(), "-", info.ModTime().UnixNano())
}

func draftName(name string) string {
	return path.Join(path.Dir(name), draftPrefix+path.Base(name)+"."+rand.Text()[:8]+draftSuffix)
}

// check is not one step with the rename that follows. That needs a draft which was there
// before the turn was confirmed, and so which the next writer's Tidy takes away.
func (f Folder) check(name string, guard Guard) error {
	version := ""
	if info, err := f.Root.Lstat(name); err == nil {
		version = versionOf(info)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if version != guard.Version {
		return &fs.PathError{Op: "change", Path: f.Locate(name), Err: ErrReplaced}
	}
	return guard.Confirm()
}

// CreateIf implements Shared.
func (f Folder) CreateIf(_ context.Context, name string, guard Guard) (Draft, error) {
	return f.create(name, &guard)
}

// RemoveIf implements Shared. The file leaves by way of a draft that is a folder.
func (f Folder) RemoveIf(_ context.Context, name string, guard Guard) error {
	bin := draftName(name)
	if err := f.Root.Mkdir(bin, 0o755); err != nil {
		return err
	}
	err := f.check(name, guard)
	if err == nil {
		err = f.Root.Rename(name, path.Join(bin, "removed"))
	}
	if err = errors.Join(err, f.Root.RemoveAll(bin)); err != nil {
		return err
	}
	return f.removed(path.Dir(name))
}
