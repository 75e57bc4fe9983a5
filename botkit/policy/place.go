package policy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
)

var (
	errMoved     = errors.New("it was replaced while it was being opened")
	errNotFolder = errors.New("not a folder")
	errFolder    = errors.New("it is a folder")
	errNotFile   = errors.New("not a regular file")
)

// Place is a file or folder that the policy allows, whether or not it exists.
// Its methods keep to the policy, and never wait on a pipe or open a device.
type Place struct {
	// Root is the folder that holds the place. It can reach more than the policy
	// allows, so use it for Name and for temporary files beside Name, and nothing else.
	Root *os.Root
	// Name is one name in Root, or "." for Root itself.
	Name string
	// Path is the place as the caller named it.
	Path string

	policy *Policy
	access access
	own    ownFiles
	// shared holds Root, if other places use it too.
	shared *partial.Folder
}

// Close releases the place. Files opened from it, and its children, stay open.
func (p *Place) Close() error {
	if p.shared != nil {
		return p.shared.Close()
	}
	return p.Root.Close()
}

// failed names the caller's path, as the system's could hold a variable's value.
func (p *Place) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", shown(p.Path), pathless(err))
}

// admitted returns p, or closes it if it is refused.
func (p *Place) admitted() (*Place, error) {
	if _, err := p.Stat(); IsRefusal(err) {
		_ = p.Close()
		return nil, err
	}
	return p, nil
}

// IsRefusal reports whether err, from a path or a Place, is the policy's and not the system's.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*fleet.Problem](err)
	return ok
}

// Stat describes what is at the place now.
func (p *Place) Stat() (fs.FileInfo, error) {
	info, err := p.Root.Lstat(p.Name)
	switch {
	case err != nil:
		return nil, p.failed(err)
	case info.Mode()&fs.ModeSymlink != 0:
		// Links were resolved on the way here, so this one is broken or new.
		return nil, p.policy.outside(p.access, p.Path)
	case p.private(info):
		return nil, private(p.Path)
	}
	return info, nil
}

func (p *Place) private(info fs.FileInfo) bool {
	if !p.own.has(info) {
		return false
	}
	// The bot may since have deleted that file, and another have taken its identity.
	own, err := p.policy.ownFiles()
	return err != nil || own.has(info)
}

// Open opens a regular file for reading.
func (p *Place) Open() (*os.File, error) {
	if p.access != read {
		return nil, p.policy.outside(read, p.Path)
	}
	return p.open()
}

func (p *Place) open() (*os.File, error) {
	const attempts = 3 // a log may be rotated between the look and the opening
	for range attempts {
		info, err := p.statFile()
		if err != nil {
			return nil, err
		}
		f, err := p.Root.OpenFile(p.Name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if err != nil {
			return nil, p.failed(err)
		}
		if opened, _ := f.Stat(); os.SameFile(opened, info) && opened.Mode().IsRegular() {
			return f, nil
		}
		_ = f.Close()
	}
	return nil, p.failed(errMoved)
}

func (p *Place) statFile() (fs.FileInfo, error) {
	info, err := p.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, p.failed(errFolder)
	case !info.Mode().IsRegular():
		return nil, p.failed(errNotFile)
	}
	return info, nil
}

// enter opens the folder at the place.
func (p *Place) enter() (*os.Root, error) {
	info, err := p.Stat()
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, p.failed(errNotFolder)
	}
	// The "/." makes it fail, rather than wait, if a pipe has just taken the folder's place.
	root, err := p.Root.OpenRoot(p.Name + "/.")
	if err != nil {
		return nil, p.failed(err)
	}
	if opened, _ := root.Stat("."); !os.SameFile(opened, info) {
		_ = root.Close()
		return nil, p.failed(errMoved)
	}
	return root, nil
}

// ReadDir calls each for what the folder holds, in no order, until it returns
// false. Links are not followed, and the bot's own files are left out.
func (p *Place) ReadDir(each func(fs.FileInfo) bool) error {
	if p.access != read {
		return p.policy.outside(read, p.Path)
	}
	root, err := p.enter()
	if err != nil {
		return err
	}
	defer root.Close()
	folder, err := root.Open(".")
	if err != nil {
		return p.failed(err)
	}
	defer folder.Close()
	for {
		names, err := folder.Readdirnames(1024)
		for _, name := range names {
			info, err := root.Lstat(name)
			switch {
			case errors.Is(err, fs.ErrNotExist):
			case err != nil:
				return p.failed(err)
			case !p.private(info) && !each(info):
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return p.failed(err)
		}
	}
}

// Child returns the place called name in this folder. A link is followed only
// if the policy allows where it leads. The caller closes the child.
func (p *Place) Child(name string) (*Place, error) {
	child, err := p.named(name)
	if err != nil {
		return nil, err
	}
	info, err := child.Root.Lstat(name)
	// A name of digits may be a process under /proc, which only the full check knows.
	if err == nil && (info.Mode()&fs.ModeSymlink != 0 || (info.IsDir() || name == "kcore") && processFiles.MatchString("/proc/"+name)) {
		_ = child.Close()
		return p.policy.place(p.access, child.Path)
	}
	if err == nil && p.private(info) {
		_ = child.Close()
		return nil, private(child.Path)
	}
	return child, nil
}

// named returns the place called name in this folder, with no look at what is there.
func (p *Place) named(name string) (*Place, error) {
	if name == "." || name != filepath.Base(name) || !filepath.IsLocal(name) {
		return nil, fleet.Invalid("%q cannot be the name of a file", fleet.Clip(name, 200))
	}
	child, err := p.Enter()
	if err != nil {
		return nil, err
	}
	child.Name, child.Path = name, filepath.Join(p.Path, name)
	return child, nil
}

// Mkdir makes a folder at a writable place, unless one is there.
func (p *Place) Mkdir(mode fs.FileMode) error {
	made, err := p.MakeFolder(mode, nil)
	if !made {
		return err
	}
	return p.sync()
}

// Replace puts content at a writable place, whole or not at all, and syncs it.
// A file that is replaced keeps who may use it, as far as mode does not say otherwise.
// With a nil mode a new file gets 0644 less the umask.
func (p *Place) Replace(content io.Reader, mode *fs.FileMode) error {
	if err := p.checkReplaceable(); err != nil {
		return err
	}
	return p.failed(partial.Replace(p.Root, p.Name, content, mode, 0o644))
}

// Stage opens the partial file that will replace a writable place. The caller closes it before the place.
func (p *Place) Stage() (*partial.File, error) {
	if err := p.checkReplaceable(); err != nil {
		return nil, err
	}
	f, err := partial.Open(p.Root, p.Name)
	return f, p.failed(err)
}

func (p *Place) checkReplaceable() error {
	if p.access != write {
		return p.policy.outside(write, p.Path)
	}
	if _, err := p.statFile(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (p *Place) sync() error { return p.failed(partial.SyncFolder(p.Root)) }

// pathless returns the cause of a file operation's error, without the file's name.
func pathless(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}
