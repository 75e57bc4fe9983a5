package policy

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

const maxPath = 4096

// access is a key of allow that lists paths.
type access string

const (
	read  access = "read"
	write access = "write"
)

// These show a process's memory and environment, and so the bot's key and secrets.
var processFiles = regexp.MustCompile(`^/proc/([0-9]+|kcore)(/|$)`)

// Readable returns the place at path, which need not exist yet, if allow.read
// covers it. A refusal is a *fleet.Problem; other errors are the system's.
func (p *Policy) Readable(path string) (*Place, error) { return p.place(read, path) }

// Writable is Readable for allow.write.
func (p *Policy) Writable(path string) (*Place, error) { return p.place(write, path) }

// AdmitReading refuses if no path at all may be read.
func (p *Policy) AdmitReading() error { return p.admitAny(read) }

// AdmitWriting refuses if no path at all may be written.
func (p *Policy) AdmitWriting() error { return p.admitAny(write) }

func (p *Policy) admitAny(a access) error {
	if len(p.paths(a)) > 0 {
		return nil
	}
	return p.refuse(fmt.Sprintf("the fleet to %s any file", a), p.outline.allowing(string(a), "FOLDER"))
}

func (p *Policy) paths(a access) []yamlfile.Value {
	if a == write {
		return p.write
	}
	return p.read
}

// outside is the same whether or not path exists, and wherever it leads.
func (p *Policy) outside(a access, path string) error {
	path = shown(path)
	return p.refuse(fmt.Sprintf("the fleet to %s %s", a, path), p.outline.allowing(string(a), listItem(path)))
}

func private(path string) error {
	return fleet.Denied("%s is private to the bot, and no policy can allow it", shown(path)).WithHint("the action logs shows the bot's log")
}

func shown(path string) string { return fleet.PrintableLine(fleet.Clip(path, 500)) }

// place decides on the path with its links resolved, and then walks to it from
// the allowed folder by handles, so that a link swapped in meanwhile leads nowhere.
func (p *Policy) place(a access, path string) (*Place, error) {
	if len(path) > maxPath || strings.ContainsRune(path, 0) || !filepath.IsAbs(path) {
		return nil, fleet.Invalid("%q is not an absolute path of up to %d bytes", fleet.Clip(path, 200), maxPath).WithHint("write it out from the root")
	}
	path = filepath.Clean(path)
	// Even a look at a path on another Windows volume could dial a file server.
	if !slices.ContainsFunc(p.paths(a), func(v yamlfile.Value) bool {
		return strings.EqualFold(filepath.VolumeName(filepath.Clean(v.Text())), filepath.VolumeName(path))
	}) {
		return nil, p.outside(a, path)
	}
	own, err := p.ownFiles()
	if err != nil {
		return nil, err
	}
	resolved, grants := resolve(path), p.grants(a)
	var base string
	var baseInfo fs.FileInfo
	hidden := processFiles.MatchString(resolved)
	for at, last := resolved, ""; at != last; at, last = filepath.Dir(at), at {
		info, _ := os.Lstat(at)
		hidden = hidden || own.has(info)
		if slices.ContainsFunc(grants, func(g grant) bool { return g.is(at, info) }) {
			base, baseInfo = at, info
		}
	}
	switch {
	case hidden && (base != "" || strings.HasPrefix(path+string(filepath.Separator), p.dir+string(filepath.Separator))):
		return nil, private(path)
	case base == "":
		return nil, p.outside(a, path)
	}

	place := &Place{Path: path, Name: ".", policy: p, access: a, own: own}
	start := base
	if baseInfo == nil || !baseInfo.IsDir() {
		start, place.Name = filepath.Split(base)
	}
	if place.Root, err = os.OpenRoot(start + string(filepath.Separator) + "."); err != nil {
		return nil, place.failed(err)
	}
	if opened, _ := place.Root.Stat("."); place.Name == "." && !os.SameFile(opened, baseInfo) {
		_ = place.Close()
		return nil, place.failed(errMoved)
	}
	for name := range strings.FieldsFuncSeq(resolved[len(base):], func(r rune) bool { return r == filepath.Separator }) {
		root, err := place.enter()
		_ = place.Close()
		if err != nil {
			return nil, err
		}
		place.Root, place.Name = root, name
	}
	return place.admitted()
}

// resolve follows the links in as much of a clean path as exists.
func resolve(path string) string {
	rest := ""
	for at := path; at != filepath.Dir(at); at = filepath.Dir(at) {
		if resolved, err := filepath.EvalSymlinks(at); err == nil {
			return filepath.Join(resolved, rest)
		}
		rest = filepath.Join(filepath.Base(at), rest)
	}
	return path
}

// grant is an allowed path as it stands now.
type grant struct {
	path string
	info fs.FileInfo // nil if it does not exist
}

func (p *Policy) grants(a access) (grants []grant) {
	for _, v := range p.paths(a) {
		g := grant{path: resolve(filepath.Clean(v.Text()))}
		g.info, _ = os.Lstat(g.path)
		grants = append(grants, g)
	}
	return grants
}

// is knows a folder by its identity, so the file system decides whether letter case matters.
func (g grant) is(path string, info fs.FileInfo) bool {
	return path == g.path || os.SameFile(info, g.info) && info.IsDir()
}

// ownFiles are the bot's folder and what lies directly in it, known by identity.
// That covers any spelling, and a bot.yaml that is a link to a file elsewhere.
type ownFiles []fs.FileInfo

func (p *Policy) ownFiles() (ownFiles, error) {
	self, err := os.Stat(p.dir)
	var entries []fs.DirEntry
	if err == nil {
		entries, err = os.ReadDir(p.dir)
	}
	if err != nil {
		return nil, fmt.Errorf("look at the bot's own folder: %w", err)
	}
	own := ownFiles{self}
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(p.dir, entry.Name())); err == nil {
			own = append(own, info)
		}
	}
	return own, nil
}

func (own ownFiles) has(info fs.FileInfo) bool {
	return slices.ContainsFunc(own, func(file fs.FileInfo) bool { return os.SameFile(file, info) })
}
