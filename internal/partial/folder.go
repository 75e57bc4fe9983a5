package partial

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
)

// Folder is an open folder that several holders share. The last Close closes it.
type Folder struct {
	*os.Root
	others atomic.Int64
}

// Share returns root with one holder.
func Share(root *os.Root) *Folder { return &Folder{Root: root} }

// Hold adds a holder.
func (f *Folder) Hold() *Folder {
	f.others.Add(1)
	return f
}

// Close lets go of one hold.
func (f *Folder) Close() error {
	if f.others.Add(-1) >= 0 {
		return nil
	}
	return f.Root.Close()
}

// Mkdir makes a folder in root, and does not sync it. owner may be nil.
func Mkdir(root *os.Root, name string, mode fs.FileMode, owner *Owner) error {
	err := root.Mkdir(name, mode.Perm())
	if errors.Is(err, fs.ErrExist) {
		if info, _ := root.Lstat(name); info != nil && info.IsDir() {
			return nil // another copy has just made it
		}
		return errors.New("a folder belongs here, and a file or a link is in its place")
	}
	if err != nil || owner == nil {
		return err
	}
	// The "/." makes it fail if anything but a folder has taken the name meanwhile.
	folder, err := root.Open(name + "/.")
	if err != nil {
		return err
	}
	defer folder.Close()
	return owner.give(folder)
}
