package transfer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

// Destination is where a receiver puts what it is sent.
type Destination[P Place[P]] struct {
	// Find returns the place at a path.
	Find func(path string) (P, error)
	// Path is as the operator wrote it. If it is a folder, or ends with a slash, the source goes inside.
	Path string
	// Name is the source's own name, which never comes from the sender. If it is
	// empty, the source is a folder whose contents go straight into Path.
	Name string
	// Inside is the choice of an earlier attempt, if there was one.
	Inside *bool
	// SenderSetsMode lets the sender choose the Pipe's Mode. An operator may, and a bot may not.
	SenderSetsMode bool
}

type receiver[P Place[P]] struct {
	*Pipe
	Destination[P]
	folders []P // those that lead to the present item, from the source's own
	last    []string
	room    []byte
}

// Receive puts what is sent in its place, and tells the sender of each item.
func Receive[P Place[P]](p *Pipe, to Destination[P]) error {
	r := &receiver[P]{Pipe: p, Destination: to}
	defer r.leave(0)
	for first := true; ; first = false {
		item, err := Expect[*wire.Item](p)
		if err == nil && first && item.Type == wire.ItemMode && r.SenderSetsMode {
			p.Mode = new(fs.FileMode(item.Mode).Perm())
			item, err = Expect[*wire.Item](p)
		}
		if err != nil {
			return err
		}
		placed := &wire.Placed{Item: *item}
		switch {
		case first && len(item.Names) == 0 && item.Type <= wire.ItemFolder:
			err = r.top(placed)
		case first:
			err = errOrder
		case item.Type == wire.ItemEnd && len(r.folders) > 0:
			_, err = r.withUnfinishedNote(r.folders[0], (*partial.File).Discard)
		case item.Type != wire.ItemEnd:
			err = r.inner(placed)
		}
		if errors.Is(err, partial.ErrBusy) {
			return fleet.Problemf(http.StatusLocked, "%v", err)
		} else if err != nil {
			return err
		}
		placed.Path, placed.Inside = r.chosen(), *r.Inside
		p.placed(placed)
		// If the sender has gone, the next read says why.
		_ = p.write(placed)
		if item.Type == wire.ItemEnd {
			return nil
		}
	}
}

func (r *receiver[P]) leave(depth int) {
	for _, folder := range r.folders[depth:] {
		_ = folder.Close()
	}
	r.folders = r.folders[:depth]
}

// withUnfinishedNote gives use the file that says that folder is an unfinished copy of the source,
// and reports whether it did say so. Without it, a second attempt at a new folder would go inside the first.
func (r *receiver[P]) withUnfinishedNote(folder P, use func(*partial.File)) (noted bool, err error) {
	place, err := folder.Child(fmt.Sprintf("unfinished-%.4x", sha256.Sum256([]byte(r.Name))))
	if err != nil {
		return false, err
	}
	defer place.Close()
	f, err := place.Stage()
	if err != nil {
		return false, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	use(f)
	return size > 0, err
}

// choose settles whether the source goes inside the destination, as cp would.
func (r *receiver[P]) choose(item *wire.Item) (inside bool, err error) {
	place, err := r.Find(r.Path)
	if err != nil {
		return false, err
	}
	defer place.Close()
	slash := os.IsPathSeparator(r.Path[len(r.Path)-1])
	switch info, err := place.Stat(); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return false, err
	case r.Name == "", !slash && (err != nil || !info.IsDir()):
		return false, nil
	case err != nil:
		return true, place.Mkdir(0o755)
	case item.Type == wire.ItemFolder && !slash:
		// A folder that may not be written to holds no such note, and the copy will say what is wrong.
		noted, _ := r.withUnfinishedNote(place, (*partial.File).Discard)
		return !noted, nil
	}
	return true, nil
}

func (r *receiver[P]) chosen() string {
	if *r.Inside {
		return filepath.Join(r.Path, r.Name)
	}
	return r.Path
}

// find returns the source's own place. A name is looked up in its folder, so that a link there leads no further than Child allows.
func (r *receiver[P]) find() (P, error) {
	place, err := r.Find(r.Path)
	if err != nil || !*r.Inside {
		return place, err
	}
	defer place.Close()
	return place.Child(r.Name)
}

