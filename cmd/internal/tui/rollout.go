package tui

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// rolloutView shows one rollout's waves and bots.
type rolloutView struct {
	ctx context.Context
	u   *ui
	table
	waved
	err error
}

// waved is a rollout with the counts of each wave.
type waved struct {
	rollout *fleet.Rollout
	waves   map[int]fleet.UpgradeCounts
}

func openRollout(id string) opener {
	return func(ctx context.Context, u *ui) view {
		v := &rolloutView{ctx: ctx, u: u}
		v.columns = []column{{title: "BOT", limit: 28}, {title: "WAVE", limit: 4, right: true}, {title: "FROM", limit: 16}, {title: "STATE", limit: 11, width: 11}, {}}
		watch(ctx, u, func(e *fleet.Event) bool { return aboutRollouts(e) && strings.HasPrefix(e.Detail, id) },
			func() (w waved, err error) {
				if w.rollout, err = u.Client.Rollout(ctx, id); err != nil {
					return w, err
				}
				w.waves = map[int]fleet.UpgradeCounts{}
				for _, bot := range w.rollout.Bots {
					if w.waves[bot.Wave] == nil {
						w.waves[bot.Wave] = fleet.UpgradeCounts{}
					}
					w.waves[bot.Wave][bot.State]++
				}
				return w, nil
			},
			func(w waved, err error) {
				v.err = err
				if err == nil {
					v.waved = w
				}
			})
		return v
	}
}

func (v *rolloutView) title() (string, line) {
	if v.rollout == nil {
		return "Rollout", ""
	}
	r := v.rollout
	return "Rollout of " + r.Title(), stateOf(r) + faint.f(" · %s by %s, %s", r.ID, r.By, phrase.RoughlyRelative(r.Created))
}

func (v *rolloutView) keys() []binding {
	if v.rollout == nil || v.cursor >= len(v.rollout.Bots) {
		return nil
	}
	bots := v.rollout.Bots
	return slices.Concat([]binding{{"enter", "open", "open this bot", func() { v.u.push(openBot(bots[v.cursor].Bot)) }}},
		v.u.rolloutKeys(v.ctx, v.rollout), v.table.keys(len(bots)))
}

func (v *rolloutView) draw(width, height int) (lines []line) {
	r := v.rollout
	if r == nil {
		return awaited(v.err, width)
	}
	room := max(height/4, 1)
	first := max(min(r.Wave-room/2, r.Waves-room+1), 1)
	for wave := first; wave <= min(r.Waves, first+room-1); wave++ {
		name := plain.f("   wave %d", wave)
		if wave == r.Wave && r.State != fleet.RolloutDone {
			name = heading.f(" › wave %d", wave)
		}
		lines = append(lines, name.fit(12)+upgradeProgress(v.waves[wave], width/4)+"  "+upgradeCounts(v.waves[wave]))
	}
	if soak := time.Until(r.SoakUntil); soak > 0 {
		lines = append(lines, accent.of(" The next wave starts in "+phrase.Roughly(soak)+"."))
	}
	if r.Blocked {
		lines = append(lines, yellow.of(" No bot of this wave can try it now. It goes on when one can."))
	}
	if r.Reason != "" {
		lines = append(lines, red.wrap(fleet.Clip(r.Reason, 2*width), width)...)
	}
	lines = append(lines, "")
	var detail []line
	if v.cursor < len(r.Bots) && len(r.Bots[v.cursor].Detail) > width/3 {
		detail = plain.wrap(fleet.Clip(r.Bots[v.cursor].Detail, 3*width), width)
	}
	rows := height - len(lines) - len(detail)
	return slices.Concat(lines, padded(v.table.draw(len(r.Bots), width, rows, func(i int) []line {
		b := &r.Bots[i]
		note := faint.of(b.Detail)
		if b.Detail == "" && b.Fetched > 0 {
			note = faint.of("fetched " + phrase.Size(b.Fetched))
		}
		from := faint.of("-")
		if r.IsUpgrade() { // of a revision the relay knows only what the bot was offered before
			from = plain.of(b.From)
		}
		return []line{plain.of(b.Bot), plain.f("%d", b.Wave), from, upgradeStyle(b.State).of(string(b.State)), note}
	}), rows), detail)
}
