package otlp

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/edgectl/edgectl/data/connector"
)

// Whatever the source takes is well-formed, and the sink can send it on.
func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":{"bytesValue":"/w=="},"attributes":[{"key":"a"}]}]}]}]}`))
	f.Add([]byte(`{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"name":"h","histogram":{"dataPoints":[{"bucketCounts":[9],"explicitBounds":[2,"NaN"]}]}},
		{"name":"e","exponentialHistogram":{"dataPoints":[{"scale":-2147483648,"positive":{"offset":7,"bucketCounts":[1]}}]}},
		{"name":"s","summary":{"dataPoints":[{"quantileValues":[{}]},{"flags":1}]}},{"sum":{"dataPoints":[{}]}}]}]}]}`))
	f.Add([]byte("\x0a\x04\x12\x02\x12\x00"))
	f.Fuzz(func(t *testing.T, body []byte) {
		partialSuccess(body)
		var messages []*connector.Message
		for _, path := range []string{logsPath, metricsPath} {
			for _, coding := range []encoding{asJSON, asProtobuf} {
				batches, _ := decode(path, coding, body)
				for _, b := range batches {
					if len(b.Dead) > 0 && len(body) < 200 {
						t.Fatalf("a request that is neither large nor deep gave %+v", b.Dead)
					}
					for _, record := range b.Records {
						messages = append(messages, &connector.Message{Body: record})
					}
				}
			}
		}
		logs, metrics := (&writer{sinkSpec: new(sinkSpec)}).sort(messages)
		for _, request := range []proto.Message{logsRequest(logs), newMetricsRequest(metrics)} {
			if _, err := proto.Marshal(request); err != nil {
				t.Fatal(err)
			}
		}
	})
}
