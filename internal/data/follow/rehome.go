package follow

import (
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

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
	// The cursor that says most about its file chooses first, and copies last.
	weight := func(t *file) int64 {
		if t.Copy {
			return -1
		}
		return max(t.Offset, t.Head.Len)
	}
	slices.SortStableFunc(orphans, func(a, b *file) int { return cmp.Compare(weight(b), weight(a)) })
	for _, within := range []reach{inLog, inPast, anywhere} {
		for _, t := range orphans {
			if t.info != nil && (t.missed == 0 || within != inLog) || t.stuck {
				continue
			}
			e, err := s.find(t, s.candidates(t, within))
			if errors.Is(err, errChanged) {
				return false
			}
			t.stuck = err != nil && t.info == nil
			if t.stuck && (errors.Is(err, errUnfinished) || errors.Is(err, errStopped)) {
				s.waiting[t.log] = true
			}
			if e != nil {
				s.move(t, e)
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

// move puts a cursor on the file that continues its own.
func (s *scan) move(t *file, e *entry) {
	if e.owner != nil {
		e.owner.orphan()
	}
	wasPacked := t.packed()
	t.orphan()
	s.own(t, e)
	t.observe(e.info)
	t.edited, t.checked = false, t.Copy || e.packed && t.Offset >= t.length()
	t.Copied = t.Copied || e.rotated && t.Identity != 0 && t.Identity == s.identityAt(e.log)
	if t.Head.Len == 0 && e.rotated {
		t.seen = s.listings // it could be on any file, so this one is as good as new
	}
	if e.packed && t.Copy {
		t.Offset, t.Tail, t.Size = 0, Sum{}, e.info.Size()
	}
	if e.packed && !t.Copy {
		t.Size = max(t.Size, t.length())
		if !wasPacked {
			t.Missing = cmp.Or(t.Missing, damageOf(e, t.archive))
		}
	}
	if !e.rotated {
		t.Identity = s.identityAt(e.path)
	}
}

// reach is how far rehome looks for a file.
type reach int

const (
	inLog    reach = iota // the log, and its rotations that are known to be recent
	inPast                // its rotations that may be older than the follower
	anywhere              // any file that it may have been renamed to
)

func (s *scan) candidates(t *file, within reach) (entries []*entry) {
	past := func(e *entry) bool { return e.old || s.isUnsure(e) }
	e := s.entries[t.Path]
	if t.info == nil && within != anywhere {
		entries = slices.Clone(s.logs[t.log])
		if e != nil && e.log != t.log {
			entries = append(entries, s.logs[e.log]...)
		}
	}
	switch {
	case t.info != nil && e != nil && !e.packed && t.archive == nil:
		entries = []*entry{e} // a new file in place of a deleted one, as editors and rsync leave
	case t.info != nil:
	case within == inLog:
		entries = slices.DeleteFunc(entries, func(e *entry) bool { return past(e) && (e.packed || e.path != t.Path) })
	case t.Head.Len == 0:
		return nil
	case within == inPast:
		entries = slices.DeleteFunc(entries, func(e *entry) bool { return !past(e) || e.old && e.packed && !t.Old })
		slices.Reverse(entries)
	default:
		stem := filepath.Join(filepath.Dir(t.name()), stemOf(t.name()))
		for _, e := range s.free {
			if e.wanted && (!e.packed || !past(e)) || !e.packed && strings.HasPrefix(e.path, stem) {
				entries = append(entries, e)
			}
		}
	}
	s.siblingsFirst(entries)
	return slices.DeleteFunc(entries, func(e *entry) bool {
		if t.Copy && t.packed() && (!e.packed || e.info.Size() != t.Size) || t.edited && e.path == t.Path || s.predates(e, t) {
			return true
		}
		return e.owner != nil && (t.Copy || !e.owner.Copy) || s.siblingOf(e) != nil && t.Head.Len == 0
	})
}

// predates reports whether e is the compressed copy of a file that was read before that of t, which was
// empty. Any file would pass for that of t, and e would then be read a second time.
func (s *scan) predates(e *entry, t *file) bool {
	if t.Copy || t.Size > 0 || t.Head.Len > 0 || !e.packed || e.info.ModTime().UnixNano() > t.Audited+1 {
		return false
	}
	return slices.ContainsFunc(s.files, func(other *file) bool {
		return other.Copy && other.log == t.log && other.Head.Len > 0 && other.Size == e.info.Size()
	})
}

// find returns the entry that continues t, or nil. An error means that one could not be ruled out.
func (s *scan) find(t *file, entries []*entry) (found *entry, doubt error) {
	for _, e := range entries {
		if !e.packed && e.info.Size() < t.Offset || found != nil && (e.path != t.Path || e.packed) {
			continue
		}
		err := s.look(e, func(r io.ReaderAt) error {
			holds, err := s.holds(e, r, t)
			switch {
			case !holds:
			case t.handle != nil:
				if info, err := t.handle.Stat(); err == nil && info.Size() > 0 && repeats(t.handle, info.Size(), r) {
					found = e
				}
			case found == nil:
				found = e
			case !t.Copy:
				// The older match may be only a backup of this one, which goes on.
				return s.look(found, func(older io.ReaderAt) error {
					if end, err := s.endOf(found, older); err == nil && end.heldBy(r) {
						found = e
					}
					return nil
				})
			}
			return err
		})
		if errors.Is(err, errChanged) || found == nil && errors.Is(err, errUnfinished) && s.siblingOf(e) == nil {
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

// holds reports whether an entry, whose content r is, has what t has read.
func (s *scan) holds(e *entry, r io.ReaderAt, t *file) (bool, error) {
	if e.packed {
		return s.archiveHolds(e, r, t)
	}
	if !t.heldBy(r) {
		return false, nil
	}
	if !e.matched || t.Copy {
		return true, nil
	}
	// An export that is written anew can differ anywhere.
	replaced := t.handle != nil || t.Identity != 0 && t.Identity != identityIn(r)
	if replaced || t.Audited != e.info.ModTime().UnixNano() && t.Body.Len <= maxAudited {
		t.edited = !t.intactIn(r)
		return !t.edited, nil
	}
	return true, nil
}

func (s *scan) archiveHolds(e *entry, r io.ReaderAt, t *file) (bool, error) {
	a := s.archiveOf(e)
	switch {
	case t.Copy && t.packed():
		return t.Head.begins(a.head), nil
	case len(a.head) < headSize && a.unfinished(e.info.ModTime()):
		return false, errUnfinished
	case errors.Is(a.damage, errCompressor) || !t.Head.begins(a.head):
		return false, nil
	}
	// Both questions are answered in one pass over the content.
	held := (a.end == nil || a.end.Offset >= t.Offset) && t.heldBy(r)
	if err := s.measure(e, r); err != nil {
		return false, err
	}
	return held && a.end.Offset >= t.Offset, nil
}
