package local

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/deployment"
)

// member is a file of an archive. Its text is the target of a link.
type member struct {
	name string
	kind byte
	mode int64
	text string
}

func file(name, text string) member   { return member{name, tar.TypeReg, 0o644, text} }
func link(name, target string) member { return member{name, tar.TypeSymlink, 0o777, target} }

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func tarOf(members ...member) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, m := range members {
		header := &tar.Header{Name: m.name, Typeflag: m.kind, Mode: m.mode, Linkname: m.text}
		if m.kind == tar.TypeReg {
			header.Size, header.Linkname = int64(len(m.text)), ""
		}
		must(w.WriteHeader(header))
		_, err := io.WriteString(w, m.text[:header.Size])
		must(err)
	}
	must(w.Close())
	return out.Bytes()
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	must(err)
	must(w.Close())
	return out.Bytes()
}

func zipOf(isUnix bool, members ...member) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, m := range members {
		header := &zip.FileHeader{Name: m.name, Method: zip.Deflate}
		if isUnix {
			header.SetMode((&tar.Header{Typeflag: m.kind, Mode: m.mode}).FileInfo().Mode())
		}
		to, err := w.CreateHeader(header)
		must(err)
		_, err = io.WriteString(to, m.text)
		must(err)
	}
	must(w.Close())
	return out.Bytes()
}

const testRoom = 1 << 20

func unpacked(t *testing.T, archive []byte) (*Reader, *deployment.Manifest, error) {
	r := NewReader()
	t.Cleanup(func() { must(r.Close()) })
	manifest, err := r.unpack(t.Context(), "app", io.NewSectionReader(bytes.NewReader(archive), 0, int64(len(archive))), testRoom)
	return r, manifest, err
}

func contentOf(r *Reader, blob deployment.Blob) []byte {
	in, err := r.Content(blob).Open()
	must(err)
	defer in.Close()
	data, err := io.ReadAll(in)
	must(err)
	return data
}

