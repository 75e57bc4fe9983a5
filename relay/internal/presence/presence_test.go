package presence_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// pagingFile is the example of docs/presence.md.
const pagingFile = `
presence: {missing_after: 2s}
connections:
  pager: {url: %q}
sinks:
  page:
    from: _events
    where: "type in ['bot.missing', 'bot.back']"
    select: [type, bot, detail]
    connection: pager
`

// pager is a webhook that honours idempotency keys.
type pager struct {
	mu          sync.Mutex
	keys, pages []string
}

func (p *pager) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var e fleet.Event
	_ = json.NewDecoder(r.Body).Decode(&e) // a page that is not JSON shows as an empty one
	p.mu.Lock()
	defer p.mu.Unlock()
	if key := r.Header.Get("Idempotency-Key"); !slices.Contains(p.keys, key) {
		p.keys = append(p.keys, key)
		p.pages = append(p.pages, e.Type+" "+e.Bot)
	}
}

func (p *pager) got() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.pages)
}

func announced(t *testing.T, c *client.Client) (all []string) {
	events, _ := c.Events(t.Context(), fleet.Filter{Limit: 1000}) // the relay may be starting
	for _, e := range events {
		if e.Type == fleet.EventBotMissing || e.Type == fleet.EventBotBack {
			all = append(all, e.Type+" "+e.Bot)
		}
	}
	return all
}

func expect(t *testing.T, look func() []string, want ...string) {
	t.Helper()
	var got []string
	tf.Await(t, fmt.Sprint(want), func() bool {
		got = look()
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestOneSinkPagesOnceForAnAbsenceThatSpansARestart(t *testing.T) {
	t.Parallel()
	f, hook := tf.Start(t, tf.Connectors(all.Kinds()...)), new(pager)
	server := httptest.NewServer(hook)
	defer server.Close()
	f.AddBot(tf.BotSpec{Name: "stays"})
	first, second := f.AddBot(tf.BotSpec{Name: "first"}), f.AddBot(tf.BotSpec{Name: "second"})
	f.MustApply(fmt.Sprintf(pagingFile, server.URL))

	first.Stop()
	expect(t, hook.got, "bot.missing first")
	f.RestartRelay()
	f.AwaitStatus("second", fleet.BotOnline)
	second.Stop()
	expect(t, hook.got, "bot.missing first", "bot.missing second")
	first.Start()
	expect(t, hook.got, "bot.missing first", "bot.missing second", "bot.back first")
}

func TestNeitherAKillNorAJumpedClockAddsAnEvent(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	binary, clock, config := testclock.Binary(t), testclock.New(t), t.TempDir()
	argv := []string{binary, "relay", "serve", "--data", t.TempDir(), "--listen", tf.FreeAddress(t)}
	serve := func() *tf.Process { return tf.Spawn(t, []string{clock.Env(), "EDGECTL_CONFIG=" + config}, argv...) }
	relay := serve()
	f := &tf.Fleet{T: t, Client: tf.AwaitAdmin(t, config), Transport: "h2"}
	events := func() []string { return announced(t, f.Client) }
	gone, brief := f.AddBot(tf.BotSpec{Name: "gone"}), f.AddBot(tf.BotSpec{Name: "brief"})
	f.MustApply("presence: {missing_after: 1s}")
	gone.Stop()
	expect(t, events, "bot.missing gone")

	f.MustApply("presence: {missing_after: 1h}")
	brief.Stop()
	f.AwaitStatus("brief", fleet.BotOffline)
	clock.Set(testclock.Day)
	relay.Kill()
	clock.Set(2 * testclock.Day)
	serve()
	f.Client = tf.AwaitAdmin(t, config)
	gone.Start()
	expect(t, events, "bot.missing gone", "bot.back gone")
}

func TestTheFleetFileShowsAndChecksMissingAfter(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	if changes := f.MustApply("presence: {missing_after: 5m}").Changes; len(changes) != 1 || changes[0].Kind != "presence" {
		t.Fatalf("got %+v", changes)
	}
	if changes := f.MustApply("presence:\n  missing_after: 300s\n").Changes; len(changes) != 0 {
		t.Fatalf("the same length is a change: %+v", changes)
	}
	for text, want := range map[string]string{
		"presence: {missing_after: 5ms}":  "at least 1s",
		"presence: {missing_after: soon}": "soon",
		"presence: {missing_after: }":     "is empty",
		"presence: {missing: 5m}":         "missing_after",
		"presence: 5m":                    "keys with values",
	} {
		if _, err := f.Apply(t.Context(), fleet.ApplyRequest{Text: text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
