package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
)

// Local is a Place on the operator's machine. Links are followed in the path that
// the operator wrote, and never below it.
type Local struct {
	root       *partial.Folder
	name, path string
}

// FindLocal returns the place at path, whose folder must exist.
func FindLocal(path string) (*Local, error) {
	l := &Local{path: path, name: "."}
	dir := filepath.Clean(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		dir = resolved
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		dir, l.name = filepath.Dir(dir), filepath.Base(dir)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, l.failed(err)
	}
	l.root = partial.Share(root)
	return l, nil
}

func (l *Local) failed(err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", l.path, err)
}

// Close implements Place.
func (l *Local) Close() error { return l.root.Close() }

// Stat implements Place.
func (l *Local) Stat() (fs.FileInfo, error) {
	info, err := l.root.Lstat(l.name)
	return info, l.failed(err)
}

// Open implements Place.
func (l *Local) Open() (*os.File, error) {
	if info, err := l.Stat(); err == nil && !info.Mode().IsRegular() {
		return nil, l.failed(errors.New("not a regular file"))
	}
	f, err := l.root.OpenFile(l.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return f, l.failed(err)
}

// ReadDir implements Place.
func (l *Local) ReadDir(each func(fs.FileInfo) bool) error {
	entries, err := fs.ReadDir(l.root.FS(), l.name)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !each(info) {
			break
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return l.failed(err)
		}
	}
	return l.failed(err)
}

// Enter implements Place.
func (l *Local) Enter() (*Local, error) {
	if l.name == "." {
		return &Local{l.root.Hold(), ".", l.path}, nil
	}
	if info, err := l.Stat(); err == nil && !info.IsDir() {
		return nil, l.failed(errors.New("not a folder"))
	}
	root, err := l.root.OpenRoot(l.name)
	if err != nil {
		return nil, l.failed(err)
	}
	return &Local{partial.Share(root), ".", l.path}, nil
}

// Child implements Place.
func (l *Local) Child(name string) (*Local, error) {
	if name == "." || name != filepath.Base(name) || !filepath.IsLocal(name) {
		return nil, fmt.Errorf("%q cannot be the name of a file", fleet.Clip(name, 200))
	}
	child, err := l.Enter()
	if err != nil {
		return nil, err
	}
	child.name, child.path = name, filepath.Join(l.path, name)
	return child, nil
}

// Where implements Place.
func (l *Local) Where() (*os.Root, string) { return l.root.Root, l.name }

// Reveal is a Destination's Reveal on the operator's machine, which has no policy.
func (l *Local) Reveal() (*Local, error) { return &Local{l.root.Hold(), l.name, l.path}, nil }

// OpenToCompare implements Place.
func (l *Local) OpenToCompare() (*os.File, error) { return l.Open() }

// MakeFolder implements Place.
func (l *Local) MakeFolder(mode fs.FileMode, owner *partial.Owner) (made bool, err error) {
	if info, _ := l.Stat(); info != nil && info.IsDir() {
		return false, nil
	}
	err = partial.Mkdir(l.root.Root, l.name, mode, owner)
	return err == nil, l.failed(err)
}

// Remove implements Place.
func (l *Local) Remove(name string) error {
	child, err := l.Child(name)
	if err != nil {
		return err
	}
	defer child.Close()
	return child.failed(child.root.Remove(name))
}

// Stage implements Place. It replaces a link rather than write through it.
func (l *Local) Stage() (*partial.File, error) {
	if info, err := l.Stat(); err == nil && info.IsDir() {
		return nil, l.failed(errors.New("it is a folder"))
	} else if err == nil && info.Mode().Type()&^fs.ModeSymlink != 0 {
		return nil, l.failed(errors.New("not a regular file"))
	}
	f, err := partial.Open(l.root.Root, l.name)
	return f, l.failed(err)
}
