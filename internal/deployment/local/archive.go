package local

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
)

// The systems whose zip files carry modes.
const zipUnix, zipMacOS = 3, 19

// Archive reads the folder that a .tar.gz, .tar or .zip file holds. It goes by what is in the file, not by its name.
// No name in the archive is ever used as a path on this machine.
func (r *Reader) Archive(ctx context.Context, name string) (*deployment.Manifest, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fleet.Invalid("it is not an archive").WithHint("for a folder, leave out `unpack`")
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return r.unpack(ctx, name, io.NewSectionReader(f, 0, info.Size()), deployment.MaxBytes)
}

// unpack stops once the files have come to more than room bytes.
func (r *Reader) unpack(ctx context.Context, name string, in *io.SectionReader, room int64) (*deployment.Manifest, error) {
	a := &archive{reader: r, name: name, room: room, entries: map[string]deployment.File{}}
	head := make([]byte, 512)
	_, err := in.ReadAt(head, 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		err = a.readGzip(ctx, in)
	case bytes.HasPrefix(head, []byte("PK")):
		err = a.readZip(ctx, in)
	case bytes.HasPrefix(head[257:], []byte("ustar")):
		err = a.readTar(ctx, in)
	default:
		err = fleet.Invalid("it is not a .tar.gz, .tar or .zip file").WithHint("pack it as one of those, or leave out `unpack` to send it as it is")
	}
	if err != nil {
		return nil, explainArchive(ctx, err)
	}
	if len(a.entries) == 0 {
		return nil, fleet.Invalid("the archive is empty")
	}
	manifest := &deployment.Manifest{Files: slices.Collect(maps.Values(a.entries))}
	return manifest, check(manifest)
}

func explainArchive(ctx context.Context, err error) error {
	_, refused := errors.AsType[*fleet.Problem](err)
	_, local := errors.AsType[*fs.PathError](err)
	if refused || local || ctx.Err() != nil {
		return err
	}
	return fleet.Invalid("the archive is damaged or cut short (%s)", fleet.PrintableLine(err.Error())).WithHint("make or download it again")
}

// archive is one that is being read.
type archive struct {
	reader  *Reader
	name    string
	room    int64
	entries map[string]deployment.File
	// seen counts the archive's own entries, of which any number may name one folder.
	seen int
}

func (a *archive) readGzip(ctx context.Context, in io.Reader) error {
	plain, err := gzip.NewReader(in)
	if err != nil {
		return err
	}
	if err := a.readTar(ctx, plain); err != nil {
		return err
	}
	// The checksum comes after the padding that follows the last file.
	const maxPadding = 16 << 20
	_, err = io.Copy(io.Discard, io.LimitReader(plain, maxPadding))
	return err
}

func (a *archive) readTar(ctx context.Context, in io.Reader) error {
	files := tar.NewReader(cancellable{ctx, in})
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // add says which path, and why
			return err
		}
		e := deployment.File{Path: header.Name, Mode: header.FileInfo().Mode().Perm()}
		switch header.Typeflag {
		case tar.TypeXGlobalHeader: // `git archive` notes its commit in one
			err = a.count()
		case tar.TypeDir:
			e.Folder = true
			err = a.add(e)
		case tar.TypeSymlink:
			err = a.add(deployment.File{Path: header.Name, Link: tidyLink(header.Linkname)})
		case tar.TypeLink:
			err = a.addCopy(header.Name, header.Linkname)
		case tar.TypeReg, tar.TypeGNUSparse:
			e.Size = header.Size
			err = a.addFile(ctx, e, files)
		default:
			err = errSpecial(header.Name)
		}
		if err != nil {
			return err
		}
	}
}

