//go:build unix

package relay_test

import (
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testoidc"
	"github.com/edgectl/edgectl/relay"
)

func TestAnAccessKeyWorksOnEveryTransportUntilItIsRotated(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		ctx, dir := t.Context(), t.TempDir()
		options := client.Options{Config: t.TempDir(), Transport: string(f.Transport)}
		f.AddBot(tf.BotSpec{Name: "a", Policy: "allow: {exec: true, write: [" + dir + "]}"})
		ci := withAccessKey(t, got(newCLIKey(t, f.Client, "ci", fleet.RoleAdmin, "")).Key, options)
		if run := got(ci.Send(ctx, tf.Shell("a", "true"))); !run.OK() || run.By != "ci" || ci.Name() != "ci" {
			t.Errorf("got %+v", run)
		}
		got(ci.Publish(ctx, "builds", []byte(`{"n": 1}`), ""))
		got(ci.Enroll(ctx, fleet.TokenRequest{}))
		got(ci.Relays(ctx))
		wantProblem(t, failure(ci.MakeReleaseKey(ctx, client.KeyFile{}, true)), http.StatusConflict, "no file is written")
		if written := got(os.ReadDir(options.Config)); len(written) > 0 {
			t.Errorf("it wrote %v", written)
		}

		var rotation *fleet.Rotation
		last := followUntilRefused(t, ci, func() { rotation = got(f.RotateAccess(ctx, "ci", fleet.RotateRequest{})) })
		wantProblem(t, last, http.StatusUnauthorized, "this key of ci has been rotated")
		if !slices.Contains(endedKinds(rotation.Ended), "watch closed") {
			t.Errorf("it ended %+v", rotation.Ended)
		}
		got(withAccessKey(t, rotation.Key, options).Bots(ctx, ""))
	})
}

func TestAPersonsRotationLeavesTheirRunsAndRolloutsGoing(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	bot := f.AddBot(tf.BotSpec{Name: "a", Policy: tf.AllowExec})
	bot.Stop()
	f.PublishScript("2.0.0")
	grant := fleet.Grant{Name: "ana", Role: fleet.RoleOperator}
	invite := got(f.Invite(ctx, fleet.InviteRequest{Grant: grant})).Token
	login := func(token string) (*client.Client, error) {
		c, err := client.Login(ctx, token, client.Options{Config: t.TempDir()})
		if err == nil {
			t.Cleanup(func() { _ = c.Close() })
		}
		return c, err
	}
	old := got(login(invite))
	run := got(old.Start(ctx, queued("a")))
	rollout := got(old.Upgrade(ctx, fleet.RolloutRequest{Target: "a", Version: "2.0.0"}))

	mislaid := got(f.RotateAccess(ctx, "ana", fleet.RotateRequest{}))
	rotation := got(f.RotateAccess(ctx, "ana", fleet.RotateRequest{}))
	f.RestartRelay()
	wantProblem(t, failure(old.Whoami(ctx)), http.StatusUnauthorized, "has been rotated")
	wantProblem(t, failure(login(mislaid.Invite.Token)), http.StatusForbidden, "revoked")
	if state := identityOf(t, f.Client, "ana").State; state != fleet.AccessKeyless {
		t.Errorf("she is %s", state)
	}
	next := got(login(rotation.Invite.Token))
	f.RestartRelay()
	if state := got(next.Rollout(ctx, rollout.ID)).State; state == fleet.RolloutPaused {
		t.Errorf("her rollout is %s", state)
	}
	bot.Start()
	if ended := wait(t, f, run.ID); !ended.OK() {
		t.Errorf("her run is %+v", ended)
	}
}

func TestOneWhoRotatesTheirOwnKeyKeepsItUntilTheyHaveTheNext(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	rotation := got(f.RotateAccess(ctx, "admin", fleet.RotateRequest{}))
	got(f.Whoami(ctx))
	tf.Check(t, f.ReplaceKey(ctx, rotation.Invite.Token))
	wantProblem(t, failure(f.Whoami(ctx)), http.StatusUnauthorized, "has been rotated")
	got(f.Open(string(f.Config.Operator)).Identities(ctx))
}

func TestWhatHasEndedStaysSoAfterARestoreOrARepair(t *testing.T) {
	t.Parallel()
	// Each is called before the changes. It returns what then loses them, and says what was ended again.
	for name, prepare := range map[string]func(*tf.Fleet) (lose func() (*client.Client, []string)){
		"a restore": func(f *tf.Fleet) func() (*client.Client, []string) {
			bot, saved := f.AddBot(tf.BotSpec{Name: "witness"}), backUp(f)
			return func() (*client.Client, []string) {
				awaitWitness(f.T.(*testing.T), bot, 5)
				_, admin := restoreHeld(f, saved)
				var again []string
				tf.Await(f.T, "the bot to hand them back", func() bool {
					again = got(admin.Hold(f.T.Context())).Hold.Revoked
					return len(again) > 0
				})
				return admin, again
			}
		},
		"a repair": func(f *tf.Fleet) func() (*client.Client, []string) {
			cut := rememberBlocks(f, "members", "sso-groups")
			return func() (*client.Client, []string) {
				f.StopRelay()
				cut()
				repaired := got(relay.Repair(f.T.Context(), f.Config))
				f.StartRelay()
				return recoveryAdmin(f, &fleet.Restored{Recovered: repaired.Recovered}), repaired.Revoked
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, ctx := startWithSSO(t), t.Context()
			f.mapGroup("ops", fleet.RoleOperator, "")
			f.mapGroup("former", fleet.RoleAdmin, "")
			old := withAccessKey(t, got(newCLIKey(t, f.Client, "ci", fleet.RoleViewer, "")).Key, client.Options{})
			person := f.Login(fleet.Grant{Name: "pat", Role: fleet.RoleViewer})
			early := got(f.as(testoidc.User("early", "ops")))
			lose := prepare(f.Fleet)

			got(f.RotateAccess(ctx, "ci", fleet.RotateRequest{}))
			got(f.RotateAccess(ctx, "pat", fleet.RotateRequest{}))
			got(f.UnmapGroup(ctx, "former"))
			got(f.RevokeAccess(ctx, "early@example.com"))
			got(f.as(testoidc.User("late", "ops")))
			got(f.RevokeAccess(ctx, "late@example.com"))
			admin, again := lose()
			if want := []string{"early@example.com", "key:ci", "key:pat", "group:former"}; !slices.Equal(again, want) {
				t.Errorf("it ended %q again, and should have ended %q", again, want)
			}
			wantProblem(t, failure(f.as(testoidc.User("new", "ops"))), http.StatusServiceUnavailable, "is held")
			got(admin.Resume(ctx))

			wantProblem(t, failure(old.Whoami(ctx)), http.StatusUnauthorized, "has been rotated")
			wantProblem(t, failure(person.Whoami(ctx)), http.StatusUnauthorized, "has been rotated")
			wantProblem(t, failure(early.Whoami(ctx)), http.StatusUnauthorized, "revoked")
			wantProblem(t, failure(f.as(testoidc.User("late", "ops"))), http.StatusForbidden, "revoked")
			wantProblem(t, failure(f.as(testoidc.User("fay", "former"))), http.StatusForbidden, "no group that has access")
			got(withAccessKey(t, got(admin.RotateAccess(ctx, "ci", fleet.RotateRequest{})).Key, client.Options{}).Whoami(ctx))
		})
	}
}
