package deploy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/partial"
)

// survey compares real files with wanted ones. It is the one way in which a deployment
// comes to a path, so it is here that the policy is asked. It changes nothing.
type survey struct {
	*part
	policy  *policy.Policy
	had     *set
	digests digests
	owners  map[string]*partial.Owner

	// folder is the last folder that was entered, or nil if it could not be, and folderPath its path in the deployment.
	folder     *policy.Place
	folderPath string
	// folders has the differences that are folders to be made, or that could not be examined.
	folders map[string]*difference

	// differences has each folder before what it holds.
	differences []*difference
	same        int
}

// difference is a wanted file that is not as it should be.
type difference struct {
	deployment.File
	isImplied bool
	// detail says how it differs, and err why it cannot be mended.
	detail string
	err    error

	// dir is the real folder that it belongs in, with no link in its path, and name its name there.
	dir, name string
	// old is what is there now, if anything. isEdited says that it is not what the deployment put there.
	old      fs.FileInfo
	isEdited bool
	// onlyRights is for a folder that is there, and needs another mode or owner.
	onlyRights bool
	// parent is its folder, if that is yet to be made.
	parent *difference
	owner  *partial.Owner
}

const (
	missing      = "it is missing"
	otherContent = "its content differs"
)

// survey compares the real files with those that wanted names. had is what the deployment last put there, or nil.
// Its only error is that of ctx.
func (p *part) survey(ctx context.Context, had, wanted *set, known digests) (*survey, error) {
	s := &survey{part: p, policy: p.policy(), had: had, digests: known, owners: map[string]*partial.Owner{}, folders: map[string]*difference{}}
	defer s.close()
	for _, e := range wanted.Entries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if !e.Implied {
			s.examine(&difference{File: e.File})
		}
	}
	return s, nil
}

func (s *survey) close() {
	if s.folder != nil {
		_ = s.folder.Close()
	}
	s.folder, s.folderPath = nil, ""
}

func (s *survey) firstError() error {
	for _, d := range s.differences {
		if d.err != nil {
			return d.err
		}
	}
	return nil
}

func (s *survey) examine(d *difference) {
	d.owner, d.err = s.findOwner(&d.File)
	dir := path.Dir(d.Path)
	isInNewFolder := s.isInNewFolder(dir)
	if d.err == nil && !isInNewFolder {
		d.err = s.compare(d)
	}
	if isInNewFolder && d.err == nil || errors.Is(d.err, fs.ErrNotExist) && len(dir) > 1 {
		s.placeInNewFolder(d, dir)
	}
	if d.err == nil && d.detail != "" && d.Link != "" {
		d.err = s.policy.AdmitLink(filepath.Join(d.dir, d.name))
	}
	if d.err == nil && d.detail == "" {
		if !d.Folder {
			s.same++
		}
		return
	}
	s.differences = append(s.differences, d)
	if d.Folder && !d.onlyRights {
		s.folders[d.Path] = d
	}
}

func (s *survey) isInNewFolder(dir string) bool {
	for ; len(s.folders) > 0 && len(dir) > 1; dir = path.Dir(dir) {
		if s.folders[dir] != nil {
			return s.folders[dir].err == nil
		}
	}
	return false
}

// placeInNewFolder is for a file whose folder is not there. If no order names that, it is made too.
func (s *survey) placeInNewFolder(d *difference, dir string) {
	if s.folders[dir] == nil {
		s.examine(&difference{File: deployment.File{Path: dir, Folder: true, Mode: deployment.FolderMode}, isImplied: true})
	}
	parent, name := s.folders[dir], path.Base(d.Path)
	switch {
	case parent == nil:
		d.err = fmt.Errorf("%s changed while the bot was looking at it", dir)
	case parent.err != nil:
		d.err = parent.err
	case !filepath.IsLocal(name):
		d.err = fmt.Errorf("%s cannot be the path of a file on this machine", d.Path)
	default:
		d.dir, d.name, d.parent = filepath.Join(parent.dir, parent.name), name, parent
		d.detail, d.err = missing, nil
	}
}

func (s *survey) findOwner(f *deployment.File) (*partial.Owner, error) {
	owner, known := s.owners[f.Owner]
	if known {
		return owner, nil
	}
	owner, err := partial.FindOwner(f.Owner)
	if err != nil {
		return nil, fmt.Errorf("the owner of %s: %w", f.Path, err)
	}
	s.owners[f.Owner] = owner
	return owner, nil
}

// enter returns the folder at a deployment's path, or nil if it is not there or not allowed. The survey closes it.
func (s *survey) enter(dir string) *policy.Place {
	if dir == s.folderPath {
		return s.folder
	}
	s.close()
	s.folderPath = dir
	if place, err := s.policy.Writable(s.localPath(dir)); err == nil {
		s.folder, _ = place.Enter() // place gives the reason for each file
		_ = place.Close()
	}
	return s.folder
}

// place returns where a path leads, if the policy allows it. The caller closes it.
func (s *survey) place(at string) (*policy.Place, error) {
	if folder := s.enter(path.Dir(at)); folder != nil {
		return folder.Child(path.Base(at))
	}
	return s.policy.Writable(s.localPath(at))
}

