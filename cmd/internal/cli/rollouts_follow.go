package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// maxOutcomeRows is how many bots the end of a rollout lists one by one. Beyond it, only those that need a look are.
const maxOutcomeRows = 20

// paceFlags say how the rollouts of a command go, and whether it follows them. What is not typed is zero.
type paceFlags struct {
	fleet.Pace
	detach bool
}

func (a *App) addPaceFlags(cmd *cobra.Command, f *paceFlags) {
	flags := cmd.Flags()
	flags.StringVar(&f.Waves, "waves", "", "the `SIZES` that have been reached by the end of each wave, such as "+fleet.DefaultWaves)
	flags.StringVar(&f.Canary, "canary", "", "reach the bots of this `TARGET` first, as a wave of their own")
	flags.Var(value(&f.MaxFailures, between(0, fleet.MaxBots)), "max-failures", "halt once more than `N` bots have failed (default 0)")
	flags.Var(value(&f.Soak, durationText), "soak", "wait this `DURATION` between waves")
	flags.BoolVar(&f.detach, "detach", false, "print the rollout's id and return")
	completeFlag(cmd, "canary", a.completeTarget)
}

// followRollouts follows the rollouts that a command has started, one after another, and puts how each ended in its
// place. It prints no JSON, since they are only a part of the command's answer. The command's change has been
// stored whatever the bots make of it, so the exit code for any failure is ExitPartial.
func (a *App) followRollouts(ctx context.Context, c *client.Client, rollouts []fleet.Rollout, detach bool) error {
	var outcome error
	for i := range rollouts {
		a.announceRollout(&rollouts[i], detach)
		if detach {
			continue
		}
		r, err := a.awaitRollout(ctx, c, rollouts[i].ID)
		if err != nil {
			return err
		}
		rollouts[i] = *r
		if !a.json() {
			a.showOutcome(r)
		}
		if rolloutExit(r) != nil {
			outcome = exitError(ExitPartial)
		}
	}
	return outcome
}

// announceRollout says that a rollout has begun.
func (a *App) announceRollout(r *fleet.Rollout, detach bool) {
	switch {
	case !detach:
		a.Screen.Notef("Rollout %s moves %s to %s, in %s.", r.ID, phrase.Count(r.Total, "bot"), r.Title(), phrase.Count(r.Waves, "wave"))
	case !a.json():
		a.Screen.Out.Linef("%s", r.ID)
		a.Screen.Notef("Started for %s. To follow it: edgectl rollouts wait %s", phrase.Count(r.Total, "bot"), r.ID)
	}
}

// waitRollout follows a rollout that is the whole of a command's answer.
func (a *App) waitRollout(ctx context.Context, c *client.Client, id string) error {
	r, err := a.awaitRollout(ctx, c, id)
	if err != nil {
		return err
	}
	if err := show(a, r, func() { a.showOutcome(r) }); err != nil {
		return err
	}
	return rolloutExit(r)
}

// awaitRollout shows a rollout's progress until it ends or stops.
func (a *App) awaitRollout(ctx context.Context, c *client.Client, id string) (*fleet.Rollout, error) {
	var latest atomic.Pointer[fleet.Rollout]
	stop := a.Screen.Progress(func() string { return rolloutProgress(latest.Load()) })
	r, err := c.WaitRollout(ctx, id, func(r *fleet.Rollout) {
		before := latest.Swap(r)
		if r.State == fleet.RolloutRunning && r.Waves > 1 && (before == nil || before.Wave != r.Wave) {
			a.Screen.Notef("Wave %s.", waveOf(r))
		}
	})
	stop()
	if errors.Is(err, context.Canceled) {
		a.Screen.Notef("The rollout goes on. To follow it: edgectl rollouts wait %s\nTo stop it: edgectl rollouts pause %[1]s", id)
	}
	return r, err
}

func (a *App) showOutcome(r *fleet.Rollout) {
	var listed []fleet.Upgrade
	for _, b := range r.Bots {
		needsLook := !b.State.OK() && b.State != fleet.UpgradePending
		if len(listed) < maxOutcomeRows && (len(r.Bots) <= maxOutcomeRows || needsLook) {
			listed = append(listed, b)
		}
	}
	a.listRolloutBots(r, listed)
	a.summariseRollout(r)
	if len(listed) < len(r.Bots) {
		a.Screen.Notef("For every bot: edgectl rollouts show %s", r.ID)
	}
}

// rolloutExit returns nil for an upgrade that every bot has, and for a revision that went out and that no bot has failed.
// A large fleet always has some bots away, and they catch up with a revision by themselves.
func rolloutExit(r *fleet.Rollout) error {
	failed := r.Counts.Sum(fleet.UpgradeState.Failure) + r.Counts[fleet.UpgradeTooOld]
	if !r.IsUpgrade() && r.State == fleet.RolloutDone && failed == 0 {
		return nil
	}
	ok := r.Counts.Sum(fleet.UpgradeState.OK)
	return partly(ok, r.Total-ok)
}

func rolloutProgress(r *fleet.Rollout) string {
	if r == nil {
		return ""
	}
	const width = 16
	full := width * r.Counts.Sum(fleet.UpgradeState.Ended) / max(r.Total, 1)
	return fmt.Sprintf("[%-*s] wave %s%s: %s", width, strings.Repeat("=", full), waveOf(r), soakOf(r), r.Counts)
}
