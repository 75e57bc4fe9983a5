//go:build unix

package consoles_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testoidc"
	"github.com/edgectl/edgectl/relay"
)

func TestBothAreOffUntilTheOwnerAllowsThemAndEachRefusalIsLogged(t *testing.T) {
	f, ctx, service := start(t), t.Context(), startEchoService(t)
	bot := f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
	wantProblem(t, failure(f.StartConsole(ctx, "a", fleet.ConsoleRequest{})), http.StatusForbidden, "does not allow a console")
	wantProblem(t, failure(f.OpenForward(ctx, "a", service.address, nil)), http.StatusForbidden, "does not allow a forward")
	awaitAudit(t, f, "console.ended admin [refused]", "forward.ended admin [refused] "+service.address)
	awaitText(t, bot.Logged, "console refused", "forward refused")
	if listed := got(f.Consoles(ctx, fleet.Filter{})); len(listed) > 0 || strings.Contains(auditText(f), "forward.started") {
		t.Errorf("the list has %+v, and the audit:\n%s", listed, auditText(f))
	}
}

func TestAGrantGivesJustTheConsolesAndForwardsThatItNames(t *testing.T) {
	f, ctx, service, own := start(t), t.Context(), startEchoService(t), tf.OwnAccount(t)
	addBot(f, "a", service.address)
	for i, c := range []struct {
		grant            fleet.Grant
		user             string
		console, forward bool
	}{
		{grant: fleet.Grant{}, console: true, forward: true},
		{grant: fleet.Grant{Role: fleet.RoleViewer}},
		{grant: fleet.Grant{Bots: "region=eu"}},
		{grant: fleet.Grant{Streams: []string{"*"}}},
		{grant: fleet.Grant{Actions: []string{"exec"}}},
		{grant: fleet.Grant{Actions: []string{"console"}}, console: true},
		{grant: fleet.Grant{Actions: []string{"console"}}, user: "unlisted"},
		{grant: fleet.Grant{Actions: []string{"forward"}}, forward: true},
		{grant: fleet.Grant{Actions: []string{"console:" + own}}, console: true},
		{grant: fleet.Grant{Actions: []string{"console:" + own}}, user: own, console: true},
		{grant: fleet.Grant{Actions: []string{"console:other"}}},
		{grant: fleet.Grant{Actions: []string{"console:other"}}, user: own},
		{grant: fleet.Grant{Actions: []string{"*-status"}}, user: "till-status"},
	} {
		c.grant.Name = fmt.Sprint("person-", i)
		if c.grant.Role == "" {
			c.grant.Role = fleet.RoleOperator
		}
		person, request := f.Login(c.grant), tf.ConsoleScript("cat")
		request.User = c.user
		if _, err := person.StartConsole(ctx, "a", request); (err == nil) != c.console {
			t.Errorf("%+v, for a console as %q, got %v", c.grant, c.user, err)
		}
		forward, err := person.OpenForward(ctx, "a", service.address, nil)
		if err == nil {
			forward.Close()
		}
		if c.user == "" && (err == nil) != c.forward {
			t.Errorf("%+v, for a forward, got %v", c.grant, err)
		}
	}
}

func TestOnlyItsOwnUserAndAdminsSeeARecordingOrItsCommand(t *testing.T) {
	const secret = "zq-command"
	f, ctx := start(t), t.Context()
	bot := addBot(f, "a")
	ana, bob := operator(f, "ana"), operator(f, "bob")
	id := tf.StartConsole(t, ana, "a", tf.ConsoleScript("cat", secret))
	tf.Attach(t, ana, id).Echo("hello")
	for _, allowed := range []*client.Client{ana, f.Client} {
		if command := got(allowed.Console(ctx, id)).Command; !strings.Contains(command, secret) {
			t.Errorf("the command is shown as %q", command)
		}
		tf.Recorded(t, allowed, id)
	}
	wantProblem(t, failure(tf.Attach(t, f.Client, id).Wait()), http.StatusForbidden, "nobody else can attach")

	keptOut := func(other *client.Client) {
		t.Helper()
		wantProblem(t, failure(other.Recording(ctx, id)), http.StatusForbidden, "only its own user and admins")
		wantProblem(t, failure(other.EndConsole(ctx, id)), http.StatusForbidden, "only its own user and admins")
		wantProblem(t, failure(tf.Attach(t, other, id).Wait()), http.StatusForbidden, "nobody else can attach")
		shown := fmt.Sprint(got(other.Consoles(ctx, fleet.Filter{})), got(other.Events(ctx, fleet.Filter{})), bot.Logged())
		if !strings.Contains(shown, id) || strings.Contains(shown, secret) {
			t.Errorf("another operator is shown %s", shown)
		}
	}
	keptOut(bob)
	got(f.RevokeAccess(ctx, "ana"))
	keptOut(operator(f, "ana"))

	elsewhere := f.Login(fleet.Grant{Name: "eve", Role: fleet.RoleAdmin, Bots: "region=eu"})
	wantProblem(t, failure(elsewhere.Recording(ctx, id)), http.StatusNotFound, "no console")
	if listed := got(elsewhere.Consoles(ctx, fleet.Filter{})); len(listed) > 0 {
		t.Errorf("an admin of other bots is shown %+v", listed)
	}
}

