package syslog

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
)

// socketBuffer is what the kernel is asked to hold of a burst.
const socketBuffer = 4 << 20

// receive reads datagrams until the socket fails or is closed. It never waits for the spool, so that a loss is
// ours to count on every system.
func (p *port) receive(udp *net.UDPConn) error {
	buffer := make([]byte, maxMessage)
	for {
		n, from, err := udp.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return fmt.Errorf("receive on %s: %w", p.address, err)
		}
		text := buffer[:n]
		switch {
		case isBlank(text):
		case p.udpRoom.TryAcquire(cost(text)):
			p.inbox.Put(&message{text: bytes.Clone(text), sender: senderOf(from), room: p.udpRoom})
		default:
			p.losses.add(queueFull, 1)
		}
	}
}

// isBlank reports whether text is no message, but what some senders keep a path open with.
func isBlank(text []byte) bool { return len(bytes.Trim(text, " \t\r\n\x00")) == 0 }

func senderOf(from netip.AddrPort) []byte { return from.Addr().Unmap().AppendTo(nil) }
