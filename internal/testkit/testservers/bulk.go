package testservers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
)

// BulkAPI is not a real server. It stands in for Elasticsearch's `POST /INDEX/_bulk` as that is
// published: the framing, the login, a result for each item in order, and dynamic mapping.
type BulkAPI struct {
	URL string

	mu      sync.Mutex
	indexes map[string]*index
	busy    int
	seen    int
}

type index struct {
	documents map[string]string
	// numeric has the fields that were first seen as numbers.
	numeric map[string]bool
}

// maxBulk is its http.max_content_length.
const maxBulk = 1 << 20

// Bulk starts the stand-in.
func Bulk(t testing.TB) *BulkAPI {
	b, mux := &BulkAPI{indexes: map[string]*index{}}, http.NewServeMux()
	mux.HandleFunc("POST /{index}/_bulk", b.serve)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	b.URL = (&url.URL{Scheme: "elasticsearch", User: url.UserPassword("edge", Password), Host: server.Listener.Addr().String()}).String()
	return b
}

// Overload makes it reject every nth item with 429, as a node with a full queue does.
func (b *BulkAPI) Overload(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busy = n
}

// Documents returns the sources in an index.
func (b *BulkAPI) Documents(name string) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.indexes[name] == nil {
		return nil
	}
	return slices.Collect(maps.Values(b.indexes[name].documents))
}

func bulkError(status int, kind, reason string) string {
	return fmt.Sprintf(`"status":%d,"error":{"type":%q,"reason":%q}`, status, kind, reason)
}

func (b *BulkAPI) serve(w http.ResponseWriter, r *http.Request) {
	refuse := func(status int, kind, reason string) { http.Error(w, "{"+bulkError(status, kind, reason)+"}", status) }
	body, _ := io.ReadAll(r.Body)
	lines := bytes.Split(bytes.TrimSuffix(body, []byte("\n")), []byte("\n"))
	switch user, password, _ := r.BasicAuth(); {
	case user != "edge" || password != Password:
		refuse(http.StatusUnauthorized, "security_exception", "unable to authenticate user")
	case r.Header.Get("Content-Type") != "application/x-ndjson":
		refuse(http.StatusNotAcceptable, "media_type_header_exception", "the Content-Type is not supported")
	case len(body) > maxBulk:
		w.WriteHeader(http.StatusRequestEntityTooLarge)
	case !bytes.HasSuffix(body, []byte("\n")) || len(lines)%2 != 0:
		refuse(http.StatusBadRequest, "illegal_argument_exception", "the bulk request must be terminated by a newline")
	default:
		var items []string
		for pair := range slices.Chunk(lines, 2) {
			var action map[string]map[string]string
			err := json.Unmarshal(pair[0], &action)
			id := action["index"]["_id"]
			if err != nil || id == "" || len(id) > 512 {
				refuse(http.StatusBadRequest, "action_request_validation_exception", "an action is malformed")
				return
			}
			quoted, _ := json.Marshal(id)
			items = append(items, fmt.Sprintf(`{"index":{"_index":%q,"_id":%s,%s}}`, r.PathValue("index"), quoted, b.store(r.PathValue("index"), id, pair[1])))
		}
		all := strings.Join(items, ",")
		fmt.Fprintf(w, `{"took":1,"errors":%t,"items":[%s]}`, strings.Contains(all, `"error":{`), all)
	}
}

func (b *BulkAPI) store(name, id string, source []byte) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seen++
	if b.busy > 0 && b.seen%b.busy == 0 {
		return bulkError(http.StatusTooManyRequests, "es_rejected_execution_exception", "rejected execution")
	}
	if b.indexes[name] == nil {
		b.indexes[name] = &index{map[string]string{}, map[string]bool{}}
	}
	in := b.indexes[name]
	var fields map[string]any
	if json.Unmarshal(source, &fields) != nil || fields["_id"] != nil {
		return bulkError(http.StatusBadRequest, "document_parsing_exception", "failed to parse")
	}
	for field, value := range fields {
		if _, number := value.(float64); number {
			in.numeric[field] = true
		} else if in.numeric[field] && value != nil {
			return bulkError(http.StatusBadRequest, "document_parsing_exception", "failed to parse field ["+field+"] of type [long]")
		}
	}
	_, had := in.documents[id]
	in.documents[id] = string(source)
	if had {
		return `"result":"updated","status":200`
	}
	return `"result":"created","status":201`
}