func TestARevocationEndsBothOnTheBot(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		service := startEchoService(t)
		addBot(f, "a", service.address)
		ana := operator(f, "ana")
		attached, detached := startEchoing(t, ana, "a"), startEchoing(t, ana, "a")
		detached.Detach()
		local, forward := tf.Forwarded(t, ana, "a", service.address)
		conn := dialEcho(t, local)

		got(f.RevokeAccess(t.Context(), "ana"))
		if _, err := attached.Wait(); !strings.Contains(fmt.Sprint(err), "revoked") {
			t.Errorf("she is told %v", err)
		}
		attached.awaitGone(t)
		detached.awaitGone(t)
		service.awaitReset(t)
		wantReset(t, failure(io.ReadAll(conn)))
		<-forward.Life().Done()
		awaitAudit(t, f, "console.ended admin [interrupted] "+attached.id+": ana was revoked", "forward.started ana", "forward.ended ana")
	})
}

func TestTheOwnerWithdrawsBoth(t *testing.T) {
	const withdrawn = "owner no longer allows it"
	f, service := start(t), startEchoService(t)
	bot := addBot(f, "a", service.address)
	console := startEchoing(t, f.Client, "a")
	local, forward := tf.Forwarded(t, f.Client, "a", service.address)
	conn := dialEcho(t, local)

	bot.SetPolicy(tf.AllowConsole(t))
	service.awaitReset(t)
	wantReset(t, failure(io.ReadAll(conn)))
	<-forward.Life().Done()
	wantProblem(t, carry(t, forward), http.StatusForbidden, withdrawn)
	console.Echo("still here")

	bot.SetPolicy(tf.AllowExec)
	wantProblem(t, failure(console.Wait()), http.StatusGone, withdrawn)
	console.awaitGone(t)
	awaitAudit(t, f, "forward.connection admin [] "+service.address, "forward.ended admin [interrupted]", "console.ended admin [interrupted]")
	awaitText(t, bot.Logged, "forward started", "forwarded connection started", "forwarded connection ended", "forward ended", withdrawn)
}

func TestRotationAndExpiryCutTheConnectionsAndLeaveTheConsole(t *testing.T) {
	f, ctx, service := start(t), t.Context(), startEchoService(t)
	addBot(f, "a", service.address)
	withKey := func(key string) *client.Client {
		c := got(client.Open(client.Options{AccessKey: key, Transport: string(f.Transport)}))
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	renewed := func(until string) *client.Client {
		return withKey(got(f.RotateAccess(ctx, "ci", fleet.RotateRequest{Until: until})).Key)
	}
	first := withKey(got(f.NewKeyWithin(ctx, fleet.KeyRequest{Grant: fleet.Grant{Name: "ci", Role: fleet.RoleOperator}, CLI: true}, client.Consent{})).Key)
	console := startEchoing(t, first, "a")
	local, _ := tf.Forwarded(t, first, "a", service.address)
	dialEcho(t, local)

	renewed("1h")
	wantProblem(t, failure(console.Wait()), http.StatusUnauthorized, "has been rotated")
	service.awaitReset(t)

	const life = 2 * time.Second
	var brief *tf.Attached
	tf.Within(t, life/2, func() error {
		brief = tf.Attach(t, renewed(life.String()), console.id)
		return failure(io.WriteString(brief.In, "brief"))
	})
	wantProblem(t, failure(brief.Wait()), http.StatusUnauthorized, "expired")
	f.RestartRelay()
	tf.Attach(t, renewed("1h"), console.id).Echo("again")
}

func TestAPersonWhoSignsInAgainHasTheirConsoleStill(t *testing.T) {
	provider, ctx := testoidc.Start(t), t.Context()
	f := start(t, func(f *tf.Fleet) { f.Config.OIDC = relay.OIDC{Issuer: provider.URL, Client: testoidc.Client} })
	addBot(f, "a")
	got(f.MapGroup(ctx, fleet.Grant{Name: "ops", Role: fleet.RoleOperator}, client.Consent{}))
	signIn := func(group string) (*client.Client, error) {
		provider.SetUser(testoidc.User("ana", group))
		how := client.SignInOptions{Token: got(f.SSO(ctx)).Token, Prompt: func(link, _ string) { testoidc.Browse(link) }}
		c, _, err := client.SignIn(ctx, how, client.Options{Config: t.TempDir(), Transport: string(f.Transport)})
		if err == nil {
			t.Cleanup(func() { _ = c.Close() })
		}
		return c, err
	}
	console := startEchoing(t, got(signIn("ops")), "a")
	wantProblem(t, failure(signIn("chess")), http.StatusForbidden, "only in chess")
	wantProblem(t, failure(console.Wait()), http.StatusUnauthorized, "no group")

	again := tf.Attach(t, got(signIn("ops")), console.id)
	again.Echo("again")
	got(f.MapGroup(ctx, fleet.Grant{Name: "ops", Role: fleet.RoleOperator, Actions: []string{"ping"}}, client.Consent{}))
	wantProblem(t, failure(again.Wait()), http.StatusNotFound, "no console")
}
