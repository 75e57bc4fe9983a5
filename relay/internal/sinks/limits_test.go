package sinks_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// onlyMQTT311 returns the address of a front for the broker, which refuses any other version as an old broker does.
func onlyMQTT311(t *testing.T, broker string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	tf.Check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	serve := func(client net.Conn) {
		defer client.Close()
		hello := make([]byte, 512)
		n, _ := io.ReadAtLeast(client, hello, len("\x10\x00\x00\x04MQTT\x04"))
		if !strings.Contains(string(hello), "MQTT\x04") {
			_, _ = client.Write([]byte{0x20, 2, 0, 1})
			return
		}
		server, err := net.Dial("tcp", broker)
		if err != nil {
			return
		}
		go func() {
			defer server.Close()
			_, _ = server.Write(hello[:n])
			_, _ = io.Copy(server, client)
		}()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			go serve(client)
		}
	}()
	return l.Addr().String()
}

func TestWhatMosquittoWouldDropIsNotCountedAsSent(t *testing.T) {
	t.Parallel()
	// With no limit on its queues, Mosquitto 2.0 hangs up after each refusal.
	for _, setting := range []string{"max_queued_messages 0", "max_queued_messages 1000"} {
		t.Run(setting, func(t *testing.T) {
			testRefusals(t, testservers.Mosquitto(t, testservers.Setting(setting), testservers.Setting("message_size_limit 100000"), testservers.MosquittoRights("topic readwrite t/open")))
		})
	}
}

func testRefusals(t *testing.T, server *testservers.Process) {
	t.Run("ATopicThatIsForbiddenIsWaitedFor", func(t *testing.T) {
		r := start(t)
		r.sinkTo(&target{keys: "topic: t/shut"}, server.URL, "")
		r.publish("src", `{"k":1}`)
		if s := r.failing("out"); s.Sent+s.Dead > 0 || !strings.Contains(s.Error, `"t/shut": the user may not publish`) {
			t.Fatalf("it is %+v", s)
		}
	})
	t.Run("AKeyThatIsForbiddenIsADeadLetter", func(t *testing.T) {
		r := start(t)
		r.sinkTo(&target{keys: `topic: "t/{key}"`}, server.URL, "key: k")
		r.publish("src", `{"k":"shut"}`, `{"k":"open"}`)
		if s := r.drained("out"); s.Sent != 1 || s.Dead != 1 || !strings.Contains(s.LastRefusal, "t/shut") {
			t.Fatalf("it is %+v", s)
		}
	})
	t.Run("APayloadPastItsLimitIsADeadLetter", func(t *testing.T) {
		r := start(t)
		r.sinkTo(&target{keys: "topic: t/open"}, server.URL, "")
		r.publish("src", oversize, `{"k":1}`)
		if s := r.drained("out"); s.Sent != 1 || s.Dead != 1 || !strings.Contains(s.LastRefusal, "too large") {
			t.Fatalf("it is %+v", s)
		}
	})
}

func TestKafkaGetsTheLargestRecordsIfItsTopicTakesThem(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.SeedTopics(1, "out"), kfake.BrokerConfigs(map[string]string{"message.max.bytes": "5000000"}))
	tf.Check(t, err)
	t.Cleanup(cluster.Close)
	noise := make([]byte, fleet.MaxRecord/2-10)
	_, _ = rand.Read(noise)
	large := fmt.Sprintf(`{"a":"%x"}`, noise)
	r := start(t)
	r.sinkTo(&target{keys: "topic: out"}, "kafka://"+cluster.ListenAddrs()[0], "")
	r.publish("src", `{"n":1}`, large, large, `{"n":2}`)
	if s := r.drained("out"); s.Sent != 4 || cluster.PartitionInfo("out", 0).HighWatermark != 4 {
		t.Fatalf("it is %+v", s)
	}
}

func TestAServerThatAsksForAPauseGetsIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		scheme, keys, retryAfter, want string
		status, taken                  int
	}{
		"InSeconds":         {"http", "concurrency: 1", "600", "10m", http.StatusTooManyRequests, 0},
		"AfterSomeWereSent": {"http", "concurrency: 1", "600", "10m", http.StatusServiceUnavailable, 2},
		"ByItsOwnClock":     {"http", "concurrency: 1", "Mon, 01 Jan 2001 00:20:00 GMT", "20m", http.StatusRequestEntityTooLarge, 0},
		"UpToAnHour":        {"elasticsearch", "index: out", "99999999999999999999", "1h", http.StatusTooManyRequests, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if requests.Add(1) > int64(c.taken) {
					w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
					w.Header().Set("Retry-After", c.retryAfter)
					w.WriteHeader(c.status)
				}
			}))
			t.Cleanup(server.Close)
			r := start(t)
			r.publish("src", readings(0, 5, 1)...)
			r.sinkTo(&target{keys: c.keys}, c.scheme+"://"+server.Listener.Addr().String(), "")
			s := r.failing("out")
			if !strings.HasSuffix(s.Error, "a pause of "+c.want) || s.Dead > 0 || requests.Load() != int64(c.taken+1) {
				t.Fatalf("after %d requests it is %+v", requests.Load(), s)
			}
		})
	}
}
