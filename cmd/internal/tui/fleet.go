package tui

import (
	"context"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// fleetView lists the bots.
type fleetView struct {
	u *ui
	table
	// held is the bot that the cursor was moved to. It stays with that bot as rows come and go.
	held string
}

func openFleet(_ context.Context, u *ui) view { return &fleetView{u: u} }

func (v *fleetView) title() (string, line) {
	r := v.u.roster
	if v.u.heard.IsZero() {
		return "Fleet", ""
	}
	total := plain.of(phrase.Count(len(r.sorted), "bot"))
	if r.filter != "" {
		total = filterNote(r.filter) + plain.f(" %d of ", len(r.shown)) + total
	}
	some := func(s style, n int, what string) line {
		if n == 0 {
			return ""
		}
		return s.f("%d %s", n, what)
	}
	return "Fleet", join(faint.of(" · "), total, some(heading, len(r.marked), "marked"),
		some(green, r.statuses[fleet.BotOnline], "online"), some(red, r.statuses[fleet.BotOffline], "offline"),
		some(faint, r.statuses[fleet.BotRevoked], "revoked"), some(yellow, r.warned, "with warnings"))
}

// current returns the bot under the cursor, or nil.
func (v *fleetView) current() *member {
	r := v.u.roster
	if len(r.shown) == 0 {
		return nil
	}
	if at, found := r.find(v.held); found {
		v.cursor = at
	}
	v.cursor = min(v.cursor, len(r.shown)-1)
	v.held = r.shown[v.cursor].Name
	return r.shown[v.cursor]
}

func (v *fleetView) move(by int) {
	v.cursor, v.held = max(v.cursor+by, 0), ""
	v.current()
}

func (v *fleetView) keys() (keys []binding) {
	u, r := v.u, v.u.roster
	if m := v.current(); m != nil {
		keys = append(keys,
			binding{"enter", "open", "open this bot", func() { u.push(openBot(m.Name)) }},
			binding{"space", "mark", "mark this bot; send, tail and upgrade act on the marked ones", func() {
				r.marked[m.Name] = !r.marked[m.Name]
				if !r.marked[m.Name] {
					delete(r.marked, m.Name)
				}
				v.move(1)
			}},
			binding{"a", "all", "mark every bot that is shown", func() {
				for _, m := range r.shown {
					r.marked[m.Name] = true
				}
			}})
		keys = append(keys, u.jobKeys(func() selection {
			if len(r.marked) > 0 {
				return r.selection()
			}
			return only(m.Name)
		})...)
		keys = append(keys, u.consoleKeys(m.Name)...)
	}
	if u.is(fleet.RoleAdmin) {
		keys = append(keys, binding{"e", "enrol", "add a bot", func() { u.push(openEnrol) }})
	}
	if len(r.sorted) > 0 {
		keys = append(keys, u.filterKeys("filter", "filter by words, or by a target such as region=eu", r.filter, func(text string) {
			r.setFilter(text)
			v.cursor, v.held = 0, ""
		})...)
		keys = append(keys, binding{"o", "sort", "sort by the next column", func() {
			r.nextOrder()
			v.cursor, v.held = 0, ""
		}})
	}
	if len(r.marked) > 0 {
		keys = append(keys, binding{"esc", "unmark", "clear the marks", func() { clear(r.marked) }})
	}
	return append(keys, moveKeys(v.rowsPerPage, len(r.shown), v.move)...)
}

// jobKeys are the keys that start a job on some bots.
func (u *ui) jobKeys(bots func() selection) []binding {
	keys := []binding{
		{"s", "send", "send an action", func() { u.push(openSend(bots(), u.finisher())) }},
	}
	if u.mayUse(logAction) || u.mayUse(fileAction) {
		keys = append(keys, binding{"t", "tail", "follow the logs", func() { u.tail(bots()) }})
	}
	if u.mayUpgrade() {
		keys = append(keys, binding{"u", "upgrade", "roll out a version", func() { u.push(openUpgrade(bots(), u.finisher())) }})
	}
	return keys
}

func (v *fleetView) draw(width, height int) []line {
	u, r := v.u, v.u.roster
	switch {
	case u.heard.IsZero() && u.lost != nil:
		return append(awaited(u.lost, width), message(faint, "Trying again…", width)...)
	case u.heard.IsZero():
		return awaited(nil, width)
	case len(r.sorted) == 0 && u.is(fleet.RoleAdmin):
		return message(plain, "There are no bots yet.\n\nPress e to make a token. You will get one command to run on a machine, and see it arrive here.", width)
	case len(r.sorted) == 0:
		return message(plain, "There are no bots that you can see.\n\nAn admin can add one with `edgectl enroll NAME`.", width)
	case len(r.shown) == 0:
		return message(faint, "No bot matches the filter.", width)
	}
	v.current()
	v.layOut(width)
	spark := min(max((width-70)/4, 3), fleet.MaxSamples)
	return v.table.draw(len(r.shown), width, height, func(i int) []line {
		m := r.shown[i]
		name := "  " + plain.of(m.Name)
		if r.marked[m.Name] {
			name = heading.of("✓ " + m.Name)
		}
		return []line{
			name, m.status(), plain.of(m.Version), faint.of(m.Transport), m.latency(),
			sparkline(m.live(m.cpu), spark), sparkline(m.live(m.memory), spark), faint.of(m.labels),
		}
	})
}

func (v *fleetView) layOut(width int) {
	columns := []column{
		{title: "name", limit: width / 4}, {title: "status", limit: 9}, {title: "version", limit: max(width/8, 8)}, {title: "via", limit: 4},
		{title: "rtt", limit: 8, right: true}, {title: "cpu", limit: width}, {title: "memory", limit: width}, {title: "labels"},
	}
	for i := range columns {
		c := &columns[i]
		if c.title == v.u.roster.order.name {
			c.title += "▾"
		}
		// Sparklines follow the window, and the other columns keep their widths.
		c.title = strings.ToUpper(c.title)
		if v.columns != nil && c.limit < width {
			c.width = v.columns[i].width
		}
	}
	columns[0].title = "  " + columns[0].title
	v.columns = columns
}

func (m *member) status() line {
	s := map[fleet.BotStatus]style{fleet.BotOnline: green, fleet.BotOffline: red, fleet.BotRevoked: faint}[m.Status]
	if len(m.Warnings) > 0 {
		return s.of(string(m.Status)) + yellow.of(" !")
	}
	return s.of(string(m.Status))
}

// latency is the round trip, or how long ago there last was one.
func (m *member) latency() line {
	switch {
	case m.Status != fleet.BotOnline && m.LastSeen != nil:
		return faint.of(phrase.RoughlyRelative(*m.LastSeen))
	case m.Status != fleet.BotOnline || m.LatencyMS <= 0:
		return ""
	case m.LatencyMS < 10:
		return plain.f("%.1fms", m.LatencyMS)
	case m.LatencyMS < 1000:
		return plain.f("%.0fms", m.LatencyMS)
	}
	return yellow.f("%.1fs", m.LatencyMS/1000)
}
