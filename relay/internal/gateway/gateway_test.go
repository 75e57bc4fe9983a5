package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestWhatCurlSendsByDefaultIsTakenOrExplained(t *testing.T) {
	f := tf.Start(t)
	key, err := f.NewKey(t.Context(), fleet.Grant{Name: "ci", Role: fleet.RoleAdmin})
	tf.Check(t, err)
	for _, c := range []struct {
		method, path, body string
		status             int
		words              string
	}{
		{http.MethodPost, "/v1/tokens", `{"name": "shop-1"}`, http.StatusOK, `"name":"shop-1"`},
		{http.MethodPost, "/v1/tokens", "name=shop-1", http.StatusBadRequest, "invalid character"},
		{http.MethodGet, "/v1/bots/shop-1/actions/ping", "", http.StatusMethodNotAllowed, "it takes POST"},
	} {
		request, err := http.NewRequestWithContext(t.Context(), c.method, f.URL(c.path), strings.NewReader(c.body))
		tf.Check(t, err)
		request.Header = http.Header{
			"Authorization": {"Bearer " + key.Key}, "Accept": {"*/*"}, "Content-Type": {"application/x-www-form-urlencoded"},
		}
		response, err := f.HTTP().Do(request)
		tf.Check(t, err)
		body, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if response.StatusCode != c.status || !strings.Contains(string(body), c.words) || !strings.HasSuffix(response.Header.Get("Content-Type"), "json") {
			t.Errorf("%s %s gave %s, %v: %s", c.method, c.path, response.Status, response.Header, body)
		}
	}
}
