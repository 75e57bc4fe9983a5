//go:build !linux

package transport

import "net"

// tuneForPath does nothing, since only Linux lets a program choose how one connection meets congestion.
func tuneForPath(net.Conn) {}
