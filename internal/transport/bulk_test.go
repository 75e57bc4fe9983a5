package transport

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
)

// linkBy returns a connection of a dialer that may also use TCP, and the count of that connection's dials for bulk.
func (r *relay) linkBy(t *testing.T, kind Kind, address string) (*Conn, *atomic.Int32) {
	var conn *Conn
	if err := persist(t, func() (err error) {
		conn, err = r.dialer(Auto).dialOne(t.Context(), kind, address)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	dials, dial := new(atomic.Int32), conn.detour.dial
	conn.detour.idle = blockedRest
	conn.detour.dial = func(ctx context.Context) (*Conn, error) {
		dials.Add(1)
		return dial(ctx)
	}
	return conn, dials
}

func eachLink(t *testing.T, test func(*testing.T, Kind)) {
	for _, kind := range []Kind{H3, H2} {
		t.Run(string(kind), func(t *testing.T) { test(t, kind) })
	}
}

// serveWay has /way say whether it was asked on a lane or on the link.
func (r *relay) serveWay() {
	r.mux.HandleFunc("/way", func(w http.ResponseWriter, request *http.Request) {
		Trust(request)
		fmt.Fprint(w, map[bool]string{true: "lane", false: "link"}[guestOf(request).isLane.Load()])
	})
}

func wayOf(t *testing.T, bulk Bulk) string {
	response := must(bulk.RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodGet, Origin+"/way", nil)))) //nolint:bodyclose // it is closed below
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if err := persist(t, func() error {
		if !holds() {
			return errors.New("waited in vain until " + what)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
}

func openBulk(t *testing.T, conn *Conn, size int64, path string) Stream {
	bulk := conn.Bulk(size)
	bulk.Uncapped = true // so that movingOf finds no wrapper
	stream := must(bulk.Open(t.Context(), path))
	t.Cleanup(func() { _ = stream.Close() })
	return stream
}

func movingOf(s Stream) *movingStream { return s.(*movingStream) }

// bounceUntilMoved sends an echo bulk until both directions are on a lane.
func bounceUntilMoved(t *testing.T, s Stream) {
	t.Helper()
	until(t, "the stream moved", func() bool {
		mustBounce(t, s, 2*minBulk)
		return movingOf(s).readsSecond && movingOf(s).isAccepted.Load()
	})
}

func (d *detour) laneCount() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.lanes)
}

func (d *detour) isResting() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.restUntil.IsZero()
}

func TestOnlyWhatIsLargePaysForALaneAndTheNextReusesIt(t *testing.T) {
	eachLink(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		r.serveWay()
		conn, dials := r.linkBy(t, kind, r.Addr())
		stream := openBulk(t, conn, AnySize, "/echo")
		mustBounce(t, stream, 1, 100, minBulk/4)
		if way := wayOf(t, conn.Bulk(minBulk-1)); way != "link" || dials.Load() != 0 {
			t.Fatalf("what is small went by the %s, and dialled %d times", way, dials.Load())
		}
		until(t, "a large request took a lane", func() bool { return wayOf(t, conn.Bulk(minBulk)) == "lane" })
		bounceUntilMoved(t, stream)
		if dials.Load() != 1 {
			t.Errorf("it dialled %d times", dials.Load())
		}
	})
}

func TestALaneIsClosedWhenIdleAndWithItsLink(t *testing.T) {
	r := startRelay(t)
	r.serveWay()
	conn, _ := r.linkBy(t, H3, r.Addr())
	conn.detour.idle = 0
	stream := openBulk(t, conn, AnySize, "/echo")
	bounceUntilMoved(t, stream)
	_ = stream.Close()
	until(t, "the idle lane was closed", func() bool { return conn.detour.laneCount() == 0 })
	if conn.detour.isResting() {
		t.Error("that counted as a failure of TCP")
	}

	stream = openBulk(t, conn, AnySize, "/echo")
	bounceUntilMoved(t, stream)
	_ = conn.Close()
	until(t, "the lane ended with its link", func() bool { return conn.detour.laneCount() == 0 })
	if _, err := stream.Read(make([]byte, 1)); err == nil {
		t.Error("the stream outlived its link")
	}
}

