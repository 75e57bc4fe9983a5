package proof_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// appDeployment goes to all bots at once, since one that a fault makes go back is not to halt the rest.
const appDeployment = `
deployments:
  app:
    bots: all
    files:
      /app: {from: app}
      /etc/app.conf: {template: etc/app.conf}
    activate: ` + proof.ActionActivate + `
    check: ` + proof.ActionCheck + `
    probation: 500ms
    waves: 100%
    max_failures: 5
`

// deployer deploys one version after another, of which every third is faulty.
func (k *work) deployer() func() {
	dir, count := filepath.Join(k.dir, "operator"), 0
	fleetFile := tf.Write(k.t, filepath.Join(dir, "fleet.yaml"), k.fleetFile()+appDeployment)
	return func() {
		k.starting.RLock()
		defer k.starting.RUnlock()
		count++
		k.deployed = fmt.Sprint("v", count)
		if count%3 == 0 {
			k.deployed += proof.FaultyMark
		}
		for _, name := range proof.AppFiles {
			tf.Write(k.t, filepath.Join(dir, name), k.deployed)
		}
		k.retry(k.deployed+" to be applied", func(ctx context.Context) error {
			_, err := k.admin.ApplyFile(ctx, fleetFile, fleet.ApplyRequest{})
			return err
		})
	}
}

// inspectApps waits until each bot has seen the last version through, and writes in the history what it has. The work must be at rest.
func (k *work) inspectApps() {
	var app *fleet.Deployment
	settled := k.retry("every bot to see the last deployment through", func(ctx context.Context) (err error) {
		app, err = k.admin.Deployment(ctx, "app")
		if err != nil {
			return err
		}
		working := slices.ContainsFunc(app.Bots, func(b fleet.DeployedBot) bool { return b.State != fleet.DeploymentCurrent && !b.State.Failure() })
		return unless(!working && len(app.Bots) == len(k.bots), "its bots are %+v", app.Bots)
	})
	if !settled {
		return
	}
	for _, b := range app.Bots {
		found := proof.Event{Kind: proof.Found, Bot: b.Bot, Detail: proof.ReadApp(k.bot(b.Bot).botDir())}
		if b.State == fleet.DeploymentCurrent {
			found.Tag = k.deployed
		}
		k.history.Add(found)
	}
}
