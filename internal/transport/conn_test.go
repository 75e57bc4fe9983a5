package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestHandlersSeeTheCallersCertificateTransportAndName(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		conn := r.dial(t, kind)
		got, err := call(conn, "/who", nil)
		if want := fmt.Sprintf("%s edgectl-test %x", kind, r.client.Certificates[0].Certificate[0]); got != want || conn.Kind() != kind {
			t.Fatalf("got %q, %v on %s, want %q", got, err, conn.Kind(), want)
		}
	})
}

func TestStreamsAreFullDuplexAndOutliveTheirContexts(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		ctx, cancel := context.WithCancel(t.Context())
		conn := must(r.dialer(kind).Dial(ctx, direct(r.Addr()), ""))
		defer conn.Close()
		s := must(conn.Open(ctx, "/echo"))
		cancel()
		mustBounce(t, s, 1, 100, streamWindow+1<<20, 1)
		must(s.Write([]byte("last")))
		if err := s.CloseWrite(); err != nil {
			t.Fatal(err)
		}
		if rest, err := io.ReadAll(s); string(rest) != "last" || err != nil {
			t.Fatalf("got %q, %v", rest, err)
		}
	})
}

func TestARefusalComesFromTheFirstRead(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		r.mux.HandleFunc("/no", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "revoked", http.StatusForbidden) })
		conn := r.dial(t, kind)
		for range 50 {
			s := open(t, conn, "/no")
			_, _ = s.Write([]byte("hello"))
			_, err := s.Read(make([]byte, 1))
			if status, ok := errors.AsType[*StatusError](err); !ok || status.Code != http.StatusForbidden || string(status.Body) != "revoked\n" {
				t.Fatalf("got %v", err)
			}
		}
	})
}

func TestAWriteThatARefusalCutsShortGivesItsText(t *testing.T) {
	r := startRelay(t)
	r.mux.HandleFunc("/no", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "revoked", http.StatusForbidden) })
	for _, kind := range Kinds() {
		_, err := io.Copy(open(t, r.dial(t, kind), "/no"), zeros{})
		if status, ok := errors.AsType[*StatusError](err); !ok || status.Code != http.StatusForbidden || string(status.Body) != "revoked\n" {
			t.Errorf("on %s the write gives %v", kind, err)
		}
	}
}

func TestAHandlersLastWordsArrive(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		words := strings.Repeat("bye", 20000)
		r.stream("/bye", func(s io.ReadWriteCloser) {
			_, _ = io.WriteString(s, words)
			_ = s.Close()
		})
		conn := r.dial(t, kind)
		for range 50 {
			s := open(t, conn, "/bye")
			go func() { _, _ = io.CopyN(s, zeros{}, 100000) }()
			if got, err := io.ReadAll(s); string(got) != words || err != nil {
				t.Fatalf("got %d bytes, %v", len(got), err)
			}
		}
	})
}

// jam leaves a Read and a Write of s blocked on its peer, which takes one byte and then sends on stuck. It then closes s twice at once.
func jam(s io.ReadWriteCloser, stuck <-chan error) error {
	var group errgroup.Group
	group.Go(func() error {
		if _, err := s.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
			return fmt.Errorf("Read returned %w", err)
		}
		return nil
	})
	group.Go(func() error {
		if _, err := s.Write(make([]byte, 4*streamWindow)); err == nil {
			return errors.New("Write succeeded")
		}
		return nil
	})
	if err := <-stuck; err != nil {
		return err
	}
	group.Go(s.Close)
	group.Go(s.Close)
	return group.Wait()
}

