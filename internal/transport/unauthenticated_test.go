package transport

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// withUntrusted adds /read, which takes whatever it is sent from a caller that it never trusts.
func withUntrusted(r *relay) *relay {
	r.mux.HandleFunc("/read", func(_ http.ResponseWriter, req *http.Request) { _, _ = io.Copy(io.Discard, req.Body) })
	return r
}

func TestOnlyATrustedCallerMayStay(t *testing.T) {
	testnet.Slow(t)
	eachKind(t, func(t *testing.T, kind Kind) {
		t.Parallel()
		r := startRelay(t, func(l *limits) { l.stay = time.Second })
		// On a starved machine, a caller's time can be up before it has been heard.
		var trusted Stream
		var stranger *Conn
		must(0, persist(t, func() error {
			conn, err := r.dialer(kind).Dial(t.Context(), direct(r.Addr()), "")
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = conn.Close() })
			if trusted, err = conn.Open(t.Context(), "/echo"); err != nil {
				return err
			}
			return bounce(trusted, 1)
		}))
		must(0, persist(t, func() (err error) {
			stranger, err = r.dialer(kind).Dial(t.Context(), direct(r.Addr()), "")
			return err
		}))
		defer stranger.Close()
		receive(t, stranger.Done())
		mustBounce(t, trusted, 1)
	})
}

func TestAStrangerMaySendOnlySoMuch(t *testing.T) {
	testnet.Slow(t)
	for name, overdo := range map[string]func(*testing.T, *Conn){
		"bytes": func(t *testing.T, conn *Conn) { _, _ = io.CopyN(open(t, conn, "/read"), zeros{}, 2<<20) },
		"requests": func(t *testing.T, conn *Conn) {
			for range defaultLimits().requests + 1 {
				open(t, conn, "/read")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, kind Kind) {
				r := withUntrusted(startRelay(t, func(l *limits) { l.stay, l.patience = time.Hour, 100*time.Millisecond }))
				conn := r.dial(t, kind)
				overdo(t, conn)
				receive(t, conn.Done())
			})
		})
	}
}

func TestAFirstRequestMayBeLargeIfItAuthenticates(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		t.Parallel()
		r := startRelay(t, func(l *limits) { l.patience = time.Hour })
		r.mux.HandleFunc("/late", func(w http.ResponseWriter, req *http.Request) {
			time.Sleep(600 * time.Millisecond) // a slow look in the registry
			Trust(req)
			fmt.Fprint(w, must(io.Copy(io.Discard, req.Body)))
		})
		if got, err := call(r.dial(t, kind), "/late", io.LimitReader(zeros{}, 2e6)); got != "2000000" {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestHugeHeadersAreRefused(t *testing.T) {
	testnet.Slow(t)
	eachKind(t, func(t *testing.T, kind Kind) {
		if got, err := call(startRelay(t).dial(t, kind), "/who?"+strings.Repeat("x", 2*maxHeaderBytes), nil); err == nil && strings.Contains(got, "edgectl-test") {
			t.Fatal("the handler ran")
		}
	})
}

func TestAtTheLimitTheMostCrowdedAddressGivesWay(t *testing.T) {
	l := newUnauthenticated(limits{guests: 4, stay: time.Hour, patience: time.Hour})
	out := make(chan string, 10)
	admit := func(remote string) *guest { return l.admit(H2, remote, func() { out <- remote }) }
	admit("192.0.2.1:1")
	for i := range 3 {
		admit(fmt.Sprintf("[2001:db8::%d]:1", i+1))
	}
	if admit("[2001:db8::4]:1") != nil {
		t.Fatal("the crowd got more than there is room for")
	}
	newcomer := admit("192.0.2.2:1")
	if got := receive(t, out); newcomer == nil || got != "[2001:db8::1]:1" {
		t.Fatalf("%s was put out", got)
	}
	l.patience = 0
	if admit("[2001:db8::5]:1") == nil || receive(t, out) != "[2001:db8::2]:1" {
		t.Fatal("a guest that had had its time kept its place")
	}
	newcomer.trust()
	if l.count != 3 || len(l.sources) != 2 {
		t.Fatalf("%d guests from %d sources are left", l.count, len(l.sources))
	}
}

func TestAFloodLeavesTrustedConnectionsAlone(t *testing.T) {
	const room = 16
	r := startRelay(t, func(l *limits) { l.guests, l.patience = room, 0 })
	var links []Stream
	for _, kind := range Kinds() {
		links = append(links, open(t, r.dial(t, kind), "/echo"))
		mustBounce(t, links[len(links)-1], 1, 1)
	}

	var flood errgroup.Group
	sessions := make([]string, 10*room)
	for _, kind := range Kinds() {
		flood.Go(func() error {
			for range 2 * room {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				if conn, err := r.dialer(kind).Dial(ctx, direct(r.Addr()), ""); err == nil {
					t.Cleanup(func() { _ = conn.Close() })
				}
				cancel()
			}
			return nil
		})
	}
	flood.Go(func() error {
		for i := range sessions {
			mute, err := net.Dial("tcp", r.Addr())
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = mute.Close() })
			sessions[i] = rand.Text()
			r.knockOnTunnel("do=poll&open=1&s=" + sessions[i])
		}
		return nil
	})
	for over := background(flood.Wait); over != nil; {
		select {
		case err := <-over:
			must(0, err)
			over = nil
		default:
		}
		for _, link := range links {
			mustBounce(t, link, 1000)
		}
	}

	alive := 0
	for _, id := range sessions {
		if r.knockOnTunnel("do=poll&s="+id) == http.StatusOK {
			alive++
		}
	}
	if alive > room {
		t.Fatalf("%d sessions are open, with room for %d", alive, room)
	}
}

