package all_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/log"
	"go.opentelemetry.io/otel/metric"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/trace"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func listenForOTLP(t *testing.T) (c *collector, address string) {
	address = testnet.FreeAddress(t)
	c = collect(t, "otlp", connector.Machine{}, object{"listen": address})
	c.await("the port", func(s stored) bool { return s.state.Open })
	return c, address
}

func (c *collector) now() (s stored) {
	c.with(func() { s = c.stored })
	return s
}

func postOTLP(t *testing.T, url, contentType string, body []byte) (status int, said string) {
	t.Helper()
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = packer.Write(body)
	must(t, packer.Close())
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, &packed)
	must(t, err)
	request.Header = http.Header{"Content-Type": {contentType}, "Content-Encoding": {"gzip"}}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(answer)
}

var till = resource.NewSchemaless(attribute.String("service.name", "till"))

func TestOpenTelemetrysLogExporterIsAnsweredOnceItsRecordIsStored(t *testing.T) {
	c, address := listenForOTLP(t)
	exporter, err := otlploghttp.New(t.Context(), otlploghttp.WithEndpointURL("http://"+address+"/v1/logs"), otlploghttp.WithCompression(otlploghttp.GzipCompression))
	must(t, err)
	provider := sdklog.NewLoggerProvider(sdklog.WithResource(till), sdklog.WithProcessor(sdklog.NewSimpleProcessor(exporter)))
	defer func() { must(t, provider.Shutdown(context.Background())) }()

	var record log.Record
	at := time.Unix(1700000000, 5000)
	record.SetTimestamp(at)
	record.SetSeverity(log.SeverityWarn)
	record.SetBody(attribute.StringValue("paper is low"))
	record.AddAttributes(attribute.Int64("lane", 1<<60), attribute.Float64("left", 2))
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab, 15: 1}, SpanID: trace.SpanID{0xcd, 7: 2}})
	provider.Logger("printer").Emit(trace.ContextWithSpanContext(t.Context(), span), record)

	want := `{"message":"paper is low","severity_number":13,"severity":"WARN","trace_id":"ab000000000000000000000000000001","span_id":"cd00000000000002",` +
		`"attributes":{"lane":1152921504606846976,"left":2.0},"service":"till","scope":"printer","resource":{"service.name":"till"}}`
	if s := c.now(); !slices.Equal(s.records, []string{want}) || !s.times[0].Equal(at) {
		t.Fatalf("got %v at %v", s.records, s.times)
	}
}

func TestOpenTelemetrysMetricsBecomeSamples(t *testing.T) {
	c, address := listenForOTLP(t)
	ctx := t.Context()
	exporter, err := otlpmetrichttp.New(ctx, otlpmetrichttp.WithEndpointURL("http://"+address+"/v1/metrics"), otlpmetrichttp.WithTimeout(time.Minute))
	must(t, err)
	exponential := sdkmetric.NewView(sdkmetric.Instrument{Name: "size"}, sdkmetric.Stream{Aggregation: sdkmetric.AggregationBase2ExponentialHistogram{MaxSize: 10, NoMinMax: true}})
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithResource(till), sdkmetric.WithView(exponential), sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	meter := provider.Meter("shop")
	sales, _ := meter.Int64Counter("sales")
	sales.Add(ctx, 3, metric.WithAttributes(attribute.Int("lane", 2)))
	queue, _ := meter.Int64UpDownCounter("queue")
	queue.Add(ctx, -1)
	took, _ := meter.Float64Histogram("took", metric.WithExplicitBucketBoundaries(1, 5))
	size, _ := meter.Float64Histogram("size")
	for _, v := range []float64{3, 7, -3} {
		took.Record(ctx, v)
		size.Record(ctx, v)
	}
	must(t, provider.Shutdown(ctx))

	var got []string
	for _, record := range c.now().records {
		var s struct {
			Name, Type, Scope string
			Value             json.Number
			Labels            map[string]string
		}
		must(t, json.Unmarshal([]byte(record), &s))
		if s.Labels["job"] != "till" || s.Scope != "shop" {
			t.Errorf("%s does not say where it is from", record)
		}
		got = append(got, s.Type+" "+s.Name+"{"+s.Labels["le"]+s.Labels["lane"]+"} "+s.Value.String())
	}
	want := []string{
		"counter sales{2} 3.0", "gauge queue{} -1.0",
		"histogram took_bucket{1} 1.0", "histogram took_bucket{5} 2.0", "histogram took_bucket{+Inf} 3.0",
		"histogram took_sum{} 7.0", "histogram took_min{} -3.0", "histogram took_max{} 7.0", "histogram took_count{} 3.0",
		"histogram size_bucket{-2} 1.0", "histogram size_bucket{0} 1.0", "histogram size_bucket{2} 1.0", "histogram size_bucket{4} 2.0",
		"histogram size_bucket{8} 3.0", "histogram size_bucket{+Inf} 3.0", "histogram size_sum{} 7.0", "histogram size_count{} 3.0",
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got\n%s", strings.Join(got, "\n"))
	}
}

