package transport

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	mrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// meddler is a reverse proxy that cuts, delays and repeats a share of the requests, except those that open a session.
type meddler struct {
	upstream string
	share    float64
	web      http.Transport
	ctx      context.Context
	repeats  sync.WaitGroup

	mu   sync.Mutex
	dice *mrand.Rand
}

func (m *meddler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	fault, pause, fraction := -1, time.Duration(m.dice.IntN(20))*time.Millisecond, m.dice.Float64()
	if m.dice.Float64() < m.share && !r.URL.Query().Has("open") {
		fault = m.dice.IntN(6)
	}
	m.mu.Unlock()
	forward := func(ctx context.Context, part []byte) (*http.Response, error) {
		onward := must(http.NewRequestWithContext(ctx, r.Method, m.upstream+r.URL.RequestURI(), bytes.NewReader(part)))
		if fraction < 0.5 {
			// Otherwise a cut body passes for a whole one.
			onward.ContentLength = int64(len(body))
		}
		return m.web.RoundTrip(onward)
	}
	part, limit := body, int64(-1)
	if r.URL.Query().Has("open") {
		limit = 4000 // just past the handshake
	}
	switch fault {
	case 0: // lost on the way there
		w.WriteHeader(http.StatusBadGateway)
		return
	case 1: // cut on the way there
		part = body[:int(fraction*float64(len(body)))]
	case 2: // cut on the way back
		limit = int64(fraction * fraction * 50000)
	case 3: // overtaken
		time.Sleep(pause)
	case 4, 5: // repeated, or given up on and yet delivered later
		m.repeats.Go(func() {
			time.Sleep(pause)
			if response, err := forward(m.ctx, body); err == nil {
				_, _ = io.Copy(io.Discard, response.Body)
				_ = response.Body.Close()
			}
		})
		if fault == 5 {
			panic(http.ErrAbortHandler)
		}
	}
	response, err := forward(r.Context(), part)
	if err != nil || limit >= 0 && response.StatusCode != http.StatusOK {
		panic(http.ErrAbortHandler)
	}
	defer response.Body.Close()
	w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
	w.WriteHeader(response.StatusCode)
	answer := io.Reader(response.Body)
	if limit >= 0 {
		// The cut looks like a clean end, which is the harder case.
		answer = io.LimitReader(answer, limit)
	}
	_, _ = io.Copy(flusher{w}, answer)
}

type flusher struct{ http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	defer f.ResponseWriter.(http.Flusher).Flush()
	return f.ResponseWriter.Write(p)
}

func TestBytesArriveOnceAndInOrderWhateverIsDoneToRequests(t *testing.T) {
	t.Parallel()
	r := startRelay(t)
	property.Check(t, func(rt *rapid.T) {
		ctx, cancel := context.WithCancel(t.Context())
		m := &meddler{
			upstream: "http://" + r.TunnelAddr(),
			ctx:      ctx,
			share:    float64(rapid.IntRange(10, 50).Draw(rt, "percent")) / 100,
			dice:     mrand.New(mrand.NewPCG(rapid.Uint64().Draw(rt, "seed"), 0)),
		}
		proxy := httptest.NewServer(m)
		defer func() {
			cancel()
			proxy.CloseClientConnections()
			proxy.Close()
			m.repeats.Wait()
			m.web.CloseIdleConnections()
		}()
		kind := rapid.SampledFrom([]Kind{SSE, Poll}).Draw(rt, "kind")
		conn, err := r.dialer(kind).Dial(ctx, Addresses{Tunnel: []string{proxy.URL}}, "")
		if err != nil {
			rt.Fatal(err)
		}
		defer conn.Close()
		s := must(conn.Open(ctx, "/echo"))
		for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 700, 40_000, 300_000}), 1, 4).Draw(rt, "sizes") {
			if err := receive(t, background(func() error { return bounce(s, size) })); err != nil {
				rt.Fatal(err)
			}
		}
	})
}

