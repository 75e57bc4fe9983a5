//go:build unix

package relay_test

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// beforeAnyStallEnds returns a context that ends before the relay would give up on a stalled request that is in nobody's way.
func beforeAnyStallEnds(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// publishMoreThanAWindow adds records that no connection can hold unread.
func publishMoreThanAWindow(f *tf.Fleet) {
	line := fmt.Sprintf("{\"text\":%q}\n", strings.Repeat("x", 64<<10))
	for range 12 {
		got(f.Client.Publish(f.T.Context(), "app", []byte(strings.Repeat(line, 16)), ""))
	}
}

// leaveUnread takes the first record, and no more until the test ends.
func leaveUnread(t *testing.T, records iter.Seq2[fleet.Record, error]) {
	next, stop := iter.Pull2(records)
	t.Cleanup(stop)
	_, err, _ := next()
	tf.Check(t, err)
}

func searchesPromptly(t *testing.T, c *client.Client) {
	t.Helper()
	for _, err := range c.Search(beforeAnyStallEnds(t), "app", client.SearchOptions{Where: "_seq == 1"}) {
		tf.Check(t, err)
		return
	}
	t.Error("the search found nothing")
}

func TestUnreadSearchesHoldUpNoOtherSearch(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	publishMoreThanAWindow(f)
	// The admin goes past its share, and the others then ask for more than is left.
	for range 10 {
		leaveUnread(t, f.Search(beforeAnyStallEnds(t), "app", client.SearchOptions{}))
	}
	searchesPromptly(t, f.Client)
	for i := range 26 {
		viewer := f.Login(fleet.Grant{Name: fmt.Sprint("viewer", i), Role: fleet.RoleViewer})
		leaveUnread(t, viewer.Search(beforeAnyStallEnds(t), "app", client.SearchOptions{}))
	}
	searchesPromptly(t, f.Login(fleet.Grant{Name: "prompt", Role: fleet.RoleViewer}))
}

func TestARelayStopsThoughItsAnswersAreUnread(t *testing.T) {
	testnet.Slow(t)
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		publishMoreThanAWindow(f)
		leaveUnread(t, f.Search(t.Context(), "app", client.SearchOptions{}))
		leaveUnread(t, f.Read(t.Context(), "app", client.ReadOptions{Follow: true}))
		stopped := make(chan struct{})
		go func() {
			f.StopRelay()
			close(stopped)
		}()
		select {
		case <-stopped:
		case <-beforeAnyStallEnds(t).Done():
			t.Error("the relay does not stop")
		}
	})
}

func TestASearchWhoseConditionWouldTakeForEverIsRefused(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	publishNumbers(f, 1, 2)
	// It is more often than one identity has places, so each must have given its own back.
	for i := range 10 {
		var end error
		for _, end = range f.Search(beforeAnyStallEnds(t), "app", client.SearchOptions{Where: "let r=1..1000; any(r, any(r, any(r, any(r, #==0))))"}) {
		}
		if end == nil || fleet.AsProblem(end).Status != http.StatusBadRequest {
			t.Fatalf("search %d ends with %v", i, end)
		}
		got(f.FlushLake(t.Context(), "app"))
	}
}

func TestDevicesThatStallHoldUpNoOtherPost(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	newKey := func(name string) string {
		return "Bearer " + got(f.NewKey(t.Context(), fleet.Grant{Name: name, Role: fleet.RoleDevice})).Key
	}
	// What these send is more than a connection takes unread, and the relay reserves 8 MiB for each.
	part := make([]byte, 7<<20)
	for i := range 18 {
		body, send := io.Pipe()
		t.Cleanup(func() { _ = send.Close() })
		request := got(http.NewRequestWithContext(t.Context(), http.MethodPost, f.URL("/v1/streams/app"), body))
		request.Header = http.Header{"Authorization": {newKey(fmt.Sprint("stalled", i))}, "Content-Encoding": {"gzip"}}
		go func(c *http.Client) {
			if response, err := c.Do(request); err == nil {
				_ = response.Body.Close()
			}
		}(f.HTTP())
		got(send.Write(part))
	}
	for i, body := range []string{`{"n":1}`, strings.Repeat(fmt.Sprintf("{\"text\":%q}\n", strings.Repeat("x", 64<<10)), 64)} {
		request := got(http.NewRequestWithContext(beforeAnyStallEnds(t), http.MethodPost, f.URL("/v1/streams/app"), strings.NewReader(body)))
		request.Header.Set("Authorization", newKey(fmt.Sprint("prompt", i)))
		response, err := f.HTTP().Do(request)
		tf.Check(t, err)
		tf.Check(t, response.Body.Close())
		if response.StatusCode != http.StatusOK {
			t.Errorf("a post of %d bytes gets %s", len(body), response.Status)
		}
	}
}

func TestOneIdentityCannotTakeEveryPlaceOfAFollower(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	greedy, other := withKey(t, f, fleet.Grant{Name: "greedy", Role: fleet.RoleViewer}), withKey(t, f, fleet.Grant{Name: "other", Role: fleet.RoleViewer})
	for path, share := range map[string]int{"/v1/pulse": 128, "/v1/entities": 25} {
		follow := func(c caller) int {
			response := c(http.MethodGet, path, "", "Accept", "text/event-stream")
			t.Cleanup(func() { _ = response.Body.Close() })
			return response.StatusCode
		}
		taken := 0
		for taken <= share && follow(greedy) == http.StatusOK {
			taken++
		}
		if taken != share || follow(other) != http.StatusOK || follow(other) != http.StatusOK {
			t.Errorf("%s gives one identity %d places, or too few to another", path, taken)
		}
	}
}