// link returns the symbolic link at a path, if there is one and its folder is allowed.
func (s *survey) link(at string) (info fs.FileInfo, target string) {
	folder := s.enter(path.Dir(at))
	if folder == nil {
		return nil, ""
	}
	info, err := folder.Root.Lstat(path.Base(at))
	if err != nil || info.Mode()&fs.ModeSymlink == 0 {
		return nil, ""
	}
	target, _ = folder.Root.Readlink(path.Base(at)) // if it has just gone, it differs
	return info, filepath.ToSlash(target)
}

func realPath(root *os.Root) string { return filepath.Clean(root.Name()) }

// compare fills in how the real file differs. A link that the deployment has no part in is followed, as far as the policy allows.
func (s *survey) compare(d *difference) error {
	had := s.had.find(d.Path)
	hadLink := had != nil && had.Link != ""
	if d.Link != "" || hadLink {
		if link, target := s.link(d.Path); link != nil {
			return s.compareLink(d, link, target, hadLink)
		}
	}
	place, err := s.place(d.Path)
	if err != nil {
		return err
	}
	defer place.Close()
	d.dir, d.name = realPath(place.Root), place.Name
	d.old, err = place.Stat()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		d.detail = missing
	case err != nil:
		return err
	case d.old.IsDir() && d.Folder:
		s.compareFolder(d, had)
	case d.old.IsDir():
		d.detail = "it is a folder"
		if place.Name == "." || !s.holdsOnlyMade(place, d.Path) {
			return fmt.Errorf("%s is a folder with more in it than the deployment put there, so it is not replaced by a file", d.Path)
		}
	case !d.old.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file, so it is not replaced", d.Path)
	case d.Folder && had == nil:
		return fmt.Errorf("%s is a file that the deployment did not put there, so it is not replaced by a folder", d.Path)
	default:
		return s.compareFile(d, place, had)
	}
	return nil
}

func (s *survey) compareLink(d *difference, link fs.FileInfo, target string, hadLink bool) error {
	if d.Link != "" && target == d.Link {
		return nil
	}
	d.dir, d.name, d.old = realPath(s.folder.Root), path.Base(d.Path), link
	d.detail = "it is a link to somewhere else"
	if hadLink {
		return nil
	}
	place, err := s.place(d.Path)
	if err != nil {
		return err
	}
	return place.Close()
}

// compareFolder asks for other rights only for a folder that the deployment made, and only when an order changes them.
func (s *survey) compareFolder(d *difference, had *entry) {
	isReordered := had != nil && had.Made && !d.isImplied && (had.Mode != d.Mode || had.Owner != d.Owner)
	if isReordered && !d.rights().AreMet(d.old) {
		d.detail, d.onlyRights = "it has another mode or owner", true
	}
}

func (s *survey) compareFile(d *difference, place *policy.Place, had *entry) error {
	isWanted, err := s.holds(place, d.old, &d.File)
	if err != nil {
		return err
	}
	switch asked := d.rights(); {
	case !d.IsRegular():
		d.detail = "it is a regular file"
	case !isWanted:
		d.detail = otherContent
	case !(partial.Rights{Mode: asked.Mode}).AreMet(d.old):
		d.detail = fmt.Sprintf("its mode is %04o, not %04o", uint32(d.old.Mode().Perm()), uint32(d.Mode))
	case !asked.AreMet(d.old):
		d.detail = fmt.Sprintf("its owner is %s, not %s", partial.OwnerText(d.old), d.Owner)
	}
	if isWanted || had == nil {
		return nil
	}
	isAsLeft, err := s.holds(place, d.old, &had.File)
	d.isEdited = !isAsLeft
	return err
}

// holds reports whether the regular file at a place has the content of f.
func (s *survey) holds(place *policy.Place, info fs.FileInfo, f *deployment.File) (bool, error) {
	if !f.IsRegular() || info.Size() != f.Size {
		return false, nil
	}
	digest, err := s.digests.of(f.Path, info, func() (*os.File, error) {
		s.reached("read")
		return place.OpenToCompare()
	})
	return digest == f.SHA256, err
}

// holdsOnlyMade reports whether the deployment made a folder and all that is in it.
func (s *survey) holdsOnlyMade(place *policy.Place, at string) bool {
	return fs.WalkDir(place.Root.FS(), place.Name, func(name string, _ fs.DirEntry, err error) error {
		if had := s.had.find(at + name[len(place.Name):]); had == nil || !had.Made {
			return fs.ErrExist
		}
		return err
	}) == nil
}

// rights returns what is asked for the file. A folder is always open to its owner, or the bot could not fill it.
func (d *difference) rights() partial.Rights {
	asked := partial.Rights{Owner: d.owner}
	switch {
	case runtime.GOOS == "windows": // it has no modes
	case d.Folder:
		asked.Mode = new(d.Mode | 0o700)
	case !d.KeepMode:
		asked.Mode = &d.Mode
	}
	return asked
}
