package transfer

import (
	"errors"
	"io/fs"
	"net/http"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/wire"
)

type receiver[P Place[P]] struct {
	*Pipe
	Destination[P]
	rights    partial.Rights
	committer *committer

	// count is how many items have come, less those that answer a Want.
	count  int
	window int
	// folders lead to the present item, from the source's own.
	folders []*folder[P]
	last    []string
	// waiting begins with the oldest item that is wanted. Those behind it must not be answered before it.
	waiting []*pending
	// extras are what Delete removes at the end, and extraCount how many names that is.
	extras     []extras
	extraCount int
	// isIncomplete says that the sender could not read all of the source.
	isIncomplete bool

	block, zip []byte
}

// folder is one of the destination that is being filled.
type folder[P Place[P]] struct {
	place P
	names []string
	// isMissing says that a dry run would have made it. It then has no place.
	isMissing bool
	// unsent is what Delete has found in it, and the sender has not named yet.
	unsent map[string]fs.FileInfo
}

// Receive puts what is sent in its place, and tells the sender of each item.
// If it fails, it calls abort, which must end the stream.
func Receive[P Place[P]](p *Pipe, to Destination[P], abort func(error)) error {
	r := &receiver[P]{Pipe: p, Destination: to, window: window(), committer: startCommitter(p, abort)}
	defer r.leave(0)
	err := r.items()
	for _, item := range r.waiting {
		item.drop()
	}
	// What has arrived whole is put in place, even after a break.
	if failure := r.committer.stop(); failure != nil {
		return asProblem(failure)
	}
	if err == nil {
		err = r.finish()
	}
	if err != nil {
		p.end(abort, asProblem(err))
	}
	return asProblem(err)
}

func asProblem(err error) error {
	if errors.Is(err, partial.ErrBusy) {
		return fleet.Problemf(http.StatusLocked, "%v", err)
	}
	return err
}

// read returns the next frame. If it has to wait for one, the sender first gets all that has been said.
func (r *receiver[P]) read() (wire.Frame, error) {
	if r.in.Buffered() == 0 {
		_ = r.flush() // the read says what went wrong
		r.committer.handOver()
	}
	return r.next()
}

// items takes all that comes before ItemEnd.
func (r *receiver[P]) items() error {
	item, err := r.options()
	if err != nil {
		return err
	}
	if err := r.top(item); err != nil {
		return err
	}
	for {
		item, err := as[*wire.Item](r.read())
		switch {
		case err != nil:
		case item.Type == wire.ItemEnd && len(r.waiting) == 0:
			return nil
		case item.Type == wire.ItemEnd, len(r.waiting) > r.window:
			err = errOrder
		case len(r.waiting) > 0 && slices.Equal(item.Names, r.waiting[0].Names):
			err = r.wanted(item)
		default:
			err = r.inner(item)
		}
		if err != nil {
			return err
		}
		r.isIncomplete = r.isIncomplete || item.Type == wire.ItemFailed
	}
}

// options makes sure that both ends can do what is asked, and returns the source's own item.
func (r *receiver[P]) options() (*wire.Item, error) {
	item, err := as[*wire.Item](r.read())
	if err != nil {
		return nil, err
	}
	// A sender has no part in a mode or an owner.
	if needed := (wire.CopyOptions{Delete: r.Options.Delete, DryRun: r.Options.DryRun}); item.Type != wire.ItemOptions && needed != (wire.CopyOptions{}) {
		return nil, errTooOld(needed)
	}
	r.rights.Mode = r.Options.Mode
	if r.rights.Owner, err = partial.FindOwner(r.Options.Owner); err != nil {
		return nil, err
	}
	if item.Type != wire.ItemOptions {
		return item, nil
	}
	r.count++
	r.answer(&wire.Placed{Item: *item})
	return as[*wire.Item](r.read())
}

// add takes over the newest item.
func (r *receiver[P]) add(p *pending) {
	p.Path, p.Inside = r.chosen()
	r.count++
	r.waiting = append(r.waiting, p)
	r.release()
}

// release hands the committer the items that wait for nothing.
func (r *receiver[P]) release() {
	for len(r.waiting) > 0 && !r.waiting[0].isWanted {
		r.committer.add(r.waiting[0])
		r.waiting = r.waiting[1:]
	}
}

func (r *receiver[P]) leave(depth int) {
	for _, f := range slices.Backward(r.folders[depth:]) {
		if !f.isMissing {
			_ = f.place.Close()
		}
	}
	r.folders = r.folders[:depth]
}

func (r *receiver[P]) top(item *wire.Item) error {
	isFolder := item.Type == wire.ItemFolder
	switch {
	case len(item.Names) > 0 || !isFolder && !item.IsFile():
		return errOrder
	case !isFolder && r.Name == "":
		return errors.New("the source is not a folder")
	case !isFolder && r.Options.Delete:
		return fleet.Invalid("--delete is for a folder, and the source is a file")
	}
	place, isMissing, err := r.find(item)
	if err != nil {
		return err
	}
	if isMissing {
		return r.pretend(item)
	}
	if err := r.put(place, item); err != nil || !isFolder || *r.Inside || r.Name == "" || r.Options.DryRun {
		return err
	}
	return r.withNote(r.folders[0].place, func(f *partial.File) { _, _ = f.WriteString("A copy to this folder is unfinished.\n") })
}

