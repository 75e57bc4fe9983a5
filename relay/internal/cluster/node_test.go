package cluster

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
)

// lapsing is a lease whose store fails when its context ends.
type lapsing struct{ context.Context }

func (l lapsing) Held() error             { return l.Err() }
func (l lapsing) Failed() context.Context { return l }

func TestAnAnswerGivenAfterTheStoreFailedIsBrokenOff(t *testing.T) {
	failed, fail := context.WithCancel(t.Context())
	defer fail()
	node := NewNode(slog.New(slog.DiscardHandler), func() bool { return true })
	node.Lead(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/lost" {
			fail()
		}
		w.WriteHeader(http.StatusNoContent)
	}), lapsing{failed})
	server := httptest.NewServer(node)
	defer server.Close()

	for _, path := range []string{"/kept", "/lost"} {
		response, err := server.Client().Post(server.URL+path, "", nil)
		if err == nil {
			_ = response.Body.Close()
		}
		if (err != nil) != (path == "/lost") {
			t.Errorf("%s gave %v", path, err)
		}
	}
}