// Each stream ends its writing at another point of its move.
func TestAStreamThatMovesKeepsEveryByteInOrderAndItsEnd(t *testing.T) {
	eachLink(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		conn, _ := r.linkBy(t, kind, r.Addr())
		var streams errgroup.Group
		streams.SetLimit(maxLanes + 4)
		for seed := range uint64(80) {
			random := rand.New(rand.NewPCG(seed, 0))
			streams.Go(func() error {
				stream := openBulk(t, conn, []int64{AnySize, minBulk}[seed%2], "/echo")
				defer stream.Close()
				sent, got := sha256.New(), sha256.New()
				written := background(func() error {
					source := rand.NewChaCha8([32]byte{byte(seed)})
					for range random.IntN(12) {
						data := make([]byte, random.IntN(4<<random.IntN(17)))
						_, _ = source.Read(data)
						if _, err := io.MultiWriter(sent, stream).Write(data); err != nil {
							return err
						}
					}
					return stream.CloseWrite()
				})
				_, err := io.Copy(got, stream)
				if err = errors.Join(err, <-written); err != nil || string(sent.Sum(nil)) != string(got.Sum(nil)) {
					return errors.Join(fmt.Errorf("seed %d did not come back whole", seed), err)
				}
				return nil
			})
		}
		if err := receive(t, background(streams.Wait)); err != nil {
			t.Error(err)
		}
		if n := conn.detour.laneCount(); n == 0 || n > maxLanes {
			t.Errorf("there are %d lanes", n)
		}
	})
}

func TestBulkStaysOnTheLinkWhileTCPIsSilent(t *testing.T) {
	r := startRelay(t)
	r.serveWay()
	conn, dials := r.linkBy(t, H3, r.Addr())
	conn.detour.dial = func(ctx context.Context) (*Conn, error) {
		dials.Add(1)
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if way := wayOf(t, conn.Bulk(minBulk)); way != "link" {
		t.Errorf("a request went by the %s", way)
	}
	if wait := conn.detour.worthWaiting(AnySize); wait != 0 {
		t.Errorf("the next would wait %s", wait)
	}
	mustBounce(t, openBulk(t, conn, AnySize, "/echo"), 1<<20)
	mustBounce(t, openBulk(t, conn, 1<<20, "/echo"), 1<<20)
	if dials.Load() > 1 {
		t.Errorf("it dialled %d times", dials.Load())
	}
}

func TestBulkTakesNoTransportThatIsNotAllowed(t *testing.T) {
	r := startRelay(t)
	r.serveWay()
	for _, kind := range []Kind{H3, SSE, Poll} {
		conn := r.dial(t, kind)
		mustBounce(t, openBulk(t, conn, 1<<20, "/echo"), 2*minBulk)
		if way := wayOf(t, conn.Bulk(AnySize)); way != "link" {
			t.Errorf("with only %s allowed, it took a %s", kind, way)
		}
	}
}

func TestARelayWithNoRoomForALaneStillTakesLinksAndTheirBulk(t *testing.T) {
	r := startRelay(t, func(l *limits) { l.lanes = 1 })
	r.serveWay()
	first, _ := r.linkBy(t, H3, r.Addr())
	until(t, "the first had a lane", func() bool { return wayOf(t, first.Bulk(AnySize)) == "lane" })
	second, _ := r.linkBy(t, H2, r.Addr())
	stream := openBulk(t, second, 1<<20, "/echo")
	until(t, "the second was refused", second.detour.isResting)
	mustBounce(t, stream, 1<<20)

	_ = first.Close()
	until(t, "the place was free again", func() bool {
		third, _ := r.linkBy(t, H3, r.Addr())
		defer third.Close()
		return wayOf(t, third.Bulk(AnySize)) == "lane"
	})
}

func TestAStreamStaysIfItsLaneLeadsToAnotherRelay(t *testing.T) {
	r := startRelay(t)
	other := serve(t, must(Listen("127.0.0.1:0", "")), r.pin)
	conn, _ := r.linkBy(t, H3, r.Addr())
	elsewhere, _ := other.linkBy(t, H3, other.Addr())
	conn.detour.dial = elsewhere.detour.dial
	stream := openBulk(t, conn, AnySize, "/echo")
	movingOf(stream).isMoving.Store(true)
	movingOf(stream).move()
	mustBounce(t, stream, 1<<20)
}

func TestALaneThatBreaksEndsItsStreamAtBothEndsAndTheNextStaysOnTheLink(t *testing.T) {
	r := startRelay(t)
	r.serveWay()
	ended := make(chan error, 1)
	r.stream("/watched", func(s io.ReadWriteCloser) {
		_, err := io.Copy(s, s)
		ended <- err
	})
	conn, _ := r.linkBy(t, H3, r.Addr())
	stream := openBulk(t, conn, AnySize, "/watched")
	bounceUntilMoved(t, stream)
	conn.detour.mu.Lock()
	lane := conn.detour.lanes[0]
	conn.detour.mu.Unlock()
	_ = lane.conn.Close()
	if _, err := io.ReadAll(stream); err == nil {
		t.Error("the caller saw a proper end")
	}
	if receive(t, ended) == nil {
		t.Error("the relay saw a proper end")
	}
	until(t, "TCP was left alone", conn.detour.isResting)
	if way := wayOf(t, conn.Bulk(AnySize)); way != "link" {
		t.Errorf("the next went by a %s", way)
	}
}

func TestARefusalAndABreakReachTheCallerOfABulkStream(t *testing.T) {
	eachLink(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		r.mux.HandleFunc("/refused", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusForbidden) })
		r.stream("/broken", func(s io.ReadWriteCloser) {
			_, _ = io.Copy(s, s)
			panic(http.ErrAbortHandler)
		})
		conn, _ := r.linkBy(t, kind, r.Addr())
		_, err := io.ReadAll(openBulk(t, conn, 1<<20, "/refused"))
		if status, ok := errors.AsType[*StatusError](err); !ok || !strings.HasPrefix(string(status.Body), "no") {
			t.Errorf("a refusal came as %v", err)
		}
		for _, moves := range []bool{false, true} {
			stream := openBulk(t, conn, AnySize, "/broken")
			if moves {
				bounceUntilMoved(t, stream)
			}
			_ = stream.CloseWrite()
			if _, err := io.ReadAll(stream); err == nil {
				t.Errorf("a break came as a proper end (moved: %t)", moves)
			}
		}
	})
}