// find returns the source's own place, unless a dry run would have had to make the folder that it goes in.
// A name is looked up in its folder, so that a link there leads no further than Child allows.
func (r *receiver[P]) find(item *wire.Item) (place P, isMissing bool, err error) {
	if place, err = r.Find(r.Path); err != nil {
		return place, false, err
	}
	if r.Inside == nil {
		inside, err := r.choose(place, item)
		if err != nil {
			return place, false, errors.Join(err, place.Close())
		}
		r.Inside = &inside
	}
	if !*r.Inside {
		return place, false, nil
	}
	outer := place
	defer outer.Close()
	if _, err := outer.Stat(); errors.Is(err, fs.ErrNotExist) {
		if r.Options.DryRun {
			return place, true, nil
		}
		if err := r.makeOuter(outer); err != nil {
			return place, false, err
		}
	}
	place, err = outer.Child(r.Name)
	return place, false, err
}

// makeOuter makes a destination that was written with a slash, for the source to go in.
func (r *receiver[P]) makeOuter(place P) error {
	if err := r.checkDelete(place); err != nil {
		return err
	}
	if _, err := place.MakeFolder(0o755, r.rights.Owner); err != nil {
		return err
	}
	parent, _ := place.Where()
	return partial.SyncFolder(parent)
}

// inner takes an item of a folder. Its place comes of one name at a time, so it cannot lie outside.
func (r *receiver[P]) inner(item *wire.Item) error {
	depth := len(item.Names)
	if depth == 0 || depth > len(r.folders) || !slices.Equal(item.Names[:depth-1], r.last[:depth-1]) || partial.IsName(item.Names[depth-1]) {
		return errOrder
	}
	if err := r.noteExtras(depth); err != nil {
		return err
	}
	r.leave(depth)
	r.last = item.Names
	parent := r.folders[depth-1]
	isCleared, err := r.spare(parent, item)
	switch {
	case err != nil:
		return err
	case slices.Contains([]wire.ItemType{wire.ItemSkipped, wire.ItemFailed, wire.ItemDone}, item.Type):
		r.add(&pending{Placed: wire.Placed{Item: *item}})
		return nil
	case item.Type != wire.ItemFolder && !item.IsFile():
		return errOrder
	case parent.isMissing, isCleared && r.Options.DryRun:
		return r.pretend(item)
	}
	place, err := parent.place.Child(item.Names[depth-1])
	if err != nil {
		return err
	}
	return r.put(place, item)
}

// pretend answers an item of a dry run, for which nothing is there.
func (r *receiver[P]) pretend(item *wire.Item) error {
	p := &pending{Placed: wire.Placed{Item: *item}}
	if item.Type == wire.ItemFolder {
		r.folders = append(r.folders, &folder[P]{names: item.Names, isMissing: true})
	} else if err := r.readOffer(p); err != nil {
		return err
	}
	r.add(p)
	return nil
}

// put takes over place.
func (r *receiver[P]) put(place P, item *wire.Item) error {
	p := &pending{Placed: wire.Placed{Item: *item}, place: place}
	p.parent, _ = place.Where()
	var err error
	switch {
	case item.Type == wire.ItemFolder:
		err = r.folder(place, p)
	case item.Type == wire.ItemOffer || r.Options.DryRun:
		err = r.compare(place, p)
	default:
		err = r.file(place, p)
	}
	if err != nil {
		p.close()
		return err
	}
	r.add(p)
	return nil
}

func (r *receiver[P]) folder(place P, p *pending) (err error) {
	f := &folder[P]{names: p.Names}
	if len(p.Names) == 0 {
		if err := r.checkDelete(place); err != nil {
			return err
		}
	}
	if r.Options.DryRun {
		_, err := place.Stat()
		f.isMissing = errors.Is(err, fs.ErrNotExist)
	} else if p.made, err = place.MakeFolder(fs.FileMode(p.Mode).Perm()|0o700, r.rights.Owner); err != nil {
		return err
	}
	p.Unchanged = !p.made && !f.isMissing
	if len(p.Names) == 0 {
		p.TakesOffers, p.Window = p.Unchanged, r.window
	}
	if !f.isMissing {
		if f.place, err = place.Enter(); err != nil {
			return err
		}
	}
	r.folders = append(r.folders, f)
	if r.Options.Delete && p.Unchanged {
		f.unsent, err = r.listToRemove(f.place)
	}
	return err
}

// wanted takes the item that answers the oldest Want.
func (r *receiver[P]) wanted(item *wire.Item) error {
	p := r.waiting[0]
	p.Item = *item
	switch item.Type {
	case wire.ItemFailed:
	case wire.ItemFile, wire.ItemLargeFile:
		if err := r.file(p.place.(P), p); err != nil {
			return err
		}
	default:
		return errOrder
	}
	p.isWanted = false
	r.release()
	return nil
}

// finish comes once every item is in place.
func (r *receiver[P]) finish() error {
	if len(r.folders) > 0 && !r.folders[0].isMissing {
		if err := r.removeExtras(); err != nil {
			return err
		}
		if top := r.folders[0].place; !r.Options.DryRun && r.hasNote(top) {
			if err := r.withNote(top, (*partial.File).Discard); err != nil {
				return err
			}
		}
	}
	end := &wire.Placed{Item: wire.Item{Type: wire.ItemEnd}}
	end.Path, end.Inside = r.chosen()
	r.answer(end)
	_ = r.flush() // all is in place, whether or not the sender hears of it
	return nil
}
