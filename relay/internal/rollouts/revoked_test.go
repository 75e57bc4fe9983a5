//go:build unix

package rollouts_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/registry/registrytest"
)

func TestARolloutPausesWhenWhoeverSetItGoingIsRevoked(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	f.AddBot(tf.BotSpec{Name: "a"}).Stop()
	f.PublishScript(next)
	operator := func(name string) fleet.Grant { return fleet.Grant{Name: name, Role: fleet.RoleOperator} }
	id := must(f.Login(operator("ada")).Upgrade(ctx, fleet.RolloutRequest{Target: "a", Version: next}))(t).ID
	paused := func(by string) {
		t.Helper()
		r := must(f.Rollout(ctx, id))(t)
		if (r.State == fleet.RolloutPaused) != (by != "") || !strings.HasPrefix(r.Reason, by) {
			t.Fatalf("it is %s, since %q", r.State, r.Reason)
		}
	}

	ended := must(f.RevokeAccess(ctx, "ada"))(t).Ended
	if !slices.Contains(ended, fleet.EndedWork{Kind: "rollout", ID: id, Outcome: "paused"}) {
		t.Errorf("it ended %+v", ended)
	}
	paused("ada")
	must(f.Login(operator("bob")).ResumeRollout(ctx, id))(t)
	f.RestartRelay()
	paused("")

	f.StopRelay()
	registrytest.RevokeAndCrash(t, f.Config.Data, "bob")
	f.StartRelay()
	paused("bob")

	audit := must(f.Audit(ctx, fleet.Filter{}))(t)
	started := audit[slices.IndexFunc(audit, func(e fleet.Event) bool { return e.Type == fleet.EventRolloutStarted })]
	if was := must(f.Bot(ctx, "a"))(t).Version; len(started.Before) != 1 || started.Before[0]["version"] != was {
		t.Errorf("the audit has %+v, and the version was %q", started, was)
	}
}
