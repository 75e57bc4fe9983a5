package deployments_test

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/deployment"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay"
)

func TestBotsKeepTheirNewerFilesIfTheLatestAreAppliedAfterARestore(t *testing.T) {
	t.Parallel()
	w := start(t)
	b := w.addTill("till-1", "soho")
	w.apply()
	var saved bytes.Buffer
	_, err := w.Backup(t.Context(), &saved)
	tf.Check(t, err)
	for _, version := range []string{"two", "three"} {
		w.write("dist/bin/till", version)
		w.apply()
	}

	w.StopRelay()
	w.Config.Data = t.TempDir()
	restored, err := relay.Restore(t.Context(), bytes.NewReader(saved.Bytes()), w.Config)
	tf.Check(t, err)
	w.StartRelay()
	admin, err := client.Open(client.Options{Config: string(w.Config.Operator), Context: restored.Context})
	tf.Check(t, err)
	defer admin.Close()
	awaitTakenBack := func(want bool) {
		t.Helper()
		tf.Await(t, "the hold's report on deployments", func() bool {
			report, err := admin.Hold(t.Context())
			return err == nil && want == slices.ContainsFunc(report.TakenBack, func(b fleet.TakenBack) bool { return b.What == deployment.Document })
		})
	}
	awaitTakenBack(true)
	applied, err := admin.ApplyFile(t.Context(), filepath.Join(w.dir, "fleet.yaml"), fleet.ApplyRequest{})
	tf.Check(t, err)
	awaitTakenBack(false)
	_, err = admin.Resume(t.Context())
	tf.Check(t, err)

	// It must outlast the relay's process too. An answer to a diff comes after the bot's order on that link.
	w.RestartRelay()
	tf.Await(t, "the bot's return", func() bool {
		_, err := w.DiffDeployment(t.Context(), "app", "till-1")
		return err == nil
	})
	_, err = w.ResumeRollout(t.Context(), applied.Rollouts[0].ID)
	w.follow(applied, err)
	w.await("app", "till-1", fleet.DeploymentCurrent, "")
	w.wantFile(b, program, "three")
	if restarts := b.restarts.Load(); restarts != 3 {
		t.Errorf("the app was restarted %d times for three versions", restarts)
	}
}
