package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestTheDialerFallsBackFromSilentUDPAndMovesUpAgain(t *testing.T) {
	r := startRelay(t)
	f := testnet.Forward(t, r.Addr())
	f.DropUDP(true)
	fallBackAndMoveUp(t, r, direct(f.Addr()), func() { f.DropUDP(false) })
}

func TestAFirewallThatDropsUDPLeavesTCP(t *testing.T) {
	ns := testnet.Isolate(t)
	if ns == nil {
		return
	}
	ns.DropUDP(true)
	r := startRelay(t)
	fallBackAndMoveUp(t, r, direct(r.Addr()), func() { ns.DropUDP(false) })
}

func fallBackAndMoveUp(t *testing.T, r *relay, to Addresses, restoreUDP func()) {
	d := r.dialer(Auto)
	conn := dial(t, d, to)
	if conn.Kind() == H3 {
		t.Fatal("UDP got through")
	}
	old := open(t, conn, "/echo")
	restoreUDP()
	better, err := d.Better(t.Context(), to, H2)
	if err != nil || better.Kind() != H3 {
		t.Fatalf("got %v", err)
	}
	defer better.Close()
	mustBounce(t, open(t, better, "/echo"), 1)
	mustBounce(t, old, 1)
	if _, err := d.Better(t.Context(), to, H3); !errors.Is(err, ErrBest) {
		t.Fatalf("got %v", err)
	}
}

func TestEveryTransportFitsAnMTUOf1280(t *testing.T) {
	ns := testnet.Isolate(t)
	if ns == nil {
		return
	}
	ns.SetMTU(1280)
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		r := serve(t, must(Listen(host+":0", "")), newCertificate())
		for _, kind := range Kinds() {
			mustBounce(t, open(t, r.dial(t, kind), "/echo"), 1, 2<<20)
		}
	}
}

func TestTheRememberedTransportIsTriedFirst(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		// On a loaded machine another can overtake it, but not every time.
		for range 10 {
			conn := must(r.dialer(Auto).Dial(t.Context(), direct(r.Addr()), kind))
			_ = conn.Close()
			if conn.Kind() == kind {
				return
			}
		}
		t.Fatal("it never won")
	})
}

func TestThereIsNothingBetterThanAChosenOrOnlyPossibleTransport(t *testing.T) {
	to := direct("127.0.0.1:1")
	for name, c := range map[string]struct {
		d    Dialer
		to   Addresses
		than Kind
	}{
		"chosen":       {Dialer{Only: Poll}, to, Poll},
		"proxy":        {Dialer{Proxy: "127.0.0.1:1"}, to, H2},
		"only tunnels": {Dialer{}, Addresses{Tunnel: []string{"http://127.0.0.1:1"}}, SSE},
	} {
		if _, err := c.d.Better(t.Context(), c.to, c.than); !errors.Is(err, ErrBest) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestBadAddressesDoNotHideAGoodOne(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r, stranger := startRelay(t), startRelay(t)
		silent := testnet.Forward(t, r.Addr())
		silent.BlackHole(true)
		to := direct(silent.Addr(), "nowhere.test:1", "no port", stranger.Addr(), r.Addr())
		mustBounce(t, open(t, dial(t, r.dialer(kind), to), "/echo"), 1)
	})
}

func TestEachDialResolvesTheNameAfresh(t *testing.T) {
	if testnet.Isolate(t) == nil {
		return
	}
	r := startRelay(t)
	to := direct(named("moving.test", r.Addr()))
	for _, kind := range Kinds() {
		zone.Store("moving.test.", [][4]byte{{127, 0, 0, 2}})
		if _, err := r.dialer(kind).Dial(t.Context(), to, ""); !isRefused(err) {
			t.Fatalf("%s: got %v", kind, err)
		}
		zone.Store("moving.test.", [][4]byte{{127, 0, 0, 2}, {127, 0, 0, 1}})
		dial(t, r.dialer(kind), to)
	}
}

