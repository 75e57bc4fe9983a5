package follow

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// FS is all that a follower knows of the file system. What is absent is fs.ErrNotExist.
type FS interface {
	// Open opens a regular file for reading.
	Open(path string) (*os.File, error)
	// Stat describes what path leads to.
	Stat(path string) (fs.FileInfo, error)
	// List calls each for what a folder holds, without following links, until it returns false.
	List(dir string, each func(fs.FileInfo) bool) error
}

// OS is the plain file system.
type OS struct{}

// Open does not wait if a pipe has taken the file's place.
func (OS) Open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// Stat is os.Stat.
func (OS) Stat(path string) (fs.FileInfo, error) { return os.Stat(path) }

// List leaves out what vanishes meanwhile.
func (OS) List(dir string, each func(fs.FileInfo) bool) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !each(info) {
			break
		}
	}
	return err
}

// maxEntries is how many names one scan looks at.
const maxEntries = 200_000

// entry is a regular file in a folder that a pattern reaches, or in which a log's rotations are.
type entry struct {
	path, log string
	info      fs.FileInfo
	matched   bool // by a pattern
	rotated   bool // it is a rotation of log
	wanted    bool // it is rotated, or else matched and not packed
	packed    bool // it is compressed
	viaLink   bool // its log is a link that leads to it, or to what it is a rotation of
	// plainlyNamed says that it is beside its log, with a date or a suffix. Every version has found those.
	plainlyNamed bool

	stamp, series string
	rank          int       // its place in its log
	age           time.Time // the latest time of it and those before it
	old           bool      // it is no newer than what is done with
	owner         *file
}

func newEntry(path string, info fs.FileInfo) *entry {
	_, packed := unpackedName(path)
	return &entry{path: path, log: path, info: info, packed: packed, age: info.ModTime()}
}

// listing is what one scan found.
type listing struct {
	f       *Follower
	entries map[string]*entry
	logs    map[string][]*entry // the wanted entries, oldest first
	blind   map[string]bool     // paths and folders that could not be looked at
	partial map[string]bool     // logs whose rotations are in such a folder
	links   []string            // matched names that are symbolic links
	listed  map[string][]fs.FileInfo
	present map[string]map[string]bool // the names in listed
	known   map[string]bool            // the logs that have cursors
	names   int
}

// HasWildcard reports whether path is a pattern rather than one name.
func HasWildcard(path string) bool { return strings.ContainsAny(path, "*?[") }

// Literal returns the pattern that matches only path.
func Literal(path string) string {
	return strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]").Replace(path)
}

func match(pattern, name string) bool {
	ok, _ := filepath.Match(pattern, name)
	return ok || pattern == name
}

func (f *Follower) list() *listing {
	f.listings++
	l := &listing{
		f: f, entries: map[string]*entry{}, logs: map[string][]*entry{},
		blind: map[string]bool{}, partial: map[string]bool{}, listed: map[string][]fs.FileInfo{},
	}
	for _, pattern := range f.o.Patterns {
		for _, dir := range l.folders(filepath.Dir(pattern), l.failed) {
			l.folder(dir, filepath.Base(pattern))
		}
	}
	slices.Sort(l.links)
	for _, link := range l.links {
		l.linked(link)
	}
	for _, log := range slices.Sorted(maps.Keys(f.histories)) {
		for _, place := range f.histories[log].Places {
			l.place(log, place)
		}
	}
	for _, e := range l.entries {
		if e.wanted {
			l.logs[e.log] = append(l.logs[e.log], e)
		}
	}
	for _, entries := range l.logs {
		if len(entries) > 1 || entries[0].rotated {
			order(entries)
		}
	}
	return l
}

func (l *listing) failed(path string, err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.blind[path] = true
		l.f.report(path, err)
	}
}

// hides reports whether path may exist although it was not found.
func (l *listing) hides(path string) bool {
	for last := ""; path != last && len(l.blind) > 0; path, last = filepath.Dir(path), path {
		if l.blind[path] {
			return true
		}
	}
	return false
}

