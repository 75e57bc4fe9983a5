package follow

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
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
	const attempts = 5
	names, known := 0, len(f.files)
	for range attempts {
		s := &scan{Follower: f, listing: f.list(), logs: map[string][]*entry{}}
		s.recognise()
		names = s.names
		if s.rehome() && s.adopt() {
			s.retire()
			break
		}
	}
	maps.DeleteFunc(f.problems, func(path string, stands bool) bool {
		return !stands && !slices.ContainsFunc(f.files, func(t *file) bool { return t.Path == path && !t.checked })
	})
	f.unseen = slices.DeleteFunc(slices.Clone(f.unseen), func(path string) bool { return !f.problems[path] })
	if len(f.files) != known {
		f.turn = 0
	}
	f.scanAt = time.Now().Add(4*f.o.Poll + f.o.Poll*time.Duration(min(names/100, 120)))
}

type scan struct {
	*Follower
	*listing
	free []*entry
	logs map[string][]*entry // free, by log
}

func (t *file) own(e *entry) {
	if name := t.name(); e.path != t.Path {
		t.Path, t.Name = e.path, name
		if name == e.path {
			t.Name = ""
		}
	}
	if t.log == "" || e.wanted {
		t.log = e.log
	}
	t.matched, t.missed, t.doubted, e.owner = e.matched, 0, false, t
}

