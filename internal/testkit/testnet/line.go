package testnet

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Line says what a Path does to packets, in each direction alike. The zero Line passes them all at once.
type Line struct {
	// BitsPerSecond is the rate of IP bytes, or 0 for no limit.
	BitsPerSecond int64
	RoundTrip     time.Duration
	// Queue is the longest that a packet may wait for its turn at that rate; a later one is dropped, as a router
	// does. It is by default RoundTrip, the usual size of a router's buffer, and at least 20 ms.
	Queue time.Duration
	// Loss is the share of packets, from 0 to 1, that are lost at random. Seed decides which.
	Loss float64
	Seed uint64
	// DropTCP and DropUDP drop every packet of that protocol, without a word to the sender.
	DropTCP, DropUDP bool
}

// Traffic counts what one end has sent into a Path, with the IP headers, whether or not it arrived.
type Traffic struct {
	Bytes, Packets     int64
	TCPBytes, UDPBytes int64
	// Blocked, Overflowed and Lost count the packets that were dropped: for their protocol, by a full queue, and at random.
	Blocked, Overflowed, Lost int64
	// Late counts the packets that a busy machine delivered over 10 ms after their time. Many of them spoil a measurement.
	Late int64
}

const (
	shortestQueue = 20 * time.Millisecond
	tolerance     = 10 * time.Millisecond

	ipv4HeaderSize = 20
	protocolOffset = 9
	protocolTCP    = 6
	protocolUDP    = 17
)

// direction decides the fate of the packets that go one way.
type direction struct {
	mu      sync.Mutex
	line    Line
	dice    *rand.Rand
	traffic Traffic
	// idleAt is when the last packet in the queue will have been sent.
	idleAt time.Time
}

// set changes the line. Each direction has its own stream of the seed's numbers.
func (d *direction) set(line Line, stream uint64) {
	if line.Queue == 0 {
		line.Queue = max(line.RoundTrip, shortestQueue)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.line = line
	d.dice = rand.New(rand.NewPCG(line.Seed, stream))
}

func (d *direction) counted() Traffic {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.traffic
}

func (d *direction) countLate() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.traffic.Late++
}

// admit counts an IPv4 packet that is sent now, and returns when it arrives, if it does.
func (d *direction) admit(data []byte, now time.Time) (due time.Time, arrives bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	size := int64(len(data))
	d.traffic.Bytes += size
	d.traffic.Packets++
	blocked := false
	switch data[protocolOffset] {
	case protocolTCP:
		d.traffic.TCPBytes += size
		blocked = d.line.DropTCP
	case protocolUDP:
		d.traffic.UDPBytes += size
		blocked = d.line.DropUDP
	}
	if blocked {
		d.traffic.Blocked++
		return time.Time{}, false
	}
	if d.idleAt.Before(now) {
		d.idleAt = now
	}
	if d.idleAt.Sub(now) > d.line.Queue {
		d.traffic.Overflowed++
		return time.Time{}, false
	}
	if d.line.BitsPerSecond > 0 {
		d.idleAt = d.idleAt.Add(time.Duration(8*size) * time.Second / time.Duration(d.line.BitsPerSecond))
	}
	// A packet that is lost has used its time on the line, as on a radio link.
	if d.dice.Float64() < d.line.Loss {
		d.traffic.Lost++
		return time.Time{}, false
	}
	return d.idleAt.Add(d.line.RoundTrip / 2), true
}
