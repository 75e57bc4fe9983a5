//go:build unix

package relay_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testclock"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// withAccessKey returns a client that has no context.
func withAccessKey(t *testing.T, key string, options client.Options) *client.Client {
	options.AccessKey = key
	c := got(client.Open(options))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func newCLIKey(t *testing.T, admin *client.Client, name string, role fleet.Role, until string) (*fleet.Key, error) {
	return admin.NewKeyWithin(t.Context(), fleet.KeyRequest{Grant: fleet.Grant{Name: name, Role: role}, Until: until, CLI: true}, client.Consent{})
}

func identityOf(t *testing.T, admin *client.Client, name string) fleet.Identity {
	t.Helper()
	all := got(admin.Identities(t.Context()))
	at := slices.IndexFunc(all, func(id fleet.Identity) bool { return id.Name == name })
	if at < 0 {
		t.Fatalf("%s is not among %+v", name, all)
	}
	return all[at]
}

// followUntilRefused calls end once a watch is open, and returns the refusal that the watch ends with.
func followUntilRefused(t *testing.T, c *client.Client, end func()) (last error) {
	ended := false
	for event, err := range c.Follow(t.Context(), "") {
		last = err
		if event.Type == fleet.EventFollowing && !ended {
			ended = true
			end()
		}
	}
	return last
}

func failure[T any](_ T, err error) error { return err }

func queued(target string) client.Request {
	request := tf.Shell(target, "true")
	request.Queue = time.Hour
	return request
}

func TestAnExpiryLeavesQueuedRunsGoingAndTheNameCanBeRenewed(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	bot := f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
	bot.Stop()
	first := withAccessKey(t, got(newCLIKey(t, f.Client, "ci", fleet.RoleOperator, "1h")).Key, client.Options{})
	run := got(first.Start(ctx, queued("a")))
	brief := withAccessKey(t, got(f.RotateAccess(ctx, "ci", fleet.RotateRequest{Until: "1ms"})).Key, client.Options{})
	tf.Await(t, "the expiry to be audited", func() bool { return len(got(f.Audit(ctx, fleet.Filter{By: "relay:expiry"}))) > 0 })

	f.RestartRelay()
	wantProblem(t, failure(brief.Whoami(ctx)), http.StatusUnauthorized, "the access of ci expired at")
	wantProblem(t, failure(first.Whoami(ctx)), http.StatusUnauthorized, "has been rotated")
	if id := identityOf(t, f.Client, "ci"); id.State != fleet.AccessExpired || id.Until.IsZero() {
		t.Errorf("it is listed as %+v", id)
	}
	wantProblem(t, failure(f.RotateAccess(ctx, "ci", fleet.RotateRequest{})), http.StatusConflict, "--until")
	renewed := f.Login(fleet.Grant{Name: "ci", Role: fleet.RoleViewer})
	f.RestartRelay()
	bot.Start()
	if ended := wait(t, f, run.ID); !ended.OK() || got(renewed.Whoami(ctx)).Role != fleet.RoleViewer {
		t.Errorf("the run is %+v", ended)
	}
	wantProblem(t, failure(brief.Whoami(ctx)), http.StatusUnauthorized, "does not know this key")
}

func TestAnIdentityThatEndsGivesNothingThatOutlastsIt(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	got(f.MakeReleaseKey(ctx, client.KeyFile{}, false))
	invite := got(f.Invite(ctx, fleet.InviteRequest{Grant: fleet.Grant{Name: "temp", Role: fleet.RoleAdmin}, Until: "50m", TTL: "7d"}))
	temp := got(client.Login(ctx, invite.Token, client.Options{Config: t.TempDir()}))
	defer temp.Close()
	got(newCLIKey(t, f.Client, "lasting", fleet.RoleViewer, ""))
	end := got(temp.Whoami(ctx)).Until

	child := got(newCLIKey(t, temp, "child", fleet.RoleAdmin, ""))
	guest := got(temp.Invite(ctx, fleet.InviteRequest{Grant: fleet.Grant{Name: "guest", Role: fleet.RoleAdmin}}))
	grandchild := got(withAccessKey(t, child.Key, client.Options{}).RotateAccess(ctx, "child", fleet.RotateRequest{}))
	for what, at := range map[string]time.Time{
		"its invite": invite.Expires, "a key": child.Until, "a guest": guest.Until, "a guest's invite": guest.Expires, "a rotated key": grandchild.Until,
		"a bot's token": got(temp.Enroll(ctx, fleet.TokenRequest{})).Expires, "its next key": got(temp.RotateAccess(ctx, "temp", fleet.RotateRequest{})).Invite.Until,
	} {
		if end.IsZero() || !at.Equal(end) {
			t.Errorf("%s ends at %v, and its maker at %v", what, at, end)
		}
	}
	for _, err := range []error{
		failure(newCLIKey(t, temp, "longer", fleet.RoleViewer, "2h")),
		failure(temp.Invite(ctx, fleet.InviteRequest{Grant: fleet.Grant{Name: "longer", Role: fleet.RoleViewer}, Until: "2h"})),
		failure(temp.Enroll(ctx, fleet.TokenRequest{TTL: "2h"})),
		failure(temp.RotateAccess(ctx, "temp", fleet.RotateRequest{Until: "2h"})),
		failure(temp.RotateAccess(ctx, "lasting", fleet.RotateRequest{})),
		failure(temp.RotateAccess(ctx, "admin", fleet.RotateRequest{})),
		failure(temp.Backup(ctx, io.Discard)),
	} {
		wantProblem(t, err, http.StatusForbidden, "would outlast it")
	}
	for _, err := range []error{
		failure(temp.RevokeAccess(ctx, "admin")),
		failure(temp.RotateAccess(ctx, "admin", fleet.RotateRequest{Until: "1m"})),
		failure(f.RotateAccess(ctx, "admin", fleet.RotateRequest{Until: "1m"})),
	} {
		wantProblem(t, err, http.StatusConflict, "no way in")
	}
	for until, words := range map[string]string{"2001-01-01": "has passed", "soon": "neither a duration nor a time", "9999-01-01": "up to"} {
		wantProblem(t, failure(newCLIKey(t, f.Client, "odd", fleet.RoleViewer, until)), http.StatusBadRequest, words)
	}
}

func TestAClockThatJumpsNeitherRevivesNorDestroysAnIdentity(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	binary, clock, config, ctx := testclock.Binary(t), testclock.New(t), t.TempDir(), t.Context()
	data, address := t.TempDir(), tf.FreeAddress(t)
	serve := func() *tf.Process {
		return tf.Spawn(t, []string{clock.Env(), "EDGECTL_CONFIG=" + config}, binary, "relay", "serve", "--data", data, "--listen", address)
	}
	process := serve()
	admin := tf.AwaitAdmin(t, config)
	open := func(by *client.Client, name, until string) *client.Client {
		return withAccessKey(t, got(newCLIKey(t, by, name, fleet.RoleAdmin, until)).Key, client.Options{})
	}
	await := func(c *client.Client, status int) {
		t.Helper()
		tf.Await(t, c.Name()+" to be answered "+http.StatusText(status), func() bool {
			_, err := c.Whoami(ctx)
			return err == nil && status == http.StatusOK || err != nil && fleet.AsProblem(err).Status == status
		})
	}
	shift, brief := open(admin, "shift", "8h"), open(admin, "brief", "1ms")
	await(brief, http.StatusUnauthorized)
	wantProblem(t, followUntilRefused(t, shift, func() { clock.Set(2 * testclock.Year) }), http.StatusUnauthorized, "the access of shift expired")
	longAhead, briefAhead := open(admin, "long-ahead", "8h"), open(admin, "brief-ahead", "1s")

	clock.Set(0)
	await(shift, http.StatusOK)
	await(longAhead, http.StatusOK)
	await(briefAhead, http.StatusUnauthorized)

	clock.Set(-2 * testclock.Year)
	await(shift, http.StatusOK)
	open(shift, "child", "")
	if child := identityOf(t, admin, "child"); child.Until.Sub(child.Created) > 8*time.Hour {
		t.Errorf("one with 8h left made %+v", child)
	}
	rotated := withAccessKey(t, got(admin.RotateAccess(ctx, "long-ahead", fleet.RotateRequest{})).Key, client.Options{})
	tf.Await(t, "the jumps to be stored", func() bool {
		return slices.ContainsFunc(got(admin.Events(ctx, fleet.Filter{})), func(e fleet.Event) bool { return strings.Contains(e.Detail, "gone back") })
	})
	process.Kill()
	serve()
	await(shift, http.StatusOK)
	await(rotated, http.StatusOK)
	for _, ended := range []*client.Client{brief, briefAhead, longAhead} {
		await(ended, http.StatusUnauthorized)
	}
}
