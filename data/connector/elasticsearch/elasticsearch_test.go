package elasticsearch_test

import (
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/elasticsearch"
)

// write sends the messages to a server that answers with these items, and returns what the server got.
func write(t *testing.T, items string, messages ...*connector.Message) (string, error) {
	t.Helper()
	got := make(chan []byte, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- body
		_, _ = io.WriteString(w, `{"items":[`+items+`]}`)
	}))
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	to := connector.Destination{Connection: &connector.Connection{URL: "elasticsearchs://" + server.Listener.Addr().String(), CA: string(ca)}, Env: connector.Machine{}}
	w, err := elasticsearch.Sink().OpenSink(t.Context(), []byte(`{"index":"out"}`), to)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	err = w.Write(t.Context(), messages)
	return string(<-got), err
}

func message(row, body string) *connector.Message {
	return &connector.Message{ID: row, Key: row, Row: row, Body: []byte(body)}
}

// The errors, and their order, are as OpenSearch 3.5 gives them with an ingest pipeline.
func TestEachItemSettlesItsOwnDocumentInWhateverOrderItComes(t *testing.T) {
	var messages []*connector.Message
	for row := range strings.SplitSeq("abcdef", "") {
		messages = append(messages, message(row, "{}"))
	}
	_, err := write(t, `{"index":{"_id":"e","result":"noop","status":200}}, {"index":{"_id":"the pipeline's own","status":201}},
		{"index":{"_id":"c","status":500,"error":{"type":"fail_processor_exception","reason":"no"}}},
		{"index":{"_id":"f","status":400,"error":{"type":"script_exception","reason":"runtime error"}}},
		{"index":{"_id":"a","status":400,"error":{"type":"illegal_argument_exception","reason":"unable to convert","caused_by":{"reason":"For input string"}}}},
		{"index":{"_id":"d","status":400,"error":{"type":"index_closed_exception","reason":"closed"}}}`, messages...)
	if err == nil || !strings.Contains(err.Error(), "400 index_closed_exception: closed") {
		t.Errorf("got %v", err)
	}
	for i, refusal := range []string{"illegal_argument_exception: unable to convert: For input string", "", "fail_processor_exception: no", "", "", "script_exception: runtime error"} {
		if m := messages[i]; m.Refusal != refusal || m.Sent != (m.Row == "b" || m.Row == "e") {
			t.Errorf("%s is %+v", m.Row, m)
		}
	}
}

func TestAClusterThatIsOutOfShardsIsWaitedFor(t *testing.T) {
	// The second is how Elasticsearch 7.1 says it.
	for _, kind := range []string{"validation_exception", "illegal_argument_exception"} {
		m := message("a", "{}")
		_, err := write(t, `{"index":{"_id":"a","status":400,"error":{"type":"`+kind+`",
			"reason":"Validation Failed: 1: this action would add [2] total shards, but this cluster currently has [1000]/[1000] maximum shards open;"}}}`, m)
		if err == nil || m.Settled() {
			t.Errorf("%s gave %v, and %+v", kind, err, m)
		}
	}
}

func TestARecordsOwnIDIsKeptUnderAnotherName(t *testing.T) {
	got, err := write(t, `{"index":{"_id":"a","status":201}}`, message("a", `{"_id":7,"__id":8,"shop_id":{"_id":9}}`))
	if want := `{"index":{"_id":"a"}}` + "\n" + `{"__id":7,"___id":8,"shop_id":{"_id":9}}` + "\n"; err != nil || got != want {
		t.Errorf("it sent %s, %v", got, err)
	}
}
