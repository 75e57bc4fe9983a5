// Package partial owns the file that a copy fills beside its destination: private,
// locked against other copies, kept for a later attempt, and renamed into place when whole.
// It also owns what any file takes over from the one that it replaces.
package partial

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	suffix = ".edgectl-part"
	// syncEvery keeps the disk busy during a copy, so that little is left to wait for at its end.
	syncEvery = 32 << 20
)

// ErrBusy means that another copy is writing to the same destination.
var ErrBusy = errors.New("another copy is writing to it")

// IsName reports whether name is that of a partial file.
func IsName(name string) bool { return strings.HasSuffix(strings.ToLower(name), suffix) }

func nameFor(name string) string {
	if len(name) > 200 { // file systems allow 255 bytes
		name = fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	}
	return "." + name + suffix
}

// File is a partial file. It holds whatever an earlier attempt left.
type File struct {
	*os.File
	root     *os.Root
	name     string
	unsynced int
	syncing  errgroup.Group
}

// Open opens or makes the partial file for name in root, which must stay open as long as it does.
func Open(root *os.Root, name string) (*File, error) {
	part := nameFor(name)
	flags := os.O_RDWR | os.O_CREATE | os.O_EXCL
	// In a folder that others can write to, what is there may be a link, or theirs to change later.
	if info, err := root.Lstat(part); err == nil && info.Mode().IsRegular() && ours(info) {
		flags = os.O_RDWR | syscall.O_NONBLOCK
	} else if err == nil {
		if err := root.Remove(part); err != nil {
			return nil, err
		}
	}
	f, err := root.OpenFile(part, flags, 0o600)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) && flags&os.O_CREATE == 0 {
		return nil, ErrBusy
	} else if err != nil {
		return nil, err
	}
	if err = lock(f); err == nil {
		opened, _ := f.Stat()
		if named, _ := root.Lstat(part); !os.SameFile(opened, named) || flags&os.O_CREATE == 0 && !ours(opened) {
			err = ErrBusy
		}
	}
	if err == nil && flags&os.O_CREATE == 0 {
		err = setMode(f, 0o600) // an attempt that was cut short in Commit may have opened it
	}
	if err == nil {
		err = shield(f, root, name)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	p := &File{File: f, root: root, name: name}
	p.syncing.SetLimit(1)
	return p, nil
}

// Write adds to the file.
func (p *File) Write(data []byte) (int, error) {
	p.unsynced += len(data)
	if p.unsynced >= syncEvery && p.syncing.TryGo(p.Sync) {
		p.unsynced = 0
	}
	return p.File.Write(data)
}

// Commit puts the file in place, durably and all at once. Unless a mode is
// asked for, it has that of the file which it replaces, or else that of its source.
func (p *File) Commit(asked *fs.FileMode, source fs.FileMode, modified time.Time) error {
	part := nameFor(p.name)
	if err := setRights(p.File, p.root, p.name, asked, &source); err != nil {
		p.Discard()
		return err
	}
	_ = p.root.Chtimes(part, time.Time{}, modified) // some file systems keep no times
	if err := errors.Join(p.syncing.Wait(), p.Sync()); err != nil {
		p.Discard() // after a failed sync, what reads back may not be what is on the disk
		return err
	}
	if err := p.root.Rename(part, p.name); err != nil {
		p.Discard()
		return err
	}
	return SyncFolder(p.root)
}

// Discard removes the file, so that no attempt builds on it.
func (p *File) Discard() { _ = p.root.Remove(nameFor(p.name)) }

// Close lets go of the file, and leaves it for a later attempt.
func (p *File) Close() error {
	if p.syncing.Wait() != nil {
		p.Discard()
	}
	return p.File.Close()
}

// SyncFolder makes the names in root durable.
func SyncFolder(root *os.Root) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a folder, and NTFS journals names
	}
	folder, err := root.Open(".")
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
