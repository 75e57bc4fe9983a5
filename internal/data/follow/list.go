package follow

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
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

var (
	// A rotation adds a number, a date or ".old" to the name, or a date before the extension.
	// A mere number there is not enough: worker-1.log is no rotation of worker.log.
	rotatedSuffix = regexp.MustCompile(`^(.+?)(?:[._-][0-9][0-9T._-]*|\.old)$`)
	rotatedInfix  = regexp.MustCompile(`^(.+?)[._-][0-9]{4}-?[0-9]{2}-?[0-9]{2}[0-9T._-]*(\.[A-Za-z]+)$`)
	compressed    = regexp.MustCompile(`\.(gz|zst|xz|bz2|lz4|zip|Z)$`)
)

// original returns the name that name would be a rotation of, or name itself.
func original(name string) string {
	if !strings.ContainsAny(name, "0123456789") && !strings.HasSuffix(name, ".old") {
		return name
	}
	if m := rotatedInfix.FindStringSubmatch(name); m != nil {
		return m[1] + m[2]
	}
	if m := rotatedSuffix.FindStringSubmatch(name); m != nil {
		return m[1]
	}
	return name
}

// entry is a regular file in a folder that a pattern reaches.
type entry struct {
	path, log string
	info      fs.FileInfo
	matched   bool // by a pattern
	wanted    bool // matched, or a rotation of a name that is
	owner     *file
}

// listing is what one scan found.
type listing struct {
	f       *Follower
	entries map[string]*entry
	blind   map[string]bool // paths and folders that could not be looked at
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
	l := &listing{f: f, entries: map[string]*entry{}, blind: map[string]bool{}}
	for _, pattern := range f.o.Patterns {
		for _, dir := range l.folders(filepath.Dir(pattern)) {
			l.folder(dir, filepath.Base(pattern))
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

func (l *listing) each(dir string, each func(fs.FileInfo)) error {
	err := l.f.o.FS.List(dir, func(info fs.FileInfo) bool {
		each(info)
		l.names++
		return l.names <= maxEntries
	})
	if err == nil && l.names > maxEntries {
		return fmt.Errorf("the pattern reaches more than %d names; narrow it, or remove old files", maxEntries)
	}
	return err
}

func (l *listing) folders(pattern string) (dirs []string) {
	if !HasWildcard(pattern) || pattern == filepath.Dir(pattern) {
		return []string{pattern}
	}
	for _, parent := range l.folders(filepath.Dir(pattern)) {
		l.failed(parent, l.each(parent, func(info fs.FileInfo) {
			if path := filepath.Join(parent, info.Name()); match(filepath.Base(pattern), info.Name()) {
				info = l.resolve(path, info)
				if info != nil && info.IsDir() {
					dirs = append(dirs, path)
				}
			}
		}))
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

func (l *listing) folder(dir, pattern string) {
	add := func(name string, info fs.FileInfo) {
		path, log := filepath.Join(dir, name), original(name)
		matched, rotated := match(pattern, name), log != name && match(pattern, log)
		if matched || rotated {
			info = l.resolve(path, info)
		}
		if info == nil || !info.Mode().IsRegular() || compressed.MatchString(name) {
			if info != nil && name == pattern {
				l.f.report(path, errors.New("it is not a plain, uncompressed file"))
			}
			return
		}
		e := l.entries[path]
		if e == nil {
			e = &entry{path: path, log: path, info: info}
			l.entries[path] = e
		}
		e.matched, e.wanted = e.matched || matched, e.wanted || matched || rotated
		if rotated {
			e.log = filepath.Join(dir, log)
		}
	}
	err := l.each(dir, func(info fs.FileInfo) { add(info.Name(), info) })
	if err != nil && !HasWildcard(pattern) {
		add(pattern, nil) // one file may be readable in a folder that is not
	} else {
		l.failed(dir, err)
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

func byAge(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.rank(), b.rank()), a.info.ModTime().Compare(b.info.ModTime()),
		cmp.Compare(b.number(), a.number()), strings.Compare(a.path, b.path))
}

// number is the 2 of app.log.2, which is older than app.log.1. A date is none, and sorts as text.
func (e *entry) number() int {
	n, _ := strconv.ParseUint(strings.TrimPrefix(e.path, e.log+"."), 10, 16)
	return int(n)
}

// rank puts rotations before the files that took their place, whatever their times.
func (e *entry) rank() int {
	if e.path == e.log {
		return 1
	}
	return 0
}
