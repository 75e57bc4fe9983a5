// Package digests owns the record of what the files that a bot has fetched should hold. With it a bot
// can tell a file that its disk has harmed from an older version, and needs no relay to do so.
package digests

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
)

// recordFile is in the folder of the files. Its dot keeps it from being taken for one of them.
const (
	recordFile   = ".digests.json"
	recordFormat = 1
)

type record struct {
	Format int `json:"format"`
	// Files has for each name the SHA-256 digests that it may have.
	Files map[string][]string `json:"files"`
}

// read returns an empty record in place of one that is lost, since that says nothing against any file.
func read(folder string) map[string][]string {
	r, err := disk.ReadJSON[record](filepath.Join(folder, recordFile), recordFormat)
	if err != nil || r.Files == nil {
		return map[string][]string{}
	}
	return r.Files
}

// Expect records the digest that a file has, or is about to be given. In the second
// case the one that it should have now stays good, since a crash may come in between.
func Expect(folder, name, sha256 string) error {
	files := read(folder)
	if slices.Contains(files[name], sha256) {
		return nil
	}
	next := []string{sha256}
	present := release.DigestOf(filepath.Join(folder, name))
	if present != sha256 && present != "" && (files[name] == nil || slices.Contains(files[name], present)) {
		next = append(next, present)
	}
	maps.DeleteFunc(files, func(other string, _ []string) bool {
		_, err := os.Lstat(filepath.Join(folder, other))
		return err != nil && !isStaged(folder, other)
	})
	files[name] = next
	return disk.WriteCheckedJSON(filepath.Join(folder, recordFile), &record{recordFormat, files})
}

// isStaged reports whether a file waits, under a name with a dot, to be put in place.
func isStaged(folder, name string) bool {
	_, err := os.Lstat(filepath.Join(folder, "."+name))
	return err == nil
}

// Check returns an error if a file is there, and is not what was fetched.
func Check(folder, name string) error {
	expected := read(folder)[name]
	if expected == nil {
		return nil
	}
	path := filepath.Join(folder, name)
	if _, err := os.Lstat(path); err != nil || slices.Contains(expected, release.DigestOf(path)) {
		return nil
	}
	return fmt.Errorf("%s is %w: it is not the file that was fetched", path, disk.ErrDamaged)
}
