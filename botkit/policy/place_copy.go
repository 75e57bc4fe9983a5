package policy

import (
	"io/fs"
	"os"

	"github.com/edgectl/edgectl/internal/partial"
)

// Enter returns the folder at the place, held open, so that each of its children need not open it again. The caller closes it.
func (p *Place) Enter() (*Place, error) {
	folder := *p
	if p.shared != nil && p.Name == "." {
		p.shared.Hold()
		return &folder, nil
	}
	root, err := p.enter()
	if err != nil {
		return nil, err
	}
	folder.Root, folder.Name, folder.shared = root, ".", partial.Share(root)
	return &folder, nil
}

// Where returns Root and Name.
func (p *Place) Where() (*os.Root, string) { return p.Root, p.Name }

// MakeFolder is Mkdir for a caller that syncs Root itself. A folder that it makes gets the owner, if there is one.
func (p *Place) MakeFolder(mode fs.FileMode, owner *partial.Owner) (made bool, err error) {
	if p.access != write {
		return false, p.policy.outside(write, p.Path)
	}
	if info, _ := p.Stat(); info != nil && info.IsDir() {
		return false, nil
	}
	err = partial.Mkdir(p.Root, p.Name, mode, owner)
	return err == nil, p.failed(err)
}

// OpenToCompare opens the file at a writable place, so that the bot can tell whether
// it needs replacing. Nothing else that is learned from it may leave the bot.
func (p *Place) OpenToCompare() (*os.File, error) {
	if p.access != write {
		return nil, p.policy.outside(write, p.Path)
	}
	return p.open()
}

// Readable returns the same place for reading, if allow.read covers it. The caller closes it.
func (p *Place) Readable() (*Place, error) { return p.policy.Readable(p.Path) }

// Remove removes a file, a link or an empty folder from a writable folder. The caller syncs the folder.
func (p *Place) Remove(name string) error {
	if p.access != write {
		return p.policy.outside(write, p.Path)
	}
	child, err := p.named(name)
	if err != nil {
		return err
	}
	defer child.Close()
	if info, err := child.Root.Lstat(name); err == nil && p.private(info) {
		return private(child.Path)
	}
	return child.failed(child.Root.Remove(name))
}
