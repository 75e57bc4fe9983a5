package relay_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestARevokedPersonsQueuedRunNeverStarts(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := addBots(f, 1)[0]
	bot.Stop()
	f.AwaitStatus("b0", fleet.BotOffline)
	request := tf.Shell("b0", "true")
	request.Queue = time.Hour
	leaver := f.Login(fleet.Grant{Name: "leaver", Role: fleet.RoleOperator})
	revoked, err := leaver.Start(t.Context(), request)
	tf.Check(t, err)
	kept := start(t, f, request)

	_, err = f.RevokeAccess(t.Context(), "leaver")
	tf.Check(t, err)
	f.RestartRelay()
	bot.Start()
	wantCounts(t, wait(t, f, revoked.ID), "1 cancelled")
	wantCounts(t, wait(t, f, kept), "1 ok")
}

func TestOnlyAnAdminOfAllItsBotsIsShownARunsArguments(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBots(f, 2)
	id := f.Must(tf.Shell("all", "true", "--token", "hunter2")).ID
	_, err := f.Login(fleet.Grant{Name: "narrow", Role: fleet.RoleAdmin, Bots: "b0"}).Reveal(t.Context(), id)
	wantProblem(t, err, http.StatusForbidden, "all of its bots")
	run, err := f.Reveal(t.Context(), id)
	tf.Check(t, err)
	if strings.Contains(run.Args, "hunter2") || !strings.Contains(string(run.Revealed), "hunter2") {
		t.Fatalf("the arguments are %s, and revealed %s", run.Args, run.Revealed)
	}
}