func logsAsJSON(resource, records string) []byte {
	return []byte(`{"resourceLogs":[{"resource":{"attributes":[` + resource + `]},"scopeLogs":[{"logRecords":[` + records + `]}]}]}`)
}

func TestOTLPsJSONHasIDsInHexAndMayHaveNewFields(t *testing.T) {
	c, address := listenForOTLP(t)
	body := logsAsJSON("", `{"timeUnixNano":"1700000000000000000","traceId":"5B8EFFF798038103D269B633813FC60C","spanId":"eee19b7ec3c1b174","newer":1,
		"body":{"kvlistValue":{"values":[{"key":"n","value":{"intValue":"7"}},{"key":"f","value":{"doubleValue":"NaN"}}]}}}`)
	if status, said := postOTLP(t, "http://"+address+"/v1/logs", "application/json; charset=utf-8", body); status != http.StatusOK || said != "{}\n" {
		t.Fatal(status, said)
	}
	c.want(`{"body":{"n":7,"f":"NaN"},"trace_id":"5b8efff798038103d269b633813fc60c","span_id":"eee19b7ec3c1b174"}`)
}

func TestOTLPThatIsBadOrPastALimitIsRefusedWhole(t *testing.T) {
	c, address := listenForOTLP(t)
	const asJSON, asProtobuf = "application/json", "application/x-protobuf"
	large := `{"key":"k","value":{"stringValue":"` + strings.Repeat("x", 900_000) + `"}}`
	for _, try := range []struct {
		path, contentType string
		body              []byte
		status            int
		said              string
	}{
		{"/v1/traces", asJSON, []byte("{}"), 404, "only logs and metrics"},
		{"/v1/metrics", asJSON, logsAsJSON("", "{}"), 400, "send resourceLogs to /v1/logs"},
		{"/v1/logs", asJSON, []byte(`{"message":"hi"}`), 400, "has no record"},
		{"/v1/logs", asJSON, []byte(`{"resourceLogs":[{"scopeLogs":[{"logs":[{}]}]}]}`), 400, "has no record"},
		{"/v1/logs", asJSON, []byte(`{"resourceLogs":[]}`), 200, "{}"},
		{"/v1/logs", "text/plain", []byte("{}"), 415, "Content-Type"},
		{"/v1/logs", asJSON, logsAsJSON("", `{},{"body":7}`), 400, "not valid OTLP"},
		{"/v1/metrics", asProtobuf, []byte("\x0a\x7f"), 400, "not valid OTLP"},
		{"/v1/logs", asProtobuf, make([]byte, 5<<20), 413, "4 MiB"},
		{"/v1/logs", asProtobuf, bytes.Repeat([]byte("\x0a\x00"), 500_001), 413, "500000 protobuf messages"},
		{"/v1/logs", asJSON, logsAsJSON(large, strings.Repeat("{},", 100)+"{}"), 413, "32 MiB as records"},
	} {
		if status, said := postOTLP(t, "http://"+address+try.path, try.contentType, try.body); status != try.status || !strings.Contains(said, try.said) {
			t.Errorf("got %d %q, want %d %q", status, said, try.status, try.said)
		}
	}
	if s := c.now(); s.count != 0 {
		t.Fatalf("it stored %d records", s.count)
	}
	// One that makes more than a batch is still taken.
	if status, said := postOTLP(t, "http://"+address+"/v1/logs", asJSON, logsAsJSON(large, strings.Repeat("{},", 9)+"{}")); status != http.StatusOK || c.now().count != 10 {
		t.Fatal(status, said)
	}
}

func TestOTLPThatCouldNotBeStoredIsToBeSentAgain(t *testing.T) {
	c, address := listenForOTLP(t)
	c.with(func() { c.lose = true })
	if status, said := postOTLP(t, "http://"+address+"/v1/logs", "application/json", logsAsJSON("", "{}")); status != http.StatusServiceUnavailable {
		t.Fatal(status, said)
	}
}
