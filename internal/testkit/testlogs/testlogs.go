// Package testlogs owns a log that the real logrotate rotates, for tests of what follows it.
package testlogs

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// Failer ends a test, or one case of a property.
type Failer interface {
	Fatalf(format string, args ...any)
}

// Log is a file with a writer that holds it open, as a server does.
type Log struct {
	// Root holds everything that is written, and Path is the log.
	Root, Path string
	// Options are lines of logrotate's configuration.
	Options []string

	t         Failer
	program   string
	scratch   string
	writer    *os.File
	rotations int
}

// New makes an empty log. Failures go to fail.
func New(t testing.TB, fail Failer, options ...string) *Log {
	l := &Log{Root: t.TempDir(), Options: options, t: fail, program: testnet.Need(t, "logrotate"), scratch: t.TempDir()}
	l.Path = filepath.Join(l.Root, "app", "app.log")
	l.check(os.Mkdir(filepath.Dir(l.Path), 0o700))
	l.Write("")
	t.Cleanup(l.Close)
	return l
}

// compressors are those whose output the product reads, with their options.
var compressors = map[string][]string{
	"gzip":  {},
	"bzip2": {"compressext .bz2"},
	"zstd":  {"compressext .zst", "compressoptions -q"},
	"xz":    {"compressext .xz", "compressoptions -1"},
	"lz4":   {"compressext .lz4", "compressoptions -q"},
}

// RandomOptions draws a configuration.
func RandomOptions(t testing.TB, r *rapid.T) []string {
	pick := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(r, label) }
	options := []string{
		pick("mode", "create", "copytruncate", "nocreate", "renamecopy", "copy"),
		pick("kept", "rotate 100", "rotate 3", "rotate 1"),
		pick("dates", "nodateext", "dateext", "start 0"),
		pick("extension", "", "extension .log", "addextension .old"),
		pick("folder", "noolddir", "olddir old", "olddir ../archive"),
		pick("empty", "ifempty", "notifempty"),
	}
	if compressor := pick("compressor", "gzip", "", "gzip", "zstd", "bzip2", "xz", "lz4"); compressor != "" {
		options = append(options, "compress", "compresscmd "+testnet.Need(t, compressor), pick("delay", "nodelaycompress", "delaycompress"))
		options = append(options, compressors[compressor]...)
	}
	return options
}

func (l *Log) check(err error) {
	if err != nil {
		l.t.Fatalf("%v", err)
	}
}

// Has reports whether an option is set.
func (l *Log) Has(option string) bool {
	return strings.Contains("\n"+strings.Join(l.Options, "\n")+"\n", "\n"+option+"\n")
}

// Write adds text through the writer's open file.
func (l *Log) Write(text string) {
	var err error
	if l.writer == nil {
		l.writer, err = os.OpenFile(l.Path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		l.check(err)
	}
	_, err = l.writer.WriteString(text)
	l.check(err)
}

// Close makes the writer close its file. It opens the log again for its next write.
func (l *Log) Close() {
	if l.writer != nil {
		_ = l.writer.Close()
	}
	l.writer = nil
}

// Rotate runs logrotate. The writer knows nothing of it.
func (l *Log) Rotate() {
	// A date of its own for each rotation stands in for the days between them.
	l.rotations++
	config := fmt.Sprintf("%q {\nmissingok\ncreateolddir\ndateformat -%%Y%%m%%d%04d\n%s\n}\n", l.Path, l.rotations, strings.Join(l.Options, "\n"))
	path := filepath.Join(l.scratch, "config")
	l.check(os.WriteFile(path, []byte(config), 0o600))
	if said, err := exec.Command(l.program, "--force", "--state", filepath.Join(l.scratch, "state"), path).CombinedOutput(); err != nil {
		l.t.Fatalf("logrotate: %v: %s\n%s", err, said, config)
	}
}

// OnDisk returns the text of each file under Root, as the compressors' own programs unpack it.
func (l *Log) OnDisk() map[string]string {
	programs := map[string]string{".gz": "gzip", ".bz2": "bzip2", ".zst": "zstd", ".xz": "xz", ".lz4": "lz4"}
	texts := map[string]string{}
	l.check(filepath.WalkDir(l.Root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		if program := programs[filepath.Ext(path)]; program != "" {
			text, err = exec.Command(program, "-dc", path).Output()
		}
		texts[strings.TrimPrefix(path, l.Root)] = string(text)
		return err
	}))
	return texts
}
