//go:build unix

package consoles_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// listen serves each connection to a loopback port until the test ends, and returns the address.
func listen(t *testing.T, serve func(*net.TCPConn)) string {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	tf.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// forwarded returns a local address that leads through the bot to another.
func forwarded(t *testing.T, c *client.Client, bot, address string) (local string, forward *client.Forward) {
	t.Helper()
	forward, err := c.OpenForward(t.Context(), bot, address, nil)
	tf.Check(t, err)
	t.Cleanup(forward.Close)
	return listen(t, func(conn *net.TCPConn) { _ = forward.Carry(conn) }), forward
}

// exchange sends data, half-closes, and returns all that comes back.
func exchange(address string, data []byte) ([]byte, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	go func() {
		_, _ = conn.Write(data) // the read fails too
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	return io.ReadAll(conn)
}

func TestAForwardCarriesManyConnectionsWithHalfClose(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		answersAtTheEnd := listen(t, func(conn *net.TCPConn) {
			all, _ := io.ReadAll(conn)
			_, _ = conn.Write(all)
		})
		f.AddBot(tf.BotSpec{Name: "a", Policy: fmt.Sprintf("allow: {forward: [%q]}", answersAtTheEnd)})
		local, _ := forwarded(t, f.Client, "a", answersAtTheEnd)
		var all sync.WaitGroup
		for i := range 22 {
			all.Go(func() {
				data := make([]byte, 1<<i-1)
				_, _ = rand.Read(data)
				if back, err := exchange(local, data); err != nil || !bytes.Equal(back, data) {
					t.Errorf("%d bytes of %d came back: %v", len(back), len(data), err)
				}
			})
		}
		all.Wait()
	})
}
