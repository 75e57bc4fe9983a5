package follow

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

// emptyArchive is the most bytes that a compressor makes of nothing, unless it stores the file's name.
const emptyArchive = 32

// errUndecided leaves a file for a later scan.
var errUndecided = errors.New("it repeats lines that are yet to be read from another file")

// adopt gives a cursor to each new file.
func (s *scan) adopt() (settled bool) {
	var fresh []*entry
	for _, e := range s.entries {
		if e.wanted && e.owner == nil && (!e.old || !e.packed) {
			fresh = append(fresh, e)
		}
	}
	slices.SortFunc(fresh, byAge)
	s.siblingsFirst(fresh)
	for _, e := range fresh {
		if len(s.files) >= s.o.MaxFiles {
			s.report(filepath.Dir(e.path), fmt.Errorf("more than %d files match, and the rest are not read; narrow the pattern, or remove old files", s.o.MaxFiles))
			break
		}
		// An empty rotation may be a copy that has only begun.
		if s.waiting[e.log] || e.rotated && !e.packed && e.info.Size() == 0 || s.isLinked(e) {
			continue
		}
		t := &file{Cursor: Cursor{Path: e.path, Size: e.info.Size()}, seen: s.listings}
		err := s.look(e, func(r io.ReaderAt) error { return s.begin(t, e, r) })
		if errors.Is(err, errChanged) {
			return false
		}
		if errors.Is(err, errUnfinished) || errors.Is(err, errStopped) {
			s.waiting[e.log] = true
		}
		if err == nil {
			s.add(t, e)
		}
	}
	return true
}

func (s *scan) add(t *file, e *entry) {
	s.lastID++
	t.ID = s.lastID
	if !e.matched || e.packed {
		t.Name = e.log
	}
	if e.rotated {
		t.Continues = s.histories[e.log] != nil || slices.ContainsFunc(s.files, func(t *file) bool { return t.log == e.log && t.Continues })
		identity := s.identityAt(e.log)
		t.Copied = identity != 0 && slices.ContainsFunc(s.files, func(t *file) bool { return t.Identity == identity })
	}
	s.own(t, e)
	t.observe(e.info)
	t.checked = t.Copy || t.Offset == t.Size
	s.files = append(s.files, t)
	if !s.started || e.old {
		t.seen = 0
	} else if e.rotated {
		s.reorder(e)
	}
}

// identityAt returns the identity of the file at path, or zero. If a log keeps its identity, its rotations are copies.
func (s *scan) identityAt(path string) (identity uint32) {
	if e := s.entries[path]; e != nil {
		_ = s.look(e, func(r io.ReaderAt) error {
			identity = identityIn(r)
			return nil
		})
	}
	return identity
}

// reorder makes the newer files of a log, if nothing has been read of them, wait for a rotation that was found late.
func (s *scan) reorder(rotation *entry) {
	for _, e := range s.logs[rotation.log][rotation.rank+1:] {
		t := e.owner
		if t == nil || t.Offset > 0 {
			continue
		}
		i, _ := s.index(t.ID)
		s.lastID++
		t.ID = s.lastID
		s.files = append(slices.Delete(s.files, i, i+1), t)
	}
}

// isLinked reports whether e is another name for a file that is followed.
func (s *scan) isLinked(e *entry) bool {
	return slices.ContainsFunc(s.files, func(t *file) bool {
		return t.missed == 0 && t.info != nil && t.info.Size() == e.info.Size() && os.SameFile(t.info, e.info)
	})
}

// wasUnseen reports whether e could not be looked at when the follower first started.
func (s *scan) wasUnseen(e *entry) bool {
	return slices.ContainsFunc(s.unseen, func(path string) bool {
		return path == e.path || strings.HasPrefix(e.path, path+string(filepath.Separator))
	})
}

