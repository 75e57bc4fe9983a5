//go:build !linux

package partial

import (
	"errors"
	"io/fs"
	"os"
)

// Only Linux can wait for the sync of a whole file system.
func syncFileSystem(*os.File) error { return errors.ErrUnsupported }

func deviceOf(fs.FileInfo) uint64 { return 0 }

func writeFailure(*os.File) error { return nil }
