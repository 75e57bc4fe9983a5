package sinks_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestASinkThatIsDownBlocksNoOtherAndCanBePagedAbout(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	var up atomic.Bool
	down, late := hook(t, func(*http.Request, string) int {
		if up.Load() {
			return http.StatusOK
		}
		return http.StatusServiceUnavailable
	})
	pager, pages := hook(t, takeAll)
	r := start(t)
	r.apply(`
connections:
  down: {url: "%s/secret-path", headers: {Authorization: Bearer secret-token}}
  pager: {url: %q}
sinks:
  down: {from: src, connection: down, select: [n]}
  copy: {from: src, stream: copy}
  page: {from: _events, where: "type startsWith 'sink.'", select: {text: "'it is ' + type"}, connection: pager}`, down, pager)
	r.publish("src", `{"n":1}`, `{"n":2}`)
	r.drained("copy")
	if s := r.failing("down"); s.Lag != 2 || !strings.Contains(s.Error, "503") || strings.Contains(s.Error, "secret") {
		t.Fatalf("it is %+v", s)
	}
	pages.bodies(t, 1)
	up.Store(true)
	equal(t, late.bodies(t, 2), `{"n":1}`, `{"n":2}`)
	equal(t, pages.bodies(t, 2), `{"text":"it is sink.failing"}`, `{"text":"it is sink.recovered"}`)
}

