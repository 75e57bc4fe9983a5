package partial

import (
	"fmt"
	"io"
	"io/fs"
	"os"
)

// Successor writes content to a new file called temporary in root, with the rights that it must have to
// replace name there, as Finish gives them. The caller syncs it, closes it, and renames or removes it.
func Successor(root *os.Root, temporary, name string, content io.Reader, asked Rights, fresh fs.FileMode) (*os.File, error) {
	f, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	err = shield(f, root, name)
	if err == nil {
		_, err = io.Copy(f, content)
	}
	if err == nil {
		err = setRights(f, root, name, asked, &fresh)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Give gives an open file or folder the rights.
func (r Rights) Give(f *os.File) error {
	if err := r.Owner.give(f); err != nil {
		return err
	}
	if r.Mode == nil {
		return nil
	}
	return setMode(f, *r.Mode)
}

// GiveLink gives a symbolic link to the owner, which may be nil.
func (o *Owner) GiveLink(root *os.Root, name string) error {
	if o == nil {
		return nil
	}
	return root.Lchown(name, o.user, o.group)
}

// OwnerText returns a file's owner as FindOwner reads it, or the empty text where files have none.
func OwnerText(info fs.FileInfo) string {
	owner := ownerOf(info)
	if owner.user == keep {
		return ""
	}
	return fmt.Sprintf("%d:%d", owner.user, owner.group)
}

// SyncFiles makes open files and folders durable.
func (s *Syncer) SyncFiles(files []*os.File) error { return s.sync(files) }
