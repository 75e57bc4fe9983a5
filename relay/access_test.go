package relay_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
)

// Who gets past the gateway. "some" is an admin narrowed to some bots.
const (
	owners    = "admin"
	admins    = "admin some"
	operators = "admin some operator"
	viewers   = "admin some operator viewer"
	// Those who are not narrowed to some bots.
	wholeOperators = "admin operator"
	wholeViewers   = "admin operator viewer"
	members        = "admin some operator viewer device"
	bots           = "bot"
	anyone         = "admin some operator viewer device bot unknown revoked nobody"
)

// admitted has a row for every route.
var admitted = map[string]string{
	"GET /healthz":         anyone,
	"POST /v1/link/return": anyone,
	"POST /v1/enroll":      anyone,
	"GET /v1/relays":       wholeViewers,
	"GET /metrics":         wholeViewers,
	"GET /v1/openapi.json": members,
	"GET /v1/whoami":       members,

	"GET /metrics/bots":       viewers,
	"GET /v1/profiles/{kind}": owners,

	"POST /v1/collectors/{name}/rewind": owners,
	"GET /v1/streams/{stream}/parquet":  wholeViewers,
	"POST /v1/streams/{stream}/erase":   owners,
	"DELETE /v1/streams/{stream}":       owners,

	"POST /v1/link":            bots,
	"POST /v1/link/calls":      bots,
	"POST /v1/link/results":    bots,
	"POST /v1/link/runs":       bots,
	"POST /v1/link/batches":    bots,
	"POST /v1/link/pipes/{id}": bots,

	"GET /v1/bots":               viewers,
	"GET /v1/bots/{bot}":         viewers,
	"GET /v1/actions":            viewers,
	"GET /v1/events":             viewers,
	"GET /v1/pulse":              viewers,
	"POST /v1/labels":            admins,
	"POST /v1/bots/{bot}/revoke": admins,
	"DELETE /v1/bots/{bot}":      admins,

	"POST /v1/session":                     viewers,
	"POST /v1/bots/{bot}/actions/{action}": viewers,
	"GET /v1/runs":                         viewers,
	"GET /v1/runs/{id}":                    viewers,
	"POST /v1/runs/{id}/cancel":            viewers,
	"POST /v1/runs/{id}/retry":             viewers,
	"POST /v1/runs/{id}/reveal":            admins,
	"POST /v1/runs/{id}/output":            viewers + " bot",

	"POST /v1/bots/{bot}/actions/{action}/dry-run": viewers,

	"POST /v1/bots/{bot}/tail":      viewers,
	"POST /v1/bots/{bot}/copy-from": viewers,
	"POST /v1/bots/{bot}/copy-to":   operators,
	"POST /v1/copy-rooms":           operators,

	"POST /v1/bots/{bot}/consoles":           operators,
	"POST /v1/bots/{bot}/forward":            operators,
	"POST /v1/bots/{bot}/forward-connection": operators,
	"GET /v1/consoles":                       viewers,
	"GET /v1/consoles/{id}":                  viewers,
	"POST /v1/consoles/{id}/attach":          operators,
	"POST /v1/consoles/{id}/end":             operators,
	"GET /v1/consoles/{id}/recording":        operators,

	"POST /v1/content":         operators,
	"POST /v1/content/missing": operators,
	"POST /v1/content/fetch":   bots,

	"GET /v1/releases":                viewers,
	"POST /v1/releases":               operators, // its handler reads the body before it refuses one who is narrowed
	"GET /v1/release-key":             viewers,
	"POST /v1/release-key":            owners,
	"GET /v1/release-key/manifests":   owners,
	"PUT /v1/release-files/{digest}":  operators,
	"GET /v1/release-files/{digest}":  bots,
	"GET /v1/release-deltas/{digest}": bots,
	"DELETE /v1/releases/{version}":   wholeOperators,
	"GET /v1/plugins/standing":        wholeViewers,
	"POST /v1/shell":                  bots,
	"GET /v1/plugins":                 viewers,
	"POST /v1/plugins":                operators,
	"GET /v1/rollouts":                viewers,
	"GET /v1/rollouts/{id}":           viewers,
	"POST /v1/rollouts":               operators,
	"POST /v1/rollouts/{id}/pause":    operators,
	"POST /v1/rollouts/{id}/resume":   operators,
	"POST /v1/rollouts/{id}/abort":    operators,

	"GET /v1/deployments":                   viewers,
	"GET /v1/deployments/{name}":            viewers,
	"GET /v1/deployments/{name}/diff/{bot}": viewers,
	"POST /v1/deployments/{name}/retry":     operators,
	"POST /v1/deployments/{name}/push":      operators,

	"GET /v1/policies":           viewers,
	"POST /v1/policies":          operators, // its handler reads the body before it refuses one who is narrowed
	"DELETE /v1/policies/{name}": wholeOperators,
	"GET /v1/bot-policies":       viewers,

	"GET /v1/config":         wholeViewers,
	"GET /v1/config/history": wholeViewers,
	"POST /v1/config":        owners,
	"GET /v1/schedules":      viewers,
	"GET /v1/collectors":     viewers,

	"GET /v1/streams":                               viewers,
	"GET /v1/streams/{stream}":                      viewers,
	"GET /v1/streams/{stream}/search":               viewers,
	"GET /v1/streams/{stream}/schema":               members,
	"GET /v1/streams/{stream}/columns":              wholeViewers,
	"POST /v1/streams/{stream}":                     operators + " device",
	"POST /v1/streams/{stream}/request":             operators,
	"POST /v1/streams/{stream}/replay-dead":         wholeOperators,
	"POST /v1/streams/{stream}/groups/{group}/work": wholeOperators,
	"DELETE /v1/streams/{stream}/groups/{group}":    wholeOperators,
	"GET /v1/groups":                                wholeViewers,
	"GET /v1/lake":                                  wholeViewers,
	"GET /v1/lake/check":                            wholeViewers,
	"POST /v1/lake/mend":                            owners,
	"GET /v1/lake/sql":                              wholeViewers,
	"POST /v1/backup":                               owners,
	"GET /v1/hold":                                  owners,
	"POST /v1/hold/resume":                          owners,
	"POST /v1/lake/adopt":                           owners,
	"POST /v1/lake/flush":                           wholeOperators,

	"GET /v1/entity-kinds":             viewers,
	"GET /v1/entities":                 viewers,
	"GET /v1/entities/{uri}":           viewers,
	"GET /v1/entities/{kind}/{key...}": viewers,
	"GET /v1/sinks":                    wholeViewers,

	"GET /v1/knowledge":                  viewers,
	"GET /v1/knowledge/{name}":           viewers,
	"GET /v1/knowledge/{name}/content":   viewers,
	"GET /v1/knowledge/{name}/bots":      viewers,
	"PUT /v1/knowledge/{name}":           wholeOperators,
	"DELETE /v1/knowledge/{name}":        wholeOperators,
	"POST /v1/knowledge/{name}/train":    wholeOperators,
	"POST /v1/knowledge/{name}/rollback": wholeOperators,
	"GET /v1/rules":                      viewers,
	"GET /v1/knowledge-files/{digest}":   bots,

	"GET /v1/jobs":                  viewers,
	"GET /v1/jobs/{job}/runs":       viewers,
	"GET /v1/job-runs/{id}":         viewers,
	"POST /v1/jobs/{job}/runs":      operators,
	"POST /v1/job-runs/{id}/cancel": operators,
	"GET /v1/link/steps/{id}":       bots,
	"POST /v1/link/steps/{id}":      bots,
	"GET /v1/link/steps/{id}/rows":  bots,
	"POST /v1/link/steps/{id}/rows": bots,

	"GET /v1/tokens":           admins,
	"POST /v1/tokens":          admins,
	"DELETE /v1/tokens/{id}":   admins,
	"GET /v1/audit":            admins,
	"GET /v1/access":           owners,
	"POST /v1/access/invites":  owners,
	"POST /v1/access/keys":     owners,
	"DELETE /v1/access/{name}": owners,

	"POST /v1/access/{name}/rotate":      owners,
	"GET /v1/sso":                        owners,
	"POST /v1/sso/groups":                owners,
	"DELETE /v1/sso/groups":              owners,
	"POST /v1/sso/people/{name}/readmit": owners,
	"POST /v1/sso/start":                 anyone,
	"POST /v1/sso/finish":                anyone,
}

