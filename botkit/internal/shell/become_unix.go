//go:build unix

package shell

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/edgectl/edgectl/internal/disk"
)

// become turns this process into the shell at path, so that whatever started it sees no change.
// The flags that it was started with have been saved. It returns only if it fails.
func (s *shell) become(path string) error {
	_ = os.Unsetenv("EDGECTL_TOKEN") // it has been spent
	env := os.Environ()
	if own, err := os.Executable(); err == nil && os.Getenv(starterVariable) == "" && !runsShellFile(s.Dir) {
		env = append(env, starterVariable+"="+own)
	}
	return syscall.Exec(path, []string{path, "bot", "shell", "--dir", s.Dir}, env)
}

// replaceRunning renames a file over one that may be running.
func replaceRunning(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(to))
}
