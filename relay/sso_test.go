//go:build unix

package relay_test

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testoidc"
	"github.com/edgectl/edgectl/relay"
)

// ssoFleet is a fleet with an identity provider.
type ssoFleet struct {
	*tf.Fleet
	provider *testoidc.Provider
	token    string
}

func startWithSSO(t *testing.T) *ssoFleet {
	provider := testoidc.Start(t)
	f := tf.Start(t, func(f *tf.Fleet) { f.Config.OIDC = relay.OIDC{Issuer: provider.URL, Client: testoidc.Client} })
	return &ssoFleet{f, provider, got(f.SSO(t.Context())).Token}
}

func (f *ssoFleet) mapGroup(group string, role fleet.Role, bots string) *fleet.SSOChange {
	return got(f.MapGroup(f.T.Context(), fleet.Grant{Name: group, Role: role, Bots: bots}, client.Consent{}))
}

// signIn has the user open the link, unless how has a prompt of its own.
func (f *ssoFleet) signIn(user testoidc.Claims, how client.SignInOptions, config string) (*client.Client, error) {
	f.provider.SetUser(user)
	how.Token = f.token
	if how.Prompt == nil {
		how.Prompt = func(link, _ string) { testoidc.Browse(link) }
	}
	c, _, err := client.SignIn(f.T.Context(), how, client.Options{Config: config})
	if err == nil {
		f.T.Cleanup(func() { _ = c.Close() })
	}
	return c, err
}

// as signs in on a machine of its own.
func (f *ssoFleet) as(user testoidc.Claims) (*client.Client, error) {
	return f.signIn(user, client.SignInOptions{}, f.T.TempDir())
}

func wantGrant(t *testing.T, c *client.Client, want string) {
	t.Helper()
	who := got(c.Whoami(t.Context()))
	if text := strings.TrimSpace(who.Name + " " + string(who.Role) + " " + who.Bots); text != want {
		t.Errorf("it is %q, and should be %q", text, want)
	}
}

func TestPeopleSignInForTwelveHoursWithTheirGroupsGrant(t *testing.T) {
	t.Parallel()
	f, ctx := startWithSSO(t), t.Context()
	f.mapGroup("/staff/all", fleet.RoleViewer, "")
	f.mapGroup("eu", fleet.RoleOperator, "region=eu")
	f.mapGroup("us", fleet.RoleOperator, "region=us")
	ana := testoidc.User("ana", "us", "/staff/all", "eu", "chess")

	laptop := got(f.as(ana))
	wantGrant(t, laptop, "ana@example.com operator region=eu")
	id := identityOf(t, f.Client, "ana@example.com")
	if id.Kind != fleet.KindSSO || id.Group != "eu" || id.State != fleet.AccessActive || id.Until.Sub(id.Created).Round(time.Hour) != 12*time.Hour {
		t.Errorf("she is listed as %+v", id)
	}
	server := got(f.signIn(ana, client.SignInOptions{Device: true, Group: "us"}, t.TempDir()))
	f.RestartRelay()
	wantGrant(t, server, "ana@example.com operator region=us")
	wantGrant(t, laptop, "ana@example.com operator region=us")
	wantProblem(t, failure(f.signIn(ana, client.SignInOptions{Group: "chess"}, t.TempDir())), http.StatusForbidden, "choose among /staff/all, eu, us")
	if lines := got(f.Audit(ctx, fleet.Filter{By: "Ana@example.com"})); len(lines) != 2 || lines[0].Type != fleet.EventSignedIn {
		t.Errorf("the audit has %+v", lines)
	}

	wantProblem(t, failure(f.as(testoidc.User("bob", "chess"))), http.StatusForbidden, "only in chess")
	wantProblem(t, failure(f.as(testoidc.User("bob"))), http.StatusForbidden, "names no group")
	wantProblem(t, failure(f.as(nil)), http.StatusForbidden, "access_denied")
	wantProblem(t, failure(f.signIn(nil, client.SignInOptions{Device: true}, t.TempDir())), http.StatusForbidden, "access_denied")
	if all := got(f.Identities(ctx)); len(all) != 2 {
		t.Errorf("the identities are %+v", all)
	}
	wantProblem(t, failure(f.as(testoidc.User("ana", "chess"))), http.StatusForbidden, "only in chess")
	wantProblem(t, failure(laptop.Whoami(ctx)), http.StatusUnauthorized, "no group of ana@example.com")
}

