package tui

import (
	"context"
	"strings"

	tea "charm.land/bubbletea/v2"
)

// form is a view that asks for some values.
type form struct {
	name, about, verb string
	fields            []*field
	// submit returns what is wrong with the values, if anything.
	submit func() error

	u     *ui
	focus int
}

type field struct {
	input
	label, hint string
}

func (f *form) add(label, hint, text string) *field {
	added := &field{newInput(text), label, hint}
	f.fields = append(f.fields, added)
	return added
}

func (f *field) value() string { return strings.TrimSpace(f.String()) }

func (f *form) title() (string, line) { return f.name, "" }

func (f *form) typed(msg tea.Msg) { f.fields[f.focus].typed(msg) }

func (f *form) keys() []binding {
	move := func(by int) func() { return func() { f.focus = (f.focus + by + len(f.fields)) % len(f.fields) } }
	return []binding{
		{"enter", f.verb, "", func() {
			if f.u.acting > 0 {
				return // enter twice must not act twice
			}
			if err := f.submit(); err != nil {
				f.u.complain(err)
			}
		}},
		{"tab down", "next field", "", move(1)},
		{"shift+tab up", "", "", move(-1)},
	}
}

func (f *form) draw(width, height int) []line {
	lines := append(message(plain, f.about, width), "")
	labels := 0
	for _, field := range f.fields {
		labels = max(labels, plain.of(field.label).width())
	}
	top := 0
	for i, field := range f.fields {
		label, room := "   "+plain.of(field.label).fit(labels)+faint.of(" │ "), width-labels-7
		if i == f.focus {
			label, top = accent.of(" › ")+heading.of(field.label).fit(labels)+accent.of(" │ "), max(len(lines)+1-height, 0)
		}
		value := field.draw(room, i == f.focus)
		if hint := []rune(field.hint); len(field.text) == 0 && i == f.focus {
			value = selected.of(string(hint[:1])) + faint.of(string(hint[1:]))
		} else if len(field.text) == 0 {
			value = faint.of(field.hint)
		}
		lines = append(lines, label+value)
	}
	if focused := f.fields[f.focus]; len(focused.text) > 0 {
		lines = append(lines, message(faint, focused.label+": "+focused.hint, width)...)
	}
	return lines[top:]
}

// question is a view that asks before something is changed.
type question struct {
	u          *ui
	text, more string
	yes        func()
}

func (u *ui) confirm(text, more string, yes func()) {
	u.push(func(context.Context, *ui) view { return &question{u, text, more, yes} })
}

func (*question) title() (string, line) { return "Confirm", "" }

func (q *question) draw(width, _ int) []line {
	return append(message(bold, q.text, width), message(plain, q.more, width)...)
}

func (q *question) keys() []binding {
	return []binding{
		{"y Y", "yes", "go ahead", func() { q.u.back(); q.yes() }},
		{"n N", "no", "change nothing", q.u.back},
	}
}
