package transport

import (
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// endless is a stream, and a relay, that gives and takes any amount at once.
type endless struct{ zeros }

func (endless) Write(p []byte) (int, error) { return len(p), nil }
func (endless) Close() error                { return nil }
func (endless) CloseWrite() error           { return nil }

func (e endless) RoundTrip(r *http.Request) (*http.Response, error) {
	_, err := io.Copy(io.Discard, r.Body)
	return &http.Response{Body: e}, err
}

func TestAllBulkSharesOneRateEachWay(t *testing.T) {
	const perSecond, size = 100_000, 930_000 // with headers, each size takes 10 s
	synctest.Test(t, func(t *testing.T) {
		conn, began := &Conn{limit: NewLimit(perSecond)}, time.Now()
		took := func(want time.Duration, transfers ...func()) {
			t.Helper()
			var all sync.WaitGroup
			for _, transfer := range transfers {
				all.Go(transfer)
			}
			all.Wait()
			if got := time.Since(began); (got - want).Abs() > want/50 {
				t.Errorf("in fake time it took %s, want %s", got, want)
			}
			began = time.Now()
		}
		request := func(up, down int64) func() {
			return func() {
				r := must(http.NewRequest(http.MethodPost, Origin, io.LimitReader(zeros{}, up)))
				must(io.CopyN(io.Discard, must(conn.capRoundTrip(endless{}, r)).Body, down)) //nolint:bodyclose // it holds nothing
			}
		}
		read := func() { must(io.CopyN(io.Discard, conn.capStream(endless{}), size)) }
		write := func() { must(conn.capStream(endless{}).Write(make([]byte, size))) }

		took(10*time.Second, read, write)
		took(30*time.Second, read, read, request(0, size))
		took(20*time.Second, write, request(size, 0))
		conn.limit.ShareReceiving(0.25)
		took(40*time.Second, read)
	})
}

func TestClosingACappedStreamEndsItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := (&Conn{limit: NewLimit(8000)}).capStream(endless{})
		time.AfterFunc(time.Second, func() { _ = stream.Close() })
		if _, err := stream.Write(make([]byte, 1<<20)); !errors.Is(err, net.ErrClosed) {
			t.Errorf("the write ended with %v", err)
		}
	})
}

func TestACappedDownloadDoesNotRushInAheadOfItsReader(t *testing.T) {
	const size = 20_000
	r := startRelay(t)
	r.stream("/flood", func(s io.ReadWriteCloser) { _, _ = io.Copy(s, zeros{}) })
	for _, kind := range Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			path, d := testnet.Forward(t, r.Addr()), r.dialer(kind)
			d.Limit, d.Counter, d.Metered = NewLimit(50_000), new(Counter), true
			conn := dial(t, d, direct(path.Addr()))
			stream := must(conn.Bulk(AnySize).Open(t.Context(), "/flood"))
			must(io.CopyN(io.Discard, stream, size))
			mustBounce(t, open(t, conn, "/echo"), 1, 1, 1) // which does not wait behind it
			// Without the small window it would be 256 kB or more. The rest is the handshake, and base64 on SSE.
			if arrived := path.Received.Load(); arrived > 150_000 {
				t.Errorf("%d bytes have arrived", arrived)
			}
			_ = conn.Close()
			until(t, "the count was near what passed", func() bool {
				counted := d.Counter.Total()
				return counted.Received > size && counted.Received < 3*path.Received.Load() && counted.Sent > path.Sent.Load()/2
			})
		})
	}
}

func TestOnlyAMeteredCallerIsPingedLessOften(t *testing.T) {
	r := startRelay(t)
	r.mux.HandleFunc("/pace", func(w http.ResponseWriter, request *http.Request) {
		server := request.Context().Value(http.ServerContextKey).(*http.Server)
		_, _ = io.WriteString(w, server.HTTP2.SendPingTimeout.String())
	})
	for isMetered, want := range map[bool]string{false: "15s", true: "1m10s"} {
		for _, kind := range []Kind{H2, Poll} {
			d := r.dialer(kind)
			d.Metered = isMetered
			if got, err := call(dial(t, d, direct(r.Addr())), "/pace", nil); got != want {
				t.Errorf("metered %t on %s: %q, %v", isMetered, kind, got, err)
			}
		}
	}
}
