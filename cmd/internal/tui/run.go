package tui

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// runView shows a run's results as they arrive. Leaving it leaves the run going.
type runView struct {
	ctx context.Context
	u   *ui
	table
	run *fleet.Run
	at  map[string]int // each bot's place in run.Results
	err error
}

func openRun(id fleet.RunID) opener {
	return func(ctx context.Context, u *ui) view {
		v := &runView{ctx: ctx, u: u}
		v.columns = []column{{title: "BOT", limit: 28}, {title: "STATUS", limit: 11}, {title: "TOOK", limit: 8, right: true}, {title: "OUTPUT"}}
		u.spawn(ctx, func(post func(news)) {
			_, err := u.Client.Wait(ctx, id, client.Observer{
				OnStart: func(accepted *fleet.Run) {
					run, at := ordered(accepted)
					post(func() { v.run, v.at = run, at })
				},
				OnRunning: func(bot string) {
					post(func() { v.update(fleet.Result{Bot: bot, Status: fleet.Running}) })
				},
				OnResult: func(ended *fleet.Result) {
					result := *ended
					post(func() { v.update(result) })
				},
			})
			post(func() { v.err = err })
		})
		return v
	}
}

// ordered returns a copy of a run with its bots in the fleet's order, and their places.
func ordered(accepted *fleet.Run) (*fleet.Run, map[string]int) {
	run, at := *accepted, map[string]int{}
	run.Counts = maps.Clone(run.Counts)
	run.Results = slices.SortedFunc(slices.Values(run.Results), func(a, b fleet.Result) int { return cmp.Compare(rank(a.Bot), rank(b.Bot)) })
	for i, result := range run.Results {
		at[result.Bot] = i
	}
	return &run, at
}

func (v *runView) update(result fleet.Result) {
	slot := &v.run.Results[v.at[result.Bot]]
	v.run.Counts[slot.Status]--
	v.run.Counts[result.Status]++
	*slot = result
}

func (v *runView) title() (string, line) {
	if v.run == nil {
		return "Run", ""
	}
	return "Run " + v.run.ID.String(), faint.of("by " + v.run.By + ", " + phrase.RoughlyRelative(v.run.Created))
}

func (v *runView) keys() []binding {
	if v.run == nil || len(v.run.Results) == 0 {
		return nil
	}
	results := v.run.Results
	keys := []binding{{"enter", "output", "read all of this bot's output", func() {
		result := &results[v.cursor]
		p := &page{u: v.u, name: v.run.Action + " on " + result.Bot, summary: statusOf(result.Status)}
		addOutput(&p.pager, result, fleet.MaxStdout)
		v.u.push(func(context.Context, *ui) view { return p })
	}}}
	if len(results) > 1 && failures(v.run.Counts) > 0 {
		keys = append(keys, binding{"n", "next failure", "go to the next bot where it did not succeed", func() {
			for step := range len(results) {
				if at := (v.cursor + 1 + step) % len(results); results[at].Status.Ended() && results[at].Status != fleet.OK {
					v.cursor = at
					return
				}
			}
		}})
	}
	return slices.Concat(keys, v.u.runKeys(v.ctx, v.run), v.table.keys(len(results)))
}

func failures(counts fleet.Counts) (n int) {
	for status, bots := range counts {
		if status.Ended() && status != fleet.OK {
			n += bots
		}
	}
	return n
}

