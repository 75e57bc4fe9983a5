package sinks_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

type rig struct{ *tf.Fleet }

func start(t *testing.T) rig { return rig{tf.Start(t, tf.Connectors(all.Kinds()...))} }

func (r rig) apply(format string, args ...any) {
	r.T.Helper()
	r.MustApply(fmt.Sprintf(format, args...))
}

func (r rig) publish(stream string, records ...string) {
	r.T.Helper()
	_, err := r.Client.Publish(r.T.Context(), stream, []byte(strings.Join(records, "\n")), "")
	tf.Check(r.T, err)
}

func (r rig) await(name, what string, done func(fleet.Sink) bool) (found fleet.Sink) {
	r.T.Helper()
	passed := false
	defer func() {
		if !passed {
			r.T.Logf("it was last %+v", found)
		}
	}()
	tf.Await(r.T, name+" "+what, func() bool {
		sinks, _ := r.Sinks(r.T.Context())
		if i := slices.IndexFunc(sinks, func(s fleet.Sink) bool { return s.Name == name }); i >= 0 {
			found, passed = sinks[i], done(sinks[i])
		}
		return passed
	})
	return found
}

func (r rig) drained(name string) fleet.Sink {
	r.T.Helper()
	return r.await(name, "to catch up", func(s fleet.Sink) bool { return s.Lag == 0 && s.State == fleet.SinkRunning })
}

func (r rig) failing(name string) fleet.Sink {
	r.T.Helper()
	return r.await(name, "to fail", func(s fleet.Sink) bool { return s.State == fleet.SinkFailing })
}

func (r rig) read(stream string, dead bool) (texts []string) {
	r.T.Helper()
	for record, err := range r.Read(r.T.Context(), stream, client.ReadOptions{Dead: dead}) {
		tf.Check(r.T, err)
		texts = append(texts, string(record.Data))
	}
	return texts
}

func decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	tf.Check(t, json.Unmarshal([]byte(text), &v))
	return v
}

func equal[T comparable](t testing.TB, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got  %.300v\nwant %.300v", got, want)
	}
}

// broken returns the address of a server that hangs up on everyone.
func broken(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	tf.Check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	return l.Addr().String()
}

// message is what a target got. One that stores has no ID.
type message struct{ id, body string }

// inbox gathers messages.
type inbox struct {
	mu  sync.Mutex
	got []message
}

func (in *inbox) add(id string, body []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.got = append(in.got, message{id, string(body)})
}

func (in *inbox) messages() []message {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.got)
}

// bodies waits for count messages, and returns them all.
func (in *inbox) bodies(t *testing.T, count int) (bodies []string) {
	t.Helper()
	tf.Await(t, fmt.Sprint(count, " messages"), func() bool { return len(in.messages()) >= count })
	for _, m := range in.messages() {
		bodies = append(bodies, m.body)
	}
	return bodies
}

// hook starts a webhook, which takes what it answers with 200.
func hook(t *testing.T, answer func(*http.Request, string) int) (url string, taken *inbox) {
	taken = new(inbox)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		if status := answer(r, string(body)); status != http.StatusOK {
			http.Error(w, "no: "+r.URL.Path+" "+r.Header.Get("Authorization"), status)
			return
		}
		taken.add(r.Header.Get("Idempotency-Key"), body)
	}))
	t.Cleanup(server.Close)
	return server.URL, taken
}

func takeAll(*http.Request, string) int { return http.StatusOK }
