package testnet

import (
	"errors"
	"math/rand/v2"
	"net"
	"runtime"
	"strconv"
	"syscall"
	"testing"
)

// Tests' ports lie below those that a system hands out, so no outgoing connection takes one.
const firstPort, ports = 10000, 10000

// FreeAddress returns a loopback address whose port is free for TCP and UDP, and stays the test's
// own while its server is down. Tests in other processes know so by a socket that it holds meanwhile.
func FreeAddress(t testing.TB) string {
	t.Helper()
	address := func(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
	for range 1000 {
		port := firstPort + rand.IntN(ports)
		claim, err := net.ListenPacket("udp", address(port+ports))
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if unused(address(port)) {
			return address(port)
		}
	}
	t.Fatal("no port is free")
	return ""
}

func unused(address string) bool {
	// A child that was forked meanwhile would keep these sockets open until it has started. Elsewhere net takes this lock itself.
	if runtime.GOOS == "linux" {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return false
	}
	udp, err := net.ListenPacket("udp", address)
	return errors.Join(err, tcp.Close()) == nil && udp.Close() == nil
}