func TestATunnelOutlivesTheConnectionsUnderIt(t *testing.T) {
	for _, kind := range []Kind{SSE, Poll} {
		r := startRelay(t)
		f := testnet.Forward(t, r.Addr())
		s := open(t, dial(t, r.dialer(kind), direct(f.Addr())), "/echo")
		for range 5 {
			mustBounce(t, s, 1)
			bulk := background(func() error { return bounce(s, 1<<20) })
			f.Cut()
			if err := receive(t, bulk); err != nil {
				t.Fatalf("%s: %v", kind, err)
			}
		}
	}
}

func TestTheWindowFollowsTheSpeedOfTheLink(t *testing.T) {
	s := newTunnelStream("")
	round := func(took time.Duration) {
		must(s.Write(make([]byte, s.window)))
		for i := range s.unacked {
			s.unacked[i].time = time.Now().Add(-took)
		}
		s.acknowledge(s.written)
	}
	for _, c := range []struct {
		took time.Duration
		want int64
	}{{-time.Hour, maxWindow}, {3 * queueTarget, minWindow}} {
		for range 12 {
			round(c.took)
		}
		if s.window != c.want || s.unacked != nil {
			t.Fatalf("the window is %d with %d segments kept, want %d", s.window, len(s.unacked), c.want)
		}
	}
}

// knockOnTunnel makes one raw request, and returns its status or 0.
func (r *relay) knockOnTunnel(query string) int {
	request := must(http.NewRequest(http.MethodPost, "http://"+r.TunnelAddr()+tunnelPath+"?"+query, nil))
	request.Close = true
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return 0
	}
	_ = response.Body.Close()
	return response.StatusCode
}

func TestMalformedTunnelRequestsAreRefused(t *testing.T) {
	r := startRelay(t)
	s := "&s=" + rand.Text()
	for _, c := range []struct {
		query string
		want  int
	}{
		{"", http.StatusBadRequest},
		{"do=poll&open=1&s=short", http.StatusBadRequest},
		{"do=send&open=1" + s, http.StatusBadRequest},
		{"do=poll" + s, http.StatusGone},
		{"do=poll&open=1" + s, http.StatusOK},
		{"do=poll&have=99" + s, http.StatusConflict},
		{"do=send&at=-1" + s, http.StatusBadRequest},
		{"do=send&at=9223372036854775807" + s, http.StatusBadRequest},
		{"do=send&size=1" + s, http.StatusBadRequest},
		{"do=send&size=99999999" + s, http.StatusBadRequest},
		{"do=end" + s, http.StatusNoContent},
		{"do=send" + s, http.StatusGone},
	} {
		if got := r.knockOnTunnel(c.query); got != c.want {
			t.Errorf("%s: got %d, want %d", c.query, got, c.want)
		}
	}
}

func FuzzTunnelQuery(f *testing.F) {
	f.Add("do=sse&s=0123456789abcdef&have=3&hold=99999999999999999&open=1")
	f.Add("do=send&s=0123456789abcdef&at=4611686018427387903")
	f.Fuzz(func(t *testing.T, text string) {
		q, err := parseTunnelQuery(text)
		if err == nil && (q.have < 0 || q.at < 0 || q.size > maxSend || q.at+q.size < 0 || q.hold < 0 || q.hold > maxHold) {
			t.Fatalf("accepted %+v", q)
		}
	})
}

func FuzzEventsCutAnywhereGiveAPrefix(f *testing.F) {
	f.Add([]byte("one"), []byte("and another"), uint(30), true)
	f.Fuzz(func(t *testing.T, first, second []byte, cut uint, crlf bool) {
		first, second = first[:min(len(first), maxSegment)], second[:min(len(second), maxSegment)]
		_ = readEvents(bytes.NewReader(first), func([]byte) error { return nil })
		text := string(appendEvent(appendEvent([]byte(eventGreeting), first), second))
		if crlf {
			text = strings.ReplaceAll(text, "\n", "\r\n")
		}
		var got string
		err := readEvents(strings.NewReader(text[:min(cut, uint(len(text)))]), func(data []byte) error {
			got += string(data)
			return nil
		})
		if all := string(first) + string(second); err != nil || got != all && (cut >= uint(len(text)) || got != "" && got != string(first)) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}