// read returns what a folder holds, and lists each only once.
func (l *listing) read(dir string) (infos []fs.FileInfo, err error) {
	if infos, done := l.listed[dir]; done {
		return infos, nil
	}
	err = l.f.o.FS.List(dir, func(info fs.FileInfo) bool {
		infos = append(infos, info)
		l.names++
		return l.names <= maxEntries
	})
	if err == nil && l.names > maxEntries {
		err = fmt.Errorf("the pattern reaches more than %d names; narrow it, or remove old files", maxEntries)
	}
	if err == nil {
		l.listed[dir] = infos
	}
	return infos, err
}

func (l *listing) folders(pattern string, failed func(path string, err error)) (dirs []string) {
	if !HasWildcard(pattern) || pattern == filepath.Dir(pattern) {
		return []string{pattern}
	}
	for _, parent := range l.folders(filepath.Dir(pattern), failed) {
		infos, err := l.read(parent)
		failed(parent, err)
		for _, info := range infos {
			if path := filepath.Join(parent, info.Name()); match(filepath.Base(pattern), info.Name()) {
				info = l.resolve(path, info)
				if info != nil && info.IsDir() {
					dirs = append(dirs, path)
				}
			}
		}
	}
	return dirs
}

func (l *listing) resolve(path string, info fs.FileInfo) fs.FileInfo {
	if info != nil && info.Mode()&fs.ModeSymlink == 0 {
		return info
	}
	info, err := l.f.o.FS.Stat(path)
	l.failed(path, err)
	if err != nil {
		return nil
	}
	return info
}

// entry returns the entry of a regular file, and makes it if there is none.
func (l *listing) entry(path string, info fs.FileInfo) *entry {
	e := l.entries[path]
	if e == nil {
		e = newEntry(path, info)
		l.entries[path] = e
	}
	return e
}

func (e *entry) rotationOf(log, stamp string) {
	e.log, e.stamp, e.rotated, e.wanted = log, stamp, true, true
}

func (l *listing) folder(dir, pattern string) {
	infos, err := l.read(dir)
	for _, info := range infos {
		l.add(dir, pattern, info.Name(), info)
	}
	if err == nil || HasWildcard(pattern) {
		l.failed(dir, err)
		return
	}
	l.add(dir, pattern, pattern, nil) // one file may be readable in a folder that is not
	if !errors.Is(err, fs.ErrNotExist) {
		l.partial[filepath.Join(dir, pattern)] = true
	}
}

func (l *listing) add(dir, pattern, name string, info fs.FileInfo) {
	path, matched := filepath.Join(dir, name), match(pattern, name)
	from, rotated := originOf(pattern, name, func(name string) bool { return l.holds(dir, name) })
	isLink := info == nil || info.Mode()&fs.ModeSymlink != 0
	if matched && isLink {
		l.links = append(l.links, path)
	}
	if matched || rotated {
		info = l.resolve(path, info)
	}
	_, packed := unpackedName(name)
	if info != nil && name == pattern && (packed || !info.Mode().IsRegular()) {
		l.f.report(path, errors.New("it is not a plain, uncompressed file"))
	}
	if info == nil || !info.Mode().IsRegular() {
		return
	}
	e := l.entry(path, info)
	e.matched = e.matched || matched
	e.wanted = e.wanted || matched && !packed
	if rotated {
		e.rotationOf(filepath.Join(dir, from.name), from.stamp)
		e.plainlyNamed = strings.HasSuffix(name, from.stamp) || !from.numbered()
	}
}

// holds reports whether a folder that has been listed has a file of that name, or a log that is only away between rotations.
func (l *listing) holds(dir, name string) bool {
	if l.present == nil {
		l.present, l.known = map[string]map[string]bool{}, map[string]bool{}
		for _, t := range l.f.files {
			l.known[t.log] = true
		}
	}
	if l.present[dir] == nil {
		l.present[dir] = map[string]bool{}
		for _, info := range l.listed[dir] {
			l.present[dir][info.Name()] = true
		}
	}
	path := filepath.Join(dir, name)
	return l.present[dir][name] || l.known[path] || l.f.histories[path] != nil
}

