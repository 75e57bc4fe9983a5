package all_test

import (
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// post returns the status, which is zero if nobody answered, and the answer.
func post(t testing.TB, address, body string, header ...string) (int, string) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+"/any", strings.NewReader(body))
	must(t, err)
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer answer.Body.Close()
	text, _ := io.ReadAll(answer.Body)
	return answer.StatusCode, string(text)
}

func httpSystem(t testing.TB) *system {
	address := testnet.FreeAddress(t)
	send := func(body string, want int) string {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			status, answer := post(t, address, body)
			if status == want {
				return answer
			} else if status != 0 && status != http.StatusServiceUnavailable || time.Now().After(deadline) {
				t.Fatalf("the answer is %d %s", status, answer)
			}
		}
	}
	return &system{
		kind: "http", spec: object{"listen": address}, passive: true,
		send: func(from, to int) {
			for _, group := range lines(from, to) {
				send(strings.Join(group, "\n"), http.StatusOK)
			}
		},
		spoil: func() {
			if answer := send(line(9)+"\n{oops", http.StatusBadRequest); !strings.Contains(answer, "record 2, on line 2") {
				t.Errorf("the refusal is %s", answer)
			}
		},
	}
}

func TestHTTPConforms(t *testing.T) {
	t.Parallel()
	conform(t, httpSystem)
}

func BenchmarkHTTP(b *testing.B) { measure(b, 20_000, httpSystem) }

func TestTheListenerRefusesPagesAndBodiesPastItsLimits(t *testing.T) {
	t.Parallel()
	s := httpSystem(t)
	c, address := s.collect(t), s.spec["listen"].(string)
	zipped := func(text string) string {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		_, _ = io.WriteString(w, text)
		must(t, w.Close())
		return out.String()
	}
	for _, try := range []struct {
		body   string
		header []string
		want   int
	}{
		{`{"a":1}`, []string{"Origin", "http://page.example"}, http.StatusForbidden},
		{zipped(strings.Repeat(" ", connector.MaxMessage+1)), []string{"Content-Encoding", "gzip"}, http.StatusRequestEntityTooLarge},
		{strings.Repeat("{}", connector.MaxMessageRecords+1), nil, http.StatusRequestEntityTooLarge},
		{`{"_bot":"other"}`, nil, http.StatusBadRequest},
		{zipped(`[{"a": 2}]`), []string{"Content-Encoding", "gzip"}, http.StatusOK},
	} {
		if status, answer := post(t, address, try.body, try.header...); status != try.want {
			t.Errorf("%.20q got %d %s", try.body, status, answer)
		}
	}
	c.want(`{"a":2}`)
}

func authority(server *httptest.Server) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func TestARequestStaysUnderItsConnection(t *testing.T) {
	t.Parallel()
	var strayed atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Add(1) }))
	defer other.Close()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case !strings.HasPrefix(r.URL.Path, "/api/") || strings.Contains(r.URL.Path, "admin"):
			strayed.Add(1)
		case r.URL.Query().Has("to"):
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusTemporaryRedirect)
		case r.URL.Path == "/api/big":
			fmt.Fprint(w, strings.Repeat("x", 1<<20))
		case r.Header.Get("Authorization") != "Bearer the-long-token" || r.URL.Path == "/api/gone":
			http.Error(w, "not for "+r.Header.Get("Authorization"), http.StatusGone)
		default:
			fmt.Fprintf(w, "<%s %s %s>", r.Method, r.URL.RequestURI(), body)
		}
	}))
	defer server.Close()
	c := &connector.Connection{URL: server.URL + "/api?v=2", Headers: map[string]string{"Authorization": "Bearer the-long-token"}}
	_, err := act(t, c, "http.request", object{"path": "a"})
	wantError(t, err, "certificate")
	c.CA = authority(server)

	answers := func(args object, want string) {
		t.Helper()
		if got, err := act(t, c, "http.request", args); err != nil || !strings.Contains(got, `"body":"`+want+`"`) {
			t.Errorf("%v gave %s, %v", args, got, err)
		}
	}
	answers(object{"path": "/a b/c%2Fd?x=1", "headers": object{"authorization": "mine"}}, "<GET /api/a%20b/c%2Fd?v=2&x=1 >")
	answers(object{"path": "a?to=/api/b"}, "<GET /api/b >")
	for want, tries := range map[string][]object{
		"outside": {
			{"path": "../admin"}, {"path": "a/%2e%2e/%2E%2E/admin"}, {"path": "%252e%252e/admin"}, {"path": `..\admin`}, {"path": "..;/admin"},
			{"path": "..%2fadmin"}, {"path": other.URL}, {"path": strings.TrimPrefix(other.URL, "http:")},
			{"path": "a?to=" + other.URL}, {"path": "a?to=/admin"}, {"path": "a?to=/api-admin"},
		},
		"read-only":                    {{"method": "post"}, {"method": "DELETE"}, {"path": "a?_method=DELETE"}},
		"only the connection":          {{"path": "a?v=3"}, {"headers": object{"X-HTTP-Method-Override": "DELETE"}}, {"headers": object{"host": "other"}}},
		"410 Gone: not for Bearer ***": {{"path": "gone"}},
		"limit of 1 MiB":               {{"path": "big"}},
	} {
		for _, args := range tries {
			if got, err := act(t, c, "http.request", args); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(got, "long-token") {
				t.Errorf("%v gave %s, %v; want %s", args, got, err, want)
			}
		}
	}
	c.Write = true
	answers(object{"method": "put", "path": "a", "body": []int64{big}}, "<PUT /api/a?v=2 [9007199254740993]>")
	if strayed.Load() > 0 {
		t.Errorf("%d requests strayed", strayed.Load())
	}
}