func TestCloseUnblocksEitherEndAndSparesTheConnection(t *testing.T) {
	testnet.Slow(t)
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		jammed, stuck := make(chan error, 1), make(chan error, 1)
		sip := func(s io.Reader) {
			_, err := s.Read(make([]byte, 1))
			stuck <- err
		}
		r.stream("/jam", func(s io.ReadWriteCloser) { jammed <- jam(s, stuck) })
		r.stream("/sip", func(s io.ReadWriteCloser) {
			sip(s)
			<-t.Context().Done()
		})
		conn := r.dial(t, kind)
		sip(open(t, conn, "/jam"))
		if err := receive(t, jammed); err != nil {
			t.Fatalf("at the relay: %v", err)
		}
		s := open(t, conn, "/sip")
		if err := receive(t, background(func() error { return jam(s, stuck) })); err != nil {
			t.Fatalf("at the caller: %v", err)
		}
		mustBounce(t, open(t, conn, "/echo"), 1)
	})
}

func TestAnAbandonedStreamDoesNotLookFinished(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		ended := make(chan error, 1)
		r.stream("/copy", func(s io.ReadWriteCloser) {
			_, err := io.Copy(s, s)
			ended <- err
		})
		s := open(t, r.dial(t, kind), "/copy")
		mustBounce(t, s, 1)
		_ = s.Close()
		if receive(t, ended) == nil {
			t.Fatal("the handler saw a clean end")
		}
	})
}

func TestAStreamIsHarmlessAfterItsHandlerHasReturned(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		leaked := make(chan io.ReadWriteCloser, 1)
		r.stream("/leak", func(s io.ReadWriteCloser) { leaked <- s })
		must(io.ReadAll(open(t, r.dial(t, kind), "/leak")))
		s := receive(t, leaked)
		if _, err := s.Write([]byte("late")); err == nil || s.Close() != nil {
			t.Fatalf("a late Write returned %v", err)
		}
	})
}

func TestUnreadStreamsDoNotStallTheLink(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		r.stream("/deaf", func(s io.ReadWriteCloser) { _, _ = io.Copy(s, zeros{}) })
		conn := r.dial(t, kind)
		link := open(t, conn, "/echo")
		for range 4 {
			s := open(t, conn, "/deaf")
			go func() { _, _ = io.Copy(s, zeros{}) }()
		}
		mustBounce(t, link, 1, 2*streamWindow, 1)
	})
}

func TestAConnectionCarriesThousandsOfStreams(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		const streams = 2000
		var arrived atomic.Int32
		all := make(chan struct{})
		r.stream("/meet", func(io.ReadWriteCloser) {
			if arrived.Add(1) == streams {
				close(all)
			}
			<-t.Context().Done()
		})
		conn := r.dial(t, kind)
		for range streams {
			open(t, conn, "/meet")
		}
		receive(t, all)
	})
}

func TestStoppingTheRelayEndsConnectionsAndWaitsForHandlers(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		var returned atomic.Bool
		r.stream("/copy", func(s io.ReadWriteCloser) {
			_, _ = io.Copy(s, s)
			returned.Store(true)
		})
		conn := r.dial(t, kind)
		mustBounce(t, open(t, conn, "/copy"), 1)
		r.stop()
		if !returned.Load() {
			t.Error("Serve returned before its handler")
		}
		receive(t, conn.Done())
		if _, err := call(conn, "/who", nil); err == nil {
			t.Error("a dead connection answered")
		}
	})
}

func TestClosingAConnectionEndsItsHandlers(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		ended := make(chan struct{})
		r.stream("/copy", func(s io.ReadWriteCloser) {
			_, _ = io.Copy(s, s)
			close(ended)
		})
		conn := r.dial(t, kind)
		mustBounce(t, open(t, conn, "/copy"), 1)
		_ = conn.Close()
		receive(t, conn.Done())
		receive(t, ended)
	})
}

func TestAnotherRelayIsRefusedWithThePinsOwnError(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		_, err := startRelay(t).dialer(kind).Dial(t.Context(), direct(startRelay(t).Addr()), "")
		if !errors.Is(err, errStranger) || !strings.Contains(err.Error(), ": not the pinned relay ("+string(kind)+")") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestAClosedPortIsRefusedNotWaitedFor(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		r.stop()
		if _, err := r.dialer(kind).Dial(t.Context(), direct(r.Addr()), ""); !isRefused(err) {
			t.Fatalf("got %v", err)
		}
	})
}
