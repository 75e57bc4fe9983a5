package follow

import (
	"slices"
	"time"
)

// retire lets go of files that are gone or done with, and closes those that can be found again by name.
func (s *scan) retire() {
	open := 0
	s.files = slices.DeleteFunc(s.files, func(t *file) bool {
		end := Batch{File: t.ID, Path: t.name(), Ended: true, start: t.Cursor}
		switch {
		case t.Missing != "" || t.info == nil && (t.stuck || s.hides(t.Path) || s.unmounted(t.Path)):
			return false
		case t.info == nil:
			end.Gap = t.gap()
		case t.missed > 1 && t.archive != nil && t.drained():
		case t.missed > 1 && time.Since(t.changed) >= min(s.o.Quiet, 4*s.o.Poll) && s.isAbandoned(t, &end):
			// One miss could be a rename during the listing.
		case t.missed == 0 && t.archive != nil && s.entries[t.Path].old && t.drained():
		default:
			s.rest(t, &open)
			return false
		}
		t.close()
		if len(s.logs[t.log]) > 0 && t.Continues || s.entries[t.log] != nil {
			end.Log = t.log
		}
		if !t.Copy {
			s.news = append(s.news, end)
		}
		return true
	})
}

// gap returns what was lost with the file of a cursor that cannot be placed, or nil.
func (t *file) gap() *Gap {
	switch {
	case t.Copy || t.Name != "" && t.Offset >= t.Size && !t.edited:
		return nil // a rotation that was read to its end is expected to go
	case t.edited:
		return &Gap{Reason: "it was changed where it had been read already, so it is read again from its top"}
	}
	return &Gap{Bytes: max(t.Size-t.Offset, 0)}
}

// isAbandoned reports whether nothing more is to be read of a file that is open, but in no folder that is listed.
func (s *scan) isAbandoned(t *file, end *Batch) bool {
	if t.archive != nil {
		return false
	}
	if writerOf(t.handle) != hasWriter {
		return t.drained()
	}
	if path := pathOf(t.handle); path == "" || s.allows(path) {
		return false
	}
	end.Gap = &Gap{Reason: "it was moved to where it may not be read, while a program still had it open for writing"}
	return true
}

func (t *file) drained() bool {
	if t.archive != nil {
		return t.Offset >= t.length()
	}
	if t.handle == nil {
		return true
	}
	info, err := t.handle.Stat()
	return err != nil || t.Offset >= info.Size()
}

// checkContinuity counts a gap for each log of which whole rotations may have come and gone unseen: nothing is
// left of what was known of it, and its oldest rotation is new since the given listing. blank has
// the cursors of the logs that were empty, as they were before the scan.
func (s *scan) checkContinuity(listing uint64, blank map[string]Cursor) {
	away := s.starting || s.late
	broken := map[string]bool{}
	for log := range blank {
		broken[log] = away
	}
	for _, t := range s.files {
		broken[t.log] = broken[t.log] || t.missed > 0 || t.info == nil && t.Head.Len > 0
	}
	for log, floor := range s.floors {
		broken[log] = floor == nil
	}
	for _, t := range s.files {
		if t.Missing != "" || t.info == nil && (t.stuck || t.gap() != nil) {
			broken[t.log] = false // its own gap says so
		}
		if t.twinned || t.info != nil && t.missed == 0 && t.Offset > 0 && !t.Copy && t.seen <= listing {
			broken[t.log] = false
		}
		// While a log is empty, its cursor has only a time by which to know what came before it.
		if entries := s.logs[t.log]; t.info != nil && t.Offset == 0 && t.Name == "" && len(entries) > 1 {
			t.Audited = max(t.Audited, entries[len(entries)-2].age.UnixNano()-1)
		}
	}
	for log, isBroken := range broken {
		entries := s.logs[log]
		i := slices.IndexFunc(entries, func(e *entry) bool { return e.owner != nil })
		if !isBroken || i < 0 || !entries[i].owner.Continues || !s.isNewSince(entries[0], listing, blank[log]) {
			continue
		}
		// While the follower keeps watch, an empty rotation is taken to be of an idle log.
		if away || slices.ContainsFunc(entries, func(e *entry) bool { return e.rotated && e.owner != nil && e.owner.length() > 0 }) {
			entries[i].owner.Missing = "it was rotated unseen, and its earlier rotations are not there, so that some may have been removed unread"
		}
	}
}

// isNewSince reports whether e is a rotation of which nothing was known before a listing, not even as the empty file of blank.
func (s *scan) isNewSince(e *entry, listing uint64, blank Cursor) bool {
	if !e.rotated || e.old || e.info.ModTime().UnixNano() <= blank.Audited+1 {
		return false
	}
	if t := e.owner; t == nil && e.info.Size() > 0 || t != nil && (t.seen <= listing || t.Copy) {
		return false
	}
	return blank.Identity == 0 || blank.Identity != s.identityAt(e.path)
}

// rest holds open the files that are likely to grow, so that they can be drained if they are deleted.
func (s *scan) rest(t *file, open *int) {
	switch active := t.Path == t.log || t.matched || !t.checked || t.Name != "" && time.Since(t.changed) < time.Minute; {
	case t.missed > 0 || t.archive != nil:
	case active && !t.Copy && *open < maxOpen:
		if t.open(&s.o) == nil {
			*open++
		}
	default:
		t.close()
	}
}
