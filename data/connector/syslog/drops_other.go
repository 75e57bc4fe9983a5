//go:build !linux

package syslog

import "net"

// kernelDrops is unknown here, since only Linux counts them for each socket.
func kernelDrops(*net.UDPConn) (drops uint32, known bool) { return 0, false }
