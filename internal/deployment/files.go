package deployment

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
)

// Blob names bytes that a bot can fetch from the relay.
type Blob struct {
	SHA256 string `json:"sha256,omitempty"`
	Size   int64  `json:"size,omitempty"`
}

// BlobOf returns the name of some bytes.
func BlobOf(data []byte) Blob {
	sum := sha256.Sum256(data)
	return Blob{SHA256: hex.EncodeToString(sum[:]), Size: int64(len(data))}
}

// File is a regular file, a folder or a symbolic link.
type File struct {
	// Path is clean and has forward slashes: /etc/till.conf or C:/till/till.conf. In a Manifest it is relative.
	Path   string `json:"path"`
	Folder bool   `json:"folder,omitempty"`
	// Link is a link's target. It is clean and relative, and leads into a folder of the same deployment.
	Link string `json:"link,omitempty"`
	// Blob is a regular file's content. Inline, if set, has the bytes, which saves the bot a request.
	Blob
	Inline []byte `json:"inline,omitempty"`
	// Secret says that the content was made from `vars`, so that no diff shows it.
	Secret bool `json:"secret,omitempty"`

	// Mode has only the bits of 0777. With KeepMode it is for a new file, and one that is there keeps its own.
	Mode     fs.FileMode `json:"mode,omitempty"`
	KeepMode bool        `json:"keep_mode,omitempty"`
	// Owner is as fleet.ParseOwner reads it. With none, a file keeps the owner of the one that it replaces.
	// A folder gets its mode and its owner only when the deployment makes it.
	Owner string `json:"owner,omitempty"`
}

// IsRegular reports whether f is neither a folder nor a link.
func (f *File) IsRegular() bool { return !f.Folder && f.Link == "" }

// NeedsFetch reports whether f has content that is not in f itself.
func (f *File) NeedsFetch() bool { return f.Size > 0 && f.Inline == nil }

// Manifest lists what a folder or an archive holds. It travels as a Blob of JSON, which is the same for all bots.
type Manifest struct {
	Files []File `json:"files"`
}

// Encode returns the manifest's bytes, whatever the order of its files.
func (m Manifest) Encode() []byte {
	m.Files = slices.SortedFunc(slices.Values(m.Files), byPath)
	encoded, _ := json.Marshal(m) // it is plain data
	return encoded
}

// DecodeManifest refuses a manifest that names a path outside its folder.
func DecodeManifest(encoded []byte) (*Manifest, error) {
	m := &Manifest{}
	if err := decodeStrictly(encoded, m); err != nil {
		return nil, err
	}
	for _, f := range m.Files {
		if !fs.ValidPath(f.Path) || f.Path == "." {
			return nil, fleet.Invalid("%q is not a path inside its folder", fleet.Clip(f.Path, 200))
		}
	}
	return m, nil
}

// Tree is a folder with the files of a Manifest.
type Tree struct {
	Path     string `json:"path"`
	Manifest Blob   `json:"manifest"`
	// Mode, if set, is that of all its regular files, and Owner that of all its files and folders.
	Mode  *fs.FileMode `json:"mode,omitempty"`
	Owner string       `json:"owner,omitempty"`
}

// FolderMode is the mode of a folder that is made with none given.
const FolderMode fs.FileMode = 0o755

// Expand returns all the order's files with absolute paths, each folder before what it holds, or why no bot could have them.
// read gives the bytes of a tree's manifest.
func (o *Order) Expand(read func(Blob) ([]byte, error)) ([]File, error) {
	all := map[string]File{}
	// A tree that lies in another comes later, and so wins.
	for _, tree := range slices.SortedFunc(slices.Values(o.Trees), func(a, b Tree) int { return strings.Compare(a.Path, b.Path) }) {
		if err := tree.addTo(all, read); err != nil {
			return nil, err
		}
		if len(all) > MaxFiles {
			break
		}
	}
	for _, f := range o.Files {
		all[f.Path] = f
	}
	for _, f := range slices.Collect(maps.Values(all)) {
		if len(all) <= MaxFiles && len(f.Path) <= MaxPath {
			addFoldersBetween(all, f.Path)
		}
	}
	if len(all) > MaxFiles {
		return nil, fleet.Invalid("a deployment may have up to %d files and folders", MaxFiles)
	}
	files := slices.SortedFunc(maps.Values(all), byPath)
	var size int64
	for _, f := range files {
		if err := f.check(all); err != nil {
			return nil, err
		}
		size += f.Size
	}
	if size > MaxBytes {
		return nil, fleet.Invalid("a deployment's files may have up to %d GiB in all", MaxBytes>>30)
	}
	return files, nil
}

