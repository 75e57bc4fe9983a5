// Package partial owns the file that a copy fills beside its destination: private,
// locked against other copies, kept for a later attempt, and renamed into place when whole.
// It also owns what any file takes over from the one that it replaces, and the syncs that many files share.
package partial

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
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

// NameFor returns the name of the partial file for name.
func NameFor(name string) string {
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
	info     fs.FileInfo
	unsynced int
	syncing  errgroup.Group
}

// Open opens or makes the partial file for name in root, which must stay open as long as it does.
func Open(root *os.Root, name string) (*File, error) {
	part := NameFor(name)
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
	var opened fs.FileInfo
	if err = lock(f); err == nil {
		opened, _ = f.Stat()
		if named, _ := root.Lstat(part); !os.SameFile(opened, named) || flags&os.O_CREATE == 0 && !ours(opened) {
			err = ErrBusy
		}
	}
	if err == nil && flags&os.O_CREATE == 0 {
		err = setMode(f, 0o600) // an attempt that was cut short after Finish may have opened it
	}
	if err == nil {
		err = shield(f, root, name)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	p := &File{File: f, root: root, name: name, info: opened}
	p.syncing.SetLimit(1)
	return p, nil
}

// RemoveAbandoned removes the partial file that is called part, unless a copy is writing to it or it is another account's.
func RemoveAbandoned(root *os.Root, part string) {
	named, err := root.Lstat(part)
	if err != nil || !strings.HasPrefix(part, ".") || !named.Mode().IsRegular() || !ours(named) {
		return
	}
	f, err := root.OpenFile(part, os.O_RDWR|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer f.Close()
	if lock(f) != nil {
		return
	}
	opened, _ := f.Stat()
	if named, _ := root.Lstat(part); os.SameFile(opened, named) {
		_ = root.Remove(part) // the next copy tries again
	}
}

// Write adds to the file.
func (p *File) Write(data []byte) (int, error) {
	p.unsynced += len(data)
	if p.unsynced >= syncEvery && p.syncing.TryGo(p.Sync) {
		p.unsynced = 0
	}
	return p.File.Write(data)
}

// Finish gives a whole file its rights and its time, and leaves it for a Syncer to put in place.
// Unless a mode is asked for, it has that of the file which it replaces, or else that of its source.
func (p *File) Finish(asked Rights, source fs.FileMode, modified time.Time) error {
	if err := setRights(p.File, p.root, p.name, asked, &source); err != nil {
		return err
	}
	_ = p.root.Chtimes(NameFor(p.name), time.Time{}, modified) // some file systems keep no times
	return p.syncing.Wait()
}

// isNamed reports whether the partial file's name still leads to this file. Once
// the file has its new owner, another copy takes it for a stranger's, and makes its own.
func (p *File) isNamed() bool {
	named, _ := p.root.Lstat(NameFor(p.name))
	return os.SameFile(p.info, named)
}

func (p *File) rename() error {
	if !p.isNamed() {
		return ErrBusy
	}
	return p.root.Rename(NameFor(p.name), p.name)
}

// Size is how long the file was when it was opened.
func (p *File) Size() int64 { return p.info.Size() }

// Discard removes the file, so that no attempt builds on it.
func (p *File) Discard() {
	if p.isNamed() {
		_ = p.root.Remove(NameFor(p.name))
	}
}

// Close lets go of the file, and leaves it for a later attempt.
func (p *File) Close() error {
	if p.syncing.Wait() != nil {
		p.Discard()
	}
	return p.File.Close()
}