// recognise finds the files that are known already, under whatever name.
func (s *scan) recognise() {
	var moved []*file
	for _, t := range s.files {
		t.stuck = false
		if e := s.entries[t.Path]; t.info != nil && e != nil && e.owner == nil && os.SameFile(e.info, t.info) {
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
		i := slices.IndexFunc(free, func(e *entry) bool { return e.owner == nil && os.SameFile(e.info, t.info) })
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

// confirm gives t its entry, unless the content has changed under the same inode.
func (s *scan) confirm(t *file, e *entry) {
	was := t.Cursor
	t.own(e)
	t.observe(e.info)
	if t.checked {
		return
	}
	idle := t.handle == nil
	err := t.open(s.o.FS)
	if t.Copy || errors.Is(err, errChanged) || err == nil && !t.heldBy(t.handle) {
		t.Cursor, e.owner = was, nil
		t.orphan()
	} else if idle {
		t.close()
	}
}

// look opens an entry for use. It returns errChanged if another file has taken the name.
func (s *scan) look(e *entry, use func(*os.File) error) error {
	t := file{Cursor: Cursor{Path: e.path}, info: e.info}
	err := t.open(s.o.FS)
	if err == nil {
		defer t.close()
		err = use(t.handle)
	}
	if err != nil && !errors.Is(err, errChanged) && !errors.Is(err, errUndecided) && e.wanted {
		s.report(e.path, err)
	}
	return err
}

// rehome finds by their content the files of cursors that have none.
func (s *scan) rehome() (settled bool) {
	var orphans []*file
	for _, t := range s.files {
		if t.info == nil || t.missed > 0 {
			orphans = append(orphans, t)
		}
	}
	if len(orphans) == 0 {
		return true
	}
	s.free = s.unowned()
	for _, e := range s.free {
		s.logs[e.log] = append(s.logs[e.log], e)
	}
	// The cursor that says most about its file chooses first, and copies last.
	weight := func(t *file) int64 {
		if t.Copy {
			return -1
		}
		return max(t.Offset, t.Head.Len)
	}
	slices.SortStableFunc(orphans, func(a, b *file) int { return cmp.Compare(weight(b), weight(a)) })
	for _, near := range []bool{true, false} {
		for _, t := range orphans {
			if t.info != nil && (t.missed == 0 || !near) || t.stuck {
				continue
			}
			e, err := s.find(t, s.candidates(t, near))
			if errors.Is(err, errChanged) {
				return false
			}
			t.stuck = err != nil && t.info == nil
			if e != nil {
				if e.owner != nil {
					e.owner.orphan()
				}
				t.orphan()
				t.own(e)
				t.observe(e.info)
				t.checked = t.Copy
			}
		}
	}
	// The listing may be older than the truncation, or have missed a file that was being renamed.
	settled = true
	for _, t := range orphans {
		if t.info == nil && !t.doubted {
			t.doubted, settled = true, false
		}
	}
	return settled
}

// candidates are the rotations of t's log or, if not near, any file that it may have been renamed to.
func (s *scan) candidates(t *file, near bool) (entries []*entry) {
	dir, name := filepath.Split(t.name())
	switch e := s.entries[t.Path]; {
	case t.info != nil && e != nil:
		entries = []*entry{e} // a new file in place of a deleted one, as editors and rsync leave
	case t.info != nil:
	case near && e != nil:
		entries = s.logs[e.log]
	case near:
		entries = slices.Concat(s.logs[dir+original(name)], s.logs[t.name()])
	case t.Head.Len > 0:
		stem, _, _ := strings.Cut(name, ".")
		for _, e := range s.free {
			if e.wanted || strings.HasPrefix(e.path, dir+stem) {
				entries = append(entries, e)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.owner != nil && (t.Copy || !e.owner.Copy) })
}

// find returns the entry that continues t, or nil. An error means that one could not be ruled out.
func (s *scan) find(t *file, entries []*entry) (found *entry, doubt error) {
	for _, e := range entries {
		if e.info.Size() < t.Offset || found != nil && e.path != t.Path {
			continue
		}
		err := s.look(e, func(r *os.File) error {
			switch {
			case !t.heldBy(r):
			case t.handle != nil:
				if info, err := t.handle.Stat(); err == nil && info.Size() > 0 && repeats(t.handle, info.Size(), r) {
					found = e
				}
			case found == nil:
				found = e
			case !t.Copy:
				// The older match may be only a backup of this one, which goes on.
				return s.look(found, func(older *os.File) error {
					if repeats(older, found.info.Size(), r) {
						found = e
					}
					return nil
				})
			}
			return nil
		})
		if errors.Is(err, errChanged) {
			return nil, err
		} else if err != nil && e.wanted {
			doubt = err
		}
	}
	if found != nil {
		return found, nil
	}
	return nil, doubt
}

// adopt gives a cursor to each new file.
func (s *scan) adopt() (settled bool) {
	var fresh []*entry
	for _, e := range s.entries {
		if e.wanted && e.owner == nil {
			fresh = slices.DeleteFunc(s.unowned(), func(e *entry) bool { return !e.wanted || e.owner != nil })
			break
		}
	}
	for _, e := range fresh {
		if len(s.files) >= s.o.MaxFiles {
			s.report(filepath.Dir(e.path), fmt.Errorf("more than %d files match, and the rest are not read; narrow the pattern, or remove old files", s.o.MaxFiles))
			break
		}
		if e.path != e.log && e.info.Size() == 0 || s.isLinked(e) {
			continue // an empty rotation may be a copy that has only begun
		}
		t := &file{Cursor: Cursor{Path: e.path, Size: e.info.Size()}}
		err := s.look(e, func(r *os.File) error { return s.begin(t, e, r) })
		if errors.Is(err, errChanged) {
			return false
		} else if err != nil {
			continue
		}
		s.lastID++
		t.ID = s.lastID
		if !e.matched {
			t.Name = e.log
		}
		t.own(e)
		t.observe(e.info)
		t.checked = t.Copy || t.Offset == t.Size
		s.files = append(s.files, t)
		if e.path != e.log && s.started {
			s.reorder(e)
		}
	}
	return true
}

// reorder makes the newer files of a log, if nothing has been read of them, wait for a rotation that was found late.
func (s *scan) reorder(rotation *entry) {
	var newer []*entry
	s.files = slices.DeleteFunc(s.files, func(t *file) bool {
		e := s.entries[t.Path]
		if t.Offset > 0 || t.log != rotation.log || e == nil || e.owner != t || byAge(e, rotation) <= 0 {
			return false
		}
		newer = append(newer, e)
		return true
	})
	slices.SortFunc(newer, byAge)
	for _, e := range newer {
		s.lastID++
		e.owner.ID, s.files = s.lastID, append(s.files, e.owner)
	}
}

// isLinked reports whether e is another name for a file that is followed.
func (s *scan) isLinked(e *entry) bool {
	return slices.ContainsFunc(s.files, func(t *file) bool {
		return t.missed == 0 && t.info != nil && t.info.Size() == e.info.Size() && os.SameFile(t.info, e.info)
	})
}

// begin decides where a new file is read from.
func (s *scan) begin(t *file, e *entry, r *os.File) (err error) {
	var from int64
	isNew := s.started && !slices.ContainsFunc(s.unseen, func(path string) bool {
		return path == e.path || strings.HasPrefix(e.path, path+string(filepath.Separator))
	})
	switch {
	case isNew && e.path != e.log:
		t.Copy, err = s.isCopy(e, r)
		if t.Copy {
			from = t.Size
		}
	case isNew:
	case !e.matched:
		from = t.Size
	case s.o.Last != Beginning:
		from, err = s.lastLines(r, t.Size, s.o.Last)
	}
	if err != nil {
		return err
	}
	return t.seek(r, from)
}

// errUndecided leaves a file for a later scan.
var errUndecided = errors.New("it repeats lines that are yet to be read from the log")

// isCopy reports whether a rotation holds only what has been read from the log itself.
func (s *scan) isCopy(e *entry, r *os.File) (bool, error) {
	head, err := readAt(r, make([]byte, headSize), 0)
	if err != nil {
		return false, err
	}
	// If lines came between the copy and the truncation, and were read, the copy ends before the cursor.
	if slices.ContainsFunc(s.files, func(t *file) bool {
		return t.info == nil && t.Path == e.log && e.info.Size() < t.Offset && (t.Head.begins(head) || bytes.HasPrefix(t.head, head))
	}) {
		return true, nil
	}
	log, same := s.entries[e.log], false
	if log == nil {
		return false, nil
	}
	err = s.look(log, func(whole *os.File) error {
		same = repeats(r, e.info.Size(), whole)
		if t := log.owner; t != nil && !t.heldBy(whole) {
			t.orphan()
			return errChanged
		}
		if same && (log.owner == nil || log.owner.Offset < e.info.Size()) {
			return errUndecided
		}
		return nil
	})
	return same, err
}
