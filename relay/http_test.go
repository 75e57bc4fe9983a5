package relay_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestCurlSendsAnActionAndGetsItsResultInOneCall(t *testing.T) {
	t.Parallel()
	curl, f := testnet.Need(t, "curl"), tf.Start(t)
	addBots(f, 1)
	key, err := f.NewKey(t.Context(), fleet.Grant{Name: "ci", Role: fleet.RoleOperator})
	tf.Check(t, err)
	var ids []fleet.RunID
	for _, version := range []string{"--http1.1", "--http2"} {
		out, err := exec.CommandContext(t.Context(), curl, "-sS", version, "--noproxy", "*", "--cacert", f.Relay.CAFile(),
			"-H", "Authorization: Bearer "+key.Key, "-H", "Idempotency-Key: one",
			"-d", `{"argv": ["echo", "<hello>"]}`, f.URL("/v1/bots/b0/actions/exec")).CombinedOutput()
		var run fleet.Run
		if err != nil || json.Unmarshal(out, &run) != nil || !run.OK() || run.Results[0].Stdout != "<hello>\n" {
			t.Fatalf("got %s, %v", out, err)
		}
		ids = append(ids, run.ID)
	}
	if ids[0] != ids[1] {
		t.Fatalf("one key made two runs: %v", ids)
	}
}

func TestTheAPIAnswersOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 2)
	key, err := f.NewKey(t.Context(), fleet.Grant{Name: "ci", Role: fleet.RoleAdmin})
	tf.Check(t, err)
	h3 := &http3.Transport{
		TLSClientConfig: f.TLS(),
		QUICConfig:      &quic.Config{HandshakeIdleTimeout: tf.Patience, MaxIdleTimeout: tf.Patience},
	}
	defer h3.Close()
	api := through(t, h3, f.URL(""), "Authorization", "Bearer "+key.Key)
	for _, c := range []struct {
		request, body string
		status        int
		words         string
	}{
		{"POST /v1/bots/b0/actions/ping", "", 200, `"status":"ok"`},
		{"POST /v1/bots/B0/actions/ping", "\ufeff{\r\n \"data\": 9007199254740993}\r\n", 200, `{"data":9007199254740993}`},
		{"POST /v1/streams/timed", `{"n":1}`, 200, ""},
		{"GET /v1/streams/timed?since=1h", "", 200, `"n":1`},
		{"GET /v1/streams/timed/search?since=1d&until=2999-01-01", "", 200, `"n":1`},
		{"GET /v1/audit?since=1h", "", 200, `"b0"`},
		{"GET /v1/audit?until=1h", "", 200, "[]"},
		{"GET /v1/runs?since=lately", "", 422, "neither a duration nor a time"},
		{"POST /v1/bots/b*/actions/ping", "{}", 200, `"ok":2`},
		{"POST /v1/bots/b0/actions/ping", "data=1", 400, "not a JSON object"},
		{"POST /v1/bots/b0/actions/ping", `{"data":"` + strings.Repeat("x", 2<<20) + `"}`, 400, "limit"},
		{"POST /v1/bots/b0/actions/ping", strings.Repeat(" ", 5<<20), 413, "large"},
		{"POST /v1/bots/b0/actions/ping?timeout=soon", "", 400, "not a duration"},
		{"POST /v1/bots/b0/actions/ping?timout=1s", "", 422, "timout"},
		{"POST /v1/bots/b9/actions/ping", "", 404, "did you mean"},
		{"POST /v1/bots/all/actions/exec", `{"argv":["true"]}`, 428, `"bots":["b0","b1"]`},
		{"POST /v1/bots/all/actions/exec?yes=true&batch=1", `{"argv":["true"]}`, 200, `"ok":2`},
		{"POST /v1/bots/all/actions/exec/dry-run?batch=50%25", `{"argv":["true"]}`, 200, `"batch":1,"bots":[{"bot":"b0","status":"online","refusal":""},{"bot":"b1"`},
		{"POST /v1/bots/all/actions/exec/dry-run", "", 400, "needs the argument argv"},
		{"POST /v1/tokens", `{"nam":"x"}`, 422, "nam"},
		{"POST /v1/access/keys", `{"name":"x","role":"bot"}`, 422, "role"},
		{"POST /v1/access/keys", `{"name":"k","role":"viewer","bots":"regoin!=eu"}`, 400, "no bot has the label"},
		{"POST /v1/access/invites", `{"name":"i","role":"viewer","bots":"regoin!=eu"}`, 400, "no bot has the label"},
		{"POST /v1/access/keys?allow_unknown_labels=true", `{"name":"k","role":"viewer","bots":"regoin!=eu"}`, 200, "regoin!=eu"},
		{"POST /v1/access/invites?allow_unknown_labels=true", `{"name":"i","role":"viewer","bots":"regoin!=eu"}`, 200, "regoin!=eu"},
		{"POST /v1/access/keys", `{"name":"later","role":"viewer","bots":"region=eu"}`, 200, "region=eu"},
		{"GET /v1/runs/nonsense", "", 400, "not a run's id"},
		{"GET /v1/runs?limit=0", "", 422, "limit"},
		{"GET /v1/runs?since=2001-01-01T00:00:00Z&until=2001-01-02T00:00:00Z", "", 200, "[]"},
		{"GET /v1/nothing", "", 404, "openapi"},
		{"GET /healthz", "", 200, "ok"},
		{"GET /metrics", "", 200, `edgectl_bots{status="online"} 2`},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		status, text := api.text(method, path, c.body)
		var problem fleet.Problem
		isProblem := json.Unmarshal([]byte(text), &problem) == nil && problem.Status == status && problem.Detail != ""
		if status != c.status || !strings.Contains(text, c.words) || isProblem != (status != http.StatusOK) {
			t.Errorf("%s: got %d %s, want %d with %s", c.request, status, fleet.Clip(text, 300), c.status, c.words)
		}
	}
}