func (a *archive) readZip(ctx context.Context, in *io.SectionReader) error {
	files, err := zip.NewReader(in, in.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // add says which path, and why
		return err
	}
	for _, f := range files.File {
		if err := a.addZipped(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

func (a *archive) addZipped(ctx context.Context, f *zip.File) error {
	// Some tools on Windows write their own separator.
	e := deployment.File{Path: strings.ReplaceAll(f.Name, `\`, "/"), Mode: f.Mode().Perm()}
	isFolder := f.Mode().IsDir() || strings.HasSuffix(e.Path, "/")
	if system := f.CreatorVersion >> 8; e.Mode == 0 || system != zipUnix && system != zipMacOS {
		e.Mode = usualMode(isFolder)
	}
	const encrypted = 1
	switch {
	case isFolder:
		e.Folder = true
		return a.add(e)
	case f.Flags&encrypted != 0:
		return fleet.Invalid("%s is encrypted", quoted(e.Path)).WithHint("make the archive without a password")
	case f.Mode().Type()&^fs.ModeSymlink != 0:
		return errSpecial(e.Path)
	}
	contents, err := f.Open()
	if err != nil {
		return err
	}
	defer contents.Close()
	if f.Mode().IsRegular() {
		e.Size = int64(min(f.UncompressedSize64, uint64(deployment.MaxBytes)+1))
		return a.addFile(ctx, e, contents)
	}
	target, err := io.ReadAll(io.LimitReader(contents, deployment.MaxPath+1))
	if err != nil {
		return err
	}
	return a.add(deployment.File{Path: e.Path, Link: tidyLink(string(target))})
}

// addFile takes a file whose stated size is e.Size. Both formats fail a file that turns out longer than that.
func (a *archive) addFile(ctx context.Context, e deployment.File, contents io.Reader) error {
	if e.Size > a.room {
		return errTooLarge()
	}
	a.room -= e.Size
	r := a.reader
	if r.unpacked == nil {
		f, err := os.CreateTemp("", "edgectl-unpacked-")
		if err != nil {
			return err
		}
		r.unpacked = f
		_ = os.Remove(f.Name()) // where an open file can go, not even a kill leaves it behind
	}
	start := r.unpackedSize
	blob, err := r.copy(ctx, io.NewOffsetWriter(r.unpacked, start), contents)
	if err != nil {
		return err
	}
	if _, known := r.contents[blob]; !known {
		r.unpackedSize += blob.Size
		open := func() (io.ReadCloser, error) {
			return io.NopCloser(io.NewSectionReader(r.unpacked, start, blob.Size)), nil
		}
		r.contents[blob] = Content{blob, fmt.Sprintf("%s in %s", quoted(e.Path), a.name), open}
	}
	e.Blob = blob
	return a.add(e)
}

// addCopy takes a hard link as a second file with the same contents.
func (a *archive) addCopy(name, original string) error {
	e, has := a.entries[path.Clean(original)]
	if !has || !e.IsRegular() {
		return fleet.Invalid("the hard link %s points to %s, which is not a file in the archive", quoted(name), quoted(original))
	}
	e.Path = name
	return a.add(e)
}

func (a *archive) count() error {
	a.seen++
	if max(a.seen, len(a.entries)) > deployment.MaxFiles {
		return errTooMany()
	}
	return nil
}

// add takes an entry, and the folders above it that the archive has not named.
func (a *archive) add(e deployment.File) error {
	if err := a.count(); err != nil {
		return err
	}
	hasDrive := len(e.Path) > 1 && e.Path[1:2] == ":" && strings.HasPrefix(e.Path[2:]+"/", "/")
	if path.IsAbs(e.Path) || hasDrive || slices.Contains(strings.Split(e.Path, "/"), "..") {
		return fleet.Invalid("it names %s, which is outside its folder", quoted(e.Path)).WithHint("make it again, with paths relative to the folder")
	}
	if len(e.Path) > deployment.MaxPath {
		return fleet.Invalid("the path %s is longer than the limit of %d bytes", quoted(e.Path), deployment.MaxPath)
	}
	e.Path = path.Clean(e.Path)
	if e.Path == "." && e.Folder {
		return nil
	}
	if earlier, has := a.entries[e.Path]; has && (!earlier.Folder || !e.Folder) {
		return fleet.Invalid("it holds %s twice", quoted(e.Path)).WithHint("make the archive again")
	}
	a.entries[e.Path] = e
	for above := path.Dir(e.Path); above != "." && a.entries[above].Path == ""; above = path.Dir(above) {
		a.entries[above] = deployment.File{Path: above, Folder: true, Mode: usualMode(true)}
	}
	return nil
}
