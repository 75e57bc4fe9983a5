package events_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// types returns the types of the events that someone sees and that start with prefix.
func types(t *testing.T, c *client.Client, prefix string) (found []string) {
	t.Helper()
	events, err := c.Events(t.Context(), fleet.Filter{Limit: 1000})
	tf.Check(t, err)
	for _, e := range events {
		if strings.HasPrefix(e.Type, prefix) {
			found = append(found, e.Type)
		}
	}
	return found
}

func TestANameThatIsUsedAgainShowsNothingOfTheRemovedBot(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	old := f.AddBot(tf.BotSpec{Name: "till", Labels: fleet.Labels{"tenant": "a"}, Policy: tf.AllowExec})
	secret := f.Must(tf.Shell("till", "echo secret"))
	old.Stop()
	_, err := f.RemoveBot(t.Context(), "till")
	tf.Check(t, err)

	second := f.AddBot(tf.BotSpec{Name: "till", Labels: fleet.Labels{"tenant": "b"}, Policy: tf.AllowExec})
	own := f.Must(tf.Shell("till", "echo own"))
	tenant := f.Login(fleet.Grant{Name: "bea", Role: fleet.RoleViewer, Bots: "tenant=b"})
	check := func() {
		t.Helper()
		if _, err := tenant.Run(t.Context(), secret.ID); err == nil || fleet.AsProblem(err).Status != http.StatusNotFound {
			t.Errorf("the removed bot's run gave %v", err)
		}
		if runs, err := tenant.Runs(t.Context(), fleet.Filter{}); err != nil || len(runs) != 1 || runs[0].ID != own.ID {
			t.Errorf("she sees %+v, %v", runs, err)
		}
		if sent, removed := types(t, tenant, fleet.EventRunSent), types(t, tenant, fleet.EventBotRemoved); len(sent) != 1 || len(removed) != 0 {
			t.Errorf("she hears %v and %v", sent, removed)
		}
	}
	check()

	// A machine that takes the name over keeps its history.
	second.Stop()
	token, err := f.Enroll(t.Context(), fleet.TokenRequest{Name: "till", Replace: true})
	tf.Check(t, err)
	third := f.BotIn(t.TempDir(), "till")
	third.Token = token.Token
	third.Start()
	third.AwaitState("linked")
	f.RestartRelay()
	tf.Await(t, "the relay", func() bool { _, err := tenant.Whoami(t.Context()); return err == nil })
	check()
}

func TestOnlyTheAuditLogSaysWhoReadAFile(t *testing.T) {
	t.Parallel()
	f, dir := tf.Start(t), t.TempDir()
	f.AddBot(tf.BotSpec{Name: "a", Policy: "allow: {read: ['" + dir + "'], write: ['" + dir + "']}"})
	request := client.CopyRequest{Target: "a", Remote: filepath.Join(dir, "pay.csv"), Local: filepath.Join(t.TempDir(), "pay.csv")}
	tf.Check(t, os.WriteFile(request.Local, nil, 0o600))
	_, err := f.CopyTo(t.Context(), request)
	tf.Check(t, err)
	_, err = f.CopyFrom(t.Context(), request)
	tf.Check(t, err)

	if got := types(t, f.Login(fleet.Grant{Name: "vic", Role: fleet.RoleViewer}), "file."); !slices.Equal(got, []string{fleet.EventCopyTo}) {
		t.Errorf("a viewer hears %v", got)
	}
	if got := types(t, f.Login(fleet.Grant{Name: "pia", Role: fleet.RoleViewer, Actions: []string{"ping"}}), "file."); got != nil {
		t.Errorf("one who may only ping hears %v", got)
	}
}
