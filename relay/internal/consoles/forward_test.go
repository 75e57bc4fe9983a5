//go:build unix

package consoles_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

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
		answersAtTheEnd := tf.ServeTCP(t, func(conn *net.TCPConn) {
			all, _ := io.ReadAll(conn)
			_, _ = conn.Write(all)
		})
		addBot(f, "a", answersAtTheEnd)
		local, _ := tf.Forwarded(t, f.Client, "a", answersAtTheEnd)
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

func TestAForwardReachesOnlyAListedAddressAndSaysIfThatIsClosed(t *testing.T) {
	f, unlisted, closed := start(t), startEchoService(t), tf.FreeAddress(t)
	addBot(f, "a", closed)
	wantProblem(t, failure(f.OpenForward(t.Context(), "a", unlisted.address, nil)), http.StatusForbidden, "does not allow")
	wantProblem(t, failure(f.OpenForward(t.Context(), "a", "a\x1b:1", nil)), http.StatusBadRequest, "a host and a port")

	local, forward := tf.Forwarded(t, f.Client, "a", closed)
	wantProblem(t, carry(t, forward), http.StatusBadGateway, "could not connect to "+closed)
	conn, err := net.Dial("tcp", local)
	if err == nil { // the reset may come before the dial returns
		defer conn.Close()
		_, err = io.ReadAll(conn)
	}
	wantReset(t, err)
	awaitAudit(t, f, "forward.connection admin [failed] "+closed)
}

func TestAConnectionThatEitherEndResetsIsResetAtTheOther(t *testing.T) {
	f, service := start(t), startEchoService(t)
	resets := tf.ServeTCP(t, func(conn *net.TCPConn) {
		_, _ = conn.Read([]byte{0})
		_, _ = conn.Write([]byte("a part"))
		_ = conn.SetLinger(0)
	})
	addBot(f, "a", resets, service.address)
	local, _ := tf.Forwarded(t, f.Client, "a", resets)
	conn := dial(t, local)
	got(conn.Write([]byte{1}))
	wantReset(t, failure(io.ReadAll(conn)))

	local, _ = tf.Forwarded(t, f.Client, "a", service.address)
	conn = dialEcho(t, local)
	tf.Check(t, conn.SetLinger(0))
	tf.Check(t, conn.Close())
	service.awaitReset(t)
}

func TestTheAnswerOfAServerThatHangsUpWithoutReadingArrives(t *testing.T) {
	const answer = "413 Content Too Large"
	f := start(t)
	curt := tf.ServeTCP(t, func(conn *net.TCPConn) {
		_, _ = conn.Read([]byte{0})
		_, _ = conn.Write([]byte(answer))
	})
	addBot(f, "a", curt)
	local, _ := tf.Forwarded(t, f.Client, "a", curt)
	if back, err := exchange(local, make([]byte, 8<<20)); string(back) != answer {
		t.Errorf("got %q and %v", back, err)
	}
}
