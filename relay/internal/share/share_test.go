package share

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

// pipeResponse is a response whose writes and deadlines are those of a connection.
type pipeResponse struct{ net.Conn }

func (pipeResponse) Header() http.Header { return http.Header{} }
func (pipeResponse) WriteHeader(int)     {}

// connect returns a peer, the body that it sends, and its own end.
func connect() (peer *Peer, body io.Reader, far net.Conn) {
	near, far := net.Pipe()
	peer = NewPeer(pipeResponse{near})
	return peer, peer.Reader(near, time.Minute), far
}

func TestEachIdentityLeavesRoomForTheNext(t *testing.T) {
	pool := Places(32, 0)
	var got []int
	for i := range 22 {
		taken := 0
		for _, ok := pool.TryEnter(fmt.Sprint(i)); ok; _, ok = pool.TryEnter(fmt.Sprint(i)) {
			taken++
		}
		got = append(got, taken)
	}
	if want := "[8 4 2 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 0]"; fmt.Sprint(got) != want {
		t.Errorf("they take %v, want %s", got, want)
	}
}

func TestIdentitiesTakeTurnsHoweverManyRequestsEachHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, order := Places(1, 0), make(chan string, 5)
		var all sync.WaitGroup
		for _, identity := range []string{"a", "a", "a", "b", "c"} {
			all.Go(func() {
				leave, _ := pool.Enter(t.Context(), identity, nil)
				order <- identity
				time.Sleep(time.Second)
				leave()
			})
			synctest.Wait()
		}
		all.Wait()
		if got := <-order + <-order + <-order + <-order + <-order; got != "abcaa" {
			t.Errorf("they enter as %s", got)
		}
	})
}

func TestAStalledReaderKeepsItsPlaceOnlyUntilAnotherWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, failures := Places(2, time.Second), make(chan error, 2)
		for _, identity := range []string{"older", "newer"} {
			peer, _, _ := connect()
			leave, _ := pool.Enter(t.Context(), identity, peer)
			go func() {
				defer leave()
				_, err := peer.Response(10 * time.Minute).Write([]byte("unread"))
				failures <- fmt.Errorf("%s: %w", identity, err)
			}()
			time.Sleep(time.Minute)
		}
		began := time.Now()
		leave, err := pool.Enter(t.Context(), "prompt", nil)
		if err != nil || time.Since(began) > 0 {
			t.Fatalf("another waits for %s, and gets %v", time.Since(began), err)
		}
		defer leave()
		if err := <-failures; !errors.Is(err, ErrStalled) || err.Error()[:5] != "older" || time.Since(began) > 0 {
			t.Errorf("the first to end is %v, after %s", err, time.Since(began))
		}
		if err := <-failures; !errors.Is(err, ErrStalled) || time.Since(began) != 9*time.Minute {
			t.Errorf("the second to end is %v, after %s", err, time.Since(began))
		}
	})
}

func TestSendersWhoStallOrTrickleHoldUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const body = 1 << 20
		pool := Memory(16*body, time.Second)
		var all sync.WaitGroup
		defer all.Wait()
		for i := range 16 {
			peer, from, far := connect()
			defer far.Close()
			all.Go(func() {
				claim := pool.Claim(fmt.Sprint(i), peer)
				defer claim.Release()
				_, _ = claim.ReadAll(t.Context(), from, body)
			})
			synctest.Wait()
			if held := pool.used - int64(i)*body; held > smallClaim {
				t.Fatalf("one that has sent nothing holds %d bytes", held)
			}
			_, _ = far.Write(make([]byte, body-1000))
			all.Go(func() {
				for _, err := far.Write([]byte{0}); err == nil; _, err = far.Write([]byte{0}) {
					time.Sleep(time.Second / 2)
				}
			})
		}
		// The first of the large ones overdraws, and the second needs a stalled one to go.
		for i, c := range []struct {
			size int
			wait time.Duration
		}{{7, 0}, {body, 0}, {body, time.Second + sweepEvery}} {
			claim, began := pool.Claim(fmt.Sprint("prompt", i), nil), time.Now()
			defer claim.Release()
			if data, err := claim.ReadAll(t.Context(), bytes.NewReader(make([]byte, c.size)), body); len(data) != c.size || time.Since(began) > c.wait {
				t.Errorf("%d bytes take %s, and end with %v", c.size, time.Since(began), err)
			}
		}
	})
}

func TestEveryBodyArrivesWithinTheBoundAndNothingIsLeftHeld(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		const size, largest = 256 << 10, 200 << 10
		pool := Memory(size, time.Hour)
		var all sync.WaitGroup
		for range rapid.IntRange(1, 12).Draw(t, "requests") {
			identity, length := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "identity"), rapid.IntRange(0, largest).Draw(t, "length")
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			leaves := rapid.Bool().Draw(t, "leaves")
			// All begin before any goes on, so that they are in each other's way.
			claim := pool.Claim(identity, nil)
			all.Go(func() {
				defer claim.Release()
				data, err := claim.ReadAll(ctx, bytes.NewReader(make([]byte, length)), largest)
				pool.mu.Lock()
				defer pool.mu.Unlock()
				if !leaves && (err != nil || len(data) != length) || pool.used > size+size/4+largest {
					t.Errorf("%d of %d bytes arrive, with %v, and %d are in use", len(data), length, err, pool.used)
				}
			})
			if leaves {
				cancel()
			}
		}
		all.Wait()
		if pool.used != 0 || len(pool.holders) != 0 || pool.overdrawn != nil {
			t.Errorf("%d bytes are left with %d identities", pool.used, len(pool.holders))
		}
	})
}
