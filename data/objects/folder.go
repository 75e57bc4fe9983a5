package objects

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// A draft's name is hidden from a shell, from Spark, and from a pattern like *.parquet.
const draftPrefix, draftSuffix = ".", ".draft"

// Folder is the Store of an open folder, which no name or link can lead out of.
type Folder struct {
	Root *os.Root
	// Hidden are folders inside it that are never listed.
	Hidden []fs.FileInfo
}

// MakeFolder opens a folder, and makes it if need be.
func MakeFolder(dir string) (Folder, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return Folder{}, err
	}
	root, err := os.OpenRoot(dir)
	return Folder{Root: root}, err
}

// Close implements Store.
func (f Folder) Close() error { return f.Root.Close() }

// Locate implements Store.
func (f Folder) Locate(name string) string { return filepath.Join(f.Root.Name(), name) }

// walk visits the files and drafts in a folder, and in those of its folders whose names begin with prefix.
func (f Folder) walk(ctx context.Context, folder, prefix string, each func(name string, entry fs.DirEntry) error) error {
	return fs.WalkDir(f.Root.FS(), path.Clean(folder), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != path.Clean(folder) && isDraft(entry.Name()) {
			err = each(name, entry)
			if err == nil || errors.Is(err, fs.ErrNotExist) {
				return fs.SkipDir
			}
		} else if err == nil && entry.IsDir() && name != path.Clean(folder) && !strings.HasPrefix(name, prefix) {
			return fs.SkipDir
		} else if err == nil && entry.Type().IsRegular() {
			err = each(name, entry)
		} else if err == nil && len(f.Hidden) > 0 && entry.IsDir() {
			if info, err := f.Root.Stat(name); err != nil || f.Hides(info) {
				return fs.SkipDir
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return cmp.Or(err, ctx.Err())
	})
}

// Hides reports whether a folder is one of Hidden.
func (f Folder) Hides(info fs.FileInfo) bool {
	return slices.ContainsFunc(f.Hidden, func(hidden fs.FileInfo) bool { return os.SameFile(hidden, info) })
}

func isDraft(base string) bool {
	return strings.HasPrefix(base, draftPrefix) && strings.HasSuffix(base, draftSuffix)
}

// List implements Store.
func (f Folder) List(ctx context.Context, folder string) (files []Info, err error) {
	err = f.walk(ctx, folder, "", func(name string, entry fs.DirEntry) error {
		info, err := entry.Info()
		if err == nil && !isDraft(entry.Name()) && name != folder {
			files = append(files, Info{name, info.Size()})
		}
		return err
	})
	Sort(files)
	return files, err
}

// Folders implements Shared.
func (f Folder) Folders(context.Context) (names []string, err error) {
	entries, err := fs.ReadDir(f.Root.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Tidy implements Store.
func (f Folder) Tidy(ctx context.Context, prefix string) error {
	return f.walk(ctx, path.Dir(prefix), prefix, func(name string, entry fs.DirEntry) error {
		if isDraft(entry.Name()) && strings.HasPrefix(path.Join(path.Dir(name), entry.Name()[len(draftPrefix):]), prefix) {
			return f.Root.RemoveAll(name)
		}
		return nil
	})
}

type file struct {
	*os.File
	info fs.FileInfo
}

func (f file) Size() int64     { return f.info.Size() }
func (f file) Version() string { return versionOf(f.info) }

// Open implements Store.
func (f Folder) Open(_ context.Context, name string) (Object, error) {
	// To open a pipe would block, and a link could lead into what is hidden.
	if info, err := f.Root.Lstat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errors.New("it is a link or a folder, and not a plain file")}
	}
	opened, err := f.Root.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := opened.Stat()
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return file{opened, info}, nil
}

// Remove implements Store. A folder goes with its last file.
func (f Folder) Remove(_ context.Context, name string) error {
	if err := f.Root.Remove(name); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.removed(path.Dir(name))
}

// removed makes a removal from a folder durable.
func (f Folder) removed(dir string) error {
	if dir == "." || f.Root.Remove(dir) != nil {
		return f.sync(dir)
	}
	return nil
}

func (f Folder) sync(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a folder, and NTFS journals names
	}
	d, err := f.Root.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

type draft struct {
	*bufio.Writer
	folder     Folder
	file       *os.File
	name, temp string
	guard      *Guard
}

// Create implements Store.
func (f Folder) Create(_ context.Context, name string) (Draft, error) { return f.create(name, nil) }

func (f Folder) create(name string, guard *Guard) (Draft, error) {
	if err := f.Root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return nil, err
	}
	temp := draftName(name)
	file, err := f.Root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, err
	}
	return &draft{bufio.NewWriterSize(file, 64<<10), f, file, name, temp, guard}, nil
}

func (d *draft) Commit() error {
	if err := errors.Join(d.Flush(), d.file.Sync(), d.file.Close()); err != nil {
		return err
	}
	if d.guard != nil {
		if err := d.folder.check(d.name, *d.guard); err != nil {
			return err
		}
	}
	err := d.folder.Root.Rename(d.temp, d.name)
	// The folders above it may be new too.
	for dir := d.name; err == nil && dir != "."; {
		dir = path.Dir(dir)
		err = d.folder.sync(dir)
	}
	return err
}

func (d *draft) Discard() {
	_ = d.file.Close()
	_ = d.folder.Root.Remove(d.temp)
}
