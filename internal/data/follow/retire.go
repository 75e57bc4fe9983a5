package follow

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"
)

// retire lets go of files that are gone, and closes those that can be found again by name.
func (s *scan) retire() {
	open := 0
	s.files = slices.DeleteFunc(s.files, func(t *file) bool {
		end := Batch{File: t.ID, Path: t.name(), Ended: true, start: t.Cursor}
		switch {
		case t.info == nil && (t.stuck || s.hides(t.Path) || s.unmounted(t)):
			return false
		case t.info == nil:
			// A rotation that was read to its end is expected to go.
			if !t.Copy && (t.Name == "" || t.Offset < t.Size) {
				end.Gap = &Gap{Bytes: max(t.Size-t.Offset, 0)}
			}
		case t.missed > 1 && t.drained() && time.Since(t.changed) >= min(s.o.Quiet, 4*s.o.Poll):
			t.close() // one miss could be a rename during the listing
		default:
			s.rest(t, &open)
			return false
		}
		if !t.Copy {
			s.news = append(s.news, end)
		}
		return true
	})
}

func (t *file) drained() bool {
	if t.handle == nil {
		return true
	}
	info, err := t.handle.Stat()
	return err != nil || t.Offset >= info.Size()
}

// unmounted reports whether the whole folder is away, in which case the file may come back.
func (s *scan) unmounted(t *file) bool {
	if len(s.entries) > 0 {
		return false
	}
	_, err := s.o.FS.Stat(filepath.Dir(t.Path))
	return errors.Is(err, fs.ErrNotExist)
}

// rest holds open the files that are likely to grow, so that they can be drained if they are deleted.
func (s *scan) rest(t *file, open *int) {
	switch active := t.Path == t.log || t.matched || !t.checked || t.Name != "" && time.Since(t.changed) < time.Minute; {
	case t.missed > 0:
	case active && !t.Copy && *open < maxOpen:
		if t.open(s.o.FS) == nil {
			*open++
		}
	default:
		t.close()
	}
}
