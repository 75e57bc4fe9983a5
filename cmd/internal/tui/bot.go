package tui

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// recentRuns is how many runs a bot's view lists.
const recentRuns = 5

// botView shows one bot: what it is, what it was sent and what it logs.
type botView struct {
	u      *ui
	name   string
	offers []offer
	runs   *runsView
	log    *tailView
}

func openBot(name string) opener {
	return func(ctx context.Context, u *ui) view {
		v := &botView{u: u, name: name, runs: newRuns(ctx, u, name, recentRuns)}
		if u.mayUse(logAction) {
			v.log = newTail(ctx, u, only(name), "")
		}
		u.askOffers(ctx, name, func(offers []offer, _ error) { v.offers = offers }) // the runs show the same error
		return v
	}
}

func (v *botView) title() (string, line) {
	m := v.u.roster.byName[v.name]
	if m == nil {
		return v.name, ""
	}
	return v.name, join(faint.of(" · "), m.status(), m.latency(), plain.of(m.Transport), plain.of(m.Version))
}

func (v *botView) keys() []binding {
	u, m := v.u, v.u.roster.byName[v.name]
	if m == nil {
		return nil
	}
	keys := append(u.jobKeys(func() selection { return only(v.name) }), u.consoleKeys(v.name)...)
	return append(keys,
		binding{"r", "runs", "list this bot's runs", func() {
			u.push(func(ctx context.Context, u *ui) view { return newRuns(ctx, u, v.name, maxRuns) })
		}},
		binding{"d", "details", "read all of its facts, warnings and actions", func() {
			u.push(func(context.Context, *ui) view { return v.details(m) })
		}})
}

func (v *botView) details(m *member) *page {
	p := &page{u: v.u, name: v.name}
	add := func(label string, s style, text string) { p.add(entry{faint.of(label).fit(16) + " ", s, text}) }
	for _, warning := range m.Warnings {
		for _, l := range plain.wrap(warning, v.u.width-17) {
			add("warning", yellow, l.bare()[1:])
		}
	}
	add("enrolled", plain, m.Enrolled.Local().Format(time.DateTime))
	add("key", plain, m.Key)
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		add("label", plain, key+"="+m.Labels[key])
	}
	for _, key := range slices.Sorted(maps.Keys(m.Facts)) {
		add(key, plain, m.Facts[key])
	}
	for _, o := range v.offers {
		if o.willing > 0 {
			add("action", plain, o.Name+" "+o.Usage())
		}
	}
	return p
}

func (v *botView) draw(width, height int) (lines []line) {
	m := v.u.roster.byName[v.name]
	if m == nil {
		return message(faint, "This bot is no longer in the fleet.", width)
	}
	add := func(label string, text line) {
		if text != "" {
			lines = append(lines, " "+faint.of(label).fit(9)+text)
		}
	}
	if spark := min((width-32)/2, fleet.MaxSamples); len(m.live(m.cpu)) > 0 {
		add("cpu", sparkline(m.cpu, spark)+faint.of("   memory ")+sparkline(m.memory, spark))
	}
	add("machine", machine(m.Facts))
	add("labels", plain.of(m.labels))
	var actions line
	for _, o := range v.offers {
		if o.willing > 0 {
			actions = join(" ", actions, plain.of(o.Name))
		}
	}
	add("actions", actions)
	for _, warning := range m.Warnings[:min(len(m.Warnings), 2)] {
		add("warning", yellow.of(warning))
	}
	if len(v.runs.shown) > 0 {
		lines = append(lines, rule(bold.of("Recent runs"), width))
		for _, run := range v.runs.shown[:min(len(v.runs.shown), max(height/6, 1))] {
			lines = append(lines, " "+faint.of(phrase.RoughlyRelative(run.Created)).fit(9)+plain.of(commandOf(&run)).fit(width/3)+"  "+countsOf(run.Counts)+faint.of("  by "+run.By))
		}
	}
	if v.log == nil {
		return lines
	}
	lines = append(lines, rule(bold.of("Log"), width))
	return append(lines, v.log.draw(width, max(height-len(lines), 0))...)
}

func machine(facts fleet.Facts) line {
	parts := []line{plain.of(facts["hostname"]), plain.of(facts["platform"]), plain.of(facts["arch"])}
	if cpus, err := strconv.Atoi(facts["cpus"]); err == nil {
		parts = append(parts, plain.of(phrase.Count(cpus, "CPU")))
	}
	if memory, err := strconv.ParseFloat(facts["memory"], 64); err == nil {
		parts = append(parts, plain.f("%.1f GiB", memory/(1<<30)))
	}
	return join(", ", parts...)
}
