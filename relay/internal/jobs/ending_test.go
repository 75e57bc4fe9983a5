package jobs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/relay/internal/registry/registrytest"
)

func TestAJobRunEndsWithTheAccessOfWhoeverStartedIt(t *testing.T) {
	t.Parallel()
	w, ctx := start(t), t.Context()
	g, drivers := newGate()
	w.bot("a", gated, drivers)
	w.define("db: {private: true}", "in: {connection: db, table: t}, out: {stream: out}", "steps: {s: {bot: a, from: in, to: out}}")
	begin := func(name string) fleet.RunID {
		run, err := w.Login(fleet.Grant{Name: name, Role: fleet.RoleOperator}).StartJob(ctx, "j", false)
		tf.Check(t, err)
		<-g.reached
		return run.ID
	}

	id := begin("ada")
	revocation, err := w.RevokeAccess(ctx, "ada")
	if err != nil || !slices.Contains(revocation.Ended, fleet.EndedWork{Kind: "job run", ID: id.String(), Outcome: "cancelled"}) {
		t.Fatalf("got %+v, %v", revocation, err)
	}
	w.ends(id, "cancelled")

	id = begin("bob")
	w.StopRelay()
	registrytest.RevokeAndCrash(t, w.Config.Data, "bob")
	w.StartRelay()
	w.ends(id, "cancelled")
}

func TestOnlyThoseWhoMayRunAJobSeeItsErrors(t *testing.T) {
	t.Parallel()
	w, ctx := start(t), t.Context()
	w.define("", "in: {connection: dir, path: private.csv}, out: {stream: out}", "steps: {s: {from: in, to: out}}")
	w.fails("private.csv")
	viewer := w.Login(fleet.Grant{Name: "vera", Role: fleet.RoleViewer})
	run, err := viewer.JobRun(ctx, "j")
	tf.Check(t, err)
	events, err := viewer.Events(ctx, fleet.Filter{})
	tf.Check(t, err)
	if seen := fmt.Sprint(run, events); strings.Contains(seen, "private.csv") || !strings.Contains(seen, fleet.EventJobFailed) {
		t.Errorf("a viewer sees %s", seen)
	}
}

func TestTheHistoriesOfOnlyTheLastHundredDeletedJobsAreKept(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	w, ctx := start(t), t.Context()
	file := fmt.Sprintf("connections: {dir: {url: 'file://%s'}}\ndatasets: {in: {connection: dir, path: no.csv}, out: {stream: out}}\njobs:\n", w.dir)
	for i := range 102 {
		file += fmt.Sprintf("  j%d: {steps: {s: {from: in, to: out}}}\n", i)
	}
	w.MustApply(file)
	for i := range 102 {
		run, err := w.StartJob(ctx, fmt.Sprint("j", i), false)
		tf.Check(t, err)
		w.ends(run.ID, "failed")
	}
	w.MustApply("collectors: {}")
	w.RestartRelay()
	for name, want := range map[string]int{"j0": 0, "j1": 0, "j2": 1, "j101": 1} {
		if runs, _ := w.JobRuns(ctx, name); len(runs) != want {
			t.Errorf("%s has %d runs, want %d", name, len(runs), want)
		}
	}
}

// A bot that is asked again for a run that it has finished remembers only the status.
func TestAStepThatIsOKWithNoOutputSucceedsAndIsNotTriedAgain(t *testing.T) {
	t.Parallel()
	w := start(t)
	w.AddBot(tf.BotSpec{Name: "a", Actions: []botkit.Action{{
		Action: fleet.Action{Name: fleet.StepAction, Open: true},
		Run:    func(context.Context, *botkit.Call) (json.RawMessage, error) { return nil, nil },
	}}})
	w.define("", "in: {connection: dir, path: in.csv}, out: {connection: dir, path: out.csv}", "retries: 1, backoff: 1ms, steps: {s: {bot: a, from: in, to: out}}")
	if step := w.run("ok").Steps[0]; step.Attempts != 1 || step.Error != "" {
		t.Errorf("the step is %+v", step)
	}
}