// caller makes requests as one identity.
type caller func(method, path, body string, headers ...string) *http.Response

func through(t *testing.T, via http.RoundTripper, origin string, always ...string) caller {
	return func(method, path, body string, headers ...string) *http.Response {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), method, origin+path, strings.NewReader(body))
		tf.Check(t, err)
		for pair := range slices.Chunk(slices.Concat(always, headers), 2) {
			request.Header.Set(pair[0], pair[1])
		}
		response, err := via.RoundTrip(request)
		tf.Check(t, err)
		return response
	}
}

func withKey(t *testing.T, f *tf.Fleet, grant fleet.Grant) caller {
	t.Helper()
	key, err := f.NewKey(t.Context(), grant)
	tf.Check(t, err)
	return through(t, f.HTTP().Transport, f.URL(""), "Authorization", "Bearer "+key.Key)
}

// text makes a request, and returns the whole answer.
func (c caller) text(method, path, body string, headers ...string) (int, string) {
	response := c(method, path, body, headers...)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// validBodies are for routes whose handler decides who is refused, which it does only once the body is valid.
var validBodies = map[string]string{"POST /v1/streams/{stream}/erase": `{"where": "n == 1"}`}

var parameter = regexp.MustCompile(`\{[^}]+\}`)

func TestEveryRouteAdmitsOnlyItsRoles(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := enrolled(t, f, "a")
	stranger := *bot
	stranger.Key = identity.NewKey()
	callers := map[string]caller{
		"some":    withKey(t, f, fleet.Grant{Name: "some", Role: fleet.RoleAdmin, Bots: "region=eu"}),
		"revoked": withKey(t, f, fleet.Grant{Name: "revoked", Role: fleet.RoleAdmin}),
		"nobody":  through(t, f.HTTP().Transport, f.URL("")),
		"bot":     through(t, connect(t, bot), transport.Origin),
		"unknown": through(t, connect(t, &stranger), transport.Origin),
	}
	for _, role := range []fleet.Role{fleet.RoleAdmin, fleet.RoleOperator, fleet.RoleViewer, fleet.RoleDevice} {
		callers[string(role)] = withKey(t, f, fleet.Grant{Name: "the-" + string(role), Role: role})
	}
	_, err := f.RevokeAccess(t.Context(), "revoked")
	tf.Check(t, err)

	routes := f.Relay.Routes()
	if len(routes) != len(admitted) {
		t.Errorf("there are %d routes and %d rows", len(routes), len(admitted))
	}
	for _, route := range routes {
		row, found := admitted[route.Pattern]
		if !found {
			t.Errorf("%s (which needs %s) has no row", route.Pattern, route.Need)
			continue
		}
		method, path, _ := strings.Cut(parameter.ReplaceAllString(route.Pattern, "x"), " ")
		for who, call := range callers {
			response := call(method, path, validBodies[route.Pattern])
			_ = response.Body.Close()
			denied := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden
			if denied == slices.Contains(strings.Fields(row), who) || response.StatusCode == http.StatusInternalServerError {
				t.Errorf("%s as %s: %s", route.Pattern, who, response.Status)
			}
		}
	}
}

func TestANarrowedIdentityCannotSeeOrTouchOtherBots(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	const hidden = "classified"
	f.AddBot(tf.BotSpec{Name: "paris", Labels: fleet.Labels{"region": "eu"}, Policy: tf.AllowExec})
	f.AddBot(tf.BotSpec{Name: hidden, Labels: fleet.Labels{"region": hidden}, Policy: tf.AllowExec})
	grant := fleet.Grant{Name: "eu", Role: fleet.RoleAdmin, Bots: "region=eu"}
	eu, curl := f.Login(grant), withKey(t, f, fleet.Grant{Name: "eu-key", Role: grant.Role, Bots: grant.Bots})
	both, theirs := f.Must(tf.Shell("paris,"+hidden, "false")), f.Must(tf.Shell(hidden, "false"))
	open := start(t, f, newGate(t).request("all"))
	ctx := t.Context()

	// Every list, with no filter and with one that asks for the other bot.
	for _, route := range f.Relay.Routes() {
		path, isGet := strings.CutPrefix(route.Pattern, "GET ")
		if !isGet || slices.Contains(route.Media, "text/event-stream") && !slices.Contains(route.Media, "application/json") {
			continue
		}
		for _, query := range []string{"", "?bots=class*", "?target=class*", "?target=clasified", "?target=region=clasified"} {
			if _, text := curl.text(http.MethodGet, parameter.ReplaceAllString(path, both.ID.String())+query, ""); strings.Contains(text, hidden) {
				t.Errorf("%s%s gives away the other bot: %s", path, query, text)
			}
		}
	}
	if run, err := eu.Wait(ctx, both.ID, client.Observer{}); err != nil || len(run.Results) != 1 || strings.Contains(fmt.Sprint(run), hidden) {
		t.Errorf("got %+v, %v", run, err)
	}
	if run, err := eu.Retry(ctx, both.ID, client.Request{}); err != nil || len(run.Results) != 1 {
		t.Errorf("got %+v, %v", run, err)
	}
	if run, err := eu.Send(ctx, tf.Ping("all")); err != nil || len(run.Results) != 1 {
		t.Errorf("got %+v, %v", run, err)
	}
	for event, err := range eu.Follow(ctx, "1-0") {
		if text, _ := json.Marshal(event); err != nil || strings.Contains(string(text), hidden) {
			t.Fatalf("got %s, %v", text, err)
		}
		if event.Run == open.String() {
			break
		}
	}

	refused := func(status int, words string) func(any, error) {
		return func(_ any, err error) { t.Helper(); wantProblem(t, err, status, words) }
	}
	refused(http.StatusNotFound, "no bot")(eu.Send(ctx, tf.Ping(hidden)))
	refused(http.StatusNotFound, "no bot")(eu.Bot(ctx, hidden))
	refused(http.StatusNotFound, "no bot")(eu.RevokeBot(ctx, hidden))
	refused(http.StatusNotFound, "no bot")(eu.RemoveBot(ctx, hidden))
	refused(http.StatusNotFound, "no bot")(eu.Label(ctx, fleet.LabelChange{Target: hidden, Set: fleet.Labels{"region": "eu"}}))
	refused(http.StatusNotFound, "no bot")(eu.Enroll(ctx, fleet.TokenRequest{Name: hidden, Replace: true, Labels: fleet.Labels{"region": "eu"}}))
	refused(http.StatusNotFound, "no run")(eu.Run(ctx, theirs.ID))
	refused(http.StatusNotFound, "no run")(eu.Wait(ctx, theirs.ID, client.Observer{}))
	refused(http.StatusNotFound, "no run")(eu.Retry(ctx, theirs.ID, client.Request{}))
	refused(http.StatusForbidden, "all of its bots")(eu.Cancel(ctx, open))
	refused(http.StatusForbidden, "outside")(eu.Label(ctx, fleet.LabelChange{Target: "paris", Set: fleet.Labels{"region": "us"}}))
	refused(http.StatusForbidden, "outside")(eu.Enroll(ctx, fleet.TokenRequest{Name: "ohio", Labels: fleet.Labels{"region": "us"}}))
	refused(http.StatusForbidden, "not narrowed")(eu.NewKey(ctx, fleet.Grant{Name: "wider", Role: fleet.RoleAdmin}))
	refused(http.StatusBadRequest, "a bot can choose")(f.NewKey(ctx, fleet.Grant{Name: "k", Role: fleet.RoleViewer, Bots: "facts.os=linux"}))
}

func TestRolesAndActionsLimitWhatIsSentAndRefusalsAreAudited(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 1)
	viewer := f.Login(fleet.Grant{Name: "vera", Role: fleet.RoleViewer})
	limited := f.Login(fleet.Grant{Name: "olga", Role: fleet.RoleOperator, Actions: []string{"facts"}})
	secret := tf.Shell("b0", "true", "--password", "hunter2")
	sent := f.Must(secret)
	for who, words := range map[*client.Client]string{viewer: "not read-only", limited: "may send only facts"} {
		_, err := who.Send(t.Context(), tf.Shell("b0", "true"))
		wantProblem(t, err, http.StatusForbidden, words)
		if run, err := who.Send(t.Context(), client.Request{Target: "b0", Action: "facts"}); err != nil || !run.OK() {
			t.Fatalf("got %+v, %v", run, err)
		}
	}
	_, err := limited.Run(t.Context(), sent.ID)
	wantProblem(t, err, http.StatusNotFound, "no run")
	f.Must(tf.Ping("b0"))

	f.RestartRelay()
	audit, err := f.Audit(t.Context(), fleet.Filter{})
	tf.Check(t, err)
	var lines []string
	for _, e := range audit {
		lines = append(lines, fmt.Sprint(e.Type, " ", e.By, " ", e.Action, " ", e.Bot, e.Statuses, " ", e.Detail))
	}
	all := strings.Join(lines, "\n")
	for want, times := range map[string]int{
		"run.sent admin exec b0": 1, "run.ended admin exec b0[ok]": 1, "run.ended vera facts b0[ok]": 1,
		"refused vera": 1, "refused olga": 1, "access.granted admin": 2, "ping": 0, "hunter2": 0, "edgectl_": 0,
	} {
		if strings.Count(all, want) != times {
			t.Errorf("want %q %d times in:\n%s", want, times, all)
		}
	}
}