// A relay of version 0.1.0 does not know the offer to move, and answers as it does any stream.
func TestABulkStreamWorksWithARelayThatCannotMoveIt(t *testing.T) {
	r := startRelay(t)
	conn, _ := r.linkBy(t, H3, r.Addr())
	stream := newMovingStream(open(t, conn, "/echo"), conn.detour)
	defer stream.Close()
	mustBounce(t, stream, 1<<20, 1, 1<<20)
}

func TestBulkAsksTheLinksProxyAndDoesNotGoRoundItsRefusal(t *testing.T) {
	r := startRelay(t)
	r.serveWay()
	var asked atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if asked.Add(1) > 1 {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		far := must(net.Dial("tcp", request.Host))
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	defer proxy.Close()
	dialer := r.dialer(H2)
	dialer.Proxy = proxy.URL
	conn := dial(t, dialer, direct(r.Addr()))
	stream := openBulk(t, conn, 1<<20, "/echo")
	until(t, "the proxy refused", conn.detour.isResting)
	mustBounce(t, stream, 1<<20)
	if way := wayOf(t, conn.Bulk(AnySize)); way != "link" || asked.Load() != 2 {
		t.Errorf("it went by the %s, and asked the proxy %d times", way, asked.Load())
	}
}

func TestARequestWhoseLaneIsCutIsSentAgainOnTheLinkIfItCanBe(t *testing.T) {
	r := startRelay(t)
	r.serveWay()
	r.mux.HandleFunc("/cuts", func(w http.ResponseWriter, request *http.Request) {
		if guestOf(request).isLane.Load() {
			HangUp(request)
		}
		_, _ = io.Copy(w, request.Body)
	})
	post := func(body io.Reader) (*http.Response, error) {
		conn, _ := r.linkBy(t, H3, r.Addr())
		until(t, "there was a lane", func() bool { return wayOf(t, conn.Bulk(AnySize)) == "lane" })
		return conn.Bulk(AnySize).RoundTrip(must(http.NewRequestWithContext(t.Context(), http.MethodPost, Origin+"/cuts", body)))
	}
	response := must(post(strings.NewReader("records"))) //nolint:bodyclose // it is closed below
	defer response.Body.Close()
	if got := string(must(io.ReadAll(response.Body))); got != "records" {
		t.Errorf("the relay got %q", got)
	}
	if _, err := post(io.MultiReader(strings.NewReader("read once"))); !errors.Is(err, ErrDetourBroke) { //nolint:bodyclose // it fails
		t.Errorf("a body that cannot be had again gave %v", err)
	}
}
