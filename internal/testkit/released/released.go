// Package released builds the released version from the repository's history. Its tests hold today's code to
// what that version stored, sent and documented, with real processes of both.
package released

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

const (
	// Commit is the commit that was released.
	Commit = "502f6845096a4feec2cd3a7be8d2d36a0900e7cd"
	// Version is what the released executable reports.
	Version = "0.1.0"
	// TodayVersion is what today's executable reports. It is later than any release.
	TodayVersion = "999.0.0"
)

// Source returns a folder with the released source, which is kept between runs and must not be changed.
// It skips the test under -short, and in a checkout that has no history.
func Source(t testing.TB) string {
	t.Helper()
	testnet.Slow(t)
	needHistory(t, tf.Root())
	dir, unlock := tf.LockCache(t, "released", Commit)
	defer unlock()
	source := filepath.Join(dir, "source")
	if _, err := os.Stat(source); err == nil {
		return source
	}

	packed, err := git(tf.Root(), "archive", "--format=zip", Commit)
	tf.Check(t, err)
	files, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	tf.Check(t, err)
	// The folder gets its name once it is whole, so a run that was cut short leaves nothing that passes for it.
	draft := filepath.Join(dir, "draft")
	tf.Check(t, os.RemoveAll(draft))
	tf.Check(t, os.CopyFS(draft, files))
	tf.Check(t, os.Rename(draft, source))
	return source
}

// Binary returns the released edgectl.
func Binary(t testing.TB) string {
	t.Helper()
	return tf.Program{Module: Source(t), Package: "./cmd/edgectl", Flags: versionFlags(Version)}.Build(t)
}

// TodayBinary returns this checkout's edgectl, with a version to which a bot can be upgraded.
func TodayBinary(t testing.TB) string {
	t.Helper()
	return tf.Build(t, "./cmd/edgectl", versionFlags(TodayVersion)...)
}

func versionFlags(version string) []string {
	return []string{"-ldflags=-s -w -X main.version=" + version}
}

// needHistory skips the test unless the checkout at root has Commit. With EDGECTL_TEST_ALL only a source archive or a shallow
// clone may lack it, so that these tests cannot stop running unnoticed.
func needHistory(t testing.TB, root string) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		t.Skip("this test builds the released version from git's history, and this source is not a clone")
	}
	_, missing := git(root, "cat-file", "-e", Commit+"^{commit}")
	if missing == nil {
		return
	}
	shallow, _ := git(root, "rev-parse", "--is-shallow-repository")
	if strings.TrimSpace(string(shallow)) == "true" {
		t.Skip("this test builds the released version from git's history, and this clone is shallow: run git fetch --unshallow")
	}
	if testnet.NothingMayBeSkipped() {
		t.Fatalf("the released version cannot be read from git's history: %v", missing)
	}
	t.Skipf("this test builds the released version, which cannot be read from git's history: %v", missing)
}

func git(dir string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("git", args...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return output, nil
}
