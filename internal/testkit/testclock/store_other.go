//go:build !linux

package testclock

import "os"

// store has nothing to do, since Build skips the test before any process could read the file.
func store(*os.File, int64) error { return nil }
