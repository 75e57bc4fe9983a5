package sinks_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// front passes requests on to a server, and counts them.
func front(t *testing.T, address string) (host string, requests *atomic.Int64) {
	requests = new(atomic.Int64)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), requests
}

func queried(server testservers.RemoteWriteServer, promQL string) (values []string) {
	for _, series := range server.Query(promQL) {
		values = append(values, series.Values...)
	}
	return values
}

func TestSamplesThatBotsHeldThroughAnOutageReachPrometheusWithTheirOwnTimes(t *testing.T) {
	t.Parallel()
	node, prometheus := testservers.NodeExporter(t), testservers.StartRemoteWrite(t, "0s")
	exporter, scrapes := front(t, node.Address)
	r := start(t)
	bots := []string{"shop-1", "shop-2"}
	for _, name := range bots {
		r.AddBot(tf.BotSpec{Name: name, Policy: fmt.Sprintf("allow: {connect: [%q]}\n", exporter), Parts: r.Collecting()})
	}
	r.AddBot(tf.BotSpec{Name: "closed", Parts: r.Collecting()})
	const sinks = `
connections: {prom: {url: %q}}
sinks:
  node: {from: node, connection: prom}
  host: {from: host, connection: prom}
`
	r.apply(sinks+`collectors:
  node: {bots: all, stream: node, prometheus: {url: "http://%s/metrics", every: 200ms}}
  host: {bots: shop-1, stream: host, metrics: {every: 200ms}}
`, prometheus.URL, exporter)
	r.AwaitCollector("closed", "node", "to be refused", func(c *fleet.Collector) bool { return c.State == fleet.CollectorRefused })
	tf.Await(t, "both bots' samples", func() bool { return slices.Equal(queried(prometheus, `up{job="node"}`), []string{"1", "1"}) })

	r.StopRelay()
	began, before := time.Now(), scrapes.Load()
	tf.Await(t, "scrapes during the outage", func() bool { return scrapes.Load() >= before+8 })
	ended := time.Now()
	r.StartRelay()

	for _, bot := range bots {
		var clock testservers.QueriedSeries
		tf.Await(t, "samples from after the outage", func() bool {
			clock = prometheus.Query(`node_time_seconds{bot="` + bot + `"}[1h]`)[0]
			return slices.Max(clock.Seconds) > float64(ended.UnixMilli())/1000
		})
		var want []float64
		for _, record := range r.AwaitRecords("node", 1) {
			if record.Bot == bot && strings.Contains(string(record.Data), `"node_time_seconds"`) && record.Time.Before(ended) {
				want = append(want, float64(record.Time.UnixMilli())/1000)
			}
		}
		equal(t, clock.Seconds[:len(want)], want...)
		if slices.Max(want) < float64(began.UnixMilli())/1000 {
			t.Errorf("%s has no sample from the outage", bot)
		}
	}
	equal(t, queried(prometheus, `count(go_gc_duration_seconds{quantile="0.5"})`), "2")
	tf.Await(t, "the built-in collector's numbers", func() bool { return len(queried(prometheus, `host_cpus{bot="shop-1"}`)) == 1 })
}

func sampleAt(at time.Time, name string, value int) string {
	return fmt.Sprintf(`{"name":%q,"value":%d,"start":%q}`, name, value, at.UTC().Format(time.RFC3339Nano))
}

// timed is a fleet file whose stream takes its times from a field that is no label.
const timed = `
streams: {s: {time: start}}
connections: {prom: {url: "prometheus://%s"}}
sinks: {out: {from: s, connection: prom}}
`

func TestALateBacklogIsCountedQuicklyAndTakesNoGoodSampleWithIt(t *testing.T) {
	t.Parallel()
	for window, reach := range map[string]time.Duration{"0s": time.Hour, "3h": 3 * time.Hour} {
		t.Run(window, func(t *testing.T) {
			t.Parallel()
			prometheus, r := testservers.StartRemoteWrite(t, window), start(t)
			host, requests := front(t, prometheus.Address)
			r.apply(timed, host)
			now := time.Now().Add(-time.Minute).Truncate(time.Second)
			r.publish("s", sampleAt(now, "live", 1))
			r.await("out", "to send", func(s fleet.Sink) bool { return s.Sent == 1 })

			// One series, each sample with a time of its own, from before the oldest that the server takes until after it.
			var backlog []string
			for i := -1500; i < 300; i++ {
				backlog = append(backlog, sampleAt(now.Add(-reach+time.Duration(i)*time.Second+time.Second/2), "held", i))
			}
			r.publish("s", backlog...)
			s := r.await("out", "to finish", func(s fleet.Sink) bool { return s.Sent+s.Dead == 1801 })
			if s.Dead != 1500 || !strings.Contains(s.LastRefusal, "out_of_order_time_window") || requests.Load() > 60 {
				t.Fatalf("after %d requests it is %+v", requests.Load(), s)
			}
			equal(t, queried(prometheus, `count_over_time({__name__=~"held|edgectl.*"}[1d])`), "300")
		})
	}
}

