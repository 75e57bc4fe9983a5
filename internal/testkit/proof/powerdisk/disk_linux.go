//go:build amd64

package main

import (
	"fmt"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A sector is written whole or not at all.
	sector   = 512
	toTheEnd = math.MaxInt64
)

// disk knows how the real folder differs from what has been synced.
type disk struct {
	ignored atomic.Pointer[regexp.Regexp]
	stalled atomic.Bool

	mu   sync.Mutex
	root *object
	// objects has all that is in the real folder, by inode number.
	objects map[uint64]*object
}

// object is a file, a folder or a symbolic link. It is kept open, since its removal may be undone.
type object struct {
	file   *os.File
	number uint64
	// named is true once it has had a name that would survive.
	named bool

	// changes are a file's since its last sync, oldest first.
	changes []change

	// names are a folder's at its last sync, and tied the folders that it has shared a rename with since then.
	names map[string]*object
	tied  []*object
}

// change is what a write or a truncation replaced: the file's size, and its bytes between two offsets.
type change struct {
	size, from, to int64
	old            []byte
}

// newDisk takes all that the folder holds as synced.
func newDisk(folder string) *disk {
	d := &disk{objects: map[uint64]*object{}}
	d.root = d.trackLocked(folder)
	d.syncNamesLocked(d.root)
	return d
}

func inode(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

func (d *disk) trackLocked(path string) *object {
	info := must(os.Lstat(path))
	number := inode(info).Ino
	if d.objects[number] == nil {
		flags := os.O_RDONLY
		if info.Mode()&fs.ModeSymlink != 0 {
			flags = unix.O_PATH | unix.O_NOFOLLOW
		}
		d.objects[number] = &object{file: must(os.OpenFile(path, flags, 0)), number: number, names: map[string]*object{}}
	}
	return d.objects[number]
}

func (o *object) info() fs.FileInfo { return must(o.file.Stat()) }

// path leads to the object, whatever it is called by now.
func (o *object) path() string { return fmt.Sprint("/proc/self/fd/", o.file.Fd()) }

// beforeChange notes what the file holds between two offsets.
func (o *object) beforeChange(from, to int64) {
	if o == nil {
		return
	}
	size := o.info().Size()
	old := make([]byte, max(min(to, size)-from, 0))
	must(o.file.ReadAt(old, from))
	o.changes = append(o.changes, change{size, from, to, old})
}

// tie makes a rename between two folders survive in both or in neither.
func tie(a, b *object) {
	if a != b {
		a.tied = append(a.tied, b)
		b.tied = append(b.tied, a)
	}
}

func (d *disk) syncLocked(o *object) {
	o.changes = nil
	if !o.info().IsDir() {
		return
	}
	d.listLocked(o)
	// What has been removed is closed by the garbage collector, once no folder's names have it either.
	maps.DeleteFunc(d.objects, func(_ uint64, other *object) bool { return inode(other.info()).Nlink == 0 })
}

// listLocked makes a folder's present names those that survive.
func (d *disk) listLocked(folder *object) {
	clear(folder.names)
	if inode(folder.info()).Nlink > 0 {
		for _, entry := range must(os.ReadDir(folder.path())) {
			child := d.trackLocked(filepath.Join(folder.path(), entry.Name()))
			child.named = true
			folder.names[entry.Name()] = child
		}
	}
	tied := folder.tied
	folder.tied = nil
	for _, other := range tied {
		d.listLocked(other)
	}
}

// keepNameLocked makes one name survive. One that came by a rename, or took another's place, does so only with the folder's others.
func (d *disk) keepNameLocked(folder *object, name string, o *object) {
	switch kept := folder.names[name]; {
	case kept == o:
	case kept == nil && !o.named:
		folder.names[name] = o
		o.named = true
	default:
		d.listLocked(folder)
	}
}

// syncNamesLocked syncs a folder and all those below it, and no file.
func (d *disk) syncNamesLocked(folder *object) {
	d.listLocked(folder)
	for _, child := range slices.Collect(maps.Values(folder.names)) {
		if child.info().IsDir() {
			d.syncNamesLocked(child)
		}
	}
}

// cut writes what survives to a new folder. The disk changes no more.
//
// With a seed other than 0 some of what was not synced survives too, as when the kernel had got round to it:
// every name or none, and of some files the first changes, of which the last may be torn.
func (d *disk) cut(seed uint64, next string) {
	d.mu.Lock()
	r := rand.New(rand.NewPCG(seed, 0))
	lucky := func() bool { return seed != 0 && r.IntN(2) == 0 }
	if lucky() {
		d.syncNamesLocked(d.root)
	}
	d.root.copyTo(next, func(file *object) []byte {
		if len(file.changes) == 0 || !lucky() {
			return file.undone(0, 0)
		}
		kept := r.IntN(len(file.changes))
		return file.undone(kept, r.Int64N(16))
	})
}

func (o *object) copyTo(path string, content func(*object) []byte) {
	info := o.info()
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		target := make([]byte, unix.PathMax)
		length := must(unix.Readlinkat(int(o.file.Fd()), "", target))
		check(os.Symlink(string(target[:length]), path))
		return
	case info.IsDir():
		check(os.Mkdir(path, info.Mode().Perm()))
		for _, name := range slices.Sorted(maps.Keys(o.names)) {
			o.names[name].copyTo(filepath.Join(path, name), content)
		}
	default:
		check(os.WriteFile(path, content(o), info.Mode().Perm()))
	}
	check(os.Chtimes(path, time.Time{}, info.ModTime()))
}

// undone returns the file's bytes with only its first changes, and the first sectors of the next if that is a write.
func (o *object) undone(kept int, sectors int64) []byte {
	data := must(os.ReadFile(o.path()))
	for i, c := range slices.Backward(o.changes[kept:]) {
		size, from := c.size, c.from
		if i == 0 && sectors > 0 && c.to != toTheEnd {
			from = min((c.from/sector+sectors)*sector, c.to)
			size = max(size, min(from, int64(len(data))))
		}
		data = append(data, make([]byte, max(size-int64(len(data)), 0))...)[:size]
		if skipped := from - c.from; skipped < int64(len(c.old)) {
			copy(data[from:], c.old[skipped:])
		}
	}
	return data
}
