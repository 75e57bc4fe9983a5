package transfer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

// Destination is where a receiver puts what it is sent.
type Destination[P Place[P]] struct {
	// Find returns the place at a path.
	Find func(path string) (P, error)
	// Reveal returns the same place for reading, if the sender may learn what it holds: a file's
	// chunks, or the names in a folder. Otherwise its error says why not. The receiver closes it.
	Reveal func(P) (P, error)
	// Path is as the operator wrote it. If it is a folder, or ends with a slash, the source goes inside.
	Path string
	// Name is the source's own name, which never comes from the sender. If it is
	// empty, the source is a folder whose contents go straight into Path.
	Name string
	// Inside is the choice of an earlier attempt, if there was one.
	Inside *bool
}

// noteName is that of a partial file which says that its folder is an unfinished copy of the source.
// Without it, a second attempt at a new folder would go inside the first.
func (d *Destination[P]) noteName() string {
	return fmt.Sprintf("unfinished-%.4x", sha256.Sum256([]byte(d.Name)))
}

func (d *Destination[P]) hasNote(folder P) bool {
	place, err := folder.Child(partial.NameFor(d.noteName()))
	if err != nil {
		return false
	}
	defer place.Close()
	info, err := place.Stat()
	return err == nil && info.Size() > 0
}

func (d *Destination[P]) withNote(folder P, use func(*partial.File)) error {
	place, err := folder.Child(d.noteName())
	if err != nil {
		return err
	}
	defer place.Close()
	f, err := place.Stage()
	if err != nil {
		return err
	}
	use(f)
	return f.Close()
}

// choose settles whether the source goes inside the destination, as cp would.
func (d *Destination[P]) choose(place P, item *wire.Item) (inside bool, err error) {
	slash := os.IsPathSeparator(d.Path[len(d.Path)-1])
	switch info, err := place.Stat(); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return false, err
	case d.Name == "", !slash && (err != nil || !info.IsDir()):
		return false, nil
	case item.Type == wire.ItemFolder && !slash:
		return !d.hasNote(place), nil
	}
	return true, nil
}

func (d *Destination[P]) chosen() (path string, inside bool) {
	if d.Inside != nil && *d.Inside {
		return filepath.Join(d.Path, d.Name), true
	}
	return d.Path, false
}
