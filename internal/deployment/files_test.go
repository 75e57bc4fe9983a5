package deployment_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/deployment"
)

func regular(at string) deployment.File {
	return deployment.File{Path: at, Blob: deployment.BlobOf([]byte(at)), Mode: 0o644}
}

// expand returns the files of an order with one tree at /opt/app.
func expand(manifest []byte, files ...deployment.File) ([]deployment.File, error) {
	order := deployment.Order{Files: files, Trees: []deployment.Tree{{Path: "/opt/app", Manifest: deployment.BlobOf(manifest), Owner: "app"}}}
	return order.Expand(func(deployment.Blob) ([]byte, error) { return manifest, nil })
}

func listing(files ...deployment.File) []byte { return deployment.Manifest{Files: files}.Encode() }

func TestAnOrdersFilesComeAfterTheirFoldersAndItsOwnWin(t *testing.T) {
	files, err := expand(listing(regular("lib/deep/a"), regular("conf")), regular("/opt/app/conf"), regular("C:/app/app.ini"))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, f := range files {
		got = append(got, fmt.Sprint(f.Path, " ", f.Folder, " ", f.Owner))
	}
	want := []string{
		"/opt/app true app", "/opt/app/conf false ", "/opt/app/lib true app", "/opt/app/lib/deep true app",
		"/opt/app/lib/deep/a false app", "C:/app/app.ini false ",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFilesThatNoBotCouldHaveAreRefused(t *testing.T) {
	link := func(at, target string) deployment.File { return deployment.File{Path: at, Link: target} }
	huge := func(at string) deployment.File {
		f := regular(at)
		f.Size = deployment.MaxBytes
		return f
	}
	many := make([]deployment.File, deployment.MaxFiles)
	for i := range many {
		many[i] = deployment.File{Path: fmt.Sprint(i), Folder: true}
	}
	for name, c := range map[string]struct {
		files []deployment.File
		want  string
	}{
		"a path that climbs":    {[]deployment.File{regular("../x")}, "not a path inside"},
		"an absolute path":      {[]deployment.File{regular("/x")}, "not a path inside"},
		"a backslash":           {[]deployment.File{regular(`..\x`)}, "cannot be the path"},
		"a control character":   {[]deployment.File{regular("a\x1b[2J")}, "cannot be the path"},
		"a link that climbs":    {[]deployment.File{link("a", "..")}, "leads outside"},
		"an absolute link":      {[]deployment.File{link("a", "/opt/app")}, "leads outside"},
		"a climb after a link":  {[]deployment.File{link("a", "."), link("b", "a/..")}, "leads outside"},
		"a file under a link":   {[]deployment.File{link("a", "."), regular("a/b/c")}, "not a folder"},
		"a digest that is none": {[]deployment.File{{Path: "a", Blob: deployment.Blob{SHA256: "../state.json", Size: 1}}}, "no valid digest"},
		"too many bytes":        {[]deployment.File{huge("a"), huge("b")}, "up to 16 GiB"},
		"too many files":        {many, "up to 100000 files"},
	} {
		if _, err := expand(listing(c.files...)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gave %v, want %q", name, err, c.want)
		}
	}
}

func FuzzAManifestNamesNothingOutsideItsFolder(f *testing.F) {
	f.Add(listing(regular("a/b"), deployment.File{Path: "a/c", Link: "../a/b"}))
	f.Add([]byte(`{"files":[{"path":"a/../..","folder":true}]}`))
	f.Fuzz(func(t *testing.T, manifest []byte) {
		files, _ := expand(manifest)
		for _, file := range files {
			leadsTo := path.Clean(file.Path)
			if file.Link != "" {
				leadsTo = path.Join(path.Dir(file.Path), file.Link)
			}
			if !strings.HasPrefix(leadsTo+"/", "/opt/app/") || file.Mode > 0o777 {
				t.Fatalf("it has %+v", file)
			}
		}
	})
}