// addFoldersBetween adds the folders between a file and the nearest that is listed above it, as an archive may leave them out.
func addFoldersBetween(all map[string]File, at string) {
	var between []string
	for dir := path.Dir(at); len(dir) > 1; dir = path.Dir(dir) {
		above, isListed := all[dir]
		if !isListed {
			between = append(between, dir)
			continue
		}
		for _, folder := range between {
			all[folder] = File{Path: folder, Folder: true, Mode: FolderMode, Owner: above.Owner}
		}
		return
	}
}

func byPath(a, b File) int { return strings.Compare(a.Path, b.Path) }

func (t *Tree) addTo(all map[string]File, read func(Blob) ([]byte, error)) error {
	if !t.Manifest.isValid(MaxManifest) {
		return fleet.Invalid("the list of files for %q has no valid digest, or is over %d MiB", fleet.Clip(t.Path, 200), MaxManifest>>20)
	}
	encoded, err := read(t.Manifest)
	if err != nil {
		return err
	}
	manifest, err := DecodeManifest(encoded)
	if err != nil {
		return err
	}
	all[t.Path] = File{Path: t.Path, Folder: true, Mode: FolderMode, Owner: t.Owner}
	for _, f := range manifest.Files {
		f.Path = t.Path + "/" + f.Path
		f.Owner = t.Owner
		if t.Mode != nil && f.IsRegular() {
			f.Mode, f.KeepMode = *t.Mode, false
		}
		all[f.Path] = f
	}
	return nil
}

var (
	digestPattern   = regexp.MustCompile(`^[0-9a-f]{64}$`)
	absolutePattern = regexp.MustCompile(`^([A-Za-z]:)?/[^/]`)
)

func (b Blob) isValid(limit int64) bool {
	return digestPattern.MatchString(b.SHA256) && b.Size >= 0 && b.Size <= limit
}

// isPlain reports whether a path is clean, and means the same on every system.
func isPlain(text string) bool {
	isOdd := func(r rune) bool { return r == '\\' || unicode.IsControl(r) }
	return len(text) <= MaxPath && text == path.Clean(text) && utf8.ValidString(text) && !strings.ContainsFunc(text, isOdd)
}

// CheckPath reports whether a deployment can have a file at this path.
func CheckPath(text string) error {
	if !absolutePattern.MatchString(text) || !isPlain(text) {
		return fleet.Invalid("%q cannot be the path of a deployment's file", fleet.Clip(text, 200)).
			WithHint("write it out from the root in up to %d bytes, with forward slashes and no `..`: /etc/till.conf or C:/till/till.conf", MaxPath)
	}
	return nil
}

func (f *File) check(all map[string]File) error {
	if err := CheckPath(f.Path); err != nil {
		return err
	}
	if f.Owner != "" {
		if _, _, err := fleet.ParseOwner(f.Owner); err != nil {
			return err
		}
	}
	if parent, isListed := all[path.Dir(f.Path)]; isListed && !parent.Folder {
		return fleet.Invalid("%s lies in %s, which is not a folder", f.Path, parent.Path)
	}
	switch {
	case f.Mode != f.Mode.Perm():
		return fleet.Invalid("the mode of %s is beyond 0777", f.Path)
	case f.Folder && f.Link != "", !f.IsRegular() && (f.Blob != Blob{} || f.Inline != nil):
		return fleet.Invalid("%s is given as two kinds of file", f.Path)
	case f.Link != "" && !f.linksInside(all):
		return fleet.Invalid("the link %s leads outside the deployment's folders", f.Path).WithHint("use a relative link that stays inside, or a copy")
	case f.IsRegular() && !f.isValid(MaxBytes):
		return fleet.Invalid("%s has no valid digest, or is over %d GiB", f.Path, MaxBytes>>30)
	case f.IsRegular() && !f.NeedsFetch() && BlobOf(f.Inline) != f.Blob:
		return fleet.Invalid("%s does not match its digest", f.Path)
	}
	return nil
}

// linksInside can judge by the text alone: a clean target has `..` only at its start, and no folder above a link is a link.
func (f *File) linksInside(all map[string]File) bool {
	if !isPlain(f.Link) || path.IsAbs(f.Link) || strings.Contains(f.Link, ":") {
		return false
	}
	for at := path.Join(path.Dir(f.Path), f.Link); len(at) > 1; at = path.Dir(at) {
		if all[at].Folder {
			return true
		}
	}
	return false
}