func (r *receiver[P]) top(placed *wire.Placed) error {
	if r.Name == "" && placed.Type != wire.ItemFolder {
		return errors.New("the source is not a folder")
	}
	if r.Inside == nil {
		inside, err := r.choose(&placed.Item)
		if err != nil {
			return err
		}
		r.Inside = &inside
	}
	place, err := r.find()
	if err != nil {
		return err
	}
	if err := r.put(place, placed); err != nil || placed.Type != wire.ItemFolder || *r.Inside || r.Name == "" {
		return err
	}
	_, err = r.withUnfinishedNote(place, func(f *partial.File) { _, _ = f.WriteString("A copy to this folder is unfinished.\n") })
	return err
}

// inner takes an item of a folder. Its place comes of one name at a time, so it cannot lie outside.
func (r *receiver[P]) inner(placed *wire.Placed) error {
	depth := len(placed.Names)
	if depth == 0 || depth > len(r.folders) || !slices.Equal(placed.Names[:depth-1], r.last[:depth-1]) || partial.IsName(placed.Names[depth-1]) {
		return errOrder
	}
	r.leave(depth)
	r.last = placed.Names
	if placed.Type > wire.ItemFolder {
		return nil
	}
	place, err := r.folders[depth-1].Child(placed.Names[depth-1])
	if err != nil {
		return err
	}
	return r.put(place, placed)
}

// put takes over place.
func (r *receiver[P]) put(place P, placed *wire.Placed) error {
	mode := fs.FileMode(placed.Mode).Perm()
	if placed.Type == wire.ItemFolder {
		r.folders = append(r.folders, place)
		return place.Mkdir(mode | 0o700)
	}
	defer place.Close()
	f, err := place.Stage()
	if err != nil {
		return err
	}
	defer f.Close()
	placed.SHA256, err = r.fill(f, &placed.Item)
	if err == nil {
		return f.Commit(r.Mode, mode, placed.Modified)
	}
	// Only a break is worth resuming. A full disk is better off without the piece.
	if _, broken := errors.AsType[*BrokenError](err); !broken || placed.Type == wire.ItemFile {
		f.Discard()
	}
	return err
}

// resume agrees with the sender on how much of the partial file is right.
func (r *receiver[P]) resume(f *partial.File, item *wire.Item) (kept int64, digest hash.Hash, err error) {
	if item.Type == wire.ItemFile {
		return 0, sha256.New(), nil
	}
	info, err := f.Stat()
	if err != nil {
		return 0, nil, err
	}
	kept = min(info.Size(), item.Size)
	if digest, err = digestOf(f.File, kept); err != nil {
		return 0, nil, err
	}
	_ = r.write(&wire.Have{Size: kept, SHA256: sum(digest)}) // the next read says what went wrong
	agreed, err := Expect[*wire.Have](r.Pipe)
	if err == nil && agreed.Size != kept {
		return 0, sha256.New(), nil
	}
	return kept, digest, err
}

func (r *receiver[P]) fill(f *partial.File, item *wire.Item) (none [sha256.Size]byte, err error) {
	kept, digest, err := r.resume(f, item)
	if err == nil {
		err = f.Truncate(kept)
	}
	if err == nil {
		_, err = f.Seek(kept, io.SeekStart)
	}
	for at := kept; at < item.Size && err == nil; {
		var block *wire.Block
		var data []byte
		if block, err = Expect[*wire.Block](r.Pipe); err != nil {
			break
		}
		data, err = block.Unpack(&r.room)
		if err != nil || len(data) == 0 || int64(len(data)) > item.Size-at {
			return none, errOrder
		}
		digest.Write(data)
		_, err = f.Write(data)
		at += int64(len(data))
		r.progress(item, at, kept)
	}
	if err != nil {
		return none, err
	}
	sent, err := Expect[*wire.Digest](r.Pipe)
	if err == nil && sent.SHA256 != sum(digest) {
		err = errors.New("the copy's digest differs from the source's, so it was thrown away")
	}
	return sum(digest), err
}
