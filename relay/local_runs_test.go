package relay_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// addDeliverer adds a bot, and returns a function that delivers local runs under its key.
func addDeliverer(f *tf.Fleet, name string) func(...wire.LocalRun) *wire.LocalRunsReceipt {
	hosts := make(chan *host.Host, 1)
	f.AddBot(tf.BotSpec{Name: name, Parts: []host.Part{func(h *host.Host) (func(context.Context), error) {
		hosts <- h
		return nil, nil
	}}})
	h := <-hosts
	return func(runs ...wire.LocalRun) (receipt *wire.LocalRunsReceipt) {
		tf.Await(f.T, "the relay to take the runs", func() bool {
			link, err := h.Linked(f.T.Context())
			if err == nil {
				receipt, err = identity.Post[wire.LocalRunsReceipt](f.T.Context(), link.Conn, transport.Addresses{}, wire.LocalRunsPath, &runs)
			}
			return err == nil
		})
		return receipt
	}
}

func localRun(bot, stdout string) wire.LocalRun {
	return wire.LocalRun{ID: fleet.NewRunID().LocalTo(bot), By: "rule:alarm", Action: "ring", Result: fleet.Result{Status: fleet.OK, Stdout: stdout}}
}

func TestALocalRunIsKeptOnceAndOnlyAsItsOwnBots(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	till, depot := addDeliverer(f, "till"), addDeliverer(f, "depot")
	sent := f.Must(client.Request{Target: "till", Action: "facts"})
	own := localRun("till", strings.Repeat("x", 2*wire.MaxLocalOutput))
	own.Age, own.Result.Bot = -time.Hour, "depot"

	depot(own) // before its true bot has delivered it
	till(own)
	again, asPerson, overSent := own, localRun("till", ""), localRun("till", "")
	again.Result, asPerson.By, overSent.ID = fleet.Result{Status: fleet.Failed}, "admin", sent.ID
	if receipt := till(again, asPerson, overSent); receipt.Taken != 3 {
		t.Errorf("got %+v", receipt)
	}
	f.RestartRelay()
	till(again)

	runs, err := f.Runs(t.Context(), fleet.Filter{Until: time.Now().Add(time.Minute)})
	tf.Check(t, err)
	if len(runs) != 2 || runs[0].Action != "facts" || runs[1].ID != own.ID || runs[1].Target != "till" || !runs[1].OK() {
		t.Fatalf("got %+v", runs)
	}
	for name, get := range map[string]func() (*fleet.Run, error){
		"show":   func() (*fleet.Run, error) { return f.Run(t.Context(), own.ID) },
		"wait":   func() (*fleet.Run, error) { return f.Wait(t.Context(), own.ID, client.Observer{}) },
		"cancel": func() (*fleet.Run, error) { return f.Cancel(t.Context(), own.ID) },
	} {
		run, err := get()
		tf.Check(t, err)
		if r := run.Results[0]; r.Bot != "till" || len(r.Stdout) != wire.MaxLocalOutput || r.StdoutCut != wire.MaxLocalOutput {
			t.Errorf("%s gives %d bytes from %s, and %d cut", name, len(r.Stdout), r.Bot, r.StdoutCut)
		}
	}
	if _, err := f.Retry(t.Context(), own.ID, client.Request{}); err == nil || fleet.AsProblem(err).Status != http.StatusConflict {
		t.Errorf("a retry got %v", err)
	}
}

func TestAFloodOfLocalRunsIsHeldBackAndPushesOutNothingThatWasSent(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, func(f *tf.Fleet) { f.Config.HistoryRuns = 200 })
	till, depot := addDeliverer(f, "till"), addDeliverer(f, "depot")
	sent := f.Must(client.Request{Target: "till", Action: "facts"})
	taken := 0
	for wait := time.Duration(0); wait == 0; {
		var runs []wire.LocalRun
		for range wire.MaxLocalRuns {
			runs = append(runs, localRun("till", ""))
		}
		receipt := till(runs...)
		taken, wait = taken+receipt.Taken, receipt.Wait
		if taken > 1200 {
			t.Fatalf("the relay has taken %d runs", taken)
		}
	}
	if receipt := depot(localRun("depot", "")); taken < 1000 || receipt.Taken != 1 {
		t.Errorf("it took %d runs of the one, and gave the other %+v", taken, receipt)
	}
	tf.Await(t, "the history to be within its limit", func() bool {
		runs, err := f.Runs(t.Context(), fleet.Filter{By: "rule:alarm", Limit: 2000})
		return err == nil && len(runs) > 0 && len(runs) <= 200
	})
	_, err := f.Run(t.Context(), sent.ID)
	tf.Check(t, err)
	audit, err := f.Audit(t.Context(), fleet.Filter{})
	if err != nil || strings.Contains(fmt.Sprint(audit), "alarm") {
		t.Errorf("got %v and %v", audit, err)
	}
}
