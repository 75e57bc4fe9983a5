package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/internal/partial"
)

const (
	// editedFolder has a folder for each of the last keptEdits changes that replaced or removed edited files.
	editedFolder = "edited"
	keptEdits    = 10
)

// hidden returns the name under which step i has a file beside its place. No pattern such as *.conf matches it.
func (c *change) hidden(i int, ending string) string {
	return fmt.Sprintf(".edgectl-%s-%d.%s", c.Token, i, ending)
}

func (c *change) newName(i int) string { return c.hidden(i, "new") }
func (c *change) oldName(i int) string { return c.hidden(i, "old") }

// stager writes a change's files beside their places, so that the swap and its undoing are only renames, which need no room.
type stager struct {
	*worker
	change  *change
	folders folders
	batch   syncer
	// staged has the real path at which each new folder is being filled.
	staged map[*difference]string
	// touched are the folders that have new names in them.
	touched map[string]bool
	// modeless are the paths of files that did not take their mode.
	modeless []string
}

// stage returns once the new files, and a second name for each old one, are on disk.
func (w *worker) stage(ctx context.Context, c *change, p *plan) error {
	s := &stager{worker: w, change: c, staged: map[*difference]string{}, touched: map[string]bool{}}
	defer s.folders.close()
	defer s.batch.close()
	for i, d := range p.differences {
		if err := ctx.Err(); err != nil {
			return err
		}
		if kind := c.Steps[i].Kind; kind != create && kind != replace && kind != fill {
			continue
		}
		err := s.stageOne(i, d)
		if errors.Is(err, errDamagedCopy) {
			w.store.dropDamaged(p.result.named())
			return w.retryable(&remoteError{failedAt(d.Path, err)})
		}
		if err != nil {
			return failedAt(d.Path, err)
		}
		w.reached("staged")
	}
	c.forgetModes(s.modeless)
	if err := s.keepEdits(p.differences); err != nil {
		return err
	}
	if err := errors.Join(s.batch.addFolders(s.touched), s.batch.flush()); err != nil {
		return fmt.Errorf("its files cannot be written to the disk: %w", cause(err))
	}
	return nil
}

func (s *stager) stageOne(i int, d *difference) error {
	// In a new folder, which is hidden as a whole, a file has its own name, and takes the place of none.
	dir, name, replaced := d.dir, s.change.newName(i), d.name
	if d.parent != nil {
		dir, name, replaced = s.staged[d.parent], d.name, s.change.oldName(i)
	}
	root, err := s.folders.open(dir)
	if err != nil {
		return err
	}
	s.touched[dir] = true
	switch {
	case d.Folder:
		s.staged[d] = filepath.Join(dir, name)
		s.touched[s.staged[d]] = true
		if err := root.Mkdir(name, 0o700); err != nil {
			return err
		}
		return giveFolder(root, name, d.rights())
	case d.Link != "":
		err = root.Symlink(filepath.FromSlash(d.Link), name)
		if err == nil {
			err = d.owner.GiveLink(root, name)
		}
	default:
		err = s.write(root, name, replaced, d)
	}
	// With a second name for the old file, the new one takes its place in one step. Where there are
	// no hard links, the swap moves it aside. So it does on Windows, which replaces no running program.
	if err == nil && d.old != nil && !d.old.IsDir() && runtime.GOOS != "windows" {
		_ = root.Link(d.name, s.change.oldName(i))
	}
	return err
}

func (s *stager) write(root *os.Root, name, replaced string, d *difference) error {
	content, err := s.store.open(&d.File)
	if err != nil {
		return err
	}
	defer content.Close()
	asked := d.rights()
	f, err := partial.Successor(root, name, replaced, content, asked, d.Mode)
	if err != nil {
		return err
	}
	// On a file system that keeps no modes, the mode would be drift that no repair mends.
	if info, err := f.Stat(); err == nil && s.change.To != nil && !(partial.Rights{Mode: asked.Mode}).AreMet(info) {
		s.modeless = append(s.modeless, d.Path)
	}
	return s.batch.add(f)
}

func giveFolder(root *os.Root, name string, rights partial.Rights) error {
	if rights == (partial.Rights{}) || runtime.GOOS == "windows" {
		return nil
	}
	named, err := root.Lstat(name)
	if err != nil {
		return err
	}
	folder, err := root.Open(name + "/.")
	if err != nil {
		return err
	}
	defer folder.Close()
	if opened, _ := folder.Stat(); !os.SameFile(opened, named) {
		return errReplaced
	}
	return rights.Give(folder)
}

var errReplaced = errors.New("it was replaced while the bot was working on it")

// keepEdits copies the files that somebody has edited to the bot's folder, where only the machine's owner can read them.
func (s *stager) keepEdits(differences []*difference) error {
	if !slices.ContainsFunc(differences, func(d *difference) bool { return d.isEdited }) {
		return nil
	}
	all := filepath.Join(s.dir, editedFolder)
	if err := makeFolder(all); err != nil {
		return fmt.Errorf("the bot cannot write to its own folder: %w", cause(err))
	}
	all, err := filepath.EvalSymlinks(all)
	if err == nil {
		all, err = filepath.Abs(all)
	}
	if err != nil {
		return err
	}
	earlier, _ := os.ReadDir(all) // if it cannot be read, none is removed
	kept := filepath.Join(all, time.Now().UTC().Format("20060102T150405.000Z"))
	for _, d := range differences {
		if !d.isEdited {
			continue
		}
		to := filepath.Join(kept, filepath.FromSlash(strings.Replace(d.Path, ":", "", 1)))
		if err := s.keepEdit(d, to); err != nil {
			_ = os.RemoveAll(kept)
			return fmt.Errorf("the edited %s cannot be kept: %w", d.Path, cause(err))
		}
		for dir := filepath.Dir(to); len(dir) >= len(all); dir = filepath.Dir(dir) {
			s.touched[dir] = true
		}
	}
	s.log.Info("edited files of a deployment are kept", "in", kept)
	for _, old := range earlier[:max(len(earlier)+1-keptEdits, 0)] {
		_ = os.RemoveAll(filepath.Join(all, old.Name())) // the next repair tries again
	}
	return nil
}

func (s *stager) keepEdit(d *difference, to string) error {
	root, err := s.folders.open(d.dir)
	if err != nil {
		return err
	}
	edited, err := root.OpenFile(d.name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer edited.Close()
	if opened, _ := edited.Stat(); !os.SameFile(opened, d.old) {
		return errReplaced
	}
	if err := checkRoom(s.dir, "the bot's own folder", d.old.Size()); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, edited)
	return errors.Join(err, s.batch.add(f))
}

// forgetModes has a change's set ask for no mode at paths where none can be kept.
func (c *change) forgetModes(paths []string) {
	if len(paths) == 0 {
		return
	}
	to := &set{ID: c.To.ID, Order: c.To.Order, Entries: slices.Clone(c.To.Entries)}
	for _, path := range paths {
		to.find(path).KeepMode = true
	}
	c.To = to
}
