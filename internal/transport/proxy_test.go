package transport

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// behindSquid returns addresses of r that only a squid can resolve.
func (r *relay) behindSquid() Addresses {
	return Addresses{
		Direct: []string{named(testnet.ProxiedHost, r.Addr())},
		Tunnel: []string{"http://" + named(testnet.ProxiedHost, r.TunnelAddr())},
	}
}

func (r *relay) dialerVia(proxy testnet.Proxy, only Kind) *Dialer {
	d := r.dialer(only)
	d.Proxy, d.ProxyCA = proxy.URL, proxy.CA
	return d
}

func TestEveryTransportThatSquidAllowsWorksThroughIt(t *testing.T) {
	for name, config := range map[string]testnet.SquidConfig{
		"open":       {},
		"password":   {Password: true},
		"https":      {TLS: true, Password: true},
		"no CONNECT": {DenyConnect: true, Password: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, squid := startRelay(t), testnet.Squid(t, config)
			to := r.behindSquid()
			mustBounce(t, open(t, dial(t, r.dialerVia(squid, Auto), to), "/echo"), 1)
			for _, kind := range []Kind{SSE, Poll} {
				mustBounce(t, open(t, dial(t, r.dialerVia(squid, kind), Addresses{Tunnel: to.Tunnel}), "/echo"), 1, 2<<20)
			}
			if !config.DenyConnect {
				for _, kind := range []Kind{H2, SSE, Poll} {
					mustBounce(t, open(t, dial(t, r.dialerVia(squid, kind), direct(to.Direct...)), "/echo"), 1, 2<<20)
				}
			}
		})
	}
}

func TestAProxysRefusalIsExplainedAndNotGoneRound(t *testing.T) {
	for name, c := range map[string]struct {
		config       testnet.SquidConfig
		spoil        func(*Dialer, *Addresses)
		says, advice string
	}{
		"wrong password": {testnet.SquidConfig{Password: true},
			func(d *Dialer, _ *Addresses) { d.Proxy = strings.Replace(d.Proxy, "open", "shut", 1) }, "(407)", "USER:PASSWORD"},
		"unknown authority": {testnet.SquidConfig{TLS: true},
			func(d *Dialer, _ *Addresses) { d.ProxyCA = nil }, "certificate", "--proxy-ca"},
		"no CONNECT": {testnet.SquidConfig{DenyConnect: true},
			func(_ *Dialer, to *Addresses) { to.Tunnel = nil }, "403 Forbidden", "allow CONNECT"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRelay(t)
			d := r.dialerVia(testnet.Squid(t, c.config), Auto)
			to := Addresses{[]string{r.Addr()}, []string{"http://" + r.TunnelAddr()}}
			c.spoil(d, &to)
			_, err := d.Dial(t.Context(), to, H3)
			checks := d.Diagnose(t.Context(), to)
			h2 := finding(t, checks, "h2")
			if !strings.Contains(fmt.Sprint(err), c.says) || !strings.Contains(h2.Detail, c.says) || !strings.Contains(h2.Advice, c.advice) {
				t.Errorf("got %v and %+v", err, h2)
			}
			if all := fmt.Sprint(err, checks); strings.Contains(all, "sesame") || !finding(t, checks, "h3").Skipped {
				t.Errorf("got %s", all)
			}
		})
	}
}

func TestProxyVariablesAreReadOnEachDial(t *testing.T) {
	r, squid := startRelay(t), testnet.Squid(t, testnet.SquidConfig{})
	d, to := r.dialer(Auto), r.behindSquid()
	for _, variable := range []string{"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, squid.Addr)
			dial(t, d, to)
			dial(t, r.dialer(H3), direct(r.Addr())) // loopback is exempt
			t.Setenv("no_proxy", "example.test, .proxied.test")
			if _, err := d.Dial(t.Context(), to, ""); !strings.Contains(fmt.Sprint(err), "does not resolve") {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestAMistypedProxyIsAnErrorThatQuotesNoPassword(t *testing.T) {
	r := startRelay(t)
	zone.Store("near.test.", [][4]byte{{127, 0, 0, 1}})
	for _, proxy := range []string{
		"http://me:sesame%zz@proxy", "http://me:sesame/x@proxy", "http://me:12#sesame@proxy", "http://me:12/sesame@proxy",
		"me:sesame", "socks5://me:sesame@proxy", "me:sesame://x@proxy", "http://me:sesame@", "http://me:sesame@proxy:70000",
	} {
		t.Setenv("HTTPS_PROXY", proxy)
		_, fromVariable := r.dialer(Auto).Dial(t.Context(), direct(named("near.test", r.Addr())), "")
		for _, err := range []error{(&Dialer{Proxy: proxy}).Check(), fromVariable} {
			if err == nil || !strings.Contains(err.Error(), "proxy's URL") || strings.Contains(err.Error(), "sesame") {
				t.Errorf("%s: got %v", proxy, err)
			}
		}
	}
	for _, d := range []Dialer{{Only: "tcp"}, {Only: H3, Proxy: "proxy:3128"}, {ProxyCA: []byte("hello")}} {
		if d.Check() == nil {
			t.Errorf("%+v passed", d)
		}
	}
}

func TestTheProxysAuthorityIsReadAsUsersSaveIt(t *testing.T) {
	r, squid := startRelay(t), testnet.Squid(t, testnet.SquidConfig{TLS: true})
	block, _ := pem.Decode(squid.CA)
	crlf := strings.ReplaceAll(string(squid.CA), "\n", "\r\n")
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf))
	for _, file := range []string{"\ufeff" + crlf, utf16, "\nOur proxy\n\n" + strings.TrimSpace(crlf), string(block.Bytes)} {
		squid.CA = []byte(file)
		dial(t, r.dialerVia(squid, H2), r.behindSquid())
	}
}

func TestTheTunnelWorksBehindNginx(t *testing.T) {
	for name, config := range map[string]testnet.NginxConfig{
		"streaming":    {},
		"prefix":       {Prefix: "/edge/relay"},
		"TLS":          {TLS: true},
		"small bodies": {Directives: "client_max_body_size 20k;"},
		"keep-alive":   {Directives: `proxy_http_version 1.1; proxy_request_buffering off; gzip on; gzip_types text/plain;`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startRelay(t)
			upstream := "http://" + r.TunnelAddr()
			if config.TLS {
				upstream = "https://" + r.Addr()
			}
			to := Addresses{Tunnel: []string{testnet.Nginx(t, upstream, config)}}
			var conns []*Conn
			for _, kind := range []Kind{SSE, Poll} {
				conns = append(conns, dial(t, r.dialer(kind), to))
				mustBounce(t, open(t, conns[len(conns)-1], "/echo"), 1, 2<<20, 1)
			}
			r.stop()
			for _, conn := range conns {
				receive(t, conn.Done())
			}
		})
	}
}

