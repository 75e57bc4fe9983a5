package transport

import (
	"context"
	"math/bits"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/edgectl/edgectl/fleet"
)

// The bytes that each packet has beside its payload. TCP's include the timestamps that nearly all systems add.
const (
	ipv4Header, ipv6Header = 20, 40
	udpHeader, tcpHeader   = 8, 32
)

// Counter counts the IP packets' bytes of all the connections that share it. A nil one counts nothing.
// It asks each connection for its totals, so counting adds nothing to the cost of a packet.
type Counter struct {
	mu     sync.Mutex
	closed fleet.Bytes
	open   map[*func() fleet.Bytes]bool
}

// Total returns the bytes so far.
func (c *Counter) Total() fleet.Bytes {
	c.mu.Lock()
	defer c.mu.Unlock()
	total := c.closed
	for count := range c.open {
		total = total.Plus((*count)())
	}
	return total
}

// follow includes a connection's count in the total. The count is final once done has been called.
func (c *Counter) follow(count func() fleet.Bytes) (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[*func() fleet.Bytes]bool{}
	}
	c.open[&count] = true
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.open, &count)
		c.closed = c.closed.Plus(count())
	})
}

func ipHeader(ip net.IP) int64 {
	if ip.To4() != nil {
		return ipv4Header
	}
	return ipv6Header
}

func (c *Counter) followQUIC(conn *quic.Conn, to net.IP) {
	if c == nil {
		return
	}
	header := ipHeader(to) + udpHeader
	context.AfterFunc(conn.Context(), c.follow(func() fleet.Bytes {
		s := conn.ConnectionStats()
		return fleet.Bytes{Sent: int64(s.BytesSent) + header*int64(s.PacketsSent), Received: int64(s.BytesReceived) + header*int64(s.PacketsReceived)}
	}))
}

// addFailedQUIC estimates a handshake that failed, for which quic-go gives no count.
// It sends two full packets, and two more after each wait, which starts at 200 ms and doubles.
func (c *Counter) addFailedQUIC(took time.Duration, to net.IP) {
	if c == nil {
		return
	}
	packets := 2 * int64(bits.Len64(uint64(took/(200*time.Millisecond))+1))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed.Sent += packets * (firstPacketSize + ipHeader(to) + udpHeader)
}

// followTCP returns conn, counted.
func (c *Counter) followTCP(conn *net.TCPConn) net.Conn {
	if c == nil {
		return conn
	}
	counted := &countedConn{Conn: conn, socket: conn, header: ipv4Header + tcpHeader}
	if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		counted.header = ipHeader(remote.IP) + tcpHeader
	}
	counted.done = c.follow(counted.count)
	return counted
}

// countedConn takes its count from the kernel, where that has one. Elsewhere it estimates the packets from what passes.
type countedConn struct {
	net.Conn
	socket         syscall.Conn
	header         int64
	sent, received atomic.Int64
	done           func()
}

// usualSegment is the payload of a full TCP packet on most mobile networks.
const usualSegment = 1380

func (c *countedConn) estimate(n int, along, back *atomic.Int64) {
	packets := int64(n+usualSegment-1) / usualSegment
	along.Add(int64(n) + packets*c.header)
	back.Add((packets + 1) / 2 * c.header) // every second packet is acknowledged
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.estimate(n, &c.received, &c.sent)
	return n, err
}

func (c *countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.estimate(n, &c.sent, &c.received)
	return n, err
}

func (c *countedConn) count() fleet.Bytes {
	if counted, ok := kernelCount(c.socket, c.header); ok {
		return counted
	}
	return fleet.Bytes{Sent: c.sent.Load(), Received: c.received.Load()}
}

func (c *countedConn) Close() error {
	c.done()
	return c.Conn.Close()
}