func TestStrangersSessionsLeaveRoomForConnectionsFromTheSameProxy(t *testing.T) {
	const room = 8
	r := startRelay(t, func(l *limits) { l.guests, l.patience = room, time.Hour })
	for i := range 3 * room {
		// Each holds its connection open. Once the sessions are full it is refused, but it is heard.
		conn := must(net.Dial("tcp", r.TunnelAddr()))
		defer conn.Close()
		fmt.Fprintf(conn, "GET %s?do=sse&open=1&hold=15000&s=%s HTTP/1.1\r\nHost: relay\r\n\r\n", tunnelPath, rand.Text())
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			t.Fatalf("connection %d: %v", i, err)
		}
	}
	if got := r.knockOnTunnel("do=poll&open=1&s=" + rand.Text()); got != http.StatusTooManyRequests {
		t.Fatalf("one session too many got %d", got)
	}
}

func TestAThousandUnauthenticatedCallersMayShareOneAddress(t *testing.T) {
	roomy := defaultLimits()
	roomy.stay = time.Hour
	l := newUnauthenticated(roomy)
	for i := range 1000 {
		if l.admit(H3, fmt.Sprint("192.0.2.1:", i+1), func() {}) == nil || l.count != i+1 {
			t.Fatalf("guest %d got no place of its own", i)
		}
	}
}

// The limit is low so that the crowd can be. A thousand handshakes at once would starve the
// test's own connections for longer than deadAfter.
func TestMoreBotsThanThereIsRoomForAllGetInFromOneAddress(t *testing.T) {
	t.Parallel()
	const room = 6
	r := startRelay(t, func(l *limits) { l.guests = room })
	var bots errgroup.Group
	for i := range 4 * room {
		bots.Go(func() error {
			return persist(t, func() error {
				conn, err := r.dialer(Kinds()[i%4]).Dial(t.Context(), direct(r.Addr()), "")
				if err == nil {
					t.Cleanup(func() { _ = conn.Close() }) // those who are in must leave room for the rest
					_, err = call(conn, "/who", nil)
				}
				return err
			})
		})
	}
	if err := bots.Wait(); err != nil {
		t.Fatal(err)
	}
}
