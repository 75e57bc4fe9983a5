package sinks_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// otlpServer starts a stand-in, which is given each request's unpacked body. It returns the url of a connection.
func otlpServer(t *testing.T, serve func(w http.ResponseWriter, body []byte)) string {
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		unpacked, err := gzip.NewReader(r.Body)
		if err != nil {
			t.Error(err)
			return
		}
		body, _ := io.ReadAll(unpacked)
		mu.Lock()
		defer mu.Unlock()
		serve(w, body)
	}))
	t.Cleanup(server.Close)
	return "otlp://" + server.Listener.Addr().String()
}

func TestRecordsComeBackFromOTLPAsLogsAndMetrics(t *testing.T) {
	t.Parallel()
	r, address := start(t), testnet.FreeAddress(t)
	r.AddBot(tf.BotSpec{Name: "far", Policy: fmt.Sprintf("allow: {listen: [%q]}\n", address), Parts: r.Collecting()})
	r.apply(`
connections: {o: {url: "otlp://%s/v1/logs"}}
collectors: {in: {bots: far, stream: back, otlp: {listen: %[1]q}}}
sinks: {out: {from: s, connection: o}}
`, address)
	r.publish("s",
		`{"message":"hi","level":"error","n":12345678901234567890123,"tags":["a",1.5,null]}`,
		`{"path":"/a","status":200}`,
		`{"name":"n","value":null,"special":"+Inf","type":"counter","labels":{"job":"till","instance":"i","a":"b"},"unit":"s","delta":true}`,
		`{"name":"w","value":2,"type":"summary","labels":{"quantile":"0.5"}}`,
		`{"name":"w_sum","value":3,"type":"summary"}`,
		`{"name":"w_count","value":4,"type":"summary"}`,
		`{"name":"cut_bucket","value":1,"type":"histogram","labels":{"le":"1"}}`)
	back, sent := r.AwaitRecords("back", 7), r.AwaitRecords("s", 7)
	var got []string
	for i, record := range back {
		got = append(got, strings.ReplaceAll(string(record.Data), sent[0].Bot, "B"))
		if !record.Time.Equal(sent[i].Time) {
			t.Errorf("%s has the time %v, not %v", record.Data, record.Time, sent[i].Time)
		}
	}
	const resource = `"resource":{"edgectl.bot":"B","service.name":"s"}}`
	equal(t, got,
		`{"message":"hi","severity_number":17,"severity":"error","attributes":{"n":"12345678901234567890123","tags":["a",1.5,null]},"service":"s",`+resource,
		`{"message":"{\"path\":\"/a\",\"status\":200}","attributes":{"path":"/a","status":200},"service":"s",`+resource,
		`{"name":"n","value":null,"special":"+Inf","type":"counter","labels":{"a":"b","bot":"B","instance":"i","job":"till"},"unit":"s","delta":true,`+
			`"resource":{"edgectl.bot":"B","service.instance.id":"i","service.name":"till"}}`,
		`{"name":"w","value":2.0,"type":"summary","labels":{"bot":"B","job":"s","quantile":"0.5"},`+resource,
		`{"name":"w_sum","value":3.0,"type":"summary","labels":{"bot":"B","job":"s"},`+resource,
		`{"name":"w_count","value":4.0,"type":"summary","labels":{"bot":"B","job":"s"},`+resource,
		`{"name":"cut_bucket","value":1.0,"type":"counter","labels":{"bot":"B","job":"s","le":"1"},`+resource)
}

func TestAHistogramReachesOTLPWholeWhereverAWriteEnds(t *testing.T) {
	t.Parallel()
	var points inbox
	url := otlpServer(t, func(_ http.ResponseWriter, body []byte) {
		var request metricspb.MetricsData
		if err := proto.Unmarshal(body, &request); err != nil {
			t.Error(err)
		}
		for _, m := range request.ResourceMetrics[0].ScopeMetrics[0].Metrics {
			for _, p := range m.GetHistogram().GetDataPoints() {
				points.add("", fmt.Append(nil, m.Name, p.ExplicitBounds, p.BucketCounts, p.GetSum(), p.Count))
			}
		}
	})
	r := start(t)
	r.apply("connections: {o: {url: %q}}\nsinks: {out: {from: s, connection: o}}", url)
	var records []string
	for i := range 400 {
		for _, part := range [][3]string{{"bucket", "1", "1"}, {"bucket", "2", "1"}, {"bucket", "5", "3"}, {"bucket", "+Inf", "7"}, {"sum", "", "9.5"}, {"count", "", "7"}} {
			records = append(records, fmt.Sprintf(`{"name":"took_%s","value":%s,"type":"histogram","labels":{"le":%q,"n":"%d"}}`, part[0], part[2], part[1], i))
		}
	}
	r.publish("s", records...)
	r.await("out", "to send all", func(s fleet.Sink) bool { return s.Sent == 2400 })
	equal(t, points.bodies(t, 0), slices.Repeat([]string{"took[1 2 5] [1 0 2 4] 9.5 7"}, 400)...)
}

func TestWhatAnOTLPServerRefusesOrRejectsIsCounted(t *testing.T) {
	t.Parallel()
	var taken inbox
	url := otlpServer(t, func(w http.ResponseWriter, body []byte) {
		var request collectorpb.ExportLogsServiceRequest
		if err := proto.Unmarshal(body, &request); err != nil || strings.Contains(string(body), "poison") {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = w.Write([]byte("\x08\x03\x12\x07no, bad")) // a Status
			return
		}
		partial := &collectorpb.ExportLogsPartialSuccess{RejectedLogRecords: int64(strings.Count(string(body), "stale")), ErrorMessage: "too old"}
		answer, _ := proto.Marshal(&collectorpb.ExportLogsServiceResponse{PartialSuccess: partial})
		_, _ = w.Write(answer)
		for _, logs := range request.ResourceLogs {
			for _, log := range logs.ScopeLogs[0].LogRecords {
				taken.add("", []byte(log.Body.GetStringValue()))
			}
		}
	})
	r := start(t)
	r.apply("connections: {o: {url: %q}}\nsinks: {out: {from: s, connection: o}}", url)
	r.publish("s", `{"message":"a"}`, `{"message":"poison"}`, `{"message":"b"}`, `{"message":"c"}`)
	s := r.await("out", "to finish", func(s fleet.Sink) bool { return s.Sent == 3 && s.Dead == 1 })
	equal(t, append(taken.bodies(t, 3), s.LastRefusal), "a", "b", "c", "the server answered 400 Bad Request: no, bad")
	r.publish("s", `{"message":"d"}`, `{"message":"stale"}`, `{"message":"stale"}`)
	s = r.await("out", "to count the rejected", func(s fleet.Sink) bool { return s.Sent == 4 && s.Missed == 2 })
	if !strings.Contains(s.LastRefusal, "too old") {
		t.Errorf("it is %+v", s)
	}
}
