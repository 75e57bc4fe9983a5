package relay_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestADryRunKeepsToTheCallersGrant(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.AddBot(tf.BotSpec{Name: "b0", Policy: tf.AllowExec, Labels: fleet.Labels{"site": "de/berlin 1"}})
	f.AddBot(tf.BotSpec{Name: "b1", Policy: tf.AllowExec, Labels: fleet.Labels{"site": "de/berlin 1"}})
	request := tf.Shell("site=de/berlin ?", "true")
	request.SendOptions = fleet.SendOptions{Timeout: 1500 * time.Millisecond, Queue: fleet.MaxWait, MaxFailures: new(0), MaxChanged: 1}

	dry, err := f.DryRun(t.Context(), request)
	if err != nil || len(dry.Bots) != 2 || dry.Batch != 1 || dry.ReadOnly {
		t.Errorf("the admin got %+v, %v", dry, err)
	}
	dry, err = f.Login(fleet.Grant{Name: "narrow", Role: fleet.RoleOperator, Bots: "b1"}).DryRun(t.Context(), request)
	if err != nil || len(dry.Bots) != 1 || dry.Bots[0].Bot != "b1" {
		t.Errorf("an operator of b1 got %+v, %v", dry, err)
	}
	for _, grant := range []fleet.Grant{
		{Name: "viewer", Role: fleet.RoleViewer},
		{Name: "pinger", Role: fleet.RoleOperator, Actions: []string{"ping"}},
	} {
		dry, err = f.Login(grant).DryRun(t.Context(), request)
		if err == nil || fleet.AsProblem(err).Status != http.StatusForbidden {
			t.Errorf("%s got %+v, %v", grant.Name, dry, err)
		}
	}
}