func TestTheDescriptionHasEveryPublicRouteAndNoLooseEnds(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	_, text := withKey(t, f, fleet.Grant{Name: "ci", Role: fleet.RoleViewer}).text(http.MethodGet, "/v1/openapi.json", "")
	var description struct {
		Paths      map[string]map[string]struct{ OperationID string }
		Components struct {
			Schemas map[string]struct {
				Properties map[string]struct{ Type json.RawMessage }
			}
		}
	}
	tf.Check(t, json.Unmarshal([]byte(text), &description))
	for _, route := range f.Relay.Routes() {
		method, path, _ := strings.Cut(route.Pattern, " ")
		if got := description.Paths[path][strings.ToLower(method)].OperationID; got != route.ID {
			t.Errorf("%s is described as %q", route.Pattern, got)
		}
	}
	for _, rest := range strings.Split(text, `"#/components/schemas/`)[1:] {
		name, _, _ := strings.Cut(rest, `"`)
		if _, found := description.Components.Schemas[name]; !found {
			t.Errorf("the schema %s is missing", name)
		}
	}
	if got := string(description.Components.Schemas["Run"].Properties["id"].Type); got != `"string"` {
		t.Errorf("a run's id is described as %s", got)
	}
}

func TestAFollowerResumesAcrossARestartWithNothingLostOrRepeated(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		f.AddBot(tf.BotSpec{Name: "a"})
		label := func(value string) {
			_, err := f.Label(t.Context(), fleet.LabelChange{Target: "a", Set: fleet.Labels{"n": value}})
			tf.Check(t, err)
		}
		var seen []string
		broke, began := false, false
		for event, err := range f.Follow(t.Context(), "") {
			broke = broke || err != nil
			if event.Type == fleet.EventFollowing && !began {
				began = true
				label("1")
			}
			if event.Type != fleet.EventBotLabelled {
				continue
			}
			seen = append(seen, event.Detail)
			if len(seen) == 3 {
				break
			} else if len(seen) == 1 {
				f.RestartRelay()
				label("2")
				label("3")
			}
		}
		if got := strings.Join(seen, " "); got != "n=1 n=2 n=3" || !broke {
			t.Fatalf("got %s, and a break: %v", got, broke)
		}
	})
}

func TestAnOutsideCertificateServesOthersWhileBotsKeepThePin(t *testing.T) {
	t.Parallel()
	public, err := identity.NewAuthority()
	tf.Check(t, err)
	issued, err := public.Issue([]string{"relay.example.com"})
	tf.Check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(issued.PrivateKey)
	tf.Check(t, err)
	file := func(kind string, der []byte) string {
		return tf.Write(t, filepath.Join(t.TempDir(), "file.pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	f := tf.Start(t, func(f *tf.Fleet) {
		f.Config.TLSCert, f.Config.TLSKey = file("CERTIFICATE", issued.Certificate[0]), file("PRIVATE KEY", key)
	})
	f.AddBot(tf.BotSpec{Name: "a"})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(public.PEM())
	browser := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "relay.example.com"}}
	defer browser.CloseIdleConnections()
	if status, _ := through(t, browser, f.URL("")).text(http.MethodGet, "/healthz", ""); status != http.StatusOK {
		t.Fatalf("got %d", status)
	}
}
