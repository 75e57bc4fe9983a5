//go:build linux || darwin

package transfer

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// nextData returns the first span of within that is not a hole. It is empty, and at the end, if there is none.
func nextData(f *os.File, within span) span {
	start, err := f.Seek(within.start, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) || err == nil && start >= within.end {
		return span{within.end, within.end}
	}
	if err != nil {
		return within // this file system does not say
	}
	end, err := f.Seek(start, unix.SEEK_HOLE)
	if err != nil || start < within.start || end <= start {
		return within
	}
	return span{start, min(end, within.end)}
}

// window is how many items this end can have unanswered. Each may hold a file or a folder
// open, and the copies to or from many bots must together leave the process some of its own.
func window() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // if that fails, the window is the least
	return int(min(max(limit.Cur/32, minWindow), maxWindow))
}
