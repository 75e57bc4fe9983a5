package transport

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	mrand "math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
)

var errStranger = errors.New("not the pinned relay")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCertificate() tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

// pinned returns the settings of a new caller that trusts only the certificate der.
func pinned(der []byte) *tls.Config {
	return &tls.Config{
		Certificates:       []tls.Certificate{newCertificate()},
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if !bytes.Equal(state.PeerCertificates[0].Raw, der) {
				return errStranger
			}
			return nil
		},
	}
}

// relay is a Listener that serves a few handlers. Like a relay with a public certificate,
// it presents the pinned one only to callers that offer ALPN.
type relay struct {
	*Listener
	mux    *http.ServeMux
	pin    tls.Certificate
	client *tls.Config
	stop   func()
}

func startRelay(t testing.TB, adjust ...func(*limits)) *relay {
	l := must(Listen("127.0.0.1:0", "127.0.0.1:0"))
	for _, change := range adjust {
		change(&l.limits)
	}
	return serve(t, l, newCertificate())
}

func serve(t testing.TB, l *Listener, pin tls.Certificate) *relay {
	r := &relay{Listener: l, mux: http.NewServeMux(), pin: pin, client: pinned(pin.Certificate[0])}
	r.stream("/echo", func(s io.ReadWriteCloser) { _, _ = io.Copy(s, s) })
	r.mux.HandleFunc("/who", func(w http.ResponseWriter, req *http.Request) {
		Trust(req)
		fmt.Fprintf(w, "%s %s %x", KindOf(req), req.UserAgent(), req.TLS.PeerCertificates[0].Raw)
	})
	r.mux.HandleFunc("/sink", func(w http.ResponseWriter, req *http.Request) {
		Trust(req)
		n, _ := io.Copy(io.Discard, req.Body)
		fmt.Fprint(w, n)
	})
	r.mux.HandleFunc("/source/{size}", func(w http.ResponseWriter, req *http.Request) {
		Trust(req)
		_, _ = io.CopyN(w, zeros{}, must(strconv.ParseInt(req.PathValue("size"), 10, 64)))
	})
	public := newCertificate()
	config := ServeConfig{Handler: r.mux, ResetKey: [32]byte{1}, TLS: &tls.Config{
		ClientAuth: tls.RequestClientCert,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			for _, protocol := range hello.SupportedProtos {
				if protocol == ALPN {
					return &pin, nil
				}
			}
			return &public, nil
		},
	}}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- l.Serve(ctx, config) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := receive(t, served); err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	t.Cleanup(r.stop)
	return r
}

// stream serves full-duplex requests from trusted callers at path.
func (r *relay) stream(path string, handle func(io.ReadWriteCloser)) {
	r.mux.HandleFunc("POST "+path, func(w http.ResponseWriter, req *http.Request) {
		Trust(req)
		if s, err := Accept(w, req); err == nil {
			handle(s)
		}
	})
}

func (r *relay) dialer(only Kind) *Dialer {
	return &Dialer{TLS: r.client, Only: only, UserAgent: "edgectl-test"}
}

func direct(address ...string) Addresses { return Addresses{Direct: address} }

func (r *relay) dial(t testing.TB, only Kind) *Conn {
	t.Helper()
	return dial(t, r.dialer(only), direct(r.Addr()))
}

func dial(t testing.TB, d *Dialer, to Addresses) *Conn {
	t.Helper()
	var conn *Conn
	err := persist(t, func() (err error) {
		// Only a handshake that a starved machine made time out is tried again.
		conn, err = d.Dial(t.Context(), to, "")
		if err != nil && !isTimeout(err) {
			return backoff.Permanent(err)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// persist tries until it succeeds, for far longer than any working run needs.
func persist(t testing.TB, try func() error) error {
	pace := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, RandomizationFactor: 1, Multiplier: 1.5, MaxInterval: 10 * time.Second}
	_, err := backoff.Retry(t.Context(), func() (struct{}, error) { return struct{}{}, try() }, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(3*time.Minute))
	return err
}

func open(t testing.TB, conn *Conn, path string) Stream {
	t.Helper()
	s, err := conn.Open(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func call(conn *Conn, path string, body io.Reader) (string, error) {
	response, err := conn.RoundTrip(must(http.NewRequest(http.MethodPost, Origin+path, body)))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

// receive waits far longer than any working run needs.
func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(90 * time.Second):
		t.Fatal("waited in vain")
		panic("unreachable")
	}
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// bounce sends size random bytes to an echo, and checks that the same come back.
func bounce(s io.ReadWriter, size int) error {
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = mrand.NewChaCha8([32]byte{byte(size)}).Read(sent)
	written := background(func() error {
		_, err := s.Write(sent)
		return err
	})
	if _, err := io.ReadFull(s, got); err != nil {
		return err
	}
	if !bytes.Equal(sent, got) {
		return errors.New("other bytes came back")
	}
	return <-written
}

func mustBounce(t testing.TB, s io.ReadWriter, sizes ...int) {
	t.Helper()
	for _, size := range sizes {
		if err := receive(t, background(func() error { return bounce(s, size) })); err != nil {
			t.Fatalf("echo of %d bytes: %v", size, err)
		}
	}
}

func eachKind(t *testing.T, test func(*testing.T, Kind)) {
	for _, kind := range Kinds() {
		t.Run(string(kind), func(t *testing.T) { test(t, kind) })
	}
}
