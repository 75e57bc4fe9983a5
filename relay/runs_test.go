package relay_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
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

	revocation, err := f.RevokeAccess(t.Context(), "leaver")
	tf.Check(t, err)
	if want := (fleet.EndedWork{Kind: "run", ID: revoked.ID.String(), Outcome: "cancelled"}); !slices.Contains(revocation.Ended, want) {
		t.Errorf("the revocation lists %v", revocation.Ended)
	}
	f.RestartRelay()
	bot.Start()
	wantCounts(t, wait(t, f, revoked.ID), "1 cancelled")
	wantCounts(t, wait(t, f, kept), "1 ok")
}

func TestWhatARevokedBotHasQueuedForAPeerIsCancelled(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	caller := f.AddBot(tf.BotSpec{Name: "caller"})
	f.AddBot(tf.BotSpec{Name: "peer", Policy: "allow: {peers: {caller: [ping]}}"}).Stop()
	f.AwaitStatus("peer", fleet.BotOffline)
	asBot, err := client.OpenBot(caller.Dir)
	tf.Check(t, err)
	defer asBot.Close()
	request := tf.Ping("peer")
	request.Queue = time.Hour
	queued, err := asBot.Start(t.Context(), request)
	tf.Check(t, err)

	f.RestartRelay()
	run, err := f.Run(t.Context(), queued.ID)
	tf.Check(t, err)
	wantCounts(t, run, "1 queued")
	_, err = f.RevokeBot(t.Context(), "caller")
	tf.Check(t, err)
	wantCounts(t, wait(t, f, queued.ID), "1 cancelled")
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
