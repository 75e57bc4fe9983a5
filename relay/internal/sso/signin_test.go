package sso

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

func TestEachAddressHasItsOwnRationOfSignIns(t *testing.T) {
	kept, err := store.Open(t.TempDir(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer kept.Close()
	s := &Service{Registry: &registry.Registry{}}
	s.Registry.Store = kept
	route := step(s, s.start)
	// admitted counts the steps that get as far as the provider, which this relay lacks.
	admitted := func(address string) (count int) {
		for range 2 * stepBurst {
			request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("{}"))
			request.RemoteAddr = address
			request.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{}}}
			if problem := fleet.AsProblem(route(httptest.NewRecorder(), request)); problem.Status == http.StatusConflict {
				count++
			} else if problem.Status != http.StatusTooManyRequests {
				t.Errorf("a step got %v", problem)
			}
		}
		return count
	}
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			after   time.Duration
			address string
			want    int
		}{{0, "127.0.0.1:1", 100}, {0, "127.0.0.1:2", 0}, {0, "127.0.0.2:1", 100}, {time.Second, "127.0.0.1:1", 10}} {
			time.Sleep(c.after)
			if got := admitted(c.address); got != c.want {
				t.Errorf("%+v: %d steps were admitted", c, got)
			}
		}
	})
}
