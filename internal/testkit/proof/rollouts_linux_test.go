package proof_test

import (
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/testkit/proof"
)

// publish uses the command, since packing an executable under the race detector takes half a minute.
func (w *world) publish(version string) bool {
	return w.command(version+" to be published", w.config(), "release", "publish", w.program(version), "--version", version)
}

// upgrading rolls out one version after another, for as long as the work goes on and more are wanted.
func (k *work) upgrading(wanted func() bool) {
	k.users.Go(func() {
		upgraded := false
		for count := 1; k.busy.Err() == nil && (wanted() || !upgraded); count++ {
			version := versions[count%len(versions)]
			if !k.rollOut(version, count) {
				return
			}
			// No one wait is long, but a rollout that is held up by fault after fault can be.
			rollout, err := k.lastRollout()
			for ; err != nil && k.busy.Err() == nil; rollout, err = k.lastRollout() {
				_ = await.Sleep(k.busy, time.Second)
			}
			if err != nil {
				return
			}
			for _, b := range rollout.Bots {
				if b.State == fleet.UpgradeDone {
					upgraded = true
					k.history.Add(proof.Event{Kind: proof.Upgraded, Bot: b.Bot, Detail: version})
				}
			}
			if upgraded {
				_ = await.Sleep(k.busy, max(*length/15, 30*time.Second))
			}
		}
	})
}

// rollOut publishes a version, and starts the rollout that is to be the count-th, unless it has been started and the answer lost.
func (k *work) rollOut(version string, count int) bool {
	k.starting.RLock()
	defer k.starting.RUnlock()
	return k.publish(version) && k.retry("a rollout to start", func(ctx context.Context) error {
		rollouts, err := k.upgrades(ctx)
		if err == nil && len(rollouts) < count {
			// A bot that is killed on probation goes back, as it should, and that is not to halt the rest.
			_, err = k.admin.Upgrade(ctx, fleet.RolloutRequest{
				Target: "all", Version: version, Waves: "2,100%", Probation: "2s", MaxFailures: len(k.bots), Yes: true,
			})
		}
		return err
	})
}

// upgrades returns the rollouts of the bots' own versions.
func (w *world) upgrades(ctx context.Context) ([]fleet.Rollout, error) {
	rollouts, err := w.admin.Rollouts(ctx)
	return slices.DeleteFunc(rollouts, func(r fleet.Rollout) bool { return r.Kind != fleet.RolloutUpgrade }), err
}

// lastRollout returns an error too while any bot has yet to see it through.
func (w *world) lastRollout() (*fleet.Rollout, error) {
	ctx, cancel := context.WithTimeout(w.t.Context(), attempt)
	defer cancel()
	rollouts, err := w.upgrades(ctx)
	if err != nil || len(rollouts) == 0 {
		return nil, unless(false, "no rollout is listed: %v", err)
	}
	rollout, err := w.admin.Rollout(ctx, rollouts[len(rollouts)-1].ID)
	if err != nil {
		return nil, err
	}
	return rollout, unless(rollout.Counts.Sum(fleet.UpgradeState.Ended) == rollout.Total, "its bots are %+v", rollout.Bots)
}