func TestADialEndsWithItsContext(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r := startRelay(t)
		silent := testnet.Forward(t, r.Addr())
		silent.BlackHole(true)
		ctx, cancel := context.WithTimeout(t.Context(), addressHeadStart)
		defer cancel()
		if _, err := r.dialer(kind).Dial(ctx, direct(silent.Addr()), ""); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestOneCauseIsReportedOnce(t *testing.T) {
	r := startRelay(t)
	r.stop()
	_, err := r.dialer(Auto).Dial(t.Context(), direct(r.Addr()), "")
	if want := r.Addr() + ": connection refused (h3, h2, sse, poll)"; fmt.Sprint(err) != want {
		t.Fatalf("got %v, want %s", err, want)
	}
}

// This waits for real silence, so all its cases share one wait.
func TestSilenceEndsAConnectionButIdlenessDoesNot(t *testing.T) {
	testnet.Slow(t)
	r := startRelay(t)
	f := testnet.Forward(t, r.Addr())
	ended := make(chan struct{}, len(Kinds()))
	r.mux.HandleFunc("/wait", func(w http.ResponseWriter, req *http.Request) {
		Trust(req)
		_, _ = must(Accept(w, req)).Write([]byte{0})
		<-req.Context().Done()
		ended <- struct{}{}
	})
	var idle, silenced []*Conn
	for _, kind := range Kinds() {
		idle = append(idle, r.dial(t, kind))
		must(call(idle[len(idle)-1], "/who", nil))
	}
	for _, kind := range Kinds() {
		silenced = append(silenced, dial(t, r.dialer(kind), direct(f.Addr())))
		must(open(t, silenced[len(silenced)-1], "/wait").Read(make([]byte, 1)))
	}
	f.BlackHole(true)
	t.Parallel() // the silence passes while other tests run
	for _, conn := range silenced {
		receive(t, conn.Done())
		receive(t, ended)
	}
	for _, conn := range idle {
		mustBounce(t, open(t, conn, "/echo"), 1)
	}
}

func TestACrashedRelaysSuccessorResetsItsQUICConnections(t *testing.T) {
	r := startRelay(t)
	s := open(t, r.dial(t, H3), "/echo")
	mustBounce(t, s, 1)
	_ = r.udp.Close()
	r.stop()
	serve(t, must(Listen(r.Addr(), "")), r.pin)
	if err := bounce(s, 100); !strings.Contains(fmt.Sprint(err), "stateless reset") {
		t.Fatalf("got %v", err)
	}
}

func TestAPortInUseIsNamedAndNothingIsLeftOpen(t *testing.T) {
	r, free := startRelay(t), startRelay(t)
	free.stop()
	udp := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer udp.Close()
	for _, c := range [][3]string{{r.Addr(), "", r.Addr()}, {udp.LocalAddr().String(), "", udp.LocalAddr().String()}, {free.Addr(), r.Addr(), r.Addr()}} {
		if _, err := Listen(c[0], c[1]); !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("Listen(%q, %q): %v", c[0], c[1], err)
		}
	}
	_ = must(Listen(free.Addr(), "")).Close()
}

func TestOtherProgramsReachTheHandlerOnlyUnderTLS(t *testing.T) {
	r := startRelay(t)
	r.mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	web := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	defer web.CloseIdleConnections()
	for origin, want := range map[string]int{"https://" + r.Addr(): http.StatusOK, "http://" + r.TunnelAddr(): http.StatusNotFound} {
		response, err := (&http.Client{Transport: web}).Get(origin + "/healthz")
		if err != nil || response.StatusCode != want {
			t.Fatalf("%s: %v, %v", origin, response, err)
		}
		_ = response.Body.Close()
	}
}

func TestUnusableAddressesAreReported(t *testing.T) {
	if err := (Addresses{[]string{"relay:7443", "[::1]:1"}, []string{"https://relay/edge/"}}).Check(); err != nil {
		t.Error(err)
	}
	for _, bad := range []string{"", "relay", ":7443", "relay:0", "relay:99999", "ftp://relay:21", "http://me:secret@relay"} {
		if direct(bad).Check() == nil || (Addresses{Tunnel: []string{bad}}).Check() == nil {
			t.Errorf("%q passed", bad)
		}
	}
}
