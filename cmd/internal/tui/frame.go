package tui

import (
	"slices"
	"strconv"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
)

// The smallest window that is drawn in.
const minWidth, minHeight = 40, 12

// View implements tea.Model.
func (u *ui) View() tea.View {
	lines := faint.wrap("The window is too small.", u.width)
	if u.width >= minWidth && u.height >= minHeight {
		above, below := u.header(), u.footer()
		room := u.height - len(above) - 1 - len(below)
		body := padded(u.top().draw(u.width, max(room, 1)), room)
		name, summary := u.top().title() // it may say what was drawn
		lines = slices.Concat(above, []line{rule(join("  ", bold.of(name), summary), u.width)}, body, below)
	}
	var frame strings.Builder
	for i, l := range lines[:min(len(lines), u.height)] {
		if i > 0 {
			frame.WriteByte('\n')
		}
		frame.WriteString(string(l.clip(u.width)))
	}
	return tea.View{Content: frame.String(), AltScreen: true}
}

func (u *ui) tabNumber(name string) string {
	tabs := slices.DeleteFunc(u.places(), func(p place) bool { return !p.tab })
	if at := slices.IndexFunc(tabs, func(p place) bool { return p.name == name }); at >= 0 {
		return strconv.Itoa(at + 1)
	}
	return ""
}

// tabs names every tab, or if brief only the open one.
func (u *ui) tabs(brief bool) line {
	tabs := " " + heading.of("edgectl") + " "
	for _, p := range u.places() {
		switch number := u.tabNumber(p.name); {
		case p.name == u.tab:
			tabs += selected.of(" " + number + " " + p.name + " ")
		case p.tab && brief:
			tabs += faint.of(" " + number + " ")
		case p.tab:
			tabs += " " + faint.of(number) + plain.of(" "+p.name+" ")
		}
	}
	return tabs
}

func (u *ui) header() []line {
	state := green.of("● live")
	var banner []line
	if u.heard.IsZero() {
		state = yellow.of("○ connecting")
	} else if u.lost != nil {
		state = red.of("○ stale")
		banner = []line{alarm.of(string(plain.f(" Stale since %s: the relay is away. Reconnecting…", u.heard.Format(time.TimeOnly)).fit(u.width)))}
	}
	tabs := u.tabs(u.tabs(false).width()+state.width() >= u.width)
	if who := faint.of(u.me.Name+"@"+u.Client.Context()) + "  " + state; u.me.Name != "" && tabs.width()+who.width()+2 < u.width {
		state = who
	}
	return append([]line{tabs.fit(u.width-state.width()-1) + state}, banner...)
}

func (u *ui) footer() []line {
	var hints []line
	var seen []string
	for _, b := range u.keys() {
		if key := strings.Fields(b.keys)[0]; b.label != "" && !slices.Contains(seen, key) {
			seen, hints = append(seen, key), append(hints, heading.of(key)+" "+plain.of(b.label))
		}
	}
	lines := []line{faint.of(strings.Repeat("─", u.width))}
	if u.prompt != nil {
		lines = append(lines, " "+heading.of(u.prompt.sign)+u.prompt.draw(u.width-2-len(u.prompt.sign), true))
	} else if u.notice.text != "" {
		notice := u.notice.style.wrap(u.notice.text, u.width)
		lines = append(lines, notice[:min(len(notice), 4)]...)
	} else if u.acting > 0 {
		lines = append(lines, faint.of(" Waiting for the relay…"))
	}
	return append(lines, flow(hints, u.width)...)
}

// notice is what the last key came to. It stays until the next.
type notice struct {
	style style
	text  string
}
