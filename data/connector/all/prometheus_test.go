package all_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/all"
)

func exporter(t *testing.T, serve http.HandlerFunc) (url string) {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	return server.URL
}

func page(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

// scrapeOnce returns all that the first scrape gives.
func scrapeOnce(t *testing.T, env connector.Env, spec object) stored {
	t.Helper()
	spec["every"] = "1h"
	c := collect(t, "prometheus", env, spec)
	defer c.stop()
	return c.await("up", func(s stored) bool {
		return s.count > 0 && strings.HasPrefix(s.records[s.count-1], `{"name":"up"`) && s.state.Records == int64(s.count)
	})
}

const everyType = `# HELP requests_total How many.
# TYPE requests_total counter
requests_total{path="/a \"b\"",instance="theirs"} 7
# TYPE took histogram
took_bucket{le="0.5"} 1
took_bucket{le="+Inf"} 3
took_sum 2.5
took_count 3
# TYPE wait summary
wait{quantile="0.9"} NaN
wait_count 0
z_late -Inf 1700000000123
`

func TestAScrapeGivesARecordForEachSample(t *testing.T) {
	for name, text := range map[string]string{
		"plain":       everyType,
		"on Windows":  "\ufeff" + strings.ReplaceAll(everyType, "\n", "\r\n"),
		"by a script": strings.TrimSpace(strings.ReplaceAll(everyType, "\n", " \n\n")),
	} {
		url := exporter(t, page(text))
		s := scrapeOnce(t, connector.Machine{}, object{"url": url})
		got := strings.Split(strings.ReplaceAll(strings.Join(s.records, "\n"), strings.TrimPrefix(url, "http://"), "I"), "\n")
		got = slices.DeleteFunc(got, func(record string) bool { return strings.Contains(record, "scrape_duration_seconds") })
		want := []string{
			`{"name":"requests_total","value":7.0,"type":"counter","labels":{"exported_instance":"theirs","instance":"I","path":"/a \"b\""}}`,
			`{"name":"took_bucket","value":1.0,"type":"histogram","labels":{"instance":"I","le":"0.5"}}`,
			`{"name":"took_bucket","value":3.0,"type":"histogram","labels":{"instance":"I","le":"+Inf"}}`,
			`{"name":"took_sum","value":2.5,"type":"histogram","labels":{"instance":"I"}}`,
			`{"name":"took_count","value":3.0,"type":"histogram","labels":{"instance":"I"}}`,
			`{"name":"wait","value":null,"special":"NaN","type":"summary","labels":{"instance":"I","quantile":"0.9"}}`,
			`{"name":"wait_count","value":0.0,"type":"summary","labels":{"instance":"I"}}`,
			`{"name":"z_late","value":null,"special":"-Inf","type":"untyped","labels":{"instance":"I"}}`,
			`{"name":"scrape_samples_scraped","value":8.0,"type":"gauge","labels":{"instance":"I"}}`,
			`{"name":"up","value":1.0,"type":"gauge","labels":{"instance":"I"}}`,
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%s gave\n%s\n%s", name, strings.Join(got, "\n"), s.state.Warning)
		}
		if !s.times[7].Equal(time.UnixMilli(1700000000123)) || !s.times[0].Equal(s.times[len(s.times)-1]) {
			t.Errorf("%s has the times %v", name, s.times)
		}
	}
}

func TestAFailedScrapeIsUpZeroWithAReasonThatQuotesNothing(t *testing.T) {
	for reason, serve := range map[string]http.HandlerFunc{
		"line 2 of its page": page("a 1\nb secret\n"),
		"a web page":         page("<!DOCTYPE html>\n<p>secret"),
		"answered 500":       func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "secret", http.StatusInternalServerError) },
		"100000 samples":     page(strings.Repeat("a 1\n", 100_001)),
		"outside":            func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/secret", http.StatusFound) },
		"within 100ms":       func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"limit of 16 MiB": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			packer, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			_, _ = packer.Write(make([]byte, 17<<20))
			_ = packer.Close()
		},
	} {
		spec := object{"url": exporter(t, serve) + "/metrics", "timeout": "1m"}
		if timeout, slow := strings.CutPrefix(reason, "within "); slow {
			spec["timeout"] = timeout
		}
		s := scrapeOnce(t, connector.Machine{}, spec)
		if s.count != 3 || !strings.HasPrefix(s.records[2], `{"name":"up","value":0.0`) || !strings.Contains(s.state.Warning, reason) || strings.Contains(s.state.Warning, "secret") {
			t.Errorf("%s: got %.200v and the warning %q", reason, s.records, s.state.Warning)
		}
	}
}

func TestALargeScrapeArrivesWholeThroughAConnectionsLogin(t *testing.T) {
	var text strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&text, "a{n=\"%02000d\"} 1\n", i)
	}
	url := exporter(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "hunter2" && r.URL.Path == "/metrics" {
			page(text.String())(w, r)
		}
	})
	s := scrapeOnce(t, machine(&connector.Connection{URL: strings.Replace(url, "//", "//me:hunter2@", 1)}), object{"connection": "c", "job": "big", "timeout": "1m"})
	if s.count != 5003 || !strings.Contains(s.records[0], `"job":"big"`) {
		t.Fatalf("got %d records: %.100s, %s", s.count, s.records[0], s.state.Warning)
	}
}

func TestABadSpecOfTelemetryIsRefusedWithItsKey(t *testing.T) {
	for _, try := range [][4]string{
		{"prometheus", `{}`, "url", "missing"},
		{"prometheus", `{"url":"localhost:9100"}`, "url", "http or https"},
		{"prometheus", `{"url":"http://me:pw@localhost:9100"}`, "url", "holds a login"},
		{"prometheus", `{"url":"http://localhost","connection":"c"}`, "url", "both"},
		{"prometheus", `{"url":"http://localhost","every":"1ms"}`, "every", "shorter than"},
		{"otlp", `{"listen":"4318"}`, "listen", "address and port"},
	} {
		kind, _ := all.Kinds().Find(try[0])
		_, err := kind.Check([]byte(try[1]))
		wantKeyError(t, err, try[2], try[3])
	}
}

func TestAPageOrARequestCanBeTriedAsASample(t *testing.T) {
	for _, try := range [][4]string{
		{"prometheus", `{"url":"http://localhost:9100"}`, "a 1", `{"name":"a","value":1.0,"type":"untyped","labels":{"instance":"localhost:9100"}}`},
		{"otlp", `{"listen":"127.0.0.1:4318"}`, string(logsAsJSON("", `{"body":{"stringValue":"hi"}}`)), `{"message":"hi"}`},
	} {
		kind, _ := all.Kinds().Find(try[0])
		items, err := kind.Sample([]byte(try[1]), []byte(try[2]))
		if err != nil || len(items) != 1 || string(items[0].Record) != try[3] {
			t.Errorf("%s gave %+v, %v", try[0], items, err)
		}
	}
}