// begin decides where a new file is read from.
func (s *scan) begin(t *file, e *entry, r io.ReaderAt) (err error) {
	if e.packed {
		return s.beginArchive(t, e, r)
	}
	var from int64
	isNew := s.started && !e.old && !s.wasUnseen(e)
	switch {
	case isNew && e.rotated:
		t.Copy, err = s.isTwin(e)
		if !t.Copy && err == nil {
			t.Copy, err = s.isCopy(e, r)
		}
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
	t.Identity = identityIn(r)
	if !e.rotated {
		t.Audited = e.info.ModTime().UnixNano() - 1 // it may yet be written within the same tick of the clock
	}
	return t.seek(r, from)
}

// beginArchive is begin for a compressed rotation. The cursor of a copy has only its head, and its size on the disk.
func (s *scan) beginArchive(t *file, e *entry, r io.ReaderAt) (err error) {
	a := s.archiveOf(e)
	t.Head = sumOf(a.head)
	t.Copy, err = s.isTwin(e)
	if t.Copy || err != nil {
		return err
	}
	if errors.Is(a.damage, errCompressor) {
		return s.beginUnreadable(t, e)
	}
	if err := s.measure(e, r); err != nil {
		return err
	}
	t.Copy, err = s.isCopy(e, r)
	if !t.Copy {
		t.Head, t.Size, t.Missing = a.end.Head, a.end.Offset, damageOf(e, a)
	}
	return err
}

// beginUnreadable makes a gap of a rotation that cannot be unpacked, unless a cursor answers for it.
func (s *scan) beginUnreadable(t *file, e *entry) error {
	if s.siblingOf(e) != nil {
		return errUndecided
	}
	t.Copy = true
	if e.info.Size() <= emptyArchive {
		return nil
	}
	for _, gone := range s.files {
		if gone.log == e.log && !gone.Copy && !gone.twinned && (gone.info == nil || gone.missed > 0) {
			gone.twinned = true
			return nil
		}
	}
	t.Missing = fmt.Sprintf("its rotation %s was not read: %v", fleet.PrintableLine(filepath.Base(e.path)), errCompressor)
	return nil
}

func damageOf(e *entry, a *archive) string {
	if a.damage == nil {
		return ""
	}
	return fmt.Sprintf("its rotation %s is damaged after %d bytes: %v", fleet.PrintableLine(filepath.Base(e.path)), a.end.Offset, a.damage)
}

// siblingOf returns the file that a compressed one is named after, if that is still there.
func (s *scan) siblingOf(e *entry) *entry {
	if !e.packed {
		return nil
	}
	path, _ := unpackedName(e.path)
	return s.entries[path]
}

// siblingsFirst moves to the end each compressed file that may have been made from another of the
// entries. While both are there the plain one gets the cursor, by which the other is known for its twin.
func (s *scan) siblingsFirst(entries []*entry) {
	slices.SortStableFunc(entries, func(a, b *entry) int { return compareBools(s.siblingOf(a) != nil, s.siblingOf(b) != nil) })
}

// isTwin reports whether a rotation was made from a deleted file that is still being read. While that file is there, it is undecided.
func (s *scan) isTwin(e *entry) (bool, error) {
	twin := s.twinOf(e)
	if twin == nil {
		return false, nil
	}
	if twin.missed == 0 {
		return false, errUndecided
	}
	twin.twinned = true
	// A cursor that passed for an empty file's would not be given the copy after a restart.
	if info, err := twin.handle.Stat(); err == nil {
		twin.Size = max(twin.Size, info.Size())
	}
	return true, nil
}

// twinOf returns the cursor of the file that a rotation was compressed or copied from, if that is still there or still open.
func (s *scan) twinOf(e *entry) *file {
	if !e.rotated || e.old || e.owner != nil {
		return nil
	}
	for _, t := range s.files {
		if t.log != e.log || t.info == nil || t.archive != nil || t.twinned {
			continue
		}
		// Logback, and logrotate's renamecopy, work from a temporary name.
		at := s.entries[t.Path]
		if (t.missed > 0 || at == s.siblingOf(e) || !at.rotated && at.log != e.log) && s.madeFrom(t, e) {
			return t
		}
	}
	return nil
}

// madeFrom reports whether the content of e is, as far as it goes, that of the file of t.
// A writer may have added to that since.
func (s *scan) madeFrom(t *file, e *entry) (same bool) {
	if t.handle == nil {
		defer t.close()
	}
	if t.open(&s.o) != nil {
		return true // most likely it has just been removed, having been compressed
	}
	if !e.packed {
		_ = s.look(e, func(r io.ReaderAt) error {
			same = e.info.Size() > 0 && repeats(r, e.info.Size(), t.content)
			return nil
		})
		return same
	}
	a := s.peek(e)
	head, _ := readAt(t.content, make([]byte, headSize), 0)
	if a == nil || !bytes.HasPrefix(head, a.head) {
		return false
	}
	return t.missed == 0 || a.damage == nil && (len(a.head) > 0 || len(head) == 0)
}

func (s *scan) hasTwin(t *file) bool {
	return t.twinned || t.handle != nil && slices.ContainsFunc(s.logs[t.log], func(e *entry) bool { return s.twinOf(e) == t })
}

// isCopy reports whether a rotation holds only what has been read from the log itself.
func (s *scan) isCopy(e *entry, r io.ReaderAt) (bool, error) {
	head, err := readAt(r, make([]byte, headSize), 0)
	if err != nil {
		return false, err
	}
	end, err := s.endOf(e, r)
	if err != nil || end.Offset == 0 {
		return false, err
	}
	// If lines came between the copy and the truncation, and were read, the copy ends before the cursor.
	if slices.ContainsFunc(s.files, func(t *file) bool {
		return t.info == nil && t.log == e.log && !t.Copy && (t.Name == "" || t.Head.Len == headSize) &&
			end.Offset < t.Offset && (t.Head.begins(head) || bytes.HasPrefix(t.head, head))
	}) {
		return true, nil
	}
	log, same := s.entries[e.log], false
	if log == nil {
		return false, nil
	}
	err = s.look(log, func(whole io.ReaderAt) error {
		same = end.heldBy(whole)
		if t := log.owner; t != nil && !t.heldBy(whole) {
			t.orphan()
			return errChanged
		}
		if same && (log.owner == nil || log.owner.Offset < end.Offset) {
			return errUndecided
		}
		return nil
	})
	return same, err
}
