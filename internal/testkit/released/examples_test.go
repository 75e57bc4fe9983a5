//go:build unix

package released

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

const module = "github.com/edgectl/edgectl"

// exampleFiles returns the released examples' files that have a suffix, by their paths in the released source. Tests are left out.
func exampleFiles(t *testing.T, suffix string) map[string]string {
	t.Helper()
	source := Source(t)
	files := map[string]string{}
	tf.Check(t, fs.WalkDir(os.DirFS(source), "examples", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, suffix) && !strings.HasSuffix(path, "_test.go") {
			files[path] = tf.Read(filepath.Join(source, path))
		}
		return err
	}))
	if len(files) == 0 {
		t.Fatalf("no released example has a %s file", suffix)
	}
	return files
}

// compileOutside compiles files as a module of someone else's, which takes edgectl from a folder and nothing from the network.
func compileOutside(t *testing.T, edgectl string, files map[string]string) {
	t.Helper()
	dir := t.TempDir()
	for path, text := range files {
		tf.Write(t, filepath.Join(dir, path), text)
	}
	for _, name := range []string{"go.mod", "go.sum"} {
		tf.Write(t, filepath.Join(dir, name), tf.Read(filepath.Join(edgectl, name)))
	}
	for _, args := range [][]string{
		{"mod", "edit", "-module=example.com/outside", "-require=" + module + "@v0.0.0", "-replace=" + module + "=" + edgectl},
		// This compiles as go build does, and spares the linking.
		{"list", "-export", "./..."},
	} {
		if output, err := testnet.Go(dir, []string{"GOPROXY=off", "GOWORK=off"}, args...).CombinedOutput(); err != nil {
			t.Fatalf("go %s: %v\n%s", args[0], err, output)
		}
	}
}

func TestProgramsForTheReleasedVersionStillCompile(t *testing.T) {
	t.Parallel()
	// To build both also fetches the modules that they need.
	Binary(t)
	TodayBinary(t)
	documented := map[string]string{"documented/main.go": tf.Read("testdata/documented/main.go")}
	t.Run("the examples", func(t *testing.T) { compileOutside(t, tf.Root(), exampleFiles(t, ".go")) })
	t.Run("the documented names", func(t *testing.T) { compileOutside(t, tf.Root(), documented) })
	t.Run("those are the released names", func(t *testing.T) { compileOutside(t, Source(t), documented) })
}

func TestTheReleasedExamplesFilesAreStillAccepted(t *testing.T) {
	t.Parallel()
	files := exampleFiles(t, ".yaml")
	s := newSite(t, TodayBinary(t))
	// A dry run dials nothing, and nothing listens here.
	nowhere := tf.FreeAddress(t)
	s.variables = []string{
		"MONGODB_URL=mongodb://" + nowhere + "/hospital", "ELASTICSEARCH_URL=elasticsearch://" + nowhere, "PAGER_URL=http://" + nowhere,
		"KAFKA_URL=kafka://" + nowhere, "S3_ENDPOINT=http://" + nowhere, "S3_ADDRESS=" + nowhere, "S3_BUCKET=staging", "S3_KEY=key", "S3_SECRET=secret",
		"ERP_ADDRESS=" + nowhere, "ERP_USER=user", "ERP_PASSWORD=password", "ERP_DATABASE=erp",
	}
	s.startRelay(s.cli)
	for path, text := range files {
		t.Run(path, func(t *testing.T) {
			s := s.in(t)
			if !strings.HasSuffix(path, "bot.yaml") {
				s.pipe(text, "apply", "-f", "-", "--dry-run")
				return
			}
			name := filepath.Base(filepath.Dir(path))
			s.setPolicy(name, text)
			s.startBot(s.cli, "run", name, "--token", s.run("enroll", name))
			s.is("the bot's warnings", s.field("warnings", "bots", "show", name), "[]")
		})
	}
}