func listed(r *Reader, manifest *deployment.Manifest) string {
	var lines []string
	for _, f := range manifest.Files {
		switch {
		case f.Folder:
			lines = append(lines, fmt.Sprintf("%s/ %o", f.Path, f.Mode))
		case f.Link != "":
			lines = append(lines, f.Path+" -> "+f.Link)
		default:
			lines = append(lines, fmt.Sprintf("%s %o %s", f.Path, f.Mode, contentOf(r, f.Blob)))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

func sampleMembers() []member {
	return []member{{"./", tar.TypeDir, 0o700, ""}, {"./bin/till", tar.TypeReg, 0o4755, "code"}, link("lib/now", "./../bin/"), file("empty", "")}
}

func TestEachKindOfArchiveGivesItsFolder(t *testing.T) {
	const sample = "bin/ 755; bin/till 755 code; empty 644 ; lib/ 755; lib/now -> ../bin"
	for name, c := range map[string]struct {
		archive []byte
		want    string
	}{
		"tar":            {tarOf(sampleMembers()...), sample},
		"tar.gz":         {gzipped(tarOf(sampleMembers()...)), sample},
		"zip":            {zipOf(true, sampleMembers()...), sample},
		"zip of Windows": {zipOf(false, file(`bin\till.exe`, "code")), "bin/ 755; bin/till.exe 644 code"},
		"hard link":      {tarOf(file("./a", "x"), member{"b", tar.TypeLink, 0, "./a"}), "a 644 x; b 644 x"},
	} {
		r, manifest, err := unpacked(t, c.archive)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := listed(r, manifest); got != c.want {
			t.Errorf("%s gave %s", name, got)
		}
	}
}

func TestABadArchiveIsRefusedWithItsCause(t *testing.T) {
	whole := gzipped(tarOf(file("a", "text")))
	flipped := slices.Clone(whole)
	flipped[len(flipped)-6] ^= 1
	for i, c := range []struct {
		archive []byte
		want    string
	}{
		{tarOf(file("../x", "")), "outside its folder"},
		{tarOf(file("/etc/x", "")), "outside its folder"},
		{tarOf(file("a/../../x", "")), "outside its folder"},
		{zipOf(false, file(`..\x`, "")), "outside its folder"},
		{zipOf(false, file(`C:\x`, "")), "outside its folder"},
		{tarOf(file(`..\x`, "")), "cannot be the path"},
		{tarOf(link("a", "/etc")), "outside its folder"},
		{zipOf(true, link("d/a", "../..")), "outside its folder"},
		{tarOf(link("d/up", ".."), link("a", "d/up/..")), "leads outside"},
		{tarOf(link("a", "."), file("a/x", "")), "not a folder"},
		{tarOf(file("a/x", ""), link("a", ".")), "twice"},
		{tarOf(member{"a", tar.TypeLink, 0, "../x"}), "not a file in the archive"},
		{tarOf(member{"a", tar.TypeFifo, 0o644, ""}), "not a file, a folder or a link"},
		{tarOf(file("caf\xe9", "")), "not UTF-8"},
		{gzipped(tarOf(file("a", strings.Repeat("x", testRoom+1)))), "more than the limit"},
		{whole[:len(whole)-12], "damaged or cut short"},
		{flipped, "damaged or cut short"},
		{zipOf(true), "is empty"},
		{[]byte("<html>Not found</html>"), "not a .tar.gz, .tar or .zip"},
	} {
		if _, _, err := unpacked(t, c.archive); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("archive %d gave %v; want %q", i, err, c.want)
		}
	}
}

func TestAFolderKeepsItsModesAndItsLinksStayInside(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it has no modes")
	}
	dir, r := t.TempDir(), NewReader()
	must(os.WriteFile(filepath.Join(dir, "run"), []byte("code"), 0o600))
	must(os.Chmod(filepath.Join(dir, "run"), 0o750|fs.ModeSetuid))
	must(os.Symlink("run", filepath.Join(dir, "now")))
	manifest, err := r.Folder(t.Context(), dir)
	if err != nil || listed(r, manifest) != "now -> run; run 750 code" {
		t.Fatalf("it gave %+v, %v", manifest, err)
	}
	must(os.Symlink("../elsewhere", filepath.Join(dir, "out")))
	if _, err := r.Folder(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "outside its folder") {
		t.Errorf("a link out of the folder gave %v", err)
	}
}

// FuzzUnpack holds whatever is accepted to this: it stays in its folder and under the limit, and has the bytes that it names.
func FuzzUnpack(f *testing.F) {
	f.Add(tarOf(sampleMembers()...))
	f.Add(gzipped(tarOf(sampleMembers()...)))
	f.Add(zipOf(true, sampleMembers()...))
	f.Add(zipOf(false, file(`a\b`, "x"), file("a/../c", "y")))
	f.Add(tarOf(link("d/up", ".."), link("a", "d/up/.."), member{"h", tar.TypeLink, 0, "a"}))
	f.Fuzz(func(t *testing.T, archive []byte) {
		r, manifest, err := unpacked(t, archive)
		if err != nil {
			return
		}
		isFolder := map[string]bool{".": true}
		for _, f := range manifest.Files {
			isFolder[f.Path] = f.Folder
		}
		for _, f := range manifest.Files {
			if !filepath.IsLocal(f.Path) && runtime.GOOS != "windows" || !isFolder[path.Dir(f.Path)] || f.Mode&^0o777 != 0 {
				t.Errorf("it has %+v", f)
			}
			if f.Link != "" && (f.Link != path.Clean(f.Link) || path.IsAbs(f.Link) || !fs.ValidPath(path.Join(path.Dir(f.Path), f.Link))) {
				t.Errorf("the link %+v leads out", f)
			}
			if f.IsRegular() && deployment.BlobOf(contentOf(r, f.Blob)) != f.Blob {
				t.Errorf("%s has other bytes than it names", f.Path)
			}
		}
		if r.unpackedSize > testRoom {
			t.Errorf("it unpacked %d bytes", r.unpackedSize)
		}
	})
}
