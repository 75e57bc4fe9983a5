package deployments_test

import (
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestOnlyARetryStartsAnAbortedRevisionAgain(t *testing.T) {
	t.Parallel()
	w := start(t)
	canary, rest := w.addTill("till-1", "soho"), w.addTill("till-2", "kew")
	w.apply()
	w.write("dist/bin/till", "bad")
	halted := w.follow(w.try(fleet.ApplyRequest{Pace: fleet.Pace{Canary: "till-1"}})).Rollouts[0]
	abortAndRetry := func(id string) fleet.Rollout {
		t.Helper()
		_, err := w.AbortRollout(t.Context(), id)
		tf.Check(t, err)
		if same := w.apply().Rollouts; len(same) != 1 || same[0].ID != id || same[0].State != fleet.RolloutAborted {
			t.Fatalf("the same file again has the rollouts %+v", same)
		}
		retried, err := w.RetryDeployment(t.Context(), "app", "")
		if err != nil || retried.Rollout == nil || retried.Rollout.ID == id {
			t.Fatalf("the retry gave %+v, %v", retried, err)
		}
		return w.follow(&fleet.Applied{Rollouts: []fleet.Rollout{*retried.Rollout}}, nil).Rollouts[0]
	}

	second := abortAndRetry(halted.ID)
	if second.State != fleet.RolloutHalted || rest.restarts.Load() != 1 {
		t.Fatalf("it is %s, and the bot after the canary restarted %d times", second.State, rest.restarts.Load())
	}
	w.RestartRelay()
	w.AwaitStatus("till-1", fleet.BotOnline)
	w.AwaitStatus("till-2", fleet.BotOnline)
	canary.tolerant.Store(true)
	rest.tolerant.Store(true)
	if third := abortAndRetry(second.ID); third.State != fleet.RolloutDone {
		t.Fatalf("it ended as %+v", third)
	}
	w.awaitFile(canary, program, "bad")
	w.awaitFile(rest, program, "bad")
}
