// Package testclock gives a process of a built program a wall clock that a test can move, before it
// starts and while it runs. Its monotonic clock, the times that the kernel gives to files, and the machine's clock stay true.
//
//	clock := testclock.New(t)
//	clock.Set(2 * testclock.Year)
//	relay := testfleet.Spawn(t, []string{clock.Env()}, testclock.Binary(t), "relay", "serve", ...)
//	clock.Set(0)
//
// It works on linux/amd64. Elsewhere the test is skipped.
package testclock

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testclock/shifted"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// Day and Year are for offsets.
const (
	Day  = 24 * time.Hour
	Year = 365 * Day
)

// Binary returns an edgectl executable that obeys a Clock.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, "./cmd/edgectl")
}

// Build is testfleet.Build for a program that is to obey a Clock. It adds one import to the main package, and so costs only a link.
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("a process's clock can be shifted only on linux/amd64")
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		filepath.Join(tf.Root(), pkg, "shifted_clock.go"): filepath.Join(tf.Root(), "internal/testkit/testclock/testdata/import.go"),
	}})
	tf.Check(t, err)
	dir, unlock := tf.LockCache(t, string(overlay))
	defer unlock()
	path := tf.Write(t, filepath.Join(dir, "overlay.json"), string(overlay))
	return tf.Build(t, pkg, slices.Concat(flags, []string{"-overlay=" + path})...)
}

// Clock is the wall clock of each process that has its Env, and of their children. It begins true.
type Clock struct {
	t      testing.TB
	file   *os.File
	offset atomic.Int64
}

// New returns a clock that lasts until the test ends.
func New(t testing.TB) *Clock {
	t.Helper()
	file, err := os.CreateTemp(t.TempDir(), "clock")
	tf.Check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	c := &Clock{t: t, file: file}
	c.Set(0)
	return c
}

// Env returns the entry for a process's environment.
func (c *Clock) Env() string { return shifted.Variable + "=" + c.file.Name() }

// Set puts the clock ahead of the true time by offset, in whole seconds, or behind if that is negative. It takes effect at once.
func (c *Clock) Set(offset time.Duration) {
	c.t.Helper()
	offset = offset.Truncate(time.Second)
	c.offset.Store(int64(offset))
	tf.Check(c.t, store(c.file, int64(offset/time.Second)))
}

// Now returns the time that the clock shows.
func (c *Clock) Now() time.Time { return time.Now().Round(0).Add(time.Duration(c.offset.Load())) }