func TestAChangeToAMappingHoldsAtOnceForThoseSignedIn(t *testing.T) {
	t.Parallel()
	f, ctx := startWithSSO(t), t.Context()
	f.mapGroup("staff", fleet.RoleViewer, "")
	f.mapGroup("ops", fleet.RoleAdmin, "")
	ana := got(f.as(testoidc.User("ana", "staff", "ops")))
	wantProblem(t, failure(ana.MapGroup(ctx, fleet.Grant{Name: "mine", Role: fleet.RoleAdmin}, client.Consent{})), http.StatusForbidden, "would outlast it")

	last := followUntilRefused(t, ana, func() {
		if ended := f.mapGroup("ops", fleet.RoleOperator, "region=eu").Ended; !slices.Contains(endedKinds(ended), "watch closed") {
			t.Errorf("it ended %+v", ended)
		}
		wantGrant(t, ana, "ana@example.com operator region=eu")
		got(f.UnmapGroup(ctx, "ops"))
		wantGrant(t, ana, "ana@example.com viewer")
		got(f.UnmapGroup(ctx, "staff"))
	})
	wantProblem(t, last, http.StatusUnauthorized, "no group of ana@example.com")
	f.RestartRelay()
	if state := identityOf(t, f.Client, "ana@example.com").State; state != fleet.AccessUnmapped {
		t.Errorf("she is %s", state)
	}
	for _, name := range []string{"", " ops", "a\x1b[2J", strings.Repeat("x", 257)} {
		wantProblem(t, failure(f.MapGroup(ctx, fleet.Grant{Name: name, Role: fleet.RoleViewer}, client.Consent{})), http.StatusBadRequest, "cannot be a group's name")
	}
}

func TestASignInTakesOverNoIdentityAndNoContext(t *testing.T) {
	t.Parallel()
	f := startWithSSO(t)
	f.mapGroup("staff", fleet.RoleViewer, "")
	first := got(f.as(testoidc.User("ana", "staff")))
	for want, user := range map[string]testoidc.Claims{
		"admin@sso":        {"sub": "1", "email": "admin"},
		"bot-a@sso":        {"sub": "2", "preferred_username": "bot:a"},
		"3@sso":            {"sub": "3", "email": "boss@example.com", "email_verified": false},
		"2j-x@sso":         {"sub": "4", "email": "\x1b[2J x"},
		"ana@example.com-": {"sub": "5", "email": "ANA@example.com"},
	} {
		user["groups"] = "staff"
		if name := got(f.as(user)).Name(); !strings.HasPrefix(name, want) {
			t.Errorf("%v is called %q", user, name)
		}
	}
	wantGrant(t, first, "ana@example.com viewer")

	admins := string(f.Config.Operator)
	for range 2 {
		if name := got(f.signIn(testoidc.User("ana", "staff"), client.SignInOptions{}, admins)).Context(); name != "sso" {
			t.Errorf("the context is %s", name)
		}
	}
	_, _, err := client.SignIn(t.Context(), client.SignInOptions{}, client.Options{Config: admins, Context: "default"})
	wantProblem(t, err, http.StatusConflict, "holds the key of admin")
}

func TestARevokedPersonCannotSignInAgainUntilReadmitted(t *testing.T) {
	t.Parallel()
	f, ctx := startWithSSO(t), t.Context()
	f.mapGroup("ops", fleet.RoleOperator, "")
	f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec}).Stop()
	user := testoidc.User("ana", "ops")
	signedOut := got(f.as(user))
	run := got(signedOut.Start(ctx, queued("a")))
	got(f.RotateAccess(ctx, "ana@example.com", fleet.RotateRequest{}))
	wantProblem(t, failure(signedOut.Whoami(ctx)), http.StatusUnauthorized, "login --sso")
	ana := got(f.as(user))
	f.RestartRelay()

	if ended := got(f.RevokeAccess(ctx, "ana@example.com")).Ended; !slices.Contains(ended, fleet.EndedWork{Kind: "run", ID: run.ID.String(), Outcome: "cancelled"}) {
		t.Errorf("it ended %+v", ended)
	}
	f.RestartRelay()
	wantProblem(t, failure(ana.Whoami(ctx)), http.StatusUnauthorized, "revoked")
	for _, claims := range []testoidc.Claims{
		user, {"sub": user["sub"], "email": "renamed@example.com", "groups": "ops"}, {"sub": "new", "email": user["email"], "groups": "ops"},
	} {
		wantProblem(t, failure(f.as(claims)), http.StatusForbidden, "ana@example.com has been revoked")
	}
	got(f.ReadmitPerson(ctx, "ana@example.com"))
	again := got(f.as(user))
	f.RestartRelay()
	wantGrant(t, again, "ana@example.com operator")
	wantProblem(t, failure(ana.Whoami(ctx)), http.StatusUnauthorized, "does not know this key")
}

