package partial

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// openAttempts allows for other writers, who may replace a file between a look at it and its opening.
const openAttempts = 10

// inheritFrom gives f, which is about to replace name in root, the permissions, owner, group, access control
// list and extended attributes of the file that is there. Where one cannot be kept, f is less open and never more.
// What is asked for takes the place of what it had. replaces is false if no regular file is there.
func inheritFrom(f *os.File, root *os.Root, name string, asked Rights) (replaces bool, err error) {
	for range openAttempts {
		named, err := root.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && !named.Mode().IsRegular() {
			return false, nil
		} else if err != nil {
			return false, err
		}
		old, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return true, fmt.Errorf("who may use the file that is there cannot be read, so it is not replaced: %w", errors.Unwrap(err))
		}
		defer old.Close()
		if info, _ := old.Stat(); os.SameFile(info, named) {
			return true, inherit(f, old, info, asked)
		}
	}
	return true, ErrBusy
}

// setMode is Chmod, but for a file system that keeps no modes. The content matters more there.
func setMode(f *os.File, mode fs.FileMode) error {
	err := f.Chmod(mode.Perm())
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// Replace puts content at name in root, whole or not at all, and syncs it. A file that is replaced
// hands on its permissions, owner, group, access control list and extended attributes.
// Unless there is a mode, a new one gets fresh, less the umask.
func Replace(root *os.Root, name string, content io.Reader, mode *fs.FileMode, fresh fs.FileMode) error {
	if _, err := root.Lstat(name); mode != nil || !errors.Is(err, fs.ErrNotExist) {
		fresh = 0o600
	}
	temporary := ".edgectl-" + rand.Text()
	f, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fresh)
	if err != nil {
		return err
	}
	defer root.Remove(temporary) //nolint:errcheck // it is gone once renamed
	err = shield(f, root, name)
	if err == nil {
		_, err = io.Copy(f, content)
	}
	if err == nil {
		err = setRights(f, root, name, Rights{Mode: mode}, nil)
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := root.Rename(temporary, name); err != nil {
		return err
	}
	return SyncFolder(root)
}

// setRights is inheritFrom. If there is no file to replace, f gets the mode that was asked for, or else fresh, if there is one.
func setRights(f *os.File, root *os.Root, name string, asked Rights, fresh *fs.FileMode) error {
	replaces, err := inheritFrom(f, root, name, asked)
	if err != nil || replaces {
		return err
	}
	if err := asked.Owner.give(f); err != nil {
		return err
	}
	if mode := cmp.Or(asked.Mode, fresh); mode != nil {
		return setMode(f, *mode)
	}
	return nil
}
