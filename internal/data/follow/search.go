package follow

import (
	"cmp"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxSearched is how many names one scan looks at in search of rotations that were moved.
const maxSearched = 20_000

// learn notes where a rotation of log was found, and reports whether that is news.
func (s *scan) learn(log, path string) bool {
	dir := filepath.Dir(path)
	name, _ := unpackedName(filepath.Base(path))
	place := Place{Literal(dir), shapeOf(name)}
	// A folder that is named for a date has siblings, as with Log4j's 2026-01.
	if base := filepath.Base(dir); dir != filepath.Dir(homeOf(log)) && isoDate.MatchString("-"+base) && stamp.MatchString("-"+base) {
		place.Dir = filepath.Join(Literal(filepath.Dir(dir)), numbers.ReplaceAllLiteralString(base, "[0-9]*"))
	}
	h := s.historyOf(log)
	if slices.Contains(h.Places, place) {
		return false
	}
	h.Places = append(slices.Clone(h.Places[max(len(h.Places)+1-maxPlaces, 0):]), place)
	return true
}

// homeOf returns the path at which a log is rotated, which for a link is where it leads.
func homeOf(log string) string { return cmp.Or(targetOf(log), log) }

// resembles reports whether the file at path is named as a rotation of home might be, by any scheme.
func resembles(path, home string) bool {
	name, _ := unpackedName(filepath.Base(path))
	stamp, ok := stampOf(name, filepath.Base(home))
	return ok && stamp != "" && name != filepath.Base(home)
}

// isNamedFor reports whether a file in another folder has the usual name of a rotation of home, and no other log to belong to.
func (s *scan) isNamedFor(e *entry, home string) bool {
	name, _ := unpackedName(filepath.Base(e.path))
	return resembles(e.path, home) && slices.ContainsFunc(origins(name), func(o origin) bool { return o.name == filepath.Base(home) }) && !s.hasOwnLog(e, home)
}

// searchByName looks in the subfolders of a log that has no rotations beside it. That finds logrotate's
// olddir even if nothing had been read of the log, by which to know its rotation. Such a rotation can
// have been missed only before the follower started, or while its caller was busy.
func (s *scan) searchByName() (learned bool) {
	known := map[string]bool{}
	for _, t := range s.files {
		known[t.log] = known[t.log] || s.starting || s.late && t.Offset == 0
	}
	for log, entries := range s.logs {
		known[log] = (known[log] || s.starting) && !entries[0].rotated
	}
	for log, due := range known {
		if !due || s.sought[log] {
			continue
		}
		s.sought[log] = true
		home := homeOf(log)
		for _, e := range beginningWith(stemOf(home), s.below(filepath.Dir(home), 2)) {
			if s.isNamedFor(e, home) && s.learn(log, e.path) {
				learned = true
			}
		}
	}
	return learned
}

// searchNearby looks further afield for the files of cursors, and learns where their log's rotations go.
func (s *scan) searchNearby() (learned bool) {
	for _, t := range s.files {
		if t.Copy || t.stuck {
			continue
		}
		path, since := s.wentTo(t), int64(0)
		if path == "" {
			path, since = s.laterRotation(t), t.Audited
		}
		if path != "" && s.learn(t.log, path) {
			h := s.historyOf(t.log)
			h.Unsure, h.Since, learned = true, since, true
		}
	}
	return learned
}

// wentTo returns where the file of t has gone, if that is no known place of its log's rotations.
func (s *scan) wentTo(t *file) string {
	if t.info != nil && t.missed == 0 {
		// A pattern may match it under its new name, and yet not say that it is a rotation.
		if e := s.entries[t.Path]; !e.rotated && e.log != t.log && resembles(e.path, homeOf(t.log)) {
			return e.path
		}
		return ""
	}
	if t.handle != nil {
		if path := pathOf(t.handle); path != "" && resembles(path, homeOf(t.log)) && s.allows(path) {
			return path
		}
	}
	expected := t.Name != "" && t.Offset >= t.Size
	if expected || t.missed > 0 && t.sought || s.hasTwin(t) {
		return ""
	}
	t.sought = true
	// Where files come and go all the time, few of them are logs that are not made again at once.
	if t.missed > 0 && s.entries[t.log] == nil && len(s.searched) == 0 {
		if time.Since(s.searchedAt) < 240*s.o.Poll {
			return ""
		}
		s.searchedAt = time.Now()
	}
	s.lost[t] = true
	for _, e := range s.nearby(t) {
		holds := false
		_ = s.look(e, func(r io.ReaderAt) error {
			holds = t.handle == nil && t.Head.Len > 0 && t.heldBy(r) || t.handle != nil && t.beginsLike(r)
			return nil
		})
		if holds {
			return e.path
		}
	}
	return ""
}

// laterRotation returns a nearby rotation that was written after the file of t, for when that
// has left nothing to know it by: it was empty, or has been rotated away altogether.
func (s *scan) laterRotation(t *file) string {
	unread := t.info != nil && t.Offset == 0 && (s.starting || s.late) && t.info.ModTime().UnixNano() > t.Audited+1
	if entries := s.logs[t.log]; t.Audited == 0 || !s.lost[t] && !unread || len(entries) > 0 && entries[0].rotated {
		return ""
	}
	home := homeOf(t.log)
	for _, e := range s.nearby(t) {
		if e.info.ModTime().UnixNano() > t.Audited && s.isNamedFor(e, home) {
			return e.path
		}
	}
	return ""
}

// nearby returns the files that could be rotations of t, newest first: in its folder, the one above, and two levels under each.
func (s *scan) nearby(t *file) (entries []*entry) {
	home := homeOf(t.log)
	dir := filepath.Dir(home)
	for _, files := range [][]*entry{s.below(dir, 0), s.below(dir, 2), s.below(filepath.Dir(dir), 0), s.below(filepath.Dir(dir), 2)} {
		for _, e := range beginningWith(stemOf(home), files) {
			if listed := s.entries[e.path]; listed != nil && (listed.owner != nil || listed.rotated) {
				continue
			}
			plain, _ := unpackedName(e.path)
			packedAsIs := e.packed && t.handle == nil && plain == t.Path
			if packedAsIs || resembles(e.path, home) && (filepath.Dir(e.path) == dir && (e.packed || t.handle == nil) || !s.hasOwnLog(e, home)) {
				entries = append(entries, e)
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b *entry) int { return b.info.ModTime().Compare(a.info.ModTime()) })
	return entries
}

// hasOwnLog reports whether e lies beside another file with the name of log, or in a folder
// under that file's, as with an olddir. It is then a rotation of that one.
func (s *scan) hasOwnLog(e *entry, log string) bool {
	for dir := filepath.Dir(e.path); !s.allows(filepath.Join(dir, filepath.Base(log))); {
		dir = filepath.Dir(dir)
		if dir == filepath.Dir(dir) || strings.HasPrefix(log, dir+string(filepath.Separator)) {
			return false
		}
	}
	return true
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

// beginningWith returns the files, of some that are sorted by name, whose names begin with stem.
func beginningWith(stem string, files []*entry) []*entry {
	from, _ := slices.BinarySearchFunc(files, stem, func(e *entry, stem string) int { return strings.Compare(e.info.Name(), stem) })
	to := from
	for to < len(files) && strings.HasPrefix(files[to].info.Name(), stem) {
		to++
	}
	return files[from:to]
}

// below lists files for a search, sorted by name. What may not be listed is left out, and links are not followed.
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
	slices.SortFunc(files, func(a, b *entry) int { return strings.Compare(a.info.Name(), b.info.Name()) })
	s.searched[key] = files
	return files
}
