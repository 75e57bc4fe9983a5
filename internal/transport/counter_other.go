//go:build !linux

package transport

import (
	"syscall"

	"github.com/edgectl/edgectl/fleet"
)

func kernelCount(syscall.Conn, int64) (fleet.Bytes, bool) { return fleet.Bytes{}, false }
