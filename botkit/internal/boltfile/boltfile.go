// Package boltfile owns a bot's bbolt files. bbolt trusts its file: on a damaged one it
// returns wrong values, panics or never returns. So a file is checked before bbolt sees
// it, and each write keeps a checksum of all that it holds. One that fails is set aside.
package boltfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/edgectl/edgectl/internal/disk"
)

// AsideSuffix is added to the name of a damaged file.
const AsideSuffix = ".damaged"

// File is a bbolt file, which need not exist until it is first written. Update must
// not be called together with another method.
type File struct {
	path string
	// db is nil if there is no file, or only a damaged one. It is read-only for as long as the disk is.
	db *bbolt.DB
	// sumAtOpen is the checksum of what Open found.
	sumAtOpen checksum
	damage    error
	// inTheWay is true while a damaged file has yet to be set aside.
	inTheWay bool
}

// Open opens the file at path, if there is one. It fails only if another process holds it,
// or the system is short of something.
func Open(path string) (*File, error) {
	f := &File{path: path}
	sum, err := verify(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err == nil {
		f.sumAtOpen = sum
		err = f.openForWriting()
	}
	if isPassing(err) {
		return nil, errors.Join(err, f.Close())
	}
	if f.db == nil {
		f.Discard(err)
	}
	return f, nil
}

// isPassing reports whether a failure to open a file says nothing about the file.
func isPassing(err error) bool {
	return errors.Is(err, bolterrors.ErrTimeout) || errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// openForWriting leaves a file that cannot be written open for reading, and returns why.
func (f *File) openForWriting() error {
	_ = f.Close() // it was only read
	options := bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType}
	db, err := bbolt.Open(f.path, 0o600, &options)
	if err == nil {
		f.db = db
		return nil
	}
	options.ReadOnly = true
	if db, readErr := bbolt.Open(f.path, 0o600, &options); readErr == nil {
		f.db = db
	}
	return err
}

// create makes a new file, in place of a damaged one if there is one.
func (f *File) create() error {
	if f.inTheWay {
		err := os.Rename(f.path, f.path+AsideSuffix)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		f.inTheWay = false
	}
	err := f.openForWriting()
	if err == nil {
		err = disk.SyncDir(filepath.Dir(f.path))
	}
	if err != nil {
		// Half a file would pass for a damaged one, and the next try may need the room.
		_ = f.Close()
		_ = os.Remove(f.path)
		_ = os.Remove(f.path + AsideSuffix)
	}
	return err
}

// Exists reports whether there is a file to read.
func (f *File) Exists() bool { return f.db != nil }

// Damage returns why the file that was there has been given up, or nil.
func (f *File) Damage() error { return f.damage }

// Discard gives up a file whose contents make no sense. The next Update sets it aside, and starts another.
func (f *File) Discard(why error) {
	_ = f.Close() // nothing in it is wanted
	f.damage = why
	f.inTheWay = true
	f.sumAtOpen = 0
}

// View calls look in a transaction that only reads, unless there is no file.
func (f *File) View(look func(*bbolt.Tx) error) error {
	if f.db == nil {
		return nil
	}
	return f.db.View(look)
}

// Update stores all that change does, with one sync. A failure stores nothing, and it may be tried again.
func (f *File) Update(change func(*Tx) error) error {
	var err error
	if f.db == nil {
		err = f.create()
	} else if f.db.IsReadOnly() {
		err = f.openForWriting()
	}
	if err != nil {
		return err
	}
	return f.db.Update(func(inner *bbolt.Tx) error {
		tx := &Tx{inner: inner, sum: f.sumAtOpen}
		return tx.run(change)
	})
}

// Close closes the file. All that Update stored has been synced.
func (f *File) Close() error {
	db := f.db
	if db == nil {
		return nil
	}
	f.db = nil
	return db.Close()
}