func TestOnlyAnIDTokenThatWasMadeForThisSignInIsAccepted(t *testing.T) {
	t.Parallel()
	f := startWithSSO(t)
	f.mapGroup("ops", fleet.RoleOperator, "")
	for words, wrong := range map[string]testoidc.Claims{
		"made for another key": {"nonce": ""}, "audience": {"aud": "another"}, "different provider": {"iss": "https://other.example.com"},
		"expired": {"exp": 1}, "does not say who": {"sub": ""}, "not a list of groups": {"groups": 7},
	} {
		user := testoidc.User("ana", "ops")
		for claim, value := range wrong {
			user[claim] = value
		}
		wantProblem(t, failure(f.as(user)), http.StatusForbidden, words)
	}

	// The link of one sign-in is opened with a parameter of another's.
	var other url.Values
	got(f.signIn(testoidc.User("ana", "ops"), client.SignInOptions{Prompt: func(link, _ string) {
		other = got(url.Parse(link)).Query()
		if page := testoidc.Browse(other.Get("redirect_uri") + "?code=x&state=wrong"); !strings.Contains(page, "not the sign-in") {
			t.Errorf("a wrong state gets %q", page)
		}
		if page := testoidc.Browse(link); !strings.Contains(page, "signed in to edgectl as ana@example.com") {
			t.Errorf("the page is %q", page)
		}
	}}, t.TempDir()))
	for parameter, words := range map[string]string{"nonce": "made for another key", "code_challenge": "invalid_grant"} {
		mixed := func(link, _ string) {
			testoidc.Browse(strings.Replace(link, got(url.Parse(link)).Query().Get(parameter), other.Get(parameter), 1))
		}
		wantProblem(t, failure(f.signIn(testoidc.User("ana", "ops"), client.SignInOptions{Prompt: mixed}, t.TempDir())), http.StatusForbidden, words)
	}
}

func TestAProviderThatIsDownStopsOnlyNewSignIns(t *testing.T) {
	t.Parallel()
	f := startWithSSO(t)
	f.mapGroup("ops", fleet.RoleOperator, "")
	ana := got(f.as(testoidc.User("ana", "ops")))
	f.provider.SetDown(true)
	f.RestartRelay()
	wantGrant(t, ana, "ana@example.com operator")
	wantProblem(t, failure(f.as(testoidc.User("bob", "ops"))), http.StatusServiceUnavailable, "cannot use the identity provider at "+f.provider.URL)
	f.provider.SetDown(false)
	// The relay keeps nothing between the two steps.
	restarting := func(link, _ string) {
		f.RestartRelay()
		testoidc.Browse(link)
	}
	wantGrant(t, got(f.signIn(testoidc.User("bob", "ops"), client.SignInOptions{Prompt: restarting}, t.TempDir())), "bob@example.com operator")

	f.Config.OIDC.Issuer += "/"
	f.RestartRelay()
	wantProblem(t, failure(f.as(testoidc.User("bob", "ops"))), http.StatusConflict, "calls itself")

	for _, wrong := range []relay.OIDC{{Issuer: f.provider.URL}, {Client: "c"}, {Issuer: "http://idp.example.com", Client: "c"}, {Issuer: "idp", Client: "c"}} {
		_, err := relay.Open(context.Background(), relay.Config{Data: t.TempDir(), Listen: "127.0.0.1:0", OIDC: wrong})
		wantProblem(t, err, http.StatusBadRequest, "--oidc-issuer")
	}
}

func TestTheRelayKeepsTheClientsSecretAndReadsGroupsFromAnyClaim(t *testing.T) {
	t.Parallel()
	f := startWithSSO(t)
	f.mapGroup("ops", fleet.RoleOperator, "")
	user := testoidc.Claims{"sub": "1", "preferred_username": "ana", "roles": []string{"ops"}}
	f.Config.OIDC.Client, f.Config.OIDC.GroupsClaim = testoidc.ConfidentialClient, "roles"
	f.RestartRelay()
	wantProblem(t, failure(f.as(user)), http.StatusForbidden, "invalid_client")
	f.Config.OIDC.Secret = testoidc.Secret
	f.RestartRelay()
	for _, device := range []bool{false, true} {
		wantGrant(t, got(f.signIn(user, client.SignInOptions{Device: device}, t.TempDir())), "ana@sso operator")
	}
	f.Config.OIDC.Client = testoidc.FormClient
	f.RestartRelay()
	wantGrant(t, got(f.as(user)), "ana@sso operator")
}