// runKeys are the keys that cancel and retry a run, where they apply.
func (u *ui) runKeys(ctx context.Context, run *fleet.Run) (keys []binding) {
	id, what, operator := run.ID, commandOf(run), u.is(fleet.RoleOperator)
	if open := run.Counts[fleet.Queued] + run.Counts[fleet.Running]; open > 0 && (operator || run.By == u.me.Name) {
		keys = append(keys, binding{"c", "cancel", "cancel this run", func() {
			u.confirm("Cancel "+what+"?", "It is ended, or never started, on "+phrase.Count(open, "bot")+".", func() {
				act(ctx, u, func(ctx context.Context) (*fleet.Run, error) { return u.Client.Cancel(ctx, id) },
					func(*fleet.Run) { u.say("The bots have been asked to end it.") })
			})
		}})
	}
	if failed := failures(run.Counts) - run.Counts[fleet.Unknown]; failed > 0 && (operator || run.ReadOnly) && u.acting == 0 {
		keys = append(keys, binding{"r", "retry", "send it again where it did not succeed", func() {
			u.confirm("Run "+what+" again?", "It goes to the "+phrase.Count(failed, "bot")+" where it did not succeed.", func() {
				act(ctx, u, func(ctx context.Context) (*fleet.Run, error) {
					return u.Client.StartRetry(ctx, id, fleet.SendOptions{MaxChanged: failed})
				}, func(again *fleet.Run) { u.push(openRun(again.ID)) })
			})
		}})
	}
	return keys
}

func commandOf(run *fleet.Run) string { return strings.TrimSpace(run.Action + " " + run.Args) }

func statusStyle(status fleet.Status) style {
	switch status {
	case fleet.OK:
		return green
	case fleet.Queued, fleet.Running:
		return accent
	case fleet.Offline, fleet.Expired, fleet.Cancelled, fleet.Unknown:
		return yellow
	}
	return red
}

func statusOf(status fleet.Status) line { return statusStyle(status).of(string(status)) }

func countsOf(counts fleet.Counts) (l line) {
	for _, status := range fleet.Statuses {
		if counts[status] > 0 {
			l = join(", ", l, statusStyle(status).f("%d %s", counts[status], status))
		}
	}
	return l
}

func (v *runView) draw(width, height int) []line {
	if v.run == nil || len(v.run.Results) == 0 {
		return awaited(v.err, width)
	}
	results := v.run.Results
	lines := []line{
		" " + bold.of(commandOf(v.run)),
		" " + progress(v.run.Counts[fleet.OK], failures(v.run.Counts), len(results), width/3) + "  " + countsOf(v.run.Counts),
		"",
	}
	if v.err != nil {
		lines[2] = " " + red.of("No longer following: "+v.err.Error())
	}
	rows := min(len(results)+1, max((height-len(lines))*3/5, 2))
	lines = append(lines, v.table.draw(len(results), width, rows, func(i int) []line {
		r := &results[i]
		var took string
		if r.DurationMS > 0 {
			took = fleet.FormatDuration(r.Duration())
		}
		gist, _, _ := strings.Cut(strings.TrimSpace(fleet.Clip(cmp.Or(r.Error, r.Stdout, r.Stderr, string(r.Output)), width*4)), "\n")
		return []line{plain.of(r.Bot), statusOf(r.Status), plain.of(took), faint.of(untab(strings.TrimSpace(gist)))}
	})...)
	var preview pager
	addOutput(&preview, &results[v.cursor], 8<<10)
	lines = append(lines, rule(plain.of(results[v.cursor].Bot), width))
	return append(lines, preview.draw(width, max(height-len(lines), 0))...)
}

// addOutput adds what a bot said, up to limit bytes of each kind.
func addOutput(p *pager, r *fleet.Result, limit int) {
	output := r.Output
	if indented := (&bytes.Buffer{}); len(output) <= limit && json.Indent(indented, output, "", "  ") == nil {
		output = indented.Bytes()
	}
	p.addText(red, r.Error)
	p.addText(plain, fleet.Clip(r.Stdout, limit))
	p.addText(yellow, fleet.Clip(r.Stderr, limit))
	p.addText(plain, string(output[:min(len(output), 8*limit)]))
	if cut := r.StdoutCut + r.StderrCut; cut > 0 {
		p.add(entry{label: faint.f("%d more bytes were not kept.", cut)})
	} else if len(p.all) == 0 && r.Status.Ended() {
		p.add(entry{label: faint.of("It printed nothing.")})
	}
}
