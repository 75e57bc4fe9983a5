package rules_test

import (
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestWhatARuleRanWithNoRelayAppearsInRuns(t *testing.T) {
	w := open(t)
	w.rule(alarm + `when: "bpm > 150"`)
	w.StopRelay()
	w.read(`{"p": "bed-4", "bpm": 180, "at": "2026-01-01T00:00:00Z"}`)
	w.rang("bed-4")
	w.StartRelay()

	var runs []fleet.Run
	tf.Await(t, "the run to reach the relay", func() bool {
		runs, _ = w.Runs(t.Context(), fleet.Filter{})
		return len(runs) > 0
	})
	if r := runs[0]; len(runs) != 1 || r.By != "rule:r" || r.Target != "ward" || r.Args != "bed=bed-4" || !r.OK() {
		t.Errorf("got %+v", runs)
	}
	if id := w.field(fleet.OutcomesStream, 1, "run"); id != runs[0].ID.String() {
		t.Errorf("its outcome names the run %s, and not %s", id, runs[0].ID)
	}
}