// originOf returns the log that a file is a rotation of, as far as pattern takes an interest in it.
func originOf(pattern, name string, exists func(name string) bool) (found origin, ok bool) {
	plain, _ := unpackedName(name)
	for _, o := range origins(plain) {
		// Files that are dated from the start, or numbered as 10.0.0.1.log is, have no such log.
		there, isInfix := exists(o.name), !strings.HasPrefix(plain, o.name+o.stamp)
		switch {
		case isInfix && o.numbered() && !there && match(pattern, plain):
		case match(pattern, o.name) && there:
			return o, true
		case !ok && (match(pattern, o.name) || isInfix && isoDate.MatchString(o.stamp) && HasWildcard(pattern) && match(pattern, plain)):
			found, ok = o, true
		}
	}
	return found, ok
}

// elsewhere returns the files in a folder of log's rotations whose names begin with stem. A folder that may
// not be listed is no problem in itself, since no pattern names it. Lines that are lost in it are a gap.
func (l *listing) elsewhere(log, dir, stem string) (files []fs.FileInfo) {
	infos, err := l.read(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.partial[log] = true
	}
	for _, info := range infos {
		if strings.HasPrefix(info.Name(), stem) && info.Mode().IsRegular() {
			files = append(files, info)
		}
	}
	return files
}

// linked adds the rotations of the file that a link leads to.
func (l *listing) linked(link string) {
	target := targetOf(link)
	if target == "" {
		return
	}
	dir, name := filepath.Dir(target), filepath.Base(target)
	// If the link is moved from one dated file to the next, the earlier ones are its rotations.
	family := name
	if all := origins(name); len(all) > 0 && !all[0].numbered() {
		family = all[0].name
	}
	for _, info := range l.elsewhere(link, dir, stemOf(family)) {
		path := filepath.Join(dir, info.Name())
		plain, _ := unpackedName(info.Name())
		all := origins(plain)
		i := slices.IndexFunc(all, func(o origin) bool { return o.name == name || o.name == family })
		switch e := l.entries[path]; {
		case e != nil && e.viaLink:
		case path == target && e != nil:
			e.log, e.rotated, e.wanted, e.viaLink = link, false, e.matched, true
		case path != target && i >= 0:
			e = l.entry(path, info)
			e.rotationOf(link, all[i].stamp)
			e.viaLink = true
		}
	}
}

// targetOf follows a link, even to where nothing is at the moment. It is empty if path is no link.
// Only names are learned here: what lies there is listed and opened through the FS.
func targetOf(path string) (target string) {
	const maxLinks = 16
	for range maxLinks {
		next, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(next) {
			dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
			next = filepath.Join(dir, next)
		}
		path, target = next, filepath.Clean(next)
	}
	return target
}

// place adds the rotations of log that are in a place that was learned.
func (l *listing) place(log string, place Place) {
	home := homeOf(log)
	for _, dir := range l.folders(place.Dir, func(string, error) {}) {
		for _, info := range l.elsewhere(log, dir, stemOf(home)) {
			path := filepath.Join(dir, info.Name())
			plain, packed := unpackedName(info.Name())
			if shapeOf(plain) != place.Shape || !packed && plain == filepath.Base(home) {
				continue
			}
			if stamp, ok := stampOf(plain, filepath.Base(home)); ok {
				if e := l.entry(path, info); !e.rotated {
					e.rotationOf(log, stamp)
				}
			}
		}
	}
}

// unowned returns the entries that no cursor has, oldest first.
func (l *listing) unowned() (entries []*entry) {
	for _, e := range l.entries {
		if e.owner == nil || e.owner.Copy {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, byAge)
	return entries
}
