// Package local owns the reading of a deployment's files on the machine that applies it. It
// turns a folder or an archive into a manifest, and remembers where each file's contents are.
package local

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
)

// Content is the bytes that have one digest.
type Content struct {
	deployment.Blob
	// Name is where they were found, for errors.
	Name string
	Open func() (io.ReadCloser, error)
}

// Reader reads files, folders and archives. It must be closed.
type Reader struct {
	contents map[deployment.Blob]Content
	// unpacked holds the contents of the archives' files, one after another.
	unpacked     *os.File
	unpackedSize int64
	buffer       []byte
}

// NewReader returns a reader that has read nothing yet.
func NewReader() *Reader {
	return &Reader{contents: map[deployment.Blob]Content{}, buffer: make([]byte, 256<<10)}
}

// Content returns what has been read with a digest.
func (r *Reader) Content(blob deployment.Blob) Content { return r.contents[blob] }

// Close removes what was unpacked.
func (r *Reader) Close() error {
	if r.unpacked == nil {
		return nil
	}
	err := r.unpacked.Close()
	if removal := os.Remove(r.unpacked.Name()); !errors.Is(removal, fs.ErrNotExist) {
		err = errors.Join(err, removal)
	}
	return err
}

// Bytes takes contents that are in memory.
func (r *Reader) Bytes(name string, data []byte) deployment.Blob {
	blob := deployment.BlobOf(data)
	r.contents[blob] = Content{blob, name, func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }}
	return blob
}

// File reads one regular file, of which info is the description. What it returns has no path.
func (r *Reader) File(ctx context.Context, name string, info fs.FileInfo) (deployment.File, error) {
	if !info.Mode().IsRegular() {
		return deployment.File{}, errSpecial(name)
	}
	if info.Size() > deployment.MaxBytes {
		return deployment.File{}, errTooLarge()
	}
	f, err := os.Open(name)
	if err != nil {
		return deployment.File{}, err
	}
	defer f.Close()
	blob, err := r.copy(ctx, io.Discard, f)
	if err != nil {
		return deployment.File{}, err
	}
	r.contents[blob] = Content{blob, name, func() (io.ReadCloser, error) { return os.Open(name) }}
	return deployment.File{Blob: blob, Mode: modeOf(info)}, nil
}

// Folder reads all that a folder holds. If name is itself a link it is followed. Links within it stay links.
func (r *Reader) Folder(ctx context.Context, name string) (*deployment.Manifest, error) {
	root, err := filepath.EvalSymlinks(name)
	if err != nil {
		return nil, err
	}
	manifest := &deployment.Manifest{Files: []deployment.File{}}
	var size int64
	err = filepath.WalkDir(root, func(found string, d fs.DirEntry, err error) error {
		if err != nil || found == root {
			return err
		}
		if len(manifest.Files) == deployment.MaxFiles {
			return errTooMany()
		}
		f, err := r.entry(ctx, root, found, d)
		if err != nil {
			return err
		}
		size += f.Size
		if size > deployment.MaxBytes {
			return errTooLarge()
		}
		manifest.Files = append(manifest.Files, f)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return manifest, check(manifest)
}

func (r *Reader) entry(ctx context.Context, root, name string, d fs.DirEntry) (f deployment.File, err error) {
	relative, err := filepath.Rel(root, name)
	if err != nil {
		return f, err
	}
	info, err := d.Info()
	if err != nil {
		return f, err
	}
	switch {
	case info.IsDir():
		f = deployment.File{Folder: true, Mode: modeOf(info)}
	case info.Mode()&fs.ModeSymlink != 0:
		f.Link, err = os.Readlink(name)
		f.Link = tidyLink(filepath.ToSlash(f.Link))
	default:
		f, err = r.File(ctx, name, info)
	}
	f.Path = filepath.ToSlash(relative)
	return f, err
}

// tidyLink removes from a link's target what makes no difference. A ".." after a name stays, and is refused
// later, since that name could be another link.
func tidyLink(target string) string {
	parts := slices.DeleteFunc(strings.Split(target, "/"), func(part string) bool { return part == "" || part == "." })
	if path.IsAbs(target) {
		return target
	}
	if len(parts) == 0 {
		return "."
	}
	return strings.Join(parts, "/")
}

// check refuses a manifest that no bot would take, or with a link that leads out of this one folder.
func check(manifest *deployment.Manifest) error {
	for _, f := range manifest.Files {
		// JSON would replace such bytes in silence.
		if !utf8.ValidString(f.Path) || !utf8.ValidString(f.Link) {
			return fleet.Invalid("the name or the target of %s is not UTF-8", quoted(f.Path)).WithHint("rename it")
		}
		if f.Link != "" && (path.IsAbs(f.Link) || !fs.ValidPath(path.Join(path.Dir(f.Path), f.Link))) {
			return fleet.Invalid("the link %s leads to %s, which is outside its folder", quoted(f.Path), quoted(f.Link)).
				WithHint("use a relative link that stays inside, or a copy")
		}
	}
	encoded := manifest.Encode()
	order := deployment.Order{Trees: []deployment.Tree{{Path: "/…", Manifest: deployment.BlobOf(encoded)}}}
	_, err := order.Expand(func(deployment.Blob) ([]byte, error) { return encoded, nil })
	return err
}

// copy writes all of from to w.
func (r *Reader) copy(ctx context.Context, w io.Writer, from io.Reader) (deployment.Blob, error) {
	hash := sha256.New()
	size, err := io.CopyBuffer(io.MultiWriter(hash, w), cancellable{ctx, from}, r.buffer)
	return deployment.Blob{SHA256: hex.EncodeToString(hash.Sum(nil)), Size: size}, err
}

// cancellable is a reader that stops when its context ends.
type cancellable struct {
	ctx  context.Context
	from io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.from.Read(p)
}

// usualMode stands in for the mode of what comes from a system that has none.
func usualMode(isFolder bool) fs.FileMode {
	if isFolder {
		return 0o755
	}
	return 0o644
}

func errSpecial(name string) error {
	return fleet.Invalid("%s is not a file, a folder or a link", quoted(name)).WithHint("leave it out")
}

func modeOf(info fs.FileInfo) fs.FileMode {
	if runtime.GOOS == "windows" {
		return usualMode(info.IsDir())
	}
	return info.Mode().Perm()
}

func errTooMany() error {
	return fleet.Invalid("it holds more than the limit of %d files and folders", deployment.MaxFiles).WithHint("split it among several deployments")
}

func errTooLarge() error {
	return fleet.Invalid("it comes to more than the limit of %d GiB", deployment.MaxBytes>>30).WithHint("split it among several deployments")
}

func quoted(name string) string { return `"` + fleet.PrintableLine(fleet.Clip(name, 200)) + `"` }
