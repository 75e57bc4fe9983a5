package follow

import (
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// scan pairs cursors with the files that are there now. If files move meanwhile it
// decides nothing from what it saw, and looks again.
func (f *Follower) scan() {
	for path := range f.problems {
		f.problems[path] = false
	}
	f.encodedHistories = nil
	const attempts = 8
	names, count, lastID, before := 0, len(f.files), f.lastID, f.listings
	sought, late := map[string]bool{}, time.Since(f.scanAt) > 4*f.o.Poll
	blank := map[string]Cursor{}
	for _, t := range f.files {
		if t.Offset == 0 && t.Name == "" && t.Audited != 0 && (t.Head.Len == 0 || t.seen == before && before > 0) {
			blank[t.log] = t.Cursor
		}
	}
	for range attempts {
		s := &scan{Follower: f, listing: f.list(), floors: map[string]*entry{}, sought: sought, searched: map[searchKey][]*entry{}, lost: map[*file]bool{}}
		s.starting, s.late, names = before == 0, late, s.names
		if s.pair() {
			s.checkContinuity(before, blank)
			s.raiseFloors()
			s.retire()
			s.forget()
			break
		}
	}
	maps.DeleteFunc(f.problems, func(path string, stands bool) bool {
		return !stands && !slices.ContainsFunc(f.files, func(t *file) bool { return t.Path == path && !t.checked })
	})
	f.unseen = slices.DeleteFunc(slices.Clone(f.unseen), func(path string) bool { return !f.problems[path] })
	f.dormant = make([]bool, len(f.files))
	if f.lastID != lastID || len(f.files) != count {
		f.turn = 0
	}
	pause := f.o.Poll * time.Duration(min(names/100, 120))
	f.scanAt, f.hurryAt = time.Now().Add(4*f.o.Poll+pause), time.Now().Add(pause/10*time.Duration(min(names/1000, 1)))
}

// scan is one listing, and what has been made of it.
type scan struct {
	*Follower
	*listing
	floors map[string]*entry // by log
	free   []*entry          // those that no cursor had after recognise

	// starting says that this is the first scan, and late that it is overdue.
	starting, late bool
	sought         map[string]bool // the logs whose subfolders have been searched
	lost           map[*file]bool  // the cursors whose files have been searched for
	searched       map[searchKey][]*entry
	searchedNames  int
}

// pair reports whether every cursor and file has been accounted for. If not, another listing is needed.
func (s *scan) pair() (settled bool) {
	clear(s.waiting)
	maps.DeleteFunc(s.archives, func(key archiveKey, _ *archive) bool {
		e := s.entries[key.path]
		return e == nil || keyOf(e) != key
	})
	if s.firstVersion {
		for log := range s.logs {
			s.historyOf(log).Unsure = true
		}
	}
	if !s.o.Once && s.searchByName() {
		return false
	}
	s.recall()
	s.recognise()
	s.audit()
	if !s.rehome() || s.searchNearby() {
		return false
	}
	s.placeUnsure()
	settled = s.adopt()
	s.firstVersion = s.firstVersion && !settled
	return settled
}

func (s *scan) own(t *file, e *entry) {
	if name := t.name(); e.path != t.Path {
		t.Path, t.Name = e.path, name
		if name == e.path {
			t.Name = ""
		}
	}
	// A file that a pattern matches by a name like a rotation's, or a temporary one, stays with its log.
	if t.log == "" || e.rotated || e.wanted && (t.Name == "" || !strings.HasPrefix(e.path, t.log) && !resembles(e.path, homeOf(t.log))) {
		t.log = e.log
	}
	t.Log = ""
	if t.log != t.name() {
		t.Log = t.log
	}
	if e.packed && t.archive == nil {
		t.archive = s.archiveOf(e)
	}
	t.Continues = t.Continues || !e.matched || s.entries[e.log] != nil
	t.missed, t.doubted, t.sought = 0, false, false
	t.matched, t.Old, e.owner = e.matched && !e.packed, e.old, t
}

// recognise finds the files that are known already, under whatever name.
func (s *scan) recognise() {
	var moved []*file
	for _, t := range s.files {
		t.stuck = false
		if e := s.entries[t.Path]; t.info != nil && e != nil && e.owner == nil && t.is(e) {
			s.confirm(t, e)
		} else if t.info != nil {
			moved = append(moved, t)
		}
	}
	if len(moved) == 0 {
		return
	}
	free := s.unowned()
	for _, t := range moved {
		i := slices.IndexFunc(free, func(e *entry) bool { return e.owner == nil && t.is(e) })
		switch {
		case i >= 0:
			s.confirm(t, free[i])
		case t.handle == nil || s.hides(t.Path):
			t.orphan() // what may no longer be looked at is no longer read
		default:
			t.missed++
		}
	}
}

// is reports whether e is the file of t. A compressed file that has changed is another, which may have been given its inode.
func (t *file) is(e *entry) bool {
	if e.packed != (t.archive != nil) || !os.SameFile(e.info, t.info) {
		return false
	}
	return !e.packed || e.info.Size() == t.info.Size() && (t.handle != nil || e.info.ModTime().Equal(t.info.ModTime()))
}

// confirm gives t its entry, unless the content has changed under the same inode.
func (s *scan) confirm(t *file, e *entry) {
	was := t.Cursor
	s.own(t, e)
	t.observe(e.info)
	if t.checked || e.packed {
		return
	}
	idle := t.handle == nil
	err := t.open(&s.o)
	if t.Copy || errors.Is(err, errChanged) || err == nil && !t.heldBy(t.content) {
		t.Cursor, e.owner = was, nil
		t.orphan()
	} else if idle {
		t.close()
	}
}

// look opens an entry for use. It returns errChanged if another file has taken the name.
func (s *scan) look(e *entry, use func(io.ReaderAt) error) error {
	t := file{Cursor: Cursor{Path: e.path}, info: e.info}
	if e.packed {
		t.archive = s.archiveOf(e)
	}
	err := t.open(&s.o)
	if err == nil {
		defer t.close()
		if u, packed := t.content.(*unpacker); packed && !t.archive.peeked {
			t.archive.peek(u)
		}
		err = use(t.content)
	}
	passing := slices.ContainsFunc([]error{errChanged, errUndecided, errUnfinished, errStopped}, func(e error) bool { return errors.Is(err, e) })
	if err != nil && !passing && e.wanted {
		s.report(e.path, err)
	}
	return err
}

func keyOf(e *entry) archiveKey {
	return archiveKey{e.path, e.info.Size(), e.info.ModTime().UnixNano()}
}

func (s *scan) archiveOf(e *entry) *archive {
	a := s.archives[keyOf(e)]
	if a == nil {
		a = &archive{found: time.Now()}
		s.archives[keyOf(e)] = a
	}
	return a
}

// peek returns what is known of a compressed file, with its head, or nil if it cannot be opened.
func (s *scan) peek(e *entry) *archive {
	a := s.archiveOf(e)
	if !a.peeked && s.look(e, func(io.ReaderAt) error { return nil }) != nil {
		return nil
	}
	return a
}

// measure learns the length of a compressed file's content, which r is.
func (s *scan) measure(e *entry, r io.ReaderAt) error {
	u, packed := r.(*unpacker)
	if !packed {
		return nil
	}
	a := s.archiveOf(e)
	if err := a.measure(u); err != nil {
		return err
	}
	if a.unfinished(e.info.ModTime()) {
		return errUnfinished
	}
	return nil
}

// endOf returns a cursor at the end of an entry's content, which r is.
func (s *scan) endOf(e *entry, r io.ReaderAt) (end Cursor, err error) {
	if !e.packed {
		err = end.seek(io.NewSectionReader(r, 0, e.info.Size()), e.info.Size())
		return end, err
	}
	if err := s.measure(e, r); err != nil {
		return end, err
	}
	return *s.archiveOf(e).end, nil
}