func TestAWebhookThatChokesOnOneRecordStillGetsTheRest(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	url, taken := hook(t, func(_ *http.Request, body string) int {
		if body == `{"n":2}` {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	r := start(t)
	r.sinkTo(&target{}, url, "select: [n]")
	r.publish("src", `{"n":1}`, `{"n":2}`)
	r.failing("out")
	r.publish("src", `{"n":3}`, `{"n":4}`)
	if s := r.drained("out"); s.Dead != 1 {
		t.Fatalf("it is %+v", s)
	}
	equal(t, taken.bodies(t, 3), `{"n":1}`, `{"n":3}`, `{"n":4}`)
}

func TestAWebhookThatFailsOnEveryRecordLosesNone(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	var tries atomic.Int32
	url, taken := hook(t, func(*http.Request, string) int {
		if tries.Add(1) <= 9 { // past the first try of another record
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	r := start(t)
	r.sinkTo(&target{}, url, "select: [n]")
	r.publish("src", `{"n":1}`, `{"n":2}`)
	equal(t, taken.bodies(t, 2), `{"n":1}`, `{"n":2}`)
}

func TestAStreamGetsEachRecordOnceHoweverOftenItIsRead(t *testing.T) {
	t.Parallel()
	const file = `sinks: {out: {from: src, stream: copy, select: {n: n, twice: "n * 2", inner: a.b, type: "type + '!'"}}}`
	r := start(t)
	r.MustApply(file)
	r.publish("src", `{"n":1,"a":{"b":1.10},"type":"x"}`, `{"n":"text"}`, `{"a":{"b":18446744073709551616}}`)
	r.drained("out")
	r.apply("sinks: {}")
	r.RestartRelay()
	r.MustApply(file)
	r.publish("src", `{"n":4}`)
	r.drained("out")
	equal(t, r.read("copy", false),
		`{"n":1,"twice":2,"inner":1.10,"type":"x!"}`, `{"n":null,"twice":null,"inner":18446744073709551616,"type":null}`, `{"n":4,"twice":8,"inner":null,"type":null}`)
	if dead := r.read("src", true); len(dead) != 1 || !strings.Contains(dead[0], "select failed for twice") {
		t.Fatalf("the dead letters are %s", dead)
	}
	// A replay goes to the mended sink, and must not give the stream's other readers the record twice.
	r.MustApply(`sinks: {out: {from: src, stream: copy, select: [n]}}`)
	_, err := r.ReplayDead(t.Context(), "src")
	tf.Check(t, err)
	if len(r.read("src", false)) != 4 {
		t.Fatalf("the stream has %s", r.read("src", false))
	}
	if last := r.AwaitRecords("copy", 4)[3]; string(last.Data) != `{"n":"text"}` {
		t.Fatalf("the replay gave the sink %s", last.Data)
	}
}

func TestASinkStartsWhereItIsToldAndARemovedOneHoldsNothing(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.publish("src", `{"n":1}`)
	r.apply(`sinks: {all: {from: src, stream: a}, new: {from: src, stream: b, start: end}}`)
	r.publish("src", `{"n":2}`)
	r.drained("all")
	r.drained("new")
	equal(t, r.read("a", false), `{"n":1}`, `{"n":2}`)
	equal(t, r.read("b", false), `{"n":2}`)
	r.apply("sinks: {}")
	if len(r.Relay.Streams().Readers("sink:")) != 0 {
		t.Error("a reader is left")
	}
}

func TestAViewerSeesOnlyTheSinksOfItsStreams(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.apply(`sinks: {mine: {from: a, stream: c}, theirs: {from: b, stream: c}}`)
	sinks, err := r.Login(fleet.Grant{Name: "v", Role: fleet.RoleViewer, Streams: []string{"a"}}).Sinks(t.Context())
	tf.Check(t, err)
	if len(sinks) != 1 || sinks[0].Name != "mine" {
		t.Fatalf("it sees %+v", sinks)
	}
}

const vehicles = `
connections: {hook: {url: %q}, broker: {url: "kafka://broker.invalid"}, own: {private: true}, docs: {url: "mongodb://db.invalid"}}
entities:
  /vehicle/:id:
    from: src
    groups: {"/agency/:name": {name: agency}}
    patterns: {fast: {when: "speed > 100"}}
  /agency/:name:
    aggregates: {top: {max: speed}}
`

func TestEntitiesAreSentOnAPatternOnAChangeAndOnAnInterval(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	var up atomic.Bool
	url, pages := hook(t, func(_ *http.Request, body string) int {
		if !up.Load() {
			return http.StatusBadGateway
		} else if strings.Contains(body, "/vehicle/9") {
			return http.StatusBadRequest
		}
		return http.StatusOK
	})
	r := start(t)
	r.apply(vehicles+`
sinks:
  page: {from: "/vehicle/:id", on: fast, connection: hook, select: {text: "uri + ' ' + event", speed: speed}}
  moves: {from: "/vehicle/:id", where: "speed == 50", select: [uri, latest.speed], stream: moves}
  summary: {from: "/agency/:name", every: 1s, select: [name, top], stream: summaries}`, url)
	r.publish("src", `{"id":9,"agency":"b","speed":101}`, `{"id":7,"agency":"a","speed":120}`, `{"id":7,"agency":"a","speed":50}`)
	if s := r.failing("page"); s.Lag == 0 {
		t.Fatalf("it is %+v", s)
	}
	r.RestartRelay()
	up.Store(true)
	equal(t, pages.bodies(t, 2), `{"text":"/vehicle/7 started","speed":120}`, `{"text":"/vehicle/7 cleared","speed":50}`)
	r.drained("page")
	if dead := r.read("src", true); len(dead) != 1 || !strings.Contains(dead[0], "/vehicle/9") {
		t.Errorf("the dead letters are %s", dead)
	}
	equal(t, []string{string(r.AwaitRecords("moves", 1)[0].Data)}, `{"uri":"/vehicle/7","speed":50}`)
	tf.Await(t, "two summaries", func() bool {
		return len(slices.DeleteFunc(r.read("summaries", false), func(s string) bool { return s != `{"name":"a","top":50}` })) >= 2
	})
}

func TestABadSinkIsRefusedWithItsLine(t *testing.T) {
	t.Parallel()
	r := start(t)
	for sinks, want := range map[string]string{
		`{from: a}`:                                               "leads nowhere",
		`{stream: a}`:                                             "has no from",
		`{from: a, connection: hok}`:                              "did you mean hook?",
		`{from: a, connection: own}`:                              "private connection",
		`{from: a, connection: hook, stream: b}`:                  "both a stream and a connection",
		`{from: a, connection: hook, topic: t}`:                   `has no key "topic"`,
		`{from: a, connection: hook, concurrency: many}`:          "concurrency cannot be",
		`{from: a, connection: broker}`:                           "topic is missing",
		`{from: a, connection: docs, collection: c}`:              "names no database",
		`{from: a, stream: _events}`:                              "only the relay writes",
		`{from: a, stream: b, every: 1m}`:                         "has no every",
		`{from: a, stream: b, where: "n >"}`:                      "expression is not valid",
		`{from: a, stream: b, select: {text: hello there}}`:       "plain text in quotes",
		`{from: a, stream: b, select: []}`:                        "select takes between",
		`{from: a, stream: b, select: [a.n, b.n]}`:                "needs a name of its own",
		`{from: a, stream: b, select: [_time]}`:                   "set by the relay",
		`{from: "/vehicle/:id", stream: b, every: 1ms}`:           "shorter than the limit",
		`{from: "/vehicle/:id", stream: b, on: fest}`:             "fast",
		`{from: "/vehicel/:id", stream: b}`:                       "/vehicle/:id",
		`{from: a, stream: a}`:                                    "a → sink x → a",
		`{from: b, stream: a}` + "\n  y: {from: a, stream: b}":    "a → sink y → b → sink x → a",
		`{from: "/agency/:name", every: 1m, stream: src}`:         "src → /agency/:name → sink x → src",
		`{from: a, connection: broker, topic: t}` + kafkaCollects: "a → sink x → collector back → a",
	} {
		head := fmt.Sprintf(vehicles, "https://hook.invalid") + "sinks:\n  x: "
		_, err := r.Apply(t.Context(), fleet.ApplyRequest{Text: head + sinks, DryRun: true})
		if line := fmt.Sprint(strings.Count(head, "\n") + 1); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), line) {
			t.Errorf("%s gave %v, want %q on line %s", sinks, err, want, line)
		}
	}
	// Two ways to one stream are no cycle.
	r.apply(`sinks: {x: {from: a, stream: b}, y: {from: a, stream: c}, z: {from: b, stream: c}}`)
}

const kafkaCollects = "\ncollectors: {back: {stream: a, kafka: {connection: broker, topics: t}}}"
