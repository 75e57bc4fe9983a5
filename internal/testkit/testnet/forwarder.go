package testnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Forwarder passes TCP and UDP from one loopback port to a target, with faults on demand.
// It ends TCP at each side, so for loss or a limited rate use a Path.
type Forwarder struct {
	// Sent and Received count the bytes that have gone to the target, and that have come from it.
	Sent, Received atomic.Int64

	target string
	tcp    net.Listener
	udp    *net.UDPConn
	work   sync.WaitGroup
	stop   func()

	dropUDP atomic.Bool
	delay   atomic.Int64

	mu     sync.Mutex
	life   context.Context // ends at Close
	era    context.Context // ends at the next Cut
	endEra func()
	hole   chan struct{} // not nil in a black hole, and closed at its end
}

// Forward starts a Forwarder that ends with the test.
func Forward(t testing.TB, target string) *Forwarder {
	t.Helper()
	f, err := NewForwarder(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// NewForwarder starts a Forwarder to the HOST:PORT target.
func NewForwarder(target string) (*Forwarder, error) {
	f := &Forwarder{target: target}
	var err error
	// The port that the system picks for TCP may be taken for UDP.
	for try := 0; f.udp == nil; try++ {
		if f.tcp, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return nil, err
		}
		if f.udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(f.Addr()))); err != nil {
			_ = f.tcp.Close()
			if try == 20 {
				return nil, fmt.Errorf("find a port for both TCP and UDP: %w", err)
			}
		}
	}
	_ = f.udp.SetReadBuffer(socketBuffer)
	f.life, f.stop = context.WithCancel(context.Background())
	f.era, f.endEra = context.WithCancel(f.life)
	f.work.Go(f.acceptTCP)
	f.work.Go(f.readUDP)
	return f, nil
}

// Addr returns the address to dial in place of the target.
func (f *Forwarder) Addr() string { return f.tcp.Addr().String() }

// Close ends every connection and frees the port.
func (f *Forwarder) Close() error {
	f.stop()
	err := errors.Join(f.tcp.Close(), f.udp.Close())
	f.work.Wait()
	return err
}

// Cut ends the current connections, and lets new ones through. TCP is closed at both ends.
// UDP has no such signal: its flows fall silent for good, so QUIC's ends must time out.
func (f *Forwarder) Cut() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.endEra()
	f.era, f.endEra = context.WithCancel(f.life)
}

// BlackHole lets nothing through while on, not even the end of a connection. Datagrams
// are lost. TCP data is held and arrives afterwards, as retransmission would bring it.
func (f *Forwarder) BlackHole(on bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if on && f.hole == nil {
		f.hole = make(chan struct{})
	} else if !on && f.hole != nil {
		close(f.hole)
		f.hole = nil
	}
}

// DropUDP drops every datagram silently while on.
func (f *Forwarder) DropUDP(on bool) { f.dropUDP.Store(on) }

// SetDelay delays each direction by oneWay, so a round trip takes twice that.
func (f *Forwarder) SetDelay(oneWay time.Duration) { f.delay.Store(int64(oneWay)) }

const socketBuffer = 4 << 20

// packet is data on its way. Nil data is the end of a TCP stream.
type packet struct {
	data []byte
	due  time.Time
}

func (f *Forwarder) state() (era context.Context, hole chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.era, f.hole
}

// after returns the time that is this many one-way trips from now.
func (f *Forwarder) after(trips int64) time.Time {
	return time.Now().Add(time.Duration(trips * f.delay.Load()))
}

// await waits for due and then for the end of any black hole. It returns false if ctx ends first.
func (f *Forwarder) await(ctx context.Context, due time.Time) bool {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	if _, hole := f.state(); hole != nil {
		select {
		case <-hole:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

func (f *Forwarder) acceptTCP() {
	for {
		near, err := f.tcp.Accept()
		if err != nil {
			return
		}
		era, _ := f.state()
		f.work.Go(func() { f.forwardTCP(era, near) })
	}
}

func (f *Forwarder) forwardTCP(era context.Context, near net.Conn) {
	ctx, cancel := context.WithCancel(era)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = near.Close() })
	// TCP's handshake takes a round trip.
	if !f.await(ctx, f.after(2)) {
		return
	}
	far, err := new(net.Dialer).DialContext(ctx, "tcp", f.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = far.Close() })
	var both sync.WaitGroup
	both.Go(func() { f.copyTCP(ctx, far, near, &f.Sent) })
	f.copyTCP(ctx, near, far, &f.Received)
	both.Wait()
}

func (f *Forwarder) copyTCP(ctx context.Context, to net.Conn, from io.Reader, count *atomic.Int64) {
	line := make(chan packet, 512)
	f.work.Go(func() {
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			count.Add(int64(n))
			p := packet{bytes.Clone(buffer[:n]), f.after(1)}
			if err != nil {
				p.data = nil
			}
			select {
			case line <- p:
			case <-ctx.Done():
				err = ctx.Err()
			}
			if err != nil {
				close(line)
				return
			}
		}
	})
	for p := range line {
		if !f.await(ctx, p.due) || p.data == nil {
			break
		}
		if _, err := to.Write(p.data); err != nil {
			break
		}
	}
	_ = to.(*net.TCPConn).CloseWrite()
}

func (f *Forwarder) readUDP() {
	// A flow that was cut stays here, so that its sender does not get a new one.
	flows := map[netip.AddrPort]func([]byte){}
	buffer := make([]byte, 64<<10)
	for f.life.Err() == nil {
		n, from, err := f.udp.ReadFromUDPAddrPort(buffer)
		if err != nil {
			continue
		}
		if flows[from] == nil {
			flows[from] = f.newFlow(from)
		}
		f.Sent.Add(int64(n))
		flows[from](buffer[:n])
	}
}

// newFlow returns the function that sends near's datagrams to the target.
func (f *Forwarder) newFlow(near netip.AddrPort) func([]byte) {
	era, _ := f.state()
	far, err := net.Dial("udp", f.target)
	if err != nil {
		return func([]byte) {}
	}
	_ = far.(*net.UDPConn).SetReadBuffer(socketBuffer)
	context.AfterFunc(era, func() { _ = far.Close() })
	back := f.udpLine(era, func(data []byte) { _, _ = f.udp.WriteToUDPAddrPort(data, near) })
	f.work.Go(func() {
		buffer := make([]byte, 64<<10)
		for era.Err() == nil {
			if n, err := far.Read(buffer); err == nil {
				f.Received.Add(int64(n))
				back(buffer[:n])
			}
		}
	})
	return f.udpLine(era, func(data []byte) { _, _ = far.Write(data) })
}

// udpLine returns a function that passes datagrams, or not, to deliver.
func (f *Forwarder) udpLine(ctx context.Context, deliver func([]byte)) func([]byte) {
	line := make(chan packet, 4096)
	f.work.Go(func() {
		for {
			select {
			case p := <-line:
				if f.await(ctx, p.due) {
					deliver(p.data)
				}
			case <-ctx.Done():
				return
			}
		}
	})
	return func(data []byte) {
		if _, hole := f.state(); hole != nil || f.dropUDP.Load() {
			return
		}
		select {
		case line <- packet{bytes.Clone(data), f.after(1)}:
		default:
		}
	}
}
