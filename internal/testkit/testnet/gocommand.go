package testnet

import (
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Go returns a go command that runs in dir, with env added to its environment.
// It builds as a release does: with no cgo and no race detector.
func Go(dir string, env []string, args ...string) *exec.Cmd {
	flags := strings.ReplaceAll(os.Getenv("GOFLAGS"), "-race", "")
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	cmd.Env = slices.Concat(os.Environ(), []string{"CGO_ENABLED=0", "GOFLAGS=" + flags}, env)
	return cmd
}
