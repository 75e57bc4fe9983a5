package testnet

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

// echoes returns a Forwarder to a server that echoes on network, and a connection through it.
func echoes(t *testing.T, network string) (*Forwarder, func() net.Conn) {
	var target net.Addr
	if network == "tcp" {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		t.Cleanup(func() { _ = l.Close() })
		target = l.Addr()
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
			}
		}()
	} else {
		socket, err := net.ListenPacket("udp", "127.0.0.1:0")
		check(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		target = socket.LocalAddr()
		go func() {
			b := make([]byte, 1)
			for _, from, err := socket.ReadFrom(b); err == nil; _, from, err = socket.ReadFrom(b) {
				_, _ = socket.WriteTo(b, from)
			}
		}()
	}
	f := Forward(t, target.String())
	return f, func() net.Conn {
		conn, err := net.Dial(network, f.Addr())
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
}

func ping(conn net.Conn, patience time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = conn.Write([]byte{1})
	_, err := conn.Read(make([]byte, 1))
	return err
}

func TestEachFaultStopsTrafficUntilItIsLifted(t *testing.T) {
	Slow(t)
	for name, c := range map[string]struct {
		network string
		fault   func(*Forwarder, bool)
	}{
		"black hole on TCP": {"tcp", (*Forwarder).BlackHole},
		"black hole on UDP": {"udp", (*Forwarder).BlackHole},
		"UDP dropped":       {"udp", (*Forwarder).DropUDP},
		"delay":             {"tcp", func(f *Forwarder, on bool) { f.SetDelay(map[bool]time.Duration{true: time.Second}[on]) }},
	} {
		t.Run(name, func(t *testing.T) {
			f, dial := echoes(t, c.network)
			conn := dial()
			check(t, ping(conn, time.Minute))
			c.fault(f, true)
			if err := ping(conn, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("got %v, want silence", err)
			}
			c.fault(f, false)
			check(t, ping(conn, time.Minute))
		})
	}
}

func TestCutEndsOldConnectionsAndLetsNewOnesThrough(t *testing.T) {
	for _, network := range []string{"tcp", "udp"} {
		f, dial := echoes(t, network)
		conn := dial()
		check(t, ping(conn, time.Minute))
		f.Cut()
		if ping(conn, 50*time.Millisecond) == nil {
			t.Errorf("%s survived the cut", network)
		}
		check(t, ping(dial(), time.Minute))
	}
}