func TestRevokingAnIdentityEndsItsOpenRequestsAndItsTokens(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	other := f.Login(fleet.Grant{Name: "other", Role: fleet.RoleAdmin})
	token, err := other.Enroll(t.Context(), fleet.TokenRequest{})
	tf.Check(t, err)
	var last error
	for event, err := range other.Follow(t.Context(), "") {
		last = err
		if event.Type == fleet.EventFollowing {
			_, err := f.RevokeAccess(t.Context(), "other")
			tf.Check(t, err)
		}
	}
	wantProblem(t, last, http.StatusUnauthorized, "revoked")
	bot := f.BotIn(t.TempDir(), "a")
	bot.Token = token.Token
	_, err = bot.Enroll(t.Context())
	wantProblem(t, err, http.StatusForbidden, "revoked")
	_, err = f.RevokeAccess(t.Context(), "admin")
	wantProblem(t, err, http.StatusConflict, "itself")
}

func TestARemovedBotsNameIsKeptFromOtherTenantsAndStillFiltersHistory(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	f.AddBot(tf.BotSpec{Name: "till", Labels: fleet.Labels{"tenant": "a"}, Policy: tf.AllowExec})
	f.Must(tf.Shell("till", "true"))
	_, err := f.RemoveBot(ctx, "till")
	tf.Check(t, err)
	f.RestartRelay()

	for tenant, taken := range map[string]bool{"a": false, "b": true} {
		admin := f.Login(fleet.Grant{Name: "admin-" + tenant, Role: fleet.RoleAdmin, Bots: "tenant=" + tenant})
		if _, err := admin.Enroll(ctx, fleet.TokenRequest{Name: "till", Labels: fleet.Labels{"tenant": tenant}}); taken {
			wantProblem(t, err, http.StatusConflict, "a removed bot's")
		} else {
			tf.Check(t, err)
		}
	}

	if runs, err := f.Runs(ctx, fleet.Filter{Bots: "till"}); err != nil || len(runs) != 1 {
		t.Errorf("the removed bot has the runs %v, %v", runs, err)
	}
	curl := withKey(t, f, fleet.Grant{Name: "curl", Role: fleet.RoleAdmin})
	for _, path := range []string{"/v1/runs", "/v1/audit", "/v1/events", "/v1/streams/_events", "/v1/streams/_events/search"} {
		if status, text := curl.text(http.MethodGet, path+"?bots=tlil", ""); status != http.StatusNotFound {
			t.Errorf("%s with a mistyped bot gave %d: %s", path, status, text)
		}
	}
}
