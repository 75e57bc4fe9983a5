package tui

import (
	"context"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// rolloutsView lists rollouts, newest first.
type rolloutsView struct {
	ctx context.Context
	u   *ui
	table
	rollouts []fleet.Rollout
	loaded   bool
	err      error
}

func aboutRollouts(e *fleet.Event) bool { return strings.HasPrefix(e.Type, "rollout.") }

func openRollouts(ctx context.Context, u *ui) view {
	v := &rolloutsView{ctx: ctx, u: u}
	v.columns = []column{
		{title: "STARTED", limit: 10, right: true}, {title: "BY", limit: 12}, {title: "WHAT", limit: 28}, {title: "STATE", limit: 10},
		{title: "WAVE", limit: 7}, {title: "PROGRESS", limit: 8}, {title: "BOTS"},
	}
	watch(ctx, u, aboutRollouts, func() ([]fleet.Rollout, error) { return u.Client.Rollouts(ctx) }, func(rollouts []fleet.Rollout, err error) {
		v.err = err
		if err != nil {
			return
		}
		slices.Reverse(rollouts)
		if v.cursor < len(v.rollouts) {
			v.cursor = max(slices.IndexFunc(rollouts, func(r fleet.Rollout) bool { return r.ID == v.rollouts[v.cursor].ID }), 0)
		}
		v.rollouts, v.loaded = rollouts, true
	})
	return v
}

func (*rolloutsView) title() (string, line) { return "Rollouts", "" }

func (v *rolloutsView) keys() []binding {
	if len(v.rollouts) == 0 {
		return nil
	}
	r := &v.rollouts[v.cursor]
	return slices.Concat([]binding{{"enter", "open", "watch this rollout's waves", func() { v.u.push(openRollout(r.ID)) }}},
		v.u.rolloutKeys(v.ctx, r), v.table.keys(len(v.rollouts)))
}

func (v *rolloutsView) draw(width, height int) []line {
	if !v.loaded {
		return awaited(v.err, width)
	} else if len(v.rollouts) == 0 && v.u.mayUpgrade() {
		return message(plain, "There has been no rollout yet. Mark some bots in the fleet, and press u.", width)
	} else if len(v.rollouts) == 0 {
		return message(plain, "There has been no rollout yet.", width)
	}
	return v.table.draw(len(v.rollouts), width, height, func(i int) []line {
		r := &v.rollouts[i]
		what := r.Version
		if !r.IsUpgrade() {
			what = r.Subject() + " " + r.Version
		}
		return []line{
			faint.of(phrase.RoughlyRelative(r.Created)), plain.of(r.By), plain.of(what), stateOf(r),
			plain.f("%d/%d", r.Wave, r.Waves), upgradeProgress(r.Counts, 8), upgradeCounts(r.Counts),
		}
	})
}

// mayUpgrade reports whether this identity may start and steer upgrades.
func (u *ui) mayUpgrade() bool { return u.is(fleet.RoleOperator) && u.mayUse("upgrade") }

// maySteer reports whether this identity's grant lets it pause, resume and abort a rollout.
func (u *ui) maySteer(r *fleet.Rollout) bool {
	switch {
	case r.IsUpgrade():
		return u.mayUpgrade()
	case r.Action == "":
		return u.is(fleet.RoleAdmin)
	}
	return u.is(fleet.RoleOperator) && u.mayUse(r.Action)
}

// rolloutKeys are the keys that steer a rollout, where they apply.
func (u *ui) rolloutKeys(ctx context.Context, r *fleet.Rollout) (keys []binding) {
	if !u.maySteer(r) || r.State == fleet.RolloutDone || r.State == fleet.RolloutAborted || r.State == fleet.RolloutSuperseded {
		return nil
	}
	steer := func(call func(context.Context, string) (*fleet.Rollout, error), outcome string) func() {
		return func() {
			act(ctx, u, func(ctx context.Context) (*fleet.Rollout, error) { return call(ctx, r.ID) }, func(*fleet.Rollout) { u.say(outcome) })
		}
	}
	resume := steer(u.Client.ResumeRollout, "The rollout goes on.")
	switch r.State {
	case fleet.RolloutRunning:
		keys = append(keys, binding{"p", "pause", "start no more bots", steer(u.Client.PauseRollout, "No more bots will start. Those on probation see it through.")})
	case fleet.RolloutPaused:
		keys = append(keys, binding{"r", "resume", "go on with the rollout", resume})
	default:
		keys = append(keys, binding{"r", "resume", "go on despite the failures", func() {
			u.confirm("Go on with "+r.Title()+" despite its failures?", r.Reason, resume)
		}})
	}
	return append(keys, binding{"x", "abort", "end the rollout for good", func() {
		u.confirm("Abort the rollout of "+r.Title()+"?", "It cannot be resumed. Bots that have taken it keep it.", steer(u.Client.AbortRollout, "The rollout is aborted."))
	}})
}

func stateOf(r *fleet.Rollout) line {
	styles := map[fleet.RolloutState]style{fleet.RolloutRunning: accent, fleet.RolloutDone: green, fleet.RolloutPaused: yellow, fleet.RolloutHalted: red}
	return styles[r.State].of(string(r.State))
}

func upgradeStyle(state fleet.UpgradeState) style {
	switch {
	case state.OK():
		return green
	case state.Failure():
		return red
	case state.Swapping(), state == fleet.UpgradeDownloading:
		return accent
	case state == fleet.UpgradePending:
		return faint
	}
	return yellow
}

func upgradeCounts(counts fleet.UpgradeCounts) (l line) {
	for _, state := range fleet.UpgradeStates {
		if counts[state] > 0 {
			l = join(", ", l, upgradeStyle(state).f("%d %s", counts[state], state))
		}
	}
	return l
}

func upgradeProgress(counts fleet.UpgradeCounts, width int) line {
	return progress(counts.Sum(fleet.UpgradeState.OK), counts.Sum(fleet.UpgradeState.Failure), counts.Sum(func(fleet.UpgradeState) bool { return true }), width)
}
