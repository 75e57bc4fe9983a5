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

// checkContinuity finds the logs of which whole rotations may have come and gone unseen: nothing is left
// of what was known of them before the given listing, and they have rotations that are new since.
func (s *scan) checkContinuity(listing uint64) {
	broken := map[string]bool{}
	for log, floor := range s.floors {
		broken[log] = floor == nil
	}
	for _, t := range s.files {
		if t.continues || t.Log == "" {
			broken[t.log] = broken[t.log] || t.missed > 0 || t.info == nil && t.Head.Len > 0
		}
	}
	for _, t := range s.files {
		if t.info == nil && (t.stuck || t.gap() != nil) {
			broken[t.log] = false // its own gap says so
		}
	}
	for log, isBroken := range broken {
		if !isBroken || s.floors[log] != nil {
			continue
		}
		i := slices.IndexFunc(s.logs[log], func(e *entry) bool { return e.owner != nil || e.old })
		if i < 0 {
			continue
		}
		e := s.logs[log][i]
		if t := e.owner; e.rotated && t != nil && t.seen > listing && t.continues && !t.Copy && t.Missing == "" {
			t.Missing = "it was rotated more often than its rotations are kept, so that some may have been removed unread"
		}
	}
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
