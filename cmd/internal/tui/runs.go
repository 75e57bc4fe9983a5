package tui

import (
	"context"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// maxRuns is how many of the newest runs are listed.
const maxRuns = 500

// runsView lists runs, newest first.
type runsView struct {
	ctx context.Context
	u   *ui
	table
	bot        string
	all, shown []fleet.Run
	filter     string
	loaded     bool
	err        error
}

func openRuns(ctx context.Context, u *ui) view { return newRuns(ctx, u, "", maxRuns) }

// newRuns follows the runs of one bot, or of all if it is empty.
func newRuns(ctx context.Context, u *ui, bot string, limit int) *runsView {
	v := &runsView{ctx: ctx, u: u, bot: bot}
	v.columns = []column{{title: "SENT", limit: 10, right: true}, {title: "BY", limit: 12}, {title: "TO", limit: 18}, {title: "RESULT", limit: 30}, {title: "ACTION"}}
	watch(ctx, u, func(e *fleet.Event) bool { return e.Run != "" && (bot == "" || slices.Contains(e.Subjects(), bot)) },
		func() ([]fleet.Run, error) { return u.Client.Runs(ctx, fleet.Filter{Bots: bot, Limit: limit}) },
		func(runs []fleet.Run, err error) {
			v.err = err
			if err == nil {
				slices.Reverse(runs)
				v.all, v.loaded = runs, true
				v.setFilter(v.filter)
			}
		})
	return v
}

// setFilter keeps the cursor on its run.
func (v *runsView) setFilter(text string) {
	var held fleet.RunID
	if len(v.shown) > 0 {
		held = v.shown[v.cursor].ID
	}
	v.filter, v.shown = text, slices.DeleteFunc(slices.Clone(v.all), func(r fleet.Run) bool {
		return text != "" && !strings.Contains(strings.ToLower(strings.Join([]string{r.ID.String(), r.By, r.Target, commandOf(&r), r.Counts.String()}, " ")), strings.ToLower(text))
	})
	v.cursor = max(slices.IndexFunc(v.shown, func(r fleet.Run) bool { return r.ID == held }), 0)
}

func (v *runsView) title() (string, line) {
	return strings.TrimSuffix("Runs on "+v.bot, " on "), filterNote(v.filter)
}

func (v *runsView) keys() (keys []binding) {
	if len(v.shown) > 0 {
		run := &v.shown[v.cursor]
		keys = append([]binding{{"enter", "open", "see this run's results", func() { v.u.push(openRun(run.ID)) }}}, v.u.runKeys(v.ctx, run)...)
	}
	return slices.Concat(keys, v.u.filterKeys("filter", "filter by text", v.filter, v.setFilter), v.table.keys(len(v.shown)))
}

func (v *runsView) draw(width, height int) []line {
	switch {
	case !v.loaded:
		return awaited(v.err, width)
	case len(v.all) == 0:
		return message(plain, "Nothing has been sent yet. Press s on a bot in the fleet to send it an action.", width)
	case len(v.shown) == 0:
		return message(faint, "No run matches the filter.", width)
	}
	return v.table.draw(len(v.shown), width, height, func(i int) []line {
		r := &v.shown[i]
		target := r.Target
		if len(target) > v.columns[2].limit {
			bots := 0
			for _, n := range r.Counts {
				bots += n
			}
			if bots > 1 {
				target = phrase.Count(bots, "bot")
			}
		}
		return []line{faint.of(phrase.RoughlyRelative(r.Created)), plain.of(r.By), plain.of(target), countsOf(r.Counts), plain.of(commandOf(r))}
	})
}
