package follow

import (
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// maxSearched is how many names one scan looks at in search of rotations that were moved.
const maxSearched = 20_000

// learn notes where a rotation of log was found, and reports whether that is news.
func (s *scan) learn(log, path string) bool {
	dir := filepath.Dir(path)
	name, _ := unpackedName(filepath.Base(path))
	place := Place{Literal(dir), shapeOf(name)}
	// A folder that is named for a date has siblings, as with Log4j's 2026-01.
	if base := filepath.Base(dir); dir != filepath.Dir(log) && isoDate.MatchString("-"+base) && stamp.MatchString("-"+base) {
		place.Dir = filepath.Join(Literal(filepath.Dir(dir)), numbers.ReplaceAllLiteralString(base, "[0-9]*"))
	}
	h := s.historyOf(log)
	if slices.Contains(h.Places, place) {
		return false
	}
	h.Places = append(slices.Clone(h.Places[max(len(h.Places)+1-maxPlaces, 0):]), place)
	return true
}

// resembles reports whether the file at path is named as a rotation of log might be, by any scheme.
func resembles(path, log string) bool {
	name, _ := unpackedName(filepath.Base(path))
	stamp, ok := stampOf(name, filepath.Base(log))
	return ok && stamp != "" && name != filepath.Base(log)
}

// searchByName looks in the subfolders of a log that has no rotations beside it. That finds
// logrotate's olddir even if nothing had been read of the log, by which to know its rotation.
func (s *scan) searchByName() (learned bool) {
	known := map[string]bool{}
	for _, t := range s.files {
		known[t.log] = known[t.log] || t.seen+1 >= s.listings
	}
	for log, entries := range s.logs {
		if _, followed := known[log]; !followed && len(s.files) < s.o.MaxFiles {
			known[log] = true
		}
		if entries[0].rotated {
			known[log] = false
		}
	}
	for log, due := range known {
		if !due || s.sought[log] {
			continue
		}
		s.sought[log] = true
		for _, e := range s.below(filepath.Dir(log), 2) {
			name, _ := unpackedName(filepath.Base(e.path))
			if !resembles(e.path, log) || !slices.ContainsFunc(origins(name), func(o origin) bool { return o.name == filepath.Base(log) }) {
				continue
			}
			if !s.hasOwnLog(e, log) && s.learn(log, e.path) {
				learned = true
			}
		}
	}
	return learned
}

// searchByContent looks further afield for the files of cursors that have none, and learns where their log's rotations go.
func (s *scan) searchByContent() (learned bool) {
	for _, t := range s.files {
		path := s.wentTo(t)
		if path != "" && s.learn(t.log, path) {
			s.historyOf(t.log).Unsure, learned = true, true
		}
	}
	return learned
}

// wentTo returns where the file of t has gone, if that is no known place of its log's rotations.
func (s *scan) wentTo(t *file) string {
	if t.Copy || t.stuck {
		return ""
	}
	if t.info != nil && t.missed == 0 {
		// A pattern may match it under its new name, and yet not say that it is a rotation.
		if e := s.entries[t.Path]; e.owner == t && !e.rotated && e.log != t.log && resembles(e.path, t.log) {
			return e.path
		}
		return ""
	}
	if t.handle != nil {
		if path := pathOf(t.handle); path != "" && resembles(path, t.log) && s.allows(path) {
			return path
		}
	}
	// The next file of a log is there by the time that its last one is compressed, or soon after.
	expected := t.Name != "" && t.Offset >= t.Size || t.missed > 0 && s.entries[t.log] == nil
	if expected || t.missed > 2 || t.Head.Len == 0 && t.handle == nil || s.hasTwin(t) {
		return ""
	}
	nearby := s.nearby(t)
	slices.SortStableFunc(nearby, func(a, b *entry) int { return b.info.ModTime().Compare(a.info.ModTime()) })
	for _, e := range nearby {
		holds := false
		_ = s.look(e, func(r io.ReaderAt) error {
			holds = t.handle == nil && t.heldBy(r) || t.handle != nil && t.beginsLike(r)
			return nil
		})
		if holds {
			return e.path
		}
	}
	return ""
}

// nearby returns the files that could be rotations of t: in its folder, the one above, and two levels under each.
func (s *scan) nearby(t *file) (entries []*entry) {
	dir := filepath.Dir(t.log)
	for _, e := range slices.Concat(s.below(dir, 0), s.below(dir, 2), s.below(filepath.Dir(dir), 0), s.below(filepath.Dir(dir), 2)) {
		if listed := s.entries[e.path]; listed != nil && (listed.owner != nil || listed.rotated) {
			continue
		}
		beside := filepath.Dir(e.path) == dir
		packedAsIs := beside && e.packed && t.handle == nil && strings.TrimSuffix(e.path, filepath.Ext(e.path)) == t.Path
		if packedAsIs || resembles(e.path, t.log) && (beside || !s.hasOwnLog(e, t.log)) {
			entries = append(entries, e)
		}
	}
	return entries
}

// hasOwnLog reports whether e lies beside another file with the name of log, whose rotation it then is.
func (s *scan) hasOwnLog(e *entry, log string) bool {
	_, err := s.o.FS.Stat(filepath.Join(filepath.Dir(e.path), filepath.Base(log)))
	return err == nil
}

func (s *scan) allows(path string) bool {
	_, err := s.o.FS.Stat(path)
	return err == nil
}

// searchKey names the files in a folder or, with a depth, those in its subfolders down to there.
type searchKey struct {
	dir   string
	depth int
}

// below lists files for a search. What may not be listed is left out, and links are not followed.
func (s *scan) below(dir string, depth int) (files []*entry) {
	key := searchKey{dir, depth}
	if files, done := s.searched[key]; done {
		return files
	}
	folders := []string{dir}
	for level := 0; level <= depth && dir != filepath.Dir(dir); level++ {
		var next []string
		for _, folder := range folders {
			if s.searchedNames >= maxSearched {
				break
			}
			_ = s.o.FS.List(folder, func(info fs.FileInfo) bool {
				if info.IsDir() {
					next = append(next, filepath.Join(folder, info.Name()))
				} else if info.Mode().IsRegular() && (level > 0 || depth == 0) {
					files = append(files, newEntry(filepath.Join(folder, info.Name()), info))
				}
				s.searchedNames++
				return s.searchedNames < maxSearched
			})
		}
		folders = next
	}
	s.searched[key] = files
	return files
}