func TestPrometheusGetsEachGoodSampleOfAWriteThatHasBadOnes(t *testing.T) {
	t.Parallel()
	prometheus, r := testservers.StartRemoteWrite(t, "0s"), start(t)
	r.apply(timed, prometheus.Address)
	now := time.Now().Add(-time.Minute)
	r.publish("s", sampleAt(now, "a", 1), sampleAt(now, "b", 1))
	r.await("out", "to send", func(s fleet.Sink) bool { return s.Sent == 2 })
	bad := []string{
		sampleAt(now.Add(-time.Second), "a", 2), sampleAt(now, "b", 2), sampleAt(now, "good_0", 2), sampleAt(now.Add(30*time.Minute), "ahead", 1),
		`{"name":"words","value":"many"}`, `{"sensor":"a","heat":1}`,
	}
	var good []string
	for i := range 100 {
		good = append(good, sampleAt(now, fmt.Sprint("good_", i), 1))
	}
	good = append(good, sampleAt(now, "good_1", 1), sampleAt(now.Add(2*time.Second), "a", 4), sampleAt(now.Add(time.Second), "a", 3),
		`{"name":"odd.one","value":null,"special":"NaN","labels":{"bot":"theirs","a.b":"1","a_b":"2","9":"x"},"shop":7}`,
		`{"name":"far","value":null,"special":"-Inf"}`)
	r.publish("s", slices.Concat(good, bad, []string{`{"message":"a log","severity_number":9}`})...)
	s := r.await("out", "to finish", func(s fleet.Sink) bool { return s.Sent+s.Dead+s.Dropped == uint64(3+len(good)+len(bad)) })
	if s.Dead != uint64(len(bad)) || s.Dropped != 1 {
		t.Fatalf("it is %+v, with the dead letters %s", s, r.read("s", true))
	}
	equal(t, queried(prometheus, `sum({__name__=~"good_.*"})`), "100")
	equal(t, queried(prometheus, `a[1h]`), "1", "3", "4")
	equal(t, queried(prometheus, `odd_one{exported_bot="theirs",bot!="",a_b="2",exported_a_b="1",_9="x",shop="7",job="s"}`), "NaN")
	equal(t, queried(prometheus, `far`), "-Inf")

	r.apply(`
connections: {prom: {url: %q}}
sinks: {wide: {from: w, connection: prom, prefix: oven, labels: sensor}}
`, prometheus.URL)
	r.publish("w", `{"sensor":"a","heat":180.5,"open":true,"note":"x"}`)
	r.await("wide", "to send", func(s fleet.Sink) bool { return s.Sent == 1 })
	equal(t, queried(prometheus, `oven_heat{sensor="a",note=""} + oven_open`), "181.5")
}

func TestAServerThatRefusesEveryRequestMakesNoDeadLettersOfTelemetry(t *testing.T) {
	t.Parallel()
	url, _ := hook(t, func(*http.Request, string) int { return http.StatusBadRequest })
	r := start(t)
	r.apply(`
connections: {p: {url: "prometheus%s"}, o: {url: "otlp%[1]s"}}
sinks: {p: {from: s, connection: p}, o: {from: s, connection: o}}
`, strings.TrimPrefix(url, "http"))
	r.publish("s", `{"name":"a","value":1}`)
	for _, name := range []string{"p", "o"} {
		if s := r.failing(name); s.Dead != 0 || s.Lag != 1 {
			t.Errorf("it is %+v", s)
		}
	}
}

func TestRecordsWaitWhileASinkHasTheWrongAddressOrScheme(t *testing.T) {
	t.Parallel()
	node, prometheus, r := testservers.NodeExporter(t), testservers.StartRemoteWrite(t, "0s"), start(t)
	r.apply(`
connections:
  front: {url: "prometheus://%s"}
  page: {url: "prometheus://%[1]s/metrics"}
  otel: {url: "otlp://%[1]s"}
  hook: {url: "http://%s/api/v1/write"}
sinks:
  front: {from: s, connection: front}
  page: {from: s, connection: page}
  otel: {from: s, connection: otel}
  hook: {from: s, connection: hook}
`, node.Address, prometheus.Address)
	r.publish("s", sampleAt(time.Now(), "a", 1))
	for name, reason := range map[string]string{"front": "a web page", "page": "a page to scrape", "otel": "a web page", "hook": "prometheus://"} {
		s := r.await(name, "to try", func(s fleet.Sink) bool { return s.Error != "" || s.Sent+s.Dead > 0 })
		if s.Sent+s.Dead > 0 || !strings.Contains(s.Error, reason) {
			t.Errorf("it is %+v", s)
		}
	}
}
