package tui

import (
	"context"
	"regexp"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// pager scrolls through lines, and can narrow them to those that hold some text.
type pager struct {
	// all is every line, and shown those that the search finds.
	all, shown []entry
	search     string
	pattern    *regexp.Regexp
	top, left  int
	height     int
}

// entry is a line, after a label that does not scroll sideways.
type entry struct {
	label line
	style style
	text  string
}

func (p *pager) add(entries ...entry) {
	for _, e := range entries {
		p.all = append(p.all, e)
		if p.finds(e) {
			p.shown = append(p.shown, e)
		}
	}
}

func (p *pager) addText(s style, text string) {
	for l := range strings.Lines(text) {
		p.add(entry{"", s, strings.TrimRight(l, "\r\n")})
	}
}

// dropOldest forgets the first line.
func (p *pager) dropOldest() {
	if len(p.shown) > 0 && p.shown[0] == p.all[0] {
		p.shown[0], p.shown, p.top = entry{}, p.shown[1:], max(p.top-1, 0)
	}
	p.all[0], p.all = entry{}, p.all[1:]
}

func (p *pager) finds(e entry) bool {
	if p.search == "" {
		return true
	}
	search := strings.ToLower(p.search)
	return strings.Contains(strings.ToLower(e.text), search) || strings.Contains(e.label.bare(), search)
}

func (p *pager) setSearch(text string) {
	all := p.all
	*p = pager{search: text, height: p.height}
	if text != "" {
		p.pattern, _ = regexp.Compile("(?i)" + regexp.QuoteMeta(text)) // it is all literal
	}
	p.add(all...)
}

func (p *pager) lastTop() int { return max(len(p.shown)-p.height, 0) }

func (p *pager) scroll(by int) { p.top = max(min(p.top+by, p.lastTop()), 0) }

func (p *pager) keys(u *ui, scroll func(by int)) []binding {
	const step = 20
	return append(append(u.filterKeys("search", "show only the lines that hold some text", p.search, p.setSearch),
		binding{"l right", "", "move right", func() { p.left = min(p.left+step, maxLine) }},
		binding{"h left", "", "move left", func() { p.left = max(p.left-step, 0) }}),
		moveKeys(p.height, len(p.shown), scroll)...)
}

func (p *pager) position() line {
	if len(p.shown) <= p.height || p.height == 0 {
		return filterNote(p.search)
	}
	return join("  ", filterNote(p.search), faint.f("%d–%d of %d", p.top+1, min(p.top+p.height, len(p.shown)), len(p.shown)))
}

func (p *pager) draw(width, height int) (lines []line) {
	p.height = height
	p.scroll(0)
	if len(p.shown) == 0 && p.search != "" {
		return message(faint, "No line holds that text.", width)
	}
	for _, e := range p.shown[p.top:min(p.top+height, len(p.shown))] {
		lines = append(lines, " "+e.label+line(ansi.TruncateLeft(string(p.highlight(e)), p.left, "")))
	}
	return lines
}

func (p *pager) highlight(e entry) (l line) {
	text, done := untab(e.text[:min(len(e.text), maxLine+1)]), 0
	if p.pattern != nil {
		for _, match := range p.pattern.FindAllStringIndex(text, 50) {
			l, done = l+e.style.of(text[done:match[0]])+selected.of(text[match[0]:match[1]]), match[1]
		}
	}
	return l + e.style.of(text[done:])
}

// page is a view of a text that does not change.
type page struct {
	u       *ui
	name    string
	summary line
	pager
}

func (p *page) title() (string, line) { return p.name, join("  ", p.summary, p.position()) }

func (p *page) keys() []binding { return p.pager.keys(p.u, p.scroll) }

// openHelp lists the keys of the view that it covers.
func openHelp(_ context.Context, u *ui) view {
	name, _ := u.top().title()
	p := &page{u: u, name: "Help", summary: plain.of(name)}
	for _, b := range u.keys() {
		p.add(entry{heading.of(b.keys).fit(16), plain, b.help})
	}
	p.add(entry{})
	for _, place := range u.places() {
		p.add(entry{heading.of(":" + place.name).fit(16), plain, place.summary})
	}
	p.add(entry{heading.of(":NAME").fit(16), plain, "the bot of that name"})
	return p
}
