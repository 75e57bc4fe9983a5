package tui

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// upgradeView picks the version to move some bots to.
type upgradeView struct {
	u      *ui
	bots   selection
	finish func(opener)
	table
	releases []fleet.Release
	loaded   bool
	err      error
}

func openUpgrade(bots selection, finish func(opener)) opener {
	return func(ctx context.Context, u *ui) view {
		v := &upgradeView{u: u, bots: bots, finish: finish}
		v.columns = []column{
			{title: "VERSION", limit: 24}, {title: "PUBLISHED", limit: 10}, {title: "BY", limit: 14}, {title: "BOTS", limit: 7, right: true}, {title: "PLATFORMS"},
		}
		watch(ctx, u, func(e *fleet.Event) bool { return e.Type == fleet.EventReleasePublished },
			func() ([]fleet.Release, error) { return u.Client.Releases(ctx) },
			func(releases []fleet.Release, err error) {
				v.err = err
				if err == nil {
					slices.Reverse(releases)
					v.releases, v.loaded = releases, true
				}
			})
		return v
	}
}

func (v *upgradeView) title() (string, line) {
	return "Upgrade " + v.bots.String(), faint.of("pick a version")
}

func (v *upgradeView) keys() []binding {
	if v.cursor >= len(v.releases) {
		return nil
	}
	return append([]binding{{"enter", "pick", "plan the rollout of this version", func() {
		v.u.push(openPlan(v.releases[v.cursor].Version, v.bots, v.finish))
	}}}, v.table.keys(len(v.releases))...)
}

func (v *upgradeView) draw(width, height int) []line {
	if !v.loaded {
		return awaited(v.err, width)
	} else if len(v.releases) == 0 {
		return message(plain, "No release has been published yet.\n\nRun `edgectl release publish FILE`, and it appears here.", width)
	}
	return v.table.draw(len(v.releases), width, height, func(i int) []line {
		r := &v.releases[i]
		platforms := make([]string, len(r.Files))
		for i, file := range r.Files {
			platforms[i] = file.Platform
		}
		return []line{plain.of(r.Version), plain.of(phrase.RoughlyRelative(r.Published)), plain.of(r.By), plain.f("%d", r.Bots), faint.of(strings.Join(platforms, " "))}
	})
}

// openPlan asks how a version is to be rolled out, and starts that.
func openPlan(version string, bots selection, finish func(opener)) opener {
	return func(ctx context.Context, u *ui) view {
		f := &form{
			u: u, name: "Upgrade " + bots.String() + " to " + version, verb: "start",
			about: "Bots upgrade in waves. One on which the version fails goes back by itself.",
		}
		waves := f.add("waves", "how many are reached by the end of each wave", fleet.DefaultWaves)
		probation := f.add("probation", "how long the version must stay healthy", fleet.FormatDuration(cmp.Or(u.Probation, fleet.DefaultProbation)))
		failures := f.add("max failures", "halt once more bots than this have failed", "0")
		soak := f.add("soak", "wait this long between waves, as 1h (optional)", "")
		check := f.add("check", "an action that must then succeed (optional)", "")
		f.submit = func() (err error) {
			request := fleet.RolloutRequest{
				Target: bots.target, Version: version, Yes: true,
				Waves: waves.value(), Probation: probation.value(), Soak: soak.value(), Check: check.value(),
			}
			request.MaxFailures, err = strconv.Atoi(cmp.Or(failures.value(), "0"))
			if err != nil || request.MaxFailures < 0 {
				return fleet.Invalid("%q is not a number of failures", fleet.Clip(failures.value(), 40))
			}
			u.confirm(f.name+"?", "It restarts "+phrase.Names(bots.names, 40)+".", func() {
				act(ctx, u, func(ctx context.Context) (*fleet.Rollout, error) { return u.Client.Upgrade(ctx, request) },
					func(rollout *fleet.Rollout) { finish(openRollout(rollout.ID)) })
			})
			return nil
		}
		return f
	}
}