func TestSomethingThatOpensTLSLeavesTheTunnel(t *testing.T) {
	t.Parallel()
	r := startRelay(t)
	inspector := strings.TrimPrefix(testnet.Nginx(t, "https://"+r.Addr(), testnet.NginxConfig{TLS: true}), "https://")
	conn := dial(t, r.dialerVia(testnet.Squid(t, testnet.SquidConfig{}), Auto), direct(inspector))
	if !conn.Kind().tunnelled() {
		t.Fatalf("settled on %s", conn.Kind())
	}
	mustBounce(t, open(t, conn, "/echo"), 1, 1<<20)
}

func TestABufferingProxyMeansPoll(t *testing.T) {
	t.Parallel()
	r := startRelay(t)
	d := r.dialer(Auto)
	to := Addresses{Tunnel: []string{testnet.Nginx(t, "http://"+r.TunnelAddr(), testnet.NginxConfig{Buffering: true})}}
	conn := dial(t, d, to)
	if conn.Kind() != Poll {
		t.Fatalf("settled on %s", conn.Kind())
	}
	// If a reply waited for its request's hold to end, these would outlast the test's patience.
	s := open(t, conn, "/echo")
	if err := receive(t, background(func() (err error) {
		for i := 0; i < 100 && err == nil; i++ {
			err = bounce(s, 1)
		}
		return err
	})); err != nil {
		t.Fatal(err)
	}
	mustBounce(t, s, 4<<20)
	if _, err := d.Better(t.Context(), to, Poll); !strings.Contains(fmt.Sprint(err), errBuffered.Error()) {
		t.Fatalf("got %v", err)
	}
}

func TestAStreamOutlivesNginxsTimeouts(t *testing.T) {
	const timeout = time.Second
	for _, kind := range []Kind{SSE, Poll} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			r := startRelay(t)
			r.stream("/slow", func(s io.ReadWriteCloser) {
				time.Sleep(3 * timeout) // the silence that nginx does not stand for
				_, _ = io.Copy(s, s)
			})
			address := testnet.Nginx(t, "http://"+r.TunnelAddr(), testnet.NginxConfig{Buffering: kind == Poll, Timeout: timeout})
			mustBounce(t, open(t, dial(t, r.dialer(kind), Addresses{Tunnel: []string{address}}), "/slow"), 1, 1<<20)
		})
	}
}

func finding(t *testing.T, checks []Check, name string) Check {
	t.Helper()
	i := slices.IndexFunc(checks, func(c Check) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("no %s in %+v", name, checks)
	}
	return checks[i]
}

func TestDiagnoseSaysWhatFailsAndWhatToAskFor(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	r := startRelay(t)
	f := testnet.Forward(t, r.Addr())
	f.DropUDP(true)
	zone.Store("doctor.test.", [][4]byte{{127, 0, 0, 1}})
	address := named("doctor.test", f.Addr())
	checks := r.dialer(Auto).Diagnose(t.Context(), direct(address))
	for _, name := range []string{"dns", "h2", "sse", "poll"} {
		if c := finding(t, checks, name); !c.OK || c.Advice != "" {
			t.Errorf("got %+v", c)
		}
	}
	if c := finding(t, checks, "h3"); c.OK || c.Detail != "no answer in time" || !strings.Contains(c.Advice, "outbound UDP to "+address) {
		t.Errorf("got %+v", c)
	}

	portal := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>Sign in") }))
	defer portal.Close()
	for _, c := range []struct {
		to         Addresses
		name, says string
	}{
		{direct("nowhere.test:7443"), "dns", "does not resolve"},
		{direct(startRelay(t).Addr()), "h2", "this fleet's relay"},
		{Addresses{Tunnel: []string{portal.URL}}, "poll", "not a relay's tunnel"},
		{Addresses{}, "settings", "no address"},
	} {
		if got := finding(t, r.dialer(Auto).Diagnose(t.Context(), c.to), c.name); got.OK || !strings.Contains(got.Detail+got.Advice, c.says) {
			t.Errorf("got %+v, want %q", got, c.says)
		}
	}
}
